# Provide a Linux host with KVM where this machine is not one.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The emulated host: QEMU's TCG plays a CPU with SVM, and Linux on it mounts our root read-only."""

import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from lib.guest.apt import HAS_BACKPORTS, unpacked
from lib.guest.cache import CACHE, static_program
from lib.guest.initramfs import Initramfs
from lib.guest.kernel import get_kernel
from lib.guest.machine import QEMU, Guest
from lib.process import run

NO_KVM = "There is no KVM here, so this runs in the emulated host."

_ENTER = Path(__file__).with_name("enter-host.sh")
_SCRATCH_BYTES = 16 << 30
_MEMORY_MIB = 8192  # only what is touched costs anything
_PASSED_VARIABLES = re.compile(r"PATH|HOME|LANG|VIRTLANE.*|.*SAN_OPTIONS|G_SLICE|G_DEBUG")
_SILENCE_TIMEOUT = 900
_CPU = "qemu64,+svm,+npt,cx16=off"
# x86-64-v3, and AES. Without XSAVEOPT, TCG does not let a kernel turn XSAVE on.
_RICH_CPU = ("qemu64,+svm,+npt,+ssse3,+sse4.1,+sse4.2,+popcnt,+abm,+avx,+avx2,+bmi1,+bmi2,+f16c,"
             "+fma,+movbe,+xsave,+xsaveopt,+aes")
_WRITABLE = os.environ.get("VIRTLANE_WRITABLE")


def kvm_works():
    """Some cloud machines have a /dev/kvm with no hardware behind it, on which kernels hang."""
    return (os.access("/dev/kvm", os.R_OK | os.W_OK)
            and re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()) is not None)


def _outer_qemu():
    """Before 8.1, threaded TCG can go on running the breakpoint of a kernel that has patched
    itself. That kernel, the host's or a guest's, then dies or spins."""
    if "VIRTLANE_QEMU" in os.environ or not HAS_BACKPORTS:
        return QEMU
    packages = ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"]
    return unpacked("recent-qemu", packages, recent=True) / "usr/bin/qemu-system-x86_64"


def _launcher(argv, kernel, variables):
    variables = {
        **{key: value for key, value in os.environ.items() if _PASSED_VARIABLES.fullmatch(key)},
        "VIRTLANE_EMULATED_HOST": "1",
        "VIRTLANE_CACHE": CACHE,
        "MODPROBE_OPTIONS": f"-d {kernel.root}",
        "TMPDIR": "/run/tmp",
        **variables,
    }
    variables["PATH"] += ":/usr/sbin:/sbin"
    words = ["chroot", ".", "/usr/bin/env", "-C", os.getcwd(),
             *(f"{key}={value}" for key, value in variables.items()), *argv]
    mount = ["mount", "-t", "9p", "-o", "trans=virtio,cache=loose", "writable", f"/mnt{_WRITABLE}"]
    # Whoever enters a mount namespace gets what is mounted on its root, whatever chroot has said.
    return (f"{shlex.join(mount) if _WRITABLE else ''}\ncd /mnt\nmount --move . /\n"
            f"exec {shlex.join(map(str, words))}\n")


def _writable_options():
    if not _WRITABLE:
        return []
    return ["-virtfs",
            f"local,path={_WRITABLE.replace(',', ',,')},mount_tag=writable,security_model=none"]


class EmulatedHost(Guest):
    """Runs one command as root, in the current directory. Only /run and /dev/shm are writable."""

    def __init__(self, argv, recent_kernel=False, rich_cpu=False, variables=None):
        self._cpu = _RICH_CPU if rich_cpu else _CPU
        self.program = _outer_qemu()
        # The cache cannot be filled from inside.
        get_kernel("guest")
        static_program("verify-io")
        kernel = get_kernel("recent-host" if recent_kernel else "host")
        initramfs = Initramfs(
            kernel=kernel, modules=[*kernel.ext4_modules(), "9pnet_virtio", "9p", "kvm_amd"],
            files={"/enter": _ENTER, "/bin/hold-kvm": static_program("hold-kvm"),
                   "/launch": _launcher(argv, kernel, variables or {})})
        with tempfile.NamedTemporaryFile(prefix="scratch-") as scratch:
            scratch.truncate(_SCRATCH_BYTES)
            run("-q", "-O", "^has_journal", "-E", "nodiscard", "-T", "largefile", scratch.name,
                program="/sbin/mkfs.ext4")
            super().__init__(
                "-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,"
                           "multidevs=remap",
                *_writable_options(),
                "-drive", f"if=virtio,format=raw,cache=unsafe,file={scratch.name}",
                smp=3, memory_mib=_MEMORY_MIB, initramfs=initramfs)
        self.status = None
        self.send("/enter")

    def _is_known_fault(self, log):
        return True  # virtlane has no part in this boot

    def _machine_options(self, memory_mib):
        return ["-M", "q35,sata=off,smbus=off", "-m", f"{memory_mib}M", "-accel", "tcg",
                "-cpu", self._cpu]

    def lines(self):
        """Yield what the command prints. When it ends, `status` has its exit status."""
        while True:
            text, match = self._expect(r"(?:@@status (\d+))?\n", _SILENCE_TIMEOUT)
            if match[1]:
                self.status = int(match[1])
                return
            yield text


def rerun_in_emulated_host():
    """Run this script again there, and yield what it prints. If that run fails, so does this."""
    variables = {key: value for key, value in os.environ.items() if key == "PYTHONPATH"}
    with EmulatedHost([sys.executable, Path(sys.argv[0]).resolve(), *sys.argv[1:]],
                      variables=variables) as host:
        yield from host.lines()
    if host.status:
        sys.exit(host.status)


def run_with_kvm(function, notice=NO_KVM):
    """Call `function`: here if KVM works, or else in a second run of this script that has KVM."""
    if kvm_works():
        function()
        return
    print(notice, file=sys.stderr)
    for line in rerun_in_emulated_host():
        print(line, flush=True)
