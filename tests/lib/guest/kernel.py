# Fetch and unpack the distribution's kernels.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Kernels come from `apt-get download` and are unpacked into the cache, never installed."""

import functools
import lzma
import platform
import re
import struct
import subprocess
import tempfile
from pathlib import Path

from lib.guest.cache import cached
from lib.process import run

DOWNLOAD_TIMEOUT = 900

# flavour -> (Debian's metapackage, Ubuntu's). Only the full kernels can mount a 9p root.
_METAPACKAGES = {
    "guest": ("linux-image-cloud-amd64", "linux-image-virtual"),
    "host": ("linux-image-amd64", "linux-image-generic"),
    "recent-host": ("linux-image-amd64", "linux-image-generic"),
}
# Releases whose own kernel lacks ublk, VDUSE and vhost workers.
_NEEDS_BACKPORTS = {"bookworm"}
_VERSIONED_PACKAGE = re.compile(r"Depends: (linux-(?:image|base|binary|modules)[a-z-]*-\d\S+)")

# The x86 boot protocol's setup header.
_SETUP_SECTS = 0x1F1
_PAYLOAD_OFFSET_AND_LENGTH = 0x248
_SECTOR = 512

_DECOMPRESSORS = {b"\x02\x21\x4c\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


def _output(program, *args, **popen):
    return run(*args, program=program, timeout=DOWNLOAD_TIMEOUT, **popen).stdout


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


def mirror_of(codename):
    targets = _output("apt-get", "indextargets", "--no-release-info",
                      "--format", "$(RELEASE) $(REPO_URI)")
    found = re.search(rf"^{codename} (\S+)", targets, re.MULTILINE)
    assert found, f"apt has no source for {codename}, so there is nowhere to get a kernel"
    return found[1]


class _PrivateApt:
    """apt with one source and a state of its own: it needs no root, and changes nothing."""

    def __init__(self, state, mirror, suite):
        self._state = state
        (state / "lists" / "partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb [arch=amd64] {mirror} {suite} main\n")
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]
        _output("apt-get", *self._options, "update", "--error-on=any")

    def parts(self, package):
        """The versioned packages that hold the kernel and the modules of a metapackage."""
        direct = _VERSIONED_PACKAGE.findall(
            _output("apt-cache", *self._options, "depends", "--important", package))
        return set(direct).union(*map(self.parts, direct))

    def unpack(self, packages, into):
        _output("apt-get", *self._options, "download", *packages, cwd=self._state)
        for deb in self._state.glob("*.deb"):
            _output("dpkg-deb", "-x", deb, into)


def _fetch(flavour, root):
    release = platform.freedesktop_os_release()
    suite = codename = release["VERSION_CODENAME"]
    if flavour == "recent-host" and codename in _NEEDS_BACKPORTS:
        suite += "-backports"
    metapackage = _METAPACKAGES[flavour][release["ID"] == "ubuntu"]
    print(f"Fetching {metapackage} from {suite} (once)", flush=True)
    with tempfile.TemporaryDirectory() as state:
        apt = _PrivateApt(Path(state), mirror_of(codename), suite)
        apt.unpack(sorted(apt.parts(metapackage)), root)

    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    [modules] = (root / "lib" / "modules").iterdir()
    _output("/sbin/depmod", "-b", root, modules.name)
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
        self.version = self._modules.name
        builtin = (self._modules / "modules.builtin").read_text().split()
        self._load_order = {_module_name(path): [] for path in builtin}
        for line in (self._modules / "modules.dep").read_text().splitlines():
            paths = line.replace(":", "").split()
            self._load_order[_module_name(paths[0])] = paths[::-1]

    def has_module(self, name):
        return name in self._load_order

    def module_files(self, names):
        """The files of these modules and of those that they need, in the order to load them."""
        paths = dict.fromkeys(path for name in names for path in self._load_order[name])
        return [self._modules / path for path in paths]


@functools.cache
def get_kernel(flavour="guest"):
    """The small kernel for a "guest", or the full one for a "host" or a "recent-host"."""
    return Kernel(cached(f"kernel-{flavour}", functools.partial(_fetch, flavour)))
