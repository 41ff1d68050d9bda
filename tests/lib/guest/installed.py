# Build a disk image that firmware can boot.
# SPDX-License-Identifier: GPL-2.0-or-later
"""An installed disk: GRUB for BIOS and UEFI, a kernel on FAT, and a partition for data."""

import struct
from pathlib import Path

from lib.guest.initramfs import Initramfs
from lib.guest.machine import GUEST_TIMEOUT, KERNEL_ARGUMENTS
from lib.memory import MIB
from lib.process import run
from lib.storage import new_image

SECTOR = 512
BOOT_START, DATA_START, _END = 1 * MIB, 48 * MIB, 52 * MIB

_GRUB_BOOT_SECTOR = Path("/usr/lib/grub/i386-pc/boot.img")
_GRUB_MODULES = ["part_msdos", "fat", "search", "search_fs_file", "linux", "boot"]
_GRUB_SCRIPT = f"""search.file /vmlinuz root
linux /vmlinuz {KERNEL_ARGUMENTS} {{}}
initrd /initrd
boot
"""

_MBR_CODE_BYTES, _MBR_TABLE_OFFSET, _MBR_SIGNATURE_OFFSET = 440, 446, 510
_ACTIVE, _TYPE_EFI_SYSTEM, _TYPE_LINUX = 0x80, 0xEF, 0x83


def _partition(flags, kind, start, end):
    return struct.pack("<B3xB3xII", flags, kind, start // SECTOR, (end - start) // SECTOR)


def grub_image(directory, platform, script, modules):
    """A GRUB for "i386-pc" or "x86_64-efi" that runs `script`."""
    config, image = directory / "grub.cfg", directory / platform
    config.write_text(script)
    run("-O", platform, "-p", "/", "-c", config, "-o", image, *modules,
        *(["biosdisk"] if platform == "i386-pc" else []), program="grub-mkimage")
    return image


def bootable_image(path, size, bios_grub, files):
    """A disk with a FAT partition that has `files`, {name: Path}, and a second at DATA_START."""
    sector = _GRUB_BOOT_SECTOR.read_bytes()[:_MBR_CODE_BYTES].ljust(_MBR_TABLE_OFFSET, b"\0")
    sector += _partition(_ACTIVE, _TYPE_EFI_SYSTEM, BOOT_START, DATA_START)
    sector += _partition(0, _TYPE_LINUX, DATA_START, size)
    # As built, the boot sector loads the rest of GRUB from the sectors after it.
    new_image(path, size, data=sector.ljust(_MBR_SIGNATURE_OFFSET, b"\0") + b"\x55\xaa" +
              bios_grub.read_bytes())
    volume = ["-i", f"{path}@@{BOOT_START}"]
    run(*volume, "-T", (DATA_START - BOOT_START) // SECTOR, "::", program="mformat")
    run(*volume, "::/EFI", "::/EFI/BOOT", "::/EFI/debian", program="mmd")
    for name, source in files.items():
        run(*volume, source, f"::/{name}", program="mcopy")
    return path


def installed_image(directory, initramfs=None, append=""):
    """Make directory/installed.raw, and return its path. The guest's vda2 is at DATA_START."""
    initramfs = initramfs or Initramfs()
    bios, uefi = (grub_image(directory, platform, _GRUB_SCRIPT.format(append), _GRUB_MODULES)
                  for platform in ("i386-pc", "x86_64-efi"))
    return bootable_image(directory / "installed.raw", _END, bios, {
        "EFI/BOOT/BOOTX64.EFI": uefi, "vmlinuz": initramfs.kernel.bzimage,
        "initrd": initramfs.write(directory / "initrd")})


def live_disc(directory):
    """Make directory/live.iso, which boots under either firmware, and return its path."""
    initramfs, config = Initramfs(), directory / "live.cfg"
    config.write_text(_GRUB_SCRIPT.format(""))
    run("-o", directory / "live.iso", "--locales=", "--fonts=", "--themes=",
        f"--install-modules=normal {' '.join(_GRUB_MODULES)}", f"boot/grub/grub.cfg={config}",
        f"vmlinuz={initramfs.kernel.bzimage}", f"initrd={initramfs.write(directory / 'initrd')}",
        program="grub-mkrescue", timeout=GUEST_TIMEOUT)
    return directory / "live.iso"
