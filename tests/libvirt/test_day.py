# SPDX-License-Identifier: GPL-2.0-or-later
"""A day of virsh with a real guest, whose disk is under verified I/O."""

import contextlib
import os
import re
import termios
from types import SimpleNamespace

import pytest

from lib.guest import Initramfs
from lib.guest.console import Console
from lib.libvirt_domain import NIC, ManagedGuest, direct_boot, disk_xml, domain_xml
from lib.libvirt_host import BRIDGE, both_libvirts, libvirt_host
from lib.process import wait_until
from lib.storage import new_image

pytestmark = pytest.mark.kvm

VCPUS, MEMORY_KIB = 2, 192 << 10
BALLOON = "<memballoon model='virtio'><stats period='1'/></memballoon>"
# Or the load would leave the emulated host no time for libvirt.
LIMIT = "<iotune><total_iops_sec>100</total_iops_sec></iotune>"
MODULES = ["button", "evdev", "virtio_net", "virtio_balloon"]
# What acpid would do.
POWER_BUTTON = "exec 9</dev/input/event0; (head -c 24 <&9 >/dev/null; poweroff -f) &"
HOST_ADDRESS, GUEST_ADDRESS = "192.168.9.1", "192.168.9.2"


@contextlib.contextmanager
def two_hosts(home, recent, *devices, **options):
    with (libvirt_host(home, "a", recent=recent) as first,
          libvirt_host(home, "b", recent=recent, beside=first) as second):
        boot = direct_boot(home, Initramfs(modules=MODULES, script=POWER_BUTTON))
        disk = disk_xml(new_image(home / "vda.raw"), "vda", more=LIMIT)
        first.define(domain_xml("vm", disk, *devices, vcpus=VCPUS, boot=boot, **options))
        yield first, second


def migrate(guest, destination, *options):
    guest.host.virsh(*guest.host.migration(guest.name, destination, *options))
    guest.follow(destination)


def attach_disk(guest):
    guest.virsh("attach-disk", new_image(guest.host.home / "vdb.raw"), "vdb", "--subdriver", "raw")
    return guest.disk("vdb")


def test_a_queue_for_each_vcpu_through_hotplug_and_a_migration(libvirt_home):
    with two_hosts(libvirt_home, False) as (a, b), ManagedGuest(a) as guest:
        disks = [guest.disk("vda"), attach_disk(guest)]
        disks[0].start_load(depth=1)
        migrate(guest, b)
        disks[0].wait_for_progress()
        disks[0].stop_load().check_image(libvirt_home / "vda.raw")
        for disk in disks:
            disk.verify_queue_per_vcpu(VCPUS).check_image(libvirt_home / f"{disk.name}.raw")
        guest.virsh("shutdown")
        wait_until(lambda: "vm" not in b.virsh("list", "--name"), "the power-off", guest.timeout)


@pytest.mark.full
@both_libvirts
def test_an_old_type_keeps_its_one_queue(libvirt_home, recent):
    with (two_hosts(libvirt_home, recent, machine="pc-q35-5.1") as (a, b),
          ManagedGuest(a) as guest):
        disk = guest.disk("vda")
        assert disk.queues() == [[0, 1]]
        disk.start_load(depth=1)
        migrate(guest, b, "--p2p", "--tunnelled")
        assert b.qmp("vm", "qom-get", path="virtio-disk0", property="num-queues") == 1
        assert "Iteration: 1\n" not in re.sub(" +", " ", a.virsh("domjobinfo", "--completed", "vm"))
        disk.wait_for_progress()
        disk.stop_load().check_image(libvirt_home / "vda.raw")
        assert disk.queues() == attach_disk(guest).queues() == [[0, 1]]


def use_console(guest):
    """Twice, after the guest has written with no reader."""
    guest.send("dd if=/dev/zero of=/dev/ttyS0 bs=1k count=2; touch /tmp/flooded")
    guest.let_go()
    for number in range(2):
        ours, theirs = (open(fd, "r+b", buffering=0) for fd in os.openpty())
        with ours, theirs, guest.host.start("virsh", "console", guest.name, stdin=theirs,
                                            stdout=theirs) as virsh:
            console = Console(SimpleNamespace(stdin=ours, stdout=ours))
            console.expect("Escape character", guest.timeout)
            wait_until(lambda: not termios.tcgetattr(theirs)[3] & termios.ICANON, "raw mode")
            console.send(f"ls /tmp/flooded && echo visit $(({number} + 10))\n")
            console.expect(f"visit {number + 10}\n@@status 0\n", guest.timeout)
            console.send("\x1d")
            assert virsh.wait(guest.timeout) == 0
    guest.follow(guest.host)


