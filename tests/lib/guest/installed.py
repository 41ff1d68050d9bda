# Build a disk image that firmware can boot.
# SPDX-License-Identifier: GPL-2.0-or-later
"""An installed disk: GRUB for BIOS and UEFI, a kernel on FAT, and a partition for data."""

import struct
from pathlib import Path

from lib.guest.initramfs import Initramfs
from lib.guest.machine import KERNEL_ARGUMENTS
from lib.memory import MIB
from lib.process import run
from lib.storage import new_image

_SECTOR = 512
_BOOT_START, DATA_START, _END = 1 * MIB, 48 * MIB, 52 * MIB

_GRUB_BOOT_SECTOR = Path("/usr/lib/grub/i386-pc/boot.img")
_GRUB_MODULES = ["part_msdos", "fat", "search", "search_fs_file", "linux", "boot"]
_GRUB_SCRIPT = f"""search.file /vmlinuz root
linux /vmlinuz {KERNEL_ARGUMENTS}
initrd /initrd
boot
"""

_MBR_CODE_BYTES, _MBR_TABLE_OFFSET, _MBR_SIGNATURE_OFFSET = 440, 446, 510
_ACTIVE, _TYPE_EFI_SYSTEM, _TYPE_LINUX = 0x80, 0xEF, 0x83


def _partition(flags, kind, start, end):
    return struct.pack("<B3xB3xII", flags, kind, start // _SECTOR, (end - start) // _SECTOR)


def _boot_sector():
    sector = _GRUB_BOOT_SECTOR.read_bytes()[:_MBR_CODE_BYTES].ljust(_MBR_TABLE_OFFSET, b"\0")
    sector += _partition(_ACTIVE, _TYPE_EFI_SYSTEM, _BOOT_START, DATA_START)
    sector += _partition(0, _TYPE_LINUX, DATA_START, _END)
    return sector.ljust(_MBR_SIGNATURE_OFFSET, b"\0") + b"\x55\xaa"


def _grub_image(directory, platform, *more_modules):
    script, image = directory / "grub.cfg", directory / platform
    script.write_text(_GRUB_SCRIPT)
    run("-O", platform, "-p", "/", "-c", script, "-o", image, *_GRUB_MODULES, *more_modules,
        program="grub-mkimage")
    return image


def installed_image(directory):
    """Make directory/installed.raw, and return its path. The guest's vda2 is at DATA_START."""
    path = new_image(directory / "installed.raw", _END)
    with open(path, "r+b") as image:
        # As built, the boot sector loads the rest of GRUB from the sectors after it.
        image.write(_boot_sector() + _grub_image(directory, "i386-pc", "biosdisk").read_bytes())

    initramfs = Initramfs()
    volume = ["-i", f"{path}@@{_BOOT_START}"]
    run(*volume, "-T", (DATA_START - _BOOT_START) // _SECTOR, "::", program="mformat")
    run(*volume, "::/EFI", "::/EFI/BOOT", program="mmd")
    for name, source in {"EFI/BOOT/BOOTX64.EFI": _grub_image(directory, "x86_64-efi"),
                         "vmlinuz": initramfs.kernel.bzimage,
                         "initrd": initramfs.write(directory / "initrd")}.items():
        run(*volume, source, f"::/{name}", program="mcopy")
    return path
