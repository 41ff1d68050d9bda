# A private libvirtd, and guests that it starts.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import os
import pwd
import shutil
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from lib.guest.console import Console
from lib.guest.machine import GUEST_TIMEOUT, KERNEL_ARGUMENTS, Guest
from lib.process import Process, run

PATH = "/usr/sbin:/usr/bin"
PROGRAMS = ("libvirtd", "virsh", "virt-install", "qemu-system-x86_64")

needs_libvirtd = pytest.mark.skipif(
    not all(shutil.which(name, path=PATH) for name in PROGRAMS),
    reason="needs libvirt-daemon-driver-qemu, libvirt-clients and virtinst")

# libvirt cannot ask for STABLE_TCG's single thread.
EMULATOR = """#!/bin/sh
for word; do
    shift
    [ "$word" = tcg ] && word=tcg,thread=single
    set -- "$@" "$word"
done
exec qemu-system-x86_64 "$@"
"""


def put_boot_files(home, initramfs):
    """Make HOME/kernel, HOME/initrd and HOME/emulator."""
    initramfs.write(home / "initrd")
    shutil.copy(initramfs.kernel.vmlinux, home / "kernel")
    (home / "emulator").write_text(EMULATOR)
    for name in "initrd", "kernel", "emulator":
        (home / name).chmod(0o755)


def tcg_domain(home, devices, machine, name="vm", vcpus=4, more=""):
    """A domain for stock QEMU, which boots the files of put_boot_files() for a LibvirtGuest."""
    return f"""<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>{name}</name>
  <memory unit='MiB'>256</memory>
  <vcpu>{vcpus}</vcpu>
  <os>
    <type arch='x86_64' machine='{machine}'>hvm</type>
    <kernel>{home}/kernel</kernel><initrd>{home}/initrd</initrd>
    <cmdline>{KERNEL_ARGUMENTS}</cmdline>
  </os>
  <features><acpi/></features>
  <cpu><model>qemu64</model><feature policy='disable' name='cx16'/></cpu>
  <devices>
    <emulator>{home}/emulator</emulator>
    {devices}
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='unix'><source mode='bind' path='{home}/console'/></serial>
  </devices>
  {more}
</domain>"""


class Session:
    """A libvirtd of our own, in a private home, and never as root."""

    def __init__(self, home):
        self.home = Path(home)
        self.popen = {"cwd": home, "env": {"HOME": home, "XDG_RUNTIME_DIR": home, "PATH": PATH,
                                           "LIBVIRT_DEFAULT_URI": "qemu:///session",
                                           "LIBVIRT_AUTOSTART": "0", "LANG": "C.UTF-8"}}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.popen.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        self("sh", "-c", "mkdir -p .config/libvirt && truncate -s 1M a b c && "
             "echo 'stdio_handler = \"file\"' >.config/libvirt/qemu.conf")

    def __call__(self, program, *args):
        return run(*args, program=program, timeout=120, **self.popen).stdout

    def qmp(self, command, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(self("virsh", "qemu-monitor-command", "vm", request))["return"]

    def define(self, text):
        """Returns the domain as libvirt keeps it."""
        (self.home / "vm.xml").write_text(text)
        self("virsh", "define", "--validate", "vm.xml")
        return self("virsh", "dumpxml", "--inactive", "--security-info", "vm")

    def migrate(self, other, *options):
        """Move the running guest to the session `other`."""
        self("virsh", "migrate", "--live", "--unsafe", *options, "vm",
             f"qemu+unix:///session?socket={other.home}/libvirt/libvirt-sock",
             f"unix://{other.home}/migration")


@contextmanager
def libvirt_session():
    """Each is a host of its own to libvirt, so a guest can migrate from one to another."""
    with tempfile.TemporaryDirectory(prefix="lv") as home:
        session = Session(home)
        (session.home / ".config/libvirt/libvirtd.conf").write_text(f'host_uuid = "{uuid4()}"\n')
        with Process(program="libvirtd", **session.popen) as daemon:
            daemon.wait_until((session.home / "libvirt/libvirt-sock").exists, "its socket")
            yield session


class LibvirtGuest(Guest):
    """Starts or restores a defined domain, whose serial port listens on HOME/console."""

    def __init__(self, session, name="vm", running=False):
        self.timeout = GUEST_TIMEOUT
        self._session, self.name = session, name
        if not running:
            session("virsh", "start", "--paused", name)
        self._port = socket.socket(socket.AF_UNIX)
        self._port.connect(str(session.home / "console"))
        self.console = Console(SimpleNamespace(stdin=self._port, stdout=self._port))
        if not running:
            session("virsh", "resume", name)

    def __exit__(self, error_type, error, traceback):
        if error_type:
            print(f"The guest's console ended with:\n{self.console.tail()}")
        self._port.close()
        if self.name in self._session("virsh", "list", "--name").split():
            self._session("virsh", "destroy", self.name)
