# Retuned domains on a real libvirtd and stock QEMU.
# SPDX-License-Identifier: GPL-2.0-or-later

import os

import pytest

from lib.guest import Initramfs
from lib.libvirtd import LibvirtGuest, libvirt_session, needs_libvirtd, put_boot_files, tcg_domain
from lib.process import run
from lib.storage import new_image

pytestmark = [pytest.mark.full, needs_libvirtd]

DISKS = """
    <disk type='file'><source file='{home}/vda'/><target dev='vda' bus='virtio'/></disk>
    <disk type='file'><source file='{home}/sda'/><target dev='sda' bus='scsi'/></disk>
    <controller type='scsi' model='virtio-scsi'/>"""


def check_queues(guest, home):
    for name in "vda", "sda":
        guest.disk(name).verify_queue_per_vcpu().check_image(home / name)


@pytest.mark.parametrize("machine", ["pc-i440fx-2.11", "pc-q35-5.1"])
def test_each_vcpu_gets_its_interrupt_and_the_guest_migrates(machine):
    with libvirt_session() as source, libvirt_session() as destination:
        home, initramfs = source.home, Initramfs(modules=["virtio_scsi", "sd_mod"])
        put_boot_files(home, initramfs)
        # QEMU boots by PVH only from its machine types of 4.0 on.
        (home / "kernel").write_bytes(initramfs.kernel.bzimage.read_bytes())
        for name in "vda", "sda":
            os.chown(new_image(home / name), home.stat().st_uid, -1)
        old = source.define(tcg_domain(home, DISKS.format(home=home), machine))
        assert f"machine='{machine}'" in source.define(run("retune", "-", input=old).stdout)
        with LibvirtGuest(source) as guest:
            guest.wait_for_boot()
            check_queues(guest, home)
            guest.disk("vda").start_load()
            live = source("virsh", "dumpxml", "--migratable", "vm")
            (home / "there.xml").write_text(
                live.replace(f"{home}/console", f"{destination.home}/console"))
            source.migrate(destination, "--xml", "there.xml")
        with LibvirtGuest(destination, running=True) as guest:
            guest.disk("vda").wait_for_progress()
            guest.disk("vda").stop_load().check_image(home / "vda")
            check_queues(guest, home)
