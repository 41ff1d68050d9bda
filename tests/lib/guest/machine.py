# Boot a Linux guest and run commands in it.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests on virtlane's KVM machine, and on stock QEMU under TCG."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from lib.guest.console import Console, ConsoleError
from lib.guest.disk import Disk
from lib.guest.initramfs import Initramfs
from lib.migration import outcome
from lib.process import Process
from lib.qmp import Qmp

QEMU = os.environ.get("VIRTLANE_QEMU", "qemu-system-x86_64")
# In QEMU 7.2, several threads race with a kernel that patches itself, and cmpxchg16b corrupts
# the flags.
STABLE_TCG = ["-accel", "tcg,thread=single", "-cpu", "qemu64,cx16=off"]

# Sized for a nested guest on a busy machine; a boot usually takes a tenth of it.
GUEST_TIMEOUT = 120
BOOT_ATTEMPTS = 3
RETRY_NOTICE = "retrying a lost boot:"
# Under threaded TCG, a CPU can run the breakpoint of a kernel that has finished patching itself.
KNOWN_TCG_FAULT = re.compile(r"\bint3: 0000 \[#1\]")

KERNEL_ARGUMENTS = " ".join([
    "console=ttyS0 quiet panic=-1",
    # The rest saves time under emulation: no delay calibration, no search for undeclared PCI
    # root buses, no self-tests, no TCP tuning.
    "mitigations=off no_timer_check lpj=8000000 pci=lastbus=0 cryptomgr.notests",
    "initcall_blacklist=crypto_kdf108_init,cubictcp_register,slab_sysfs_init",
])


def inside_emulated_host():
    return "VIRTLANE_EMULATED_HOST" in os.environ


