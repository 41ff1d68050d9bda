# A benchmark, which no test run collects: run it with PYTHONPATH=tests
# SPDX-License-Identifier: GPL-2.0-or-later
"""How long virsh takes to start, save, restore and migrate a guest, on virtlane and on QEMU.

Both run the same domain under the same libvirtd, with a disk under verified I/O. They take turns
in each round, and the table has the medians. It needs root. Where there is no KVM, all run in the
emulated host, and only the ratios mean anything.
"""

import argparse
import collections
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from lib.guest import Initramfs
from lib.guest.host import run_with_kvm
from lib.libvirt_domain import NIC, ManagedGuest, direct_boot, disk_xml, domain_xml
from lib.libvirt_host import EMULATOR, libvirt_host
from lib.storage import new_image

EMULATORS = {"virtlane": EMULATOR, "QEMU": "/usr/bin/qemu-system-x86_64"}


def add_qemu(host):
    shutil.copy(EMULATORS["QEMU"], host.path(EMULATORS["QEMU"]))


def one_round(name, a, b):
    """Yields what was timed, and its milliseconds."""
    def timed(*command):
        began = time.monotonic()
        a.virsh(*command)
        return 1000 * (time.monotonic() - began)

    yield "`virsh start`", timed("start", name)
    a.virsh("destroy", name)
    with ManagedGuest(a, name) as guest:
        disk = guest.disk("vda")
        disk.start_load(depth=1)
        yield "`virsh save`", timed("save", name, "saved")
        yield "`virsh restore`", timed("restore", "saved")
        yield "`virsh migrate --live`", timed(*a.migration(name, b))
        # From the source's STOP event to the destination's RESUME, as libvirt has seen them.
        job = b.virsh("domjobinfo", "--completed", name)
        yield "Its downtime", int(re.search(r"Total downtime: +(\d+)", job)[1])
        guest.follow(b)
        disk.wait_for_progress()
        disk.stop_load().check_image(a.home / f"{name}.raw")


def measure(home, options):
    home.chmod(0o1777)
    times = collections.defaultdict(lambda: collections.defaultdict(list))
    with (libvirt_host(home, "a", prepare=add_qemu) as a,
          libvirt_host(home, "b", prepare=add_qemu, beside=a) as b):
        boot = direct_boot(home, Initramfs())
        for name, emulator in EMULATORS.items():
            disk = disk_xml(new_image(home / f"{name}.raw"), "vda")
            nic = NIC.replace("</interface>", "<rom enabled='no'/></interface>")
            a.define(domain_xml(name, disk, nic, boot=boot, emulator=emulator,
                                memory_mib=options.memory))
            b.virsh("domcapabilities", "--emulatorbin", emulator)  # so that no probe is timed
        for name in list(EMULATORS) * options.rounds:
            for what, ms in one_round(name, a, b):
                times[what][name].append(ms)
    print("| Milliseconds | virtlane | QEMU | Ratio |\n|---|---|---|---|")
    for what, by_name in times.items():
        own, qemu = (statistics.median(by_name[name]) for name in EMULATORS)
        print(f"| {what} | {own:.0f} | {qemu:.0f} | {own / qemu:.2f} |", flush=True)


def measure_in_new_home(options):
    with tempfile.TemporaryDirectory(prefix="lv") as home:
        measure(Path(home), options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, default=512, help="in MiB (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="(%(default)s)")
    options = parser.parse_args()
    run_with_kvm(lambda: measure_in_new_home(options))


if __name__ == "__main__":
    main()
