# Boot Debian's image, and log in.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A whole distribution as a guest. Mark the test `kvm` and `debian`."""

import json
import subprocess

from lib.guest.debian import debian_base
from lib.guest.machine import RunCommand, VirtlaneGuest
from lib.iso import make_iso
from lib.process import Process, run, wait_until

BOOT_TIMEOUT = 600
LOGIN_PROMPT = r"\w+ login: "
# The protocol of the small guests' init. It waits for the end of the boot, since cloud-init goes on
# after the login prompt and its lines would pass for a command's output.
COMMAND_LOOP = ("systemctl -q is-system-running --wait; journalctl --sync; "
                "stty -echo; exec sh -c 'echo @@\"\"ready; while read -r line; do "
                "eval \"$line\" </dev/null; echo @@\"\"status $?; done'\n")


def debian_overlay(directory):
    image = directory / "debian.qcow2"
    run("create", "-f", "qcow2", "-F", "qcow2", "-b", debian_base(), image, program="qemu-img")
    return image


def drive_options(overlay):
    """For -drive. The cache is private, so a header may not name it unasked."""
    return f"format=qcow2,file={overlay},allow-backing={debian_base()}"


def make_seed(directory):
    """cloud-init's seed. It names the guest "seeded", and lets directory/key log in as root."""
    run("-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", directory / "key",
        program="ssh-keygen")
    config = {"hostname": "seeded", "disable_root": False, "users": [],
              "ssh_authorized_keys": [(directory / "key.pub").read_text().strip()]}
    return make_iso(directory / "seed.iso", label="cidata", files={
        "meta-data": "instance-id: test\n", "user-data": f"#cloud-config\n{json.dumps(config)}\n"})


def _ssh_options(directory, host, port):
    return ["-F", "none", "-i", directory / "key", "-p", port, "-oBatchMode=yes",
            "-oIdentityAgent=none", "-oUserKnownHostsFile=/dev/null", "-oStrictHostKeyChecking=no",
            "-oKexAlgorithms=curve25519-sha256", "-oLogLevel=error", f"root@{host}"]


def ssh(directory, host, port, command):
    """The output of a command, once the guest lets the seed's key in."""
    def attempt():
        result = run(*_ssh_options(directory, host, port), command, program="ssh", status=None,
                     timeout=BOOT_TIMEOUT)
        return result.returncode == 0 and result
    return wait_until(attempt, "an ssh login", BOOT_TIMEOUT).stdout


def ssh_echo(directory, host, port):
    """A Process whose stdout gets what is written to its stdin, by way of the guest."""
    return Process(*_ssh_options(directory, host, port), "cat", program="ssh",
                   stdin=subprocess.PIPE)


class DebianGuest(VirtlaneGuest):
    """Root is logged in on its console, so run() and disk() work."""

    def __init__(self, *args, smp=2, **options):
        super().__init__(*args, smp=smp, memory_mib=768, boot=None, reboot=True,
                         timeout=BOOT_TIMEOUT, **options)

    def _reach_init(self):
        self._expect(LOGIN_PROMPT)
        self.console.send("root\n")
        self._expect(r"root@\w+:~# ")
        self.console.send(COMMAND_LOOP)

    def wait_for_boot(self):
        self._reach_init()
        self._expect("@@ready\n")

    def reboot(self):
        self.send("systemctl reboot")
        self.wait_for_boot()

    def press_power_button(self):
        self.qmp("system_powerdown")
        self._expect("reboot: Power down")
        assert self.process.wait(self.timeout) == 0, self.process.stderr


class RunGuest(DebianGuest, RunCommand):
    """Debian, by "virtlane run"."""
