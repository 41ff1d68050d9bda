# SPDX-License-Identifier: GPL-2.0-or-later
"""The emulated host is AMD's. Real mode and the firmware's pages work otherwise on Intel's."""

from pathlib import Path

import pytest

from lib.guest import Initramfs
from lib.guest.installed import installed_image
from lib.guest.intel import run_on_intel
from lib.process import VIRTLANE, run


@pytest.mark.full
def test_seabios_and_grub_boot_a_guest(tmp_path):
    guest = Initramfs(script="verify-io --seed=1 --requests=16 --reads=50 --depth=1 /dev/vda2 && "
                             "echo verified on queues $(ls /sys/block/vda/mq); poweroff -f")
    run("convert", "-c", "-O", "qcow2", installed_image(tmp_path, guest), tmp_path / "disk.qcow2",
        program="qemu-img")
    shown = run_on_intel(
        tmp_path, "ls /sys/module | grep kvm_\n"
                  "virtlane -M q35 -smp 2 -m 256M -nographic -bios /bios "
                  "-drive if=virtio,format=qcow2,file=/disk </dev/null; echo ended with $?",
        [VIRTLANE], {"/disk": tmp_path / "disk.qcow2",
                     "/bios": Path("/usr/share/seabios/bios-256k.bin")})
    print(shown)
    assert "kvm_intel" in shown and "verified on queues 0 1" in shown and "ended with 0" in shown
