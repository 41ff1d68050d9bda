# A benchmark, which no test run collects: benchmarks/guest
# SPDX-License-Identifier: GPL-2.0-or-later
"""The same guest and fio jobs on virtlane and on QEMU, for each number of vCPUs.

Each vCPU runs one job, on an image with O_DIRECT. QEMU gets an iothread and io_uring, and virtlane
no tuning option. Where there is no KVM, all run in the emulated host, unless --tcg is given.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from chart import Bars, draw, short
from kvm_figures import BOOT_TIMEOUT, QemuKvmGuest
from lib.guest import QemuGuest, VirtlaneGuest
from lib.guest.exported import ExportedDisk, qemu_version
from lib.guest.host import NO_KVM, kvm_works, rerun_in_emulated_host
from lib.guest.initramfs import Initramfs
from lib.guest.machine import inside_emulated_host
from lib.qcow2 import Qcow2
from lib.vhost_backend import shared_ram

OWN, SERVED, QEMU = "virtlane", "QEMU, served", "QEMU"
COLOURS = {OWN: "#0b6fc2", SERVED: "#7db8e8", QEMU: "#e08a1e"}
# Reads come from the base. The writes copy it, so they come last.
JOBS = {"read 1": ("randread", 1), "read 8": ("randread", 8), "read 64": ("randread", 64),
        "write 8": ("randwrite", 8)}
MEMORY_MIB = 768
TRACING = "/sys/kernel/tracing"
RESULT = "result: "


def describe_node(image, contender, latency_us):
    if latency_us:
        return f"null-co,size={1 << 30},latency-ns={latency_us * 1000}"
    tuning = (",file.aio=io_uring,backing.driver=raw,backing.file.driver=file,"
              f"backing.file.aio=io_uring,backing.file.filename={image.path.with_name('base')}")
    return image.node("cache.direct=on,file.cache.direct=on" + tuning * (contender == QEMU))


def start(stack, contender, image, vcpus, options):
    node = describe_node(image, contender, options.latency_us)
    device = "virtio-blk-pci,drive=disk" + ",iothread=io" * (contender == QEMU)
    disk = ["-blockdev", f"{node},node-name=disk", "-device", device]
    if contender == SERVED:
        export = stack.enter_context(ExportedDisk(None, image.path.with_name("disk.sock"), node))
        disk = export.qemu_options("queue-size=256")
    elif contender == QEMU:
        disk = ["-object", "iothread,id=io", *disk]
    kind = VirtlaneGuest if contender == OWN else QemuGuest if options.tcg else QemuKvmGuest
    return stack.enter_context(kind(*([] if options.tcg else shared_ram(MEMORY_MIB)), *disk,
                                    smp=vcpus, memory_mib=MEMORY_MIB, timeout=BOOT_TIMEOUT,
                                    initramfs=Initramfs(programs=["fio"])))


def fio(guest, job, vcpus, seconds):
    """Returns IOPS."""
    pattern, depth = JOBS[job]
    output = guest.run(
        f"fio --name=job --filename=/dev/vda --direct=1 --ioengine=libaio --bs=4k --rw={pattern} "
        f"--iodepth={depth} --numjobs={vcpus} --cpus_allowed=0-{vcpus - 1} "
        f"--cpus_allowed_policy=split --time_based --runtime={seconds} --norandommap "
        "--group_reporting --output-format=json")
    return json.loads(output[output.index("{"):])["jobs"][0][pattern.removeprefix("rand")]["iops"]


def counters(guest):
    """Requests, interrupts and kicks so far."""
    stat = guest.run("cat /sys/block/vda/stat").split()
    interrupts = guest.run("grep virtio.*req /proc/interrupts").split()
    return (int(stat[0]) + int(stat[4]), sum(int(word) for word in interrupts if word.isdigit()),
            int(guest.run(f"cat {TRACING}/kprobe_profile").split()[1]))


def count(guest, job, vcpus, seconds):
    """Interrupts and kicks for each request. The probe takes time, so this is a run of its own."""
    guest.run(f"echo 1 >{TRACING}/events/kprobes/enable")
    before = counters(guest)
    fio(guest, job, vcpus, seconds)
    requests, interrupts, kicks = (now - then for now, then in zip(counters(guest), before))
    guest.run(f"echo 0 >{TRACING}/events/kprobes/enable")
    return interrupts / requests, kicks / requests


def measure(options):
    """Yields [vCPUs, job, contender, IOPS, interrupts, kicks]."""
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        directory = Path(name)
        with open(directory / "base", "wb") as base:
            base.writelines([os.urandom(1 << 20)] * options.size)
            base.flush()
            os.fsync(base.fileno())
        for vcpus in options.vcpus:
            for contender in (SERVED, QEMU) if options.tcg else COLOURS:
                image = Qcow2(directory / "disk.qcow2", "-F", "raw", "-b", "base", size=None)
                with contextlib.ExitStack() as stack:
                    guest = start(stack, contender, image, vcpus, options)
                    guest.run(f"mount -t tracefs none {TRACING} && "
                              f"echo p:kick vp_notify >{TRACING}/kprobe_events")
                    for job in JOBS:
                        yield [vcpus, job, contender, fio(guest, job, vcpus, options.seconds),
                               *count(guest, job, vcpus, options.seconds)]


def measure_in_emulated_host():
    print(NO_KVM, file=sys.stderr)
    for line in rerun_in_emulated_host():
        if line.startswith(RESULT):
            yield json.loads(line.removeprefix(RESULT))
        else:
            print(line, file=sys.stderr)


def report(rows, chart):
    groups = {}
    print("| vCPUs | Job and depth | Disk | IOPS | Interrupts | Kicks |")
    print("|---:|---|---|---:|---:|---:|")
    for vcpus, job, contender, iops, interrupts, kicks in rows:
        groups.setdefault(f"{vcpus} vCPU, {job}", {})[contender] = iops
        print(f"| {vcpus} | {job} | {contender} | {short(iops)} | {interrupts:.3f} | {kicks:.3f} |",
              flush=True)
    chart.write_text(draw(Bars("A guest's 4 KiB requests per second (longer is better)", "",
                               COLOURS, groups)), encoding="utf-8")
    print(f"drew {chart}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="benchmarks/guest", description=__doc__)
    add = parser.add_argument
    add("--vcpus", type=int, nargs="+", help="(powers of two, up to half of the CPUs)",
        default=[1 << n for n in range(8) if 2 << n <= max(os.cpu_count(), 2)])
    add("--seconds", type=int, default=5, help="for each job (%(default)s)")
    add("--size", type=int, default=1024, help="of the disk, in MiB (%(default)s)")
    add("--dir", help="for the images (/var/tmp)")
    add("--latency-us", type=int, help="use no image, but a null disk that takes this long")
    add("--tcg", action="store_true", help="emulate the CPU, and so leave out virtlane's machine")
    add("--chart", type=Path, default="build/guest.svg", help="(%(default)s)")
    options = parser.parse_args()
    if options.tcg and qemu_version() < (8, 1):
        parser.error("--tcg needs QEMU 8.1, since older ones leave out a guest's memory barriers, "
                     "which loses interrupts; name one in VIRTLANE_QEMU")
    if inside_emulated_host():
        for row in measure(options):
            print(RESULT + json.dumps(row), flush=True)
    elif options.tcg or kvm_works():
        options.dir = options.dir or "/var/tmp"
        report(measure(options), options.chart)
    elif options.dir:
        parser.error("--dir needs KVM: the emulated host has a disk of its own")
    else:
        report(measure_in_emulated_host(), options.chart)


if __name__ == "__main__":
    main()
