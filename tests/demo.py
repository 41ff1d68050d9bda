# The guest half of scripts/demo.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Boots Linux twice, or with --vm a whole Debian, and shows what the guest makes of its disk."""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from lib.guest import VirtlaneGuest
from lib.guest.debian import debian_base
from lib.guest.debian_guest import RunGuest, make_seed, ssh
from lib.guest.host import run_with_kvm
from lib.net import private_network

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


def show_vm():
    options = ["--cpus", "2", "--memory", "768M", "--offline", "--snapshot", "--seed", "seed.iso",
               "--forward", "2222:22", "debian.qcow2"]
    print("\n== Debian's image, through SeaBIOS and GRUB\n\n    virtlane run", *options, flush=True)
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), private_network():
        directory = Path(name)
        (directory / "debian.qcow2").symlink_to(debian_base())
        make_seed(directory)
        with RunGuest(*options, "--") as guest:
            for command in "hostname", "ls /sys/block/vda/mq", "ip -4 -brief address":
                print(f"\n    ssh -p 2222 root@localhost {command}\n"
                      + ssh(directory, "127.0.0.1", 2222, command), end="", flush=True)
            guest.power_off()
    print("\ncloud-init took the name and the key from the seed, and each vCPU has a queue.")


def main():
    whole = sys.argv[1:] == ["--vm"]
    if whole:
        debian_base()
    run_with_kvm(
        show_vm if whole else show,
        "\nKVM does not work on this machine, so virtlane runs inside a host that QEMU emulates."
        f"\nThat takes {'a few minutes' if whole else 'half a minute'}, and says nothing about "
        "speed.")


if __name__ == "__main__":
    main()
