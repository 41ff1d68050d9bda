# SPDX-License-Identifier: GPL-2.0-or-later
"""Seeds for guest-services.c."""

import struct

import guest
from guest import WAIT, request, start, step
from lib import pci, services

SLOT_1 = 0xe0000000 + (1 << 15)
BUS_MASTER = guest.mmio(SLOT_1 + pci.COMMAND, 2, pci.COMMAND_MASTER | pci.COMMAND_MEMORY)
DEVICE_READY, PORT_READY, PORT_OPEN = 0, 3, 6
AFTERWARDS = [guest.SAVE_AND_LOAD, guest.RESET, guest.LOG, step("r", "BH", 1, 8),
              guest.unplug(1) + WAIT + guest.plug(0), guest.plug(1), guest.plug(2)]


def control(nr, event):
    return request(3, struct.pack("<IHH", nr, event, 1), 0) + WAIT


def serial():
    return (8 * request(2, b"", 64) + control(0, DEVICE_READY) + control(0, PORT_READY)
            + control(1, PORT_READY) + control(0, PORT_OPEN) + control(1, PORT_OPEN)
            + request(0, b"", 100) + request(1, b"out", 0, padding=0xffff) + 4 * WAIT
            + step("c", "BBB", 0, 8, ord("!")))


def balloon():
    pages = struct.pack("<4I", 0x101, 0x100, 0xff, 0x200)
    return (request(services.INFLATE, pages, 0) + request(services.DEFLATE, pages, 0)
            + request(services.STATS, struct.pack("<HQ", 4, 1), 0) + WAIT
            + request(services.REPORT, b"", 0x4000, flags=guest.IN_ON_SEAM)
            + step("b", "BBBB", 0, 0, 16, 1) + step("c", "BBI", 0, services.ACTUAL, 4)
            + guest.port(0x505, 1, 3))


def seeds():
    for machine, work in enumerate([serial(), serial(), balloon(), balloon()]):
        for features in guest.LAYOUTS[:2]:
            for then in AFTERWARDS:
                yield machine, BUS_MASTER, start(features), work, then, WAIT, work


guest.write_seeds(seeds())
