# SPDX-License-Identifier: GPL-2.0-or-later
"""virsh's operations on disks, with a real guest whose disks are under verified I/O."""

import contextlib
import re
import shutil

import pytest

from lib import libvirt_storage as steps
from lib.guest import Initramfs
from lib.libvirt_disks import SCSI, TARGETS, LinuxTenant
from lib.libvirt_domain import AGENT, guest_agent
from lib.libvirt_host import both_libvirts, libvirt_host
from lib.memory import MIB
from lib.process import run, wait_until
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import new_image

pytestmark = [pytest.mark.full, pytest.mark.kvm]

MODULES = ["virtio_scsi", "sd_mod", "sr_mod", "virtio_console", "crc32c_generic", "ext4"]
EMPTY_DRIVE = "<disk type='file' device='cdrom'><target dev='sdb' bus='scsi'/></disk>"


@contextlib.contextmanager
def attached(vm, path, target, *options):
    vm.virsh("attach-disk", path, target, *options)
    yield vm.guest.disk(target)
    vm.virsh("detach-disk", target)
    wait_until(lambda: vm.disk(target) is None, "the unplug", vm.timeout)
    vm.work()


def scsi_hotplug(vm):
    image = new_image(vm.new_path("raw"))
    with attached(vm, image, "sda", "--targetbus", "scsi") as disk:
        result = disk.verify()
    result.check_image(image)


def media(vm):
    for text in ("first", "second"):
        disc = new_image(vm.new_path("iso"), MIB, text.encode())
        vm.virsh("change-media", "sdb", disc, "--update", "--force")
        wait_until(lambda: text in vm.guest.run("head -c 6 /dev/sr0", check=False), "the disc",
                   vm.timeout)
    vm.virsh("change-media", "sdb", "--eject", "--force")
    assert not vm.chain("sdb")


def quiesce(vm):
    """The frozen image has a file that the guest has not synced, and no journal to replay."""
    image = new_image(vm.new_path("raw"), 8 * MIB)
    run("-q", image, program="/sbin/mkfs.ext4")
    vm.guest.run("qemu-ga -p /dev/vport*p1 -t /tmp >/tmp/agent.log 2>&1 &")
    wait_until(lambda: not vm.host.run("virsh", "guestinfo", "vm", "--hostname",
                                       status=None).returncode, "the agent", vm.timeout)
    with attached(vm, image, "vdc", "--subdriver", "raw"):
        vm.guest.run("mount -t ext4 /dev/vdc /mnt && echo before >/mnt/file")
        vm.virsh("snapshot-create-as", "--disk-only", "--no-metadata", "--quiesce",
                 f"--diskspec=vdc,file={vm.new_path('qcow2')}",
                 *(f"--diskspec={target},snapshot=no" for target in TARGETS))
        vm.guest.run("echo after >/mnt/file && umount /mnt")
    assert run("-R", "cat file", image, program="/sbin/debugfs").stdout == "before\n"
    assert "needs_recovery" not in run("-h", image, program="/sbin/dumpe2fs").stdout


def thin_volume(vm):
    """A qcow2 image on a block device, as managers have it who grow that by its allocation."""
    volume = new_image(vm.new_path("raw"), 16 * MIB,
                       Qcow2(vm.new_path("qcow2"), size="1G").path.read_bytes())
    run("loop", program="modprobe")
    device = run("--find", "--show", volume, program="losetup").stdout.strip()
    try:
        with attached(vm, device, "vdc", "--subdriver", "qcow2", "--sourcetype", "block",
                      "--cache", "none", "--io", "native") as disk:
            vm.virsh("domblkthreshold", "vdc", MIB)
            result = disk.verify()
            info = dict(re.findall(r"(\w+): +(\d+)", vm.virsh("domblkinfo", "vdc")))
            assert MIB < int(info["Allocation"]) <= int(info["Physical"]) == 16 * MIB
            assert "threshold" not in vm.stats()["vdc"][0]
    finally:
        run("--detach", device, program="losetup")
    qemu_img("convert", "-f", "qcow2", "-O", "raw", volume, vm.home / "flat")
    result.check_image(vm.home / "flat")


@pytest.mark.skipif(not shutil.which("virtnbdbackup"), reason="virtnbdbackup is not installed")
@both_libvirts
def test_a_day_of_storage(libvirt_home, recent):
    initramfs = Initramfs(modules=MODULES, programs=[str(guest_agent())])
    with (libvirt_host(libvirt_home, "a", recent=recent) as host,
          libvirt_host(libvirt_home, "b", recent=recent, beside=host) as other):
        small = steps.SmallDirectory(host, other)
        with LinuxTenant(host, initramfs, SCSI, EMPTY_DRIVE, AGENT) as vm:
            for step in (steps.statistics, steps.thresholds, steps.limits, scsi_hotplug, media,
                         quiesce, thin_volume, steps.start_checkpoint, steps.commits, steps.copies,
                         steps.pulled_backups, steps.saves, steps.memory_snapshots, steps.restart,
                         steps.check_checkpoint, lambda vm: steps.bad_days(vm, other, small),
                         lambda vm: steps.migrations(vm, other), steps.virtnbdbackup, steps.resize):
                step(vm)
