# Fetch and unpack the distribution's kernels.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Kernels come from `apt-get download` and are unpacked into the cache, never installed."""

import functools
import lzma
import platform
import re
import struct
import subprocess

from lib.guest.apt import DOWNLOAD_TIMEOUT, private_apt
from lib.guest.cache import cached
from lib.process import run

# flavour -> (Debian's metapackage, Ubuntu's). Only the full kernels can mount a 9p root.
_METAPACKAGES = {
    "guest": ("linux-image-cloud-amd64", "linux-image-virtual"),
    "host": ("linux-image-amd64", "linux-image-generic"),
    "recent-host": ("linux-image-amd64", "linux-image-generic"),
}
_VERSIONED_PACKAGE = re.compile(r"Depends: (linux-(?:image|base|binary|modules)[a-z-]*-\d\S+)")

# The x86 boot protocol's setup header.
_SETUP_SECTS = 0x1F1
_PAYLOAD_OFFSET_AND_LENGTH = 0x248
_SECTOR = 512

_DECOMPRESSORS = {b"\x02\x21\x4c\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


def decompress(data):
    """Unpack a kernel or a module, whichever of the usual compressors packed it."""
    if data.startswith(b"\x7fELF"):
        return data
    if data[:4] in _DECOMPRESSORS:
        return subprocess.run([_DECOMPRESSORS[data[:4]], "-dc"], input=data, check=True,
                              stdout=subprocess.PIPE).stdout
    return lzma.decompress(data)


def _extract_vmlinux(bzimage):
    offset, length = struct.unpack_from("<II", bzimage, _PAYLOAD_OFFSET_AND_LENGTH)
    start = (bzimage[_SETUP_SECTS] + 1) * _SECTOR + offset
    return decompress(bzimage[start:start + length - 4])  # the unpacked size follows the stream


def _parts(apt, package):
    """The versioned packages that hold the kernel and the modules of a metapackage."""
    direct = _VERSIONED_PACKAGE.findall(apt.depends(package))
    return set(direct).union(*(_parts(apt, part) for part in direct))


def _fetch(flavour, root):
    metapackage = _METAPACKAGES[flavour][platform.freedesktop_os_release()["ID"] == "ubuntu"]
    with private_apt(metapackage, recent=flavour == "recent-host") as apt:
        apt.unpack(sorted(_parts(apt, metapackage)), root)

    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    [modules] = (root / "lib" / "modules").iterdir()
    run("-b", root, modules.name, program="/sbin/depmod", timeout=DOWNLOAD_TIMEOUT)
    bzimage = [*root.glob("boot/vmlinuz*"), *modules.glob("vmlinuz*")][0].read_bytes()
    (root / "bzImage").write_bytes(bzimage)
    (root / "vmlinux").write_bytes(_extract_vmlinux(bzimage))


def _module_name(path):
    return path.rpartition("/")[2].partition(".")[0].replace("-", "_")


class Kernel:
    """An unpacked kernel: `bzimage`, `vmlinux` (for PVH boot), and modules for `modprobe -d`."""

    def __init__(self, root):
        self.root = root
        self.bzimage = root / "bzImage"
        self.vmlinux = root / "vmlinux"
        [self._modules] = (root / "lib" / "modules").iterdir()
        builtin = (self._modules / "modules.builtin").read_text().split()
        self._load_order = {_module_name(path): [] for path in builtin}
        for line in (self._modules / "modules.dep").read_text().splitlines():
            paths = line.replace(":", "").split()
            self._load_order[_module_name(paths[0])] = paths[::-1]

    def ext4_modules(self):
        """ext4 asks for its checksum by alias, on the kernels in which that is a module."""
        return [name for name in ("crc32c_generic", "ext4") if name in self._load_order]

    def module_files(self, names):
        """The files of these modules and of those that they need, in the order to load them."""
        paths = dict.fromkeys(path for name in names for path in self._load_order[name])
        return [self._modules / path for path in paths]


@functools.cache
def get_kernel(flavour="guest"):
    """The small kernel for a "guest", or the full one for a "host" or a "recent-host"."""
    return Kernel(cached(f"kernel-{flavour}", functools.partial(_fetch, flavour)))
