# ISO 9660 images, made with xorriso.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Data discs, and discs that boot:

    make_iso(tmp_path / "seed.iso", {"user-data": "#cloud-config\n"}, label="cidata")
"""

import tempfile
from pathlib import Path

from lib.process import run

_BIOS_IMAGE, _UEFI_IMAGE = "boot/bios.img", "boot/uefi.img"
_SECTOR = 512


def _bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def make_iso(path, files, label="CDROM", bios=None, uefi=None):
    """Write an image with Rock Ridge and Joliet names, and return its path.

    files: {path on the disc: text, bytes or a host Path}
    bios:  code that a BIOS loads whole at 0x7c00, in the same forms (El Torito, no emulation)
    uefi:  a FAT file system with EFI/BOOT/BOOTX64.EFI, in the same forms
    """
    files = {name: _bytes(content) for name, content in files.items()}
    options = []
    if bios is not None:
        sectors = -(-len(_bytes(bios)) // _SECTOR)
        files[_BIOS_IMAGE] = _bytes(bios).ljust(sectors * _SECTOR, b"\0")
        options += ["-b", _BIOS_IMAGE, "-no-emul-boot", "-boot-load-size", sectors]
    if uefi is not None:
        files[_UEFI_IMAGE] = _bytes(uefi)
        options += ["-eltorito-alt-boot", "-e", _UEFI_IMAGE, "-no-emul-boot"]
    with tempfile.TemporaryDirectory() as root:
        for name, content in files.items():
            file = Path(root, name.lstrip("/"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        run("-as", "mkisofs", "-quiet", "-r", "-J", "-V", label, *options, "-o", path, root,
            program="xorriso")
    return Path(path)