def attach_interface(guest):
    guest.virsh("attach-interface", "bridge", BRIDGE, "--model", "virtio")
    guest.host("ip", "address", "add", f"{HOST_ADDRESS}/24", "dev", BRIDGE)
    guest.run(f"until ip link set eth1 up; do sleep 0.1; done 2>/dev/null; "
              f"ip address add {GUEST_ADDRESS}/24 dev eth1")
    ping(guest)


def ping(guest):
    guest.run(f"until ping -c 1 -W 1 {HOST_ADDRESS}; do :; done")


def set_memory(guest, kib):
    guest.virsh("setmem", kib, "--live")
    wait_until(lambda: f"actual {kib}\n" in guest.virsh("dommemstat"), "the balloon", guest.timeout)


def converge(guest, destination):
    """The guest writes faster than the link carries, until it is throttled."""
    source = guest.host
    guest.run("cat /bin/busybox /bin/busybox /bin/busybox /bin/busybox >/tmp/data; "
              "(while :; do dd if=/tmp/data of=/tmp/busy bs=1M conv=notrunc status=none; done) & "
              "busy=$!")
    guest.virsh("migrate-setmaxdowntime", 1)
    guest.virsh("migrate-setspeed", 16)
    # Too gentle to end the migration before virsh has seen it.
    gently = ["--auto-converge", "--auto-converge-initial", 1, "--auto-converge-increment", 1]
    with source.start("virsh", *source.migration(guest.name, destination, *gently)) as virsh:
        virsh.wait_until(lambda: "Auto converge throttle" in guest.virsh("domjobinfo"),
                         "the throttle", guest.timeout)
        guest.virsh("domjobabort")
        assert virsh.wait(guest.timeout) == 1
    assert source.state(guest.name).startswith("running")
    guest.virsh("migrate-setmaxdowntime", 300)
    migrate(guest, destination, "--auto-converge", "--auto-converge-initial", 90, "--persistent")
    guest.run("kill $busy")


@pytest.mark.full
@both_libvirts
def test_a_day(libvirt_home, recent):
    with two_hosts(libvirt_home, recent, NIC, BALLOON) as (a, b), ManagedGuest(a) as guest:
        disk = guest.disk("vda")
        use_console(guest)
        disk.start_load(depth=1)
        attach_interface(guest)
        set_memory(guest, MEMORY_KIB - (32 << 10))
        wait_until(lambda: "unused" in guest.virsh("dommemstat"), "statistics", guest.timeout)

        guest.virsh("suspend")
        assert a.state("vm") == "paused (user)"
        guest.virsh("resume")
        disk.wait_for_progress()

        a.stop_libvirtd()
        disk.wait_for_progress()
        a.start_libvirtd()
        assert a.state("vm").startswith("running")
        assert a.dumpxml("vm").find("cpu").get("migratable") == "on"

        for save, restore in ((["managedsave", "vm"], ["start", "vm"]),
                              (["save", "vm", "saved"], ["restore", "saved"])):
            a.virsh(*save)
            a.virsh(*restore)
            guest.follow(a)
            disk.wait_for_progress()
        converge(guest, b)
        ping(guest)
        assert f"actual {MEMORY_KIB - (32 << 10)}\n" in guest.virsh("dommemstat")
        set_memory(guest, MEMORY_KIB)
        disk.wait_for_progress()
        disk.stop_load().check_image(libvirt_home / "vda.raw")

        address = guest.run("cat /sys/class/net/eth1/address").strip()
        guest.virsh("detach-interface", "bridge", "--mac", address)
        wait_until(lambda: address not in guest.virsh("domiflist"), "the unplug", guest.timeout)

        guest.virsh("reboot")
        guest.wait_for_boot()
        disk.verify_queue_per_vcpu(VCPUS).check_image(libvirt_home / "vda.raw")
        guest.virsh("destroy")
        assert b.state("vm") == "shut off (destroyed)"
        with ManagedGuest(b) as again:
            again.virsh("shutdown")
            wait_until(lambda: b.state("vm") == "shut off (shutdown)", "the power-off",
                       guest.timeout)
