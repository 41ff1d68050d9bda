# The guest half of scripts/demo.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Boots Linux on virtlane twice, and shows what the guest makes of its disk."""

import re
import sys
import tempfile
from pathlib import Path

from lib.guest import VirtlaneGuest
from lib.guest.host import EmulatedHost, kvm_works

VCPUS = 4
DISK_BYTES = 4 << 20


def io_uring_completions(pid):
    """What the kernel has completed on all of a process's rings."""
    return sum(int(count) for info in Path(f"/proc/{pid}/fdinfo").iterdir()
               for count in re.findall(r"^CqTail:\s*(\d+)", info.read_text(), re.MULTILINE))


def show_queues(disk):
    print("    queue  submitting vCPUs  interrupts on vCPU "
          + "".join(f"{cpu:6}" for cpu in range(VCPUS)))
    for number, (cpus, counts) in enumerate(zip(disk.queues(), disk.interrupts(), strict=True)):
        print(f"    {number:5}  {' '.join(map(str, cpus)):37}"
              + "".join(f"{count:6}" for count in counts))


def show_machine(title, *machine):
    options = [*machine, "-drive", "if=none,id=d0,file={},format=raw",
               "-device", "virtio-blk-pci,drive=d0"]
    print(f"\n== {title}\n\n    virtlane -smp {VCPUS} -kernel ...",
          *(option.format("disk.raw") for option in options), flush=True)
    with tempfile.TemporaryDirectory() as directory:
        image = Path(directory) / "disk.raw"
        image.write_bytes(bytes(DISK_BYTES))
        with VirtlaneGuest(*(option.format(image) for option in options), smp=VCPUS) as guest:
            disk = guest.disk("vda")
            before = io_uring_completions(guest.process.pid)
            result = disk.verify(requests=200)
            completions = io_uring_completions(guest.process.pid) - before
            queues = len(disk.queues())
            print(f"\nLinux {guest.run('uname -r').strip()} sees /dev/vda like this:\n")
            show_queues(disk)
            guest.power_off()
        result.check_image(image)
    engine = f"io_uring ({completions} completions)" if completions else "a fallback for io_uring"
    print(f"\n{queues} queue{'s' * (queues > 1)} for {VCPUS} vCPUs. {sum(result.requests)} "
          f"requests went through {engine},\nand were verified in the guest and in the image.",
          flush=True)


def show():
    show_machine("An old machine type keeps the one queue that its guests know", "-M", "pc-q35-5.1")
    show_machine("By default, every vCPU gets a queue")


def main():
    if kvm_works():
        show()
        return 0
    print("\nKVM does not work on this machine, so virtlane runs inside a host that QEMU emulates."
          "\nThat takes half a minute, and says nothing about speed.", flush=True)
    with EmulatedHost([sys.executable, Path(__file__).resolve()]) as host:
        for line in host.lines():
            print(line, flush=True)
    return host.status


if __name__ == "__main__":
    sys.exit(main())
