# SPDX-License-Identifier: GPL-2.0-or-later
"""Measure virtlane's KVM machine beside QEMU's, with the same guest. Where there is no KVM, both
run in the emulated host, and only the ratios mean anything."""

import argparse
import contextlib
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from lib.guest import VirtlaneGuest
from lib.guest.debian import debian_base
from lib.guest.debian_guest import LOGIN_PROMPT
from lib.guest.host import run_with_kvm
from lib.guest.machine import QEMU
from lib.migration import expect_completed
from lib.storage import new_image
from lib.vhost_backend import shared_ram
from lib.x86 import null_disks

BOOT_TIMEOUT = 900


class QemuKvmGuest(VirtlaneGuest):
    program = QEMU

    def _machine_options(self, memory_mib):
        return [*super()._machine_options(memory_mib), "-M", "q35,sata=off,smbus=off",
                "-accel", "kvm", "-cpu", "host"]


CONTENDERS = {"virtlane": VirtlaneGuest, "QEMU": QemuKvmGuest}


def host_cpu_seconds(pid):
    """In the emulator itself, and in the kernel on its behalf. The guest's time is left out."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, guest = (int(fields[number - 3]) for number in (14, 15, 43))
    return [ticks / os.sysconf("SC_CLK_TCK") for ticks in (user - guest, system)]


def own_memory_mib(pid):
    """The guest's RAM is shared memory, so it does not count."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def scale(kind, options):
    """What it costs when the guest's driver sets up every queue."""
    with kind(*shared_ram(1024), *null_disks(options.disks), smp=options.vcpus, memory_mib=1024,
              wait=False, timeout=BOOT_TIMEOUT) as guest:
        pid = guest.process.pid
        guest.console.expect("@@init\n", BOOT_TIMEOUT)
        before, began = host_cpu_seconds(pid), time.monotonic()
        guest.console.expect("@@ready\n", BOOT_TIMEOUT)
        user, system = (now - then for now, then in zip(host_cpu_seconds(pid), before))
        wall = time.monotonic() - began
        queues = int(guest.run("ls -d /sys/block/vd*/mq/* | wc -l"))
        assert queues == options.vcpus * options.disks
        return (f"{queues} queues in {wall:.1f} s, CPU {user:.1f} s user + {system:.1f} s system, "
                f"{own_memory_mib(pid):.1f} MiB, {guest.process.fd_count()} descriptors")


def downtime(kind, options):
    """Migrations under verified I/O, with the default parameters."""
    results = []
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        image = new_image(Path(directory) / "disk.raw")

        def start(incoming=None):
            return stack.enter_context(kind("-drive", f"if=virtio,format=raw,file={image}",
                                            smp=options.vcpus, memory_mib=160, incoming=incoming))

        guest = start()
        guest.disk("vda").start_load(depth=1)
        for move in range(options.moves):
            source, guest = guest, start(f"unix:{directory}/{move}")
            guest.qmp("query-status")
            source.qmp("migrate", uri=f"unix:{directory}/{move}")
            expect_completed(source)
            guest.disk("vda").wait_for_progress()
            # QEMU says "completed" a moment before it has worked out the downtime.
            results.append(source.qmp("query-migrate"))
            source.process.stop()
        guest.disk("vda").stop_load().check_image(image)
    downtimes = sorted(info["downtime"] for info in results)
    return (f"downtime {statistics.median(downtimes):.0f} ms (median of {downtimes}), "
            f"{statistics.median(info['total-time'] for info in results):.0f} ms in all")


def login(kind, options):
    """Debian's image, from the start of the emulator to the login prompt."""
    began = time.monotonic()
    with kind(*shared_ram(768), "-M", "q35", "-snapshot",
              "-drive", f"if=virtio,format=qcow2,file={debian_base()}",
              "-netdev", "user,id=net,restrict=on", "-device", "virtio-net-pci,netdev=net,romfile=",
              smp=options.vcpus, memory_mib=768, boot=None, wait=False) as guest:
        guest.console.expect(LOGIN_PROMPT, BOOT_TIMEOUT)
        return f"{time.monotonic() - began:.1f} s, {own_memory_mib(guest.process.pid):.1f} MiB"


def measure(figure, options):
    for name in ([options.only] if options.only else list(CONTENDERS)) * options.rounds:
        print(f"{name}: {figure(CONTENDERS[name], options)}", flush=True)


def main():
    figures = {"scale": scale, "downtime": downtime, "login": login}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--vcpus", type=int, default=2)
    parser.add_argument("--disks", type=int, default=101, help="for scale")
    parser.add_argument("--moves", type=int, default=5, help="for downtime")
    parser.add_argument("--only", choices=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if options.figure == "login":
        debian_base()
    run_with_kvm(lambda: measure(figures[options.figure], options))


if __name__ == "__main__":
    main()
