# Build a guest's initramfs.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Static busybox, verify-io, kernel modules, and whatever a test adds."""

import re
import shutil
import stat
from pathlib import Path, PurePosixPath

from lib.guest.cache import static_program
from lib.guest.kernel import decompress, get_kernel
from lib.process import run

_INIT = Path(__file__).with_name("init.sh")
_MODULE_SIGNATURE_END = b"~Module signature appended~\n"
_CONSOLE_DEVICE = (5, 1)


def _cpio_entry(number, name, mode, data=b"", device=(0, 0)):
    """One member of an archive in the "newc" format."""
    name = name.encode() + b"\0"
    fields = (number, mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(name), 0)
    head = b"070701" + b"".join(b"%08x" % field for field in fields) + name
    return head + bytes(-len(head) % 4) + data + bytes(-len(data) % 4)


def _with_libraries(program):
    """A host program and its shared libraries, as {path in the guest: path on the host}."""
    path = shutil.which(program)
    assert path, f"{program} is not installed; scripts/packages lists what the tests need"
    libraries = re.findall(r"(/\S+) \(0x", run(path, program="ldd", status=None).stdout)
    return {f"/bin/{Path(path).name}": Path(path), **{name: Path(name) for name in libraries}}


class Initramfs:
    """What a guest has to work with.

    modules:  loaded at boot, after virtio_pci and virtio_blk
    programs: host programs, copied to /bin with their libraries
    files:    {path in the guest: text, bytes or a host Path}
    script:   shell commands that init runs once the modules are loaded
    """

    def __init__(self, modules=(), programs=(), files=None, script="", kernel=None):
        self.kernel = kernel or get_kernel()
        self._files = {
            "/init": _INIT,
            "/script": script,
            "/bin/busybox": Path(shutil.which("busybox")),
            "/bin/verify-io": static_program("verify-io"),
        }
        paths = self.kernel.module_files(["virtio_pci", "virtio_blk", *modules])
        for position, path in enumerate(paths):
            # Checking a signature is slow under emulation, and the kernel does not insist on one.
            module = decompress(path.read_bytes()).removesuffix(_MODULE_SIGNATURE_END)
            self._files[f"/modules/{position:02}-{path.name}"] = module
        for program in programs:
            self._files.update(_with_libraries(program))
        self._files.update(files or {})

    def _members(self):
        parents = {str(parent) for name in self._files for parent in PurePosixPath(name).parents}
        for name in sorted(parents | {"/dev", "/mnt", "/proc", "/sys", "/tmp"}):
            yield name, stat.S_IFDIR | 0o755
        yield "/dev/console", stat.S_IFCHR | 0o600, b"", _CONSOLE_DEVICE
        yield "/bin/sh", stat.S_IFLNK | 0o777, b"busybox"
        for name, content in self._files.items():
            if isinstance(content, Path):
                content = content.read_bytes()
            elif isinstance(content, str):
                content = content.encode()
            yield name, stat.S_IFREG | 0o755, content
        yield "TRAILER!!!", 0

    def write(self, path):
        """Write it as an uncompressed archive, and return the path."""
        with open(path, "wb") as archive:
            for number, member in enumerate(self._members(), 1):
                archive.write(_cpio_entry(number, *member))
        return path
