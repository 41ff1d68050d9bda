# Kernels that are only headers, ACPI's tables and ports, and a full PCI bus.
# SPDX-License-Identifier: GPL-2.0-or-later
"""With -kernel, a qtest machine's RAM holds all that a guest would boot from."""

import struct

from lib.memory import MIB

CODE = bytes(range(256)) * 16
BOOT_INFO, RSDP = 0x7000, 0xf0000
ACPI_HEADER_SIZE = 36
# The ports of ACPI's PCI hotplug.
ACPI_SELECT, ACPI_ADDED, ACPI_REMOVING, ACPI_EJECT = range(0x610, 0x620, 4)

# Offsets and layouts from Linux's boot protocol.
SETUP_FIELDS = {
    "setup_sects": (0x1f1, "B", 1), "syssize": (0x1f4, "I", len(CODE) // 16),
    "boot_flag": (0x1fe, "H", 0xaa55), "header": (0x202, "4s", b"HdrS"),
    "version": (0x206, "H", 0x20f), "loadflags": (0x211, "B", 1),
    "initrd_addr_max": (0x22c, "I", 0x7fffffff), "kernel_alignment": (0x230, "I", 2 * MIB),
    "relocatable_kernel": (0x234, "B", 1), "cmdline_size": (0x238, "I", 255),
    "pref_address": (0x258, "Q", 16 * MIB), "init_size": (0x260, "I", 8 * MIB),
}


def bzimage(**fields):
    setup = bytearray(1024)
    for name, (offset, layout, default) in SETUP_FIELDS.items():
        struct.pack_into("<" + layout, setup, offset, fields.get(name, default))
    return bytes(setup) + CODE


def pvh_elf(machine=62, phoff=64, phentsize=56, note_type=18, descsz=4, entry=2 * MIB,
            offset=512, paddr=2 * MIB, filesz=len(CODE), memsz=2 * len(CODE)):
    header = struct.pack("<4s3B9xHHIQQQIHHH6x", b"\x7fELF", 2, 1, 1, 2, machine, 1, 0, phoff, 0, 0,
                         64, phentsize, 2)
    note = struct.pack("<III4sI", 4, descsz, note_type, b"Xen", entry)
    segments = (struct.pack("<IIQQQQQQ", 1, 5, offset, 0, paddr, filesz, memsz, 4096)
                + struct.pack("<IIQQQQQQ", 4, 0, 256, 0, 0, len(note), len(note), 4))
    return ((header + segments).ljust(256, b"\0") + note).ljust(512, b"\0") + CODE


def null_disks(count):
    """The options for many disks, eight to a slot."""
    for n in range(count):
        yield from ["-blockdev", f"null-co,node-name=d{n},read-zeroes=on,size=1048576", "-device",
                    f"virtio-blk-pci,drive=d{n},addr={1 + n // 8:x}.{n % 8},multifunction=on"]


def acpi_tables(memory):
    """{signature: bytes}, found from the RSDP as a guest finds them. Checks every checksum."""
    tables = {}

    def fetch(addr):
        signature, length = memory.unpack("<4sI", addr)
        table = tables[signature.decode()] = memory.read(addr, length)
        assert sum(table) % 256 == 0
        return table

    rsdp = memory.read(RSDP, 36)
    assert rsdp.startswith(b"RSD PTR ") and sum(rsdp[:20]) % 256 == sum(rsdp) % 256 == 0
    xsdt = fetch(struct.unpack_from("<Q", rsdp, 24)[0])
    for addr, in struct.iter_unpack("<Q", xsdt[ACPI_HEADER_SIZE:]):
        fetch(addr)
    fetch(struct.unpack_from("<Q", tables["FACP"], 140)[0])
    return tables
