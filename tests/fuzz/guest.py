# SPDX-License-Identifier: GPL-2.0-or-later
"""The steps of guest.h, for the seeds of the fuzzers that play a guest."""

import struct
import sys
from pathlib import Path

from lib import blk, pci, scsi, virtio

INDIRECT, NO_KICK, NO_WAIT, REWIND, OUT_ON_SEAM, IN_ON_SEAM, TABLE_ON_SEAM, MANY = (
    1 << bit for bit in range(8))
DEFERS, DELAYS, FAILS, IS_FULL = (1 << bit for bit in range(4))
SPLIT = (1 << 48) - 1 & ~virtio.F_RING_PACKED
LAYOUTS = [SPLIT, SPLIT | virtio.F_RING_PACKED, virtio.F_VERSION_1 | virtio.F_RING_PACKED,
           virtio.F_NOTIFY_ON_EMPTY]
SCSI_RESPONSE = 12 + scsi.SENSE_SIZE


def step(letter, layout="", *fields, rest=b""):
    return b"STEP" + letter.encode() + struct.pack("<" + layout, *fields) + rest


WAIT, PAUSE, RESET, LOG, SAVE_AND_LOAD, POWER_BUTTON = map(step, "wPRLMB")


def plug(spare):
    return step("A", "B", spare)


def unplug(device):
    return step("D", "B", device)


def storage(behaviour):
    return step("S", "B", behaviour)


def resize(disk, pages):
    return step("Z", "BB", disk, pages)


def poke(addr, data):
    return step("p", rest=addr.to_bytes(3, "little") + data)


def access(size, value=None):
    """The last arguments of a step that reads a register, or writes it."""
    how = size.bit_length() - 1
    return bytes([how]) if value is None else bytes([how | 4]) + value.to_bytes(size, "little")


def mmio(addr, *how):
    return step("m", "I", addr, rest=access(*how))


def port(addr, *how):
    return step("o", "H", addr, rest=access(*how))


def pci_config(function, offset, value):
    """A write through the configuration ports."""
    return (port(pci.CONFIG_ADDRESS, 4, 1 << 31 | function << 8 | offset)
            + port(pci.CONFIG_DATA, 4, value))


def start(features, size=16):
    return step("s", "BHQ", 0, size, features)


def kick(queue=0):
    return step("k", "B", queue)


def corrupt(queue, area, offset, data):
    return step("x", "BBB", queue, area, offset, rest=data)


def request(queue, out, in_size, flags=0, padding=0, out_first=0, in_first=0, piece=0):
    return step("q", "BBHHBHB", queue, flags, padding, in_size, out_first, in_first, piece,
                rest=out)


def blk_request(kind, data=b"", read=0, queue=0, **options):
    return request(queue, blk.header(kind, 8) + data, read + 1, out_first=blk.HEADER_SIZE,
                   in_first=read, **options)


def scsi_lun(lun=0):
    return struct.pack(">BBH4x", 1, 0, 0x4000 | lun)


def scsi_command(cdb, data=b"", read=0, queue=scsi.FIXED_QUEUES, lun=0, **options):
    header = scsi_lun(lun) + struct.pack("<Q3x", 1) + cdb.ljust(scsi.CDB_SIZE, b"\0")
    return request(queue, header + data, SCSI_RESPONSE + read, out_first=len(header),
                   in_first=SCSI_RESPONSE, **options)


def some_requests(is_scsi, device=0, flags=0):
    """For seeds that are about a transport."""
    if is_scsi:
        return 2 * scsi_command(scsi.cdb10(scsi.READ_10, 0, 1), read=512, flags=flags,
                                queue=device << 4 | scsi.FIXED_QUEUES)
    return blk_request(blk.T_OUT, padding=512, queue=device << 4, flags=flags)


def ring_addresses(queue):
    return [0x10000 + 0x1000 * queue + offset for offset in (0, 0x400, 0x800)]


def write_seeds(seeds):
    """Each is the number of a machine, and then steps."""
    for number, (machine, *steps) in enumerate(seeds):
        Path(sys.argv[1], f"seed-{number}").write_bytes(bytes([machine]) + b"".join(steps))
