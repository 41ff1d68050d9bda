# An offloaded domain on a real libvirtd, with the server that its units describe.
# SPDX-License-Identifier: GPL-2.0-or-later

import os

import pytest

from lib.guest import Initramfs
from lib.libvirtd import LibvirtGuest, libvirt_session, needs_libvirtd, put_boot_files, tcg_domain
from lib.offload import Offloaded, canonical, undo
from lib.process import Process, run
from lib.storage import new_image

pytestmark = [pytest.mark.full, needs_libvirtd]

DISKS = """
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw' cache='writeback' io='threads' discard='unmap'
              detect_zeroes='on' error_policy='stop' iothread='1' ioeventfd='on'/>
      <source file="{image}"/>
      <backingStore/>
      <target dev='vda' bus='virtio'/>
      <iotune><total_iops_sec>5000</total_iops_sec></iotune>
      <serial>one two</serial>
      <blockio physical_block_size='4096'/>
      <boot order='1'/>
    </disk>
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='{home}/a'/><target dev='vdb' bus='virtio'/><readonly/>
    </disk>"""

# "virsh reboot" presses the power button, and resets the machine once it is off.
POWER_BUTTON = """for e in /dev/input/event*; do
    (dd if=$e of=/dev/null bs=24 count=1 2>/dev/null && poweroff -f) &
done"""


def define_original(session, image):
    put_boot_files(session.home, Initramfs(modules=["button", "evdev"], script=POWER_BUTTON))
    disks = DISKS.format(home=session.home, image=image)
    return session.define(tcg_domain(session.home, disks, "q35", more="<iothreads>1</iothreads>"))


def announce(result, operation):
    """libvirt looks for hooks only in /etc, which this daemon shares with the machine."""
    run("hook", "vm", operation, "begin", "-", input=result.text)


def activated_server(result):
    return Process(*(f"--listen={path}" for path in result.sockets), *result.local_command,
                   program="systemd-socket-activate")


def test_offloaded_domain_survives_suspend_reboot_and_managed_save():
    with libvirt_session() as session:
        image = new_image(session.home / "a, 'b' %i $c")
        original = define_original(session, image)
        owner = session.home.stat().st_uid
        result = Offloaded(session.home, original, user=str(owner))
        assert canonical(undo(session.define(result.text))) == canonical(original)
        with activated_server(result) as server:
            for path in result.sockets:
                server.wait_for_socket(path)
                os.chown(path, owner, -1)  # as SocketUser= and SocketMode= do
                os.chmod(path, 0o600)
            announce(result, "prepare")
            with LibvirtGuest(session) as guest:
                guest.wait_for_boot()
                disk = guest.disk("vda")
                assert disk.attribute("serial") == "one two"
                assert disk.attribute("queue/physical_block_size") == "4096"
                assert disk.attribute("mq/0/nr_tags") == "256"
                assert guest.disk("vdb").attribute("ro") == "1"
                disk.verify_queue_per_vcpu().check_image(image)

                disk.start_load()
                session("virsh", "suspend", "vm")
                session("virsh", "resume", "vm")
                disk.wait_for_progress()
                disk.stop_load().check_image(image)

                session("virsh", "reboot", "--mode", "acpi", "vm")
                guest.wait_for_boot()
                guest.disk("vda").start_load()
                session("virsh", "managedsave", "vm")
            announce(result, "prepare")
            with LibvirtGuest(session) as guest:
                disk = guest.disk("vda")
                disk.wait_for_progress()
                disk.stop_load().check_image(image)
                disk.verify_queue_per_vcpu().check_image(image)
            assert server.stop() == 0
