# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux's virtio_scsi and sd drivers, and sg3_utils, on virtlane's own machine."""

import types

import pytest

from lib import virtio
from lib.guest import Initramfs, VirtlaneGuest
from lib.guest.scsi import MODULES, scsi_disk, scsi_node
from lib.memory import MIB
from lib.scsi import scsi_hd
from lib.storage import allocated_bytes, new_image

pytestmark = [pytest.mark.kvm, pytest.mark.asan]

# Each has one disk, at LUN 2 of the target with its number.
CONTROLLERS = ["virtio-scsi-pci", "virtio-scsi-pci-non-transitional,packed=on",
               "virtio-scsi-pci,disable-modern=on", "virtio-scsi-device"]
PLAIN, PACKED, LEGACY, MMIO = range(len(CONTROLLERS))
TOOLS = ["sg_inq", "sg_vpd", "sg_opcodes", "sg_get_lba_status", "sg_reset"]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scsi")
    images, options = [], []
    for n, controller in enumerate(CONTROLLERS):
        images.append(new_image(directory / f"{n}.raw"))
        options += ["-device", f"{controller},id=c{n}", *scsi_hd(
            images[n], f"bus=c{n}.0,scsi-id={n},lun=2,serial=S{n},wwn={0x5000c50015ea71a0 + n},"
            "rotation_rate=1", "discard=unmap", f"d{n}")]
    initramfs = Initramfs(modules=["virtio_mmio", *MODULES], programs=TOOLS)
    with VirtlaneGuest(*options, initramfs=initramfs) as guest:
        yield types.SimpleNamespace(guest=guest, images=images, directory=directory,
                                    disk=lambda n: scsi_disk(guest, n, 2))
        guest.power_off()


@pytest.mark.parametrize("controller", [PLAIN, PACKED, LEGACY], ids=["plain", "packed", "legacy"])
def test_each_vcpu_has_its_own_queue_and_interrupt(rig, controller):
    disk = rig.disk(controller)
    assert disk.negotiated(virtio.F_RING_PACKED) == (controller == PACKED)
    disk.verify_queue_per_vcpu().check_image(rig.images[controller])


def test_mmio_has_one_queue(rig):
    disk = rig.disk(MMIO)
    assert disk.queues() == [[0, 1, 2, 3]]
    disk.verify().check_image(rig.images[MMIO])


def test_what_linux_and_sg3_utils_make_of_the_disk(rig):
    disk = rig.disk(PLAIN)
    assert [disk.attribute(name) for name in ("device/wwid", "queue/rotational", "queue/fua")] \
        == ["naa.5000c50015ea71a0", "0", "1"]
    report = rig.guest.run(f"d=/dev/{disk.name}; sg_inq $d && sg_vpd -p lbpv $d && sg_opcodes $d")
    for line in ["Unit serial number: S0", "Unmap command supported (LBPU): 1", "Write same(16)"]:
        assert line in report


def test_discard_and_the_write_cache(rig):
    disk = rig.disk(PACKED)
    disk.verify(requests=8)
    assert "deallocated" in rig.guest.run(
        f"blkdiscard /dev/{disk.name} && sg_get_lba_status /dev/{disk.name}")
    assert allocated_bytes(rig.images[PACKED]) == 0
    rig.guest.run(f"echo write through | tee /sys/block/{disk.name}/device/scsi_disk/*/cache_type")
    assert disk.attribute("queue/write_cache") == "write through"


def test_resets_and_hotplug_under_load(rig):
    guest, disk = rig.guest, rig.disk(PLAIN)
    disk.start_load()
    guest.run(f"sg_reset -N -d /dev/{scsi_node(guest, PLAIN, 2, 'scsi_generic')}")

    image = new_image(rig.directory / "hot.raw")
    guest.qmp.command("blockdev-add", {"driver": "file", "node-name": "n", "filename": str(image)})
    guest.qmp.command("device_add", {"driver": "scsi-hd", "id": "hot", "drive": "n", "bus": "c0.0",
                                     "scsi-id": PLAIN, "lun": 300})
    hot = scsi_disk(guest, PLAIN, 0x4000 | 300)
    guest.qmp.command("block_resize", {"node-name": "n", "size": 8 * MIB})
    guest.run(f"until grep 16384 /sys/block/{hot.name}/size; do sleep 0.1; done")
    disk.stop_load().check_image(rig.images[PLAIN])
    hot.verify(requests=8).check_image(image)
    guest.qmp.command("device_del", id="hot")
    guest.run(f"while [ -e /sys/block/{hot.name} ]; do sleep 0.1; done")
