# A Linux host with Intel's VMX, which Bochs emulates.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Bochs has neither virtio nor 9p, so the host boots from a CD and has only its initramfs."""

import os
import pty
import re
import time
from pathlib import Path

from lib.guest.initramfs import Initramfs
from lib.guest.kernel import get_kernel
from lib.guest.machine import KERNEL_ARGUMENTS
from lib.process import Process, run
from lib.wait import readable

TIMEOUT = 1200
_BOOT_FILES = ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"]
_CONFIG = """megs: 1024
cpu: model=corei7_haswell_4770, ips=400000000, reset_on_triple_fault=0, ignore_bad_msrs=1
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=host.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: term
clock: sync=none
panic: action=fatal
sound: driver=dummy
log: /dev/null
"""


def _make_cd(directory, initramfs):
    (directory / "isolinux.cfg").write_text(
        f"default /vmlinuz initrd=/initrd nokaslr {KERNEL_ARGUMENTS}\n")
    run("-as", "mkisofs", "-quiet", "-o", "host.iso", "-b", "isolinux.bin", "-no-emul-boot",
        "-boot-load-size", 4, "-boot-info-table", "-graft-points", *_BOOT_FILES, "isolinux.cfg",
        f"vmlinuz={initramfs.kernel.bzimage}", initramfs.write(directory / "initrd"),
        program="xorriso", cwd=directory)


def _drain(bochs, terminal):
    """Debian's build has its debugger on its terminal, and draws on another one that it names."""
    deadline, terminals, said = time.monotonic() + TIMEOUT, [terminal], b""
    while bochs.running:
        assert time.monotonic() < deadline, "Bochs did not end"
        for ready in readable(terminals, 1):
            try:
                said = (said + os.read(ready, 4096))[-8192:]
            except OSError:  # Bochs has closed it
                break
        if len(terminals) == 1 and (screen := re.search(rb'screen "(/dev/pts/\d+)"', said)):
            terminals.append(os.open(screen[1], os.O_RDONLY | os.O_NOCTTY))
    for screen in terminals[1:]:
        os.close(screen)


def run_on_intel(directory: Path, script, programs, files):
    """Run shell commands on the host, and return all that its console showed."""
    _make_cd(directory, Initramfs(kernel=get_kernel("host"), modules=["kvm_intel"],
                                  programs=programs, files=files, script=f"{script}\npoweroff -f"))
    (directory / "bochsrc").write_text(_CONFIG)
    (directory / "debugger").write_text("c\nq\n")
    ours, theirs = pty.openpty()
    try:
        with Process("-q", "-f", "bochsrc", "-rc", "debugger", program="bochs", cwd=directory,
                     stdin=theirs, stdout=theirs, env={**os.environ, "TERM": "vt100"}) as bochs:
            _drain(bochs, ours)
            bochs.wait()
    finally:
        os.close(ours)
        os.close(theirs)
    return (directory / "serial").read_text(errors="replace").replace("@@", "@ ")
