# SPDX-License-Identifier: GPL-2.0-or-later
"""Seeds for pc.c."""

import struct

import guest
from guest import mmio, pci_config, poke, port
from lib import pc

VARS = (1 << 32) - 512 * 1024
REQUEST, BUFFER, FIRST_FILE = 0x1000, 0x2000, 0x20
# The function that has ACPI's registers, and the register that turns them on.
POWER = [(0x1f << 3, 0x44, 0x80), (1 << 3 | 3, 0x80, 1)]


def dma(key, control, length):
    return (poke(REQUEST, struct.pack(">IIQ", key << 16 | pc.DMA_SELECT | control, length, BUFFER))
            + port(pc.FW_CFG_DMA, 4, 0) + port(pc.FW_CFG_DMA + 4, 4, pc.big_endian(REQUEST)))


def cmos(index, value=None):
    return port(pc.RTC, 1, index) + port(pc.RTC + 1, 1, value)


def seeds():
    for machine, (function, control, enable) in enumerate(POWER):
        chipset = (pci_config(0, 0x60, 0xb0000001) + pci_config(function, 0x40, pc.PM)
                   + pci_config(function, control, enable))
        yield (machine, guest.LOG, chipset, guest.plug(0),
               *(dma(FIRST_FILE + n, pc.DMA_READ, 4096) for n in range(8)), guest.SAVE_AND_LOAD,
               dma(pc.KEY_DIRECTORY, pc.DMA_SKIP, 9), port(pc.FW_CFG_DATA, 1), guest.RESET)
        yield (machine, chipset, port(pc.PM + 2, 2, 0x100), guest.POWER_BUTTON, port(pc.PM, 2, 256),
               port(pc.PM + 8, 4), guest.plug(0), port(pc.PM + 0x20, 2, 0xffff), port(0xcf9, 1, 6))
        yield (machine, chipset, pci_config(function, 0xf0, pc.RCRB | 1),
               port(pc.TCO_INITIAL, 2, 2), mmio(pc.RCRB + pc.GCS, 4, pc.GCS_NO_REBOOT),
               port(pc.TCO_RELOAD, 2, 1), port(pc.TCO_CONTROL, 2, 0), guest.SAVE_AND_LOAD,
               port(pc.TCO_STATUS1, 4, 0xffff), port(pc.TCO_RELOAD, 4), guest.RESET)
        yield (machine, cmos(0xb, 0x82), *(cmos(index, 0x12) for index in (*range(11), 0x32)),
               cmos(0xb, 0x74), guest.WAIT, *map(cmos, range(14)), guest.SAVE_AND_LOAD)
        for storage in 0, guest.FAILS, guest.DELAYS:
            yield (machine, guest.LOG, guest.storage(storage), mmio(VARS, 1, pc.PROGRAM),
                   mmio(VARS + 4095, 2, 1), mmio(VARS, 1, pc.READ_STATUS), mmio(VARS, 1),
                   guest.SAVE_AND_LOAD, mmio(VARS, 1, pc.ERASE), mmio(VARS, 1, pc.CONFIRM),
                   guest.resize(6, 3), mmio(VARS, 1, pc.CLEAR_STATUS))


guest.write_seeds(seeds())