class Guest:
    """A running guest; use it in a `with` block. The arguments go to the emulator.

    initramfs: an Initramfs, for more than busybox and virtio-blk
    boot:      "vmlinux" (PVH), "bzimage", or None to leave it to the firmware
    append:    more kernel arguments
    reboot:    let the guest reboot, where it would otherwise end the emulator
    incoming:  the URI of a migration to wait for, instead of booting
    wait:      False to return at once, as with -S; call wait_for_boot() later
    """

    program = None

    def __init__(self, *args, smp=4, memory_mib=256, initramfs=None, boot="vmlinux", append="",
                 reboot=False, incoming=None, wait=True, timeout=GUEST_TIMEOUT):
        self.timeout = timeout
        self._directory = tempfile.TemporaryDirectory(prefix="guest-")
        self._monitor = Path(self._directory.name) / "qmp"
        self._args = [
            *self._machine_options(memory_mib), "-smp", smp, "-nodefaults", "-display", "none",
            "-serial", "stdio", "-qmp", f"unix:{self._monitor},server=on,wait=off",
            *(self._kernel_options(initramfs or Initramfs(), boot, append) if boot else []),
            *([] if reboot else ["-no-reboot"]),
            *(["-incoming", incoming] if incoming else []),
            *args,
        ]
        self._start()
        if wait and not incoming:
            try:
                self._reach_init()
                self._expect("@@ready\n")
            except BaseException as error:
                self.__exit__(type(error), error, None)
                raise

    def _machine_options(self, memory_mib):
        raise NotImplementedError

    def _kernel_options(self, initramfs, boot, append):
        return ["-kernel", getattr(initramfs.kernel, boot),
                "-initrd", initramfs.write(Path(self._directory.name) / "initrd"),
                "-append", f"{KERNEL_ARGUMENTS} {append}"]

    def _start(self):
        self.process = Process(*self._args, program=self.program, stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE)
        self.console = Console(self.process.popen)
        self._qmp = None

    def _close(self):
        if self._qmp:
            self._qmp.close()
        self.process.popen.stdin.close()
        self.process.popen.stdout.close()

    def _is_known_fault(self, log):
        """Whether a boot that has printed `log` was lost through no fault of virtlane's."""
        return False

    def _reach_init(self):
        """Retry a boot that a known fault has lost, but never a failed emulator."""
        for _ in range(BOOT_ATTEMPTS - 1):
            try:
                self._expect("@@init\n")
                return
            except ConsoleError as error:
                if not self._is_known_fault(self.console.log) or self.process.stop() != 0:
                    raise
                print(f"{self.console.tail()}\n{RETRY_NOTICE} {error}", flush=True)
            self._close()
            self._start()
        self._expect("@@init\n")

    def _expect(self, pattern, timeout=None):
        return self.console.expect(pattern, timeout or self.timeout)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        try:
            if error_type:
                print(f"The guest's console ended with:\n{self.console.tail()}")
            self.process.__exit__(error_type, error, traceback)
        finally:
            self._close()
            self._directory.cleanup()

    @property
    def qmp(self):
        """The emulator's monitor, connected on first use."""
        if not self._qmp:
            self._qmp = Qmp(self.process.connect(self._monitor))
        return self._qmp

    def wait_for_boot(self):
        """Wait until the guest takes commands again, after a reset."""
        self._expect("@@init\n")
        self._expect("@@ready\n")

    def send(self, command):
        """Start a shell command (of up to 4 KB), and do not wait for it."""
        if "\n" in command:
            escaped = command.replace("\\", "\\\\").replace("\n", "\\n")
            command = f'eval "$(printf %b {shlex.quote(escaped)})"'
        self.console.send(command + "\n")

    def finish(self, check=True, timeout=None):
        """Wait for the command that send() started, and return its output."""
        output, match = self._expect(r"@@status (\d+)\n", timeout)
        assert not check or match[1] == "0", f"exit status {match[1]} in the guest:\n{output}"
        return output

    def run(self, command, check=True, timeout=None):
        """Run a command in the guest's one shell, and return its stdout and stderr."""
        self.send(command)
        return self.finish(check, timeout)

    def disk(self, name):
        """Wait until the guest has this block device, and return it as a Disk."""
        self.run(f"until [ -e /sys/class/block/{name} -a -b /dev/{name} ]; do sleep 0.1; done")
        return Disk(self, name)

    def reboot(self):
        self.send("reboot -f")
        self.wait_for_boot()

    def power_off(self):
        """The guest switches itself off, which has to end the emulator with status 0."""
        self.send("poweroff -f")
        assert self.process.wait(self.timeout) == 0, self.process.stderr

    def wait_for_migration(self):
        """Wait until the migration ends, one way or the other, and return query-migrate's reply."""
        return outcome(self, self.timeout)


class VirtlaneGuest(Guest):
    """A guest on virtlane's own machine. Mark the test `kvm`."""

    def _is_known_fault(self, log):
        return inside_emulated_host() and KNOWN_TCG_FAULT.search(log)

    def _machine_options(self, memory_mib):
        return ["-m", f"{memory_mib}M"]


class RunCommand(VirtlaneGuest):
    """The arguments are those of "virtlane run", with a "--" among them."""

    def __init__(self, *args, **options):
        self._run_args = ["run", *args]
        super().__init__(**options | {"boot": None})

    def _start(self):
        self._args = [*self._run_args, "-qmp", f"unix:{self._monitor},server=on,wait=off"]
        super()._start()


class QemuGuest(Guest):
    """A guest on stock QEMU under TCG, in shared memory as vhost-user needs it."""

    program = QEMU

    def _machine_options(self, memory_mib):
        # Under QEMU 7.2's TCG, migration misses dirty pages if RAM is a multiple of 256 KiB.
        size = f"{memory_mib * 1024 + 8}K"
        return ["-M", "q35,memory-backend=ram,sata=off,smbus=off", "-m", size,
                "-object", f"memory-backend-memfd,id=ram,size={size},share=on", *STABLE_TCG]
