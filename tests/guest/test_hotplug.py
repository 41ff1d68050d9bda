# SPDX-License-Identifier: GPL-2.0-or-later
"""A real guest behind bridges and on MMIO, and with disks that come and go."""

from pathlib import Path

import pytest

from lib.guest import Initramfs, VirtlaneGuest

pytestmark = pytest.mark.kvm

BRIDGES = [
    "-device", "pcie-root-port,id=spare,port=16,chassis=1,addr=2,multifunction=on",
    "-device", "pcie-root-port,id=upper,port=17,chassis=2,addr=2.1",
    "-device", "pcie-pci-bridge,id=nested,bus=upper",
    "-device", "pci-bridge,id=plain,chassis_nr=3,addr=3",
]
BUSES = ["pcie.0", "spare", "plain", "nested"]


def new_image(directory, name):
    image = directory / f"{name}.raw"
    image.write_bytes(bytes(2 << 20))
    return image


def node(directory, name):
    return ["-blockdev", f"file,node-name={name},filename={new_image(directory, name)}"]


def disk_with_serial(guest, serial):
    path = guest.run(f"until grep -lx {serial} /sys/block/vd*/serial 2>/dev/null; "
                     "do sleep 0.1; done")
    return guest.disk(path.split("/")[3])


def add_disk(guest, directory, bus):
    name = f"on-{bus}"
    image = new_image(directory, name)
    guest.qmp("blockdev-add", {"driver": "file", "node-name": name, "filename": str(image)})
    guest.qmp("device_add", driver="virtio-blk-pci", id=name, drive=name, serial=name, bus=bus)
    return disk_with_serial(guest, name), image


def eventfds(guest):
    """Less the one that wakes each iothread, of which the pool may start more."""
    threads = len(guest.qmp("query-queues")["iothreads"])
    links = Path(f"/proc/{guest.process.pid}/fd").iterdir()
    return sum("eventfd" in str(link.readlink()) for link in links) - threads


def test_disks_come_and_go_under_load(tmp_path):
    with VirtlaneGuest(*BRIDGES, *node(tmp_path, "stays"), *node(tmp_path, "lun"),
                       "-device", "virtio-blk-pci,drive=stays,serial=stays,bus=nested,addr=9",
                       "-device", "virtio-scsi-pci,id=hba", smp=2,
                       initramfs=Initramfs(modules=["virtio_scsi", "sd_mod"])) as guest:
        stays = disk_with_serial(guest, "stays")
        stays.verify(requests=32)
        disks, idle = [], eventfds(guest)
        for bus in BUSES:
            disk, image = add_disk(guest, tmp_path, bus)
            disk.verify_queue_per_vcpu(2).check_image(image)
            disks.append(disk)
        assert eventfds(guest) >= idle + 4 * len(disks)  # two ioeventfds and two irqfds each
        # The first LUN of a target, and not LUN 0: Linux probes it as SCSI-2 did.
        guest.qmp("device_add", driver="scsi-hd", id="lun", drive="lun", lun=3)
        disks.append(guest.disk("sda"))
        disks[-1].verify(requests=8).check_image(tmp_path / "lun.raw")

        stays.start_load(depth=1)
        for disk in disks:
            disk.start_load(depth=1)
        names = [f"on-{bus}" for bus in BUSES] + ["lun"]
        for name in names:
            guest.qmp("device_del", id=name)
        for name in names:
            guest.qmp.wait_event("DEVICE_DELETED", {"device": name})
            guest.qmp("blockdev-del", {"node-name": name})
        guest.run("until [ $(ls /sys/block | grep -c '^[sv]d') = 1 ]; do sleep 0.1; done")
        stays.stop_load().check_image(tmp_path / "stays.raw")

        for bus in BUSES[:2]:
            disk, image = add_disk(guest, tmp_path, bus)
            disk.verify(requests=8).check_image(image)
        assert not guest.run("dmesg | grep -i 'ACPI.*error\\|Call Trace'", check=False)
        guest.power_off()


@pytest.mark.full
def test_mmio_and_intx_behind_bridges(tmp_path):
    """Without MSI-X, a wrong rotation of the pins would lose every interrupt."""
    disks = {
        "mmio": "virtio-blk-device",
        "packed": "virtio-blk-device,packed=on,num-queues=2",
        "express": "virtio-blk-pci,bus=spare,vectors=0",
        "legacy": "virtio-blk-pci,bus=nested,addr=7,vectors=0,disable-modern=on",
        "bridged": "virtio-blk-pci,bus=plain,addr=2,vectors=0",
    }
    args = [*BRIDGES, *node(tmp_path, "lun"), "-device", "virtio-scsi-device",
            "-device", "scsi-hd,drive=lun"]
    for name, device in disks.items():
        args += [*node(tmp_path, name), "-device", f"{device},drive={name},serial={name}"]
    modules = ["virtio_mmio", "virtio_scsi", "sd_mod"]
    with VirtlaneGuest(*args, smp=2, initramfs=Initramfs(modules=modules)) as guest:
        found = {name: disk_with_serial(guest, name) for name in disks} | {"lun": guest.disk("sda")}
        for name, disk in found.items():
            disk.verify(requests=32).check_image(tmp_path / f"{name}.raw")
        assert found["mmio"].queues() == found["lun"].queues() == [[0, 1]]
        assert found["packed"].queues() == [[0], [1]]
        assert found["express"].attribute("device/../device") == "0x1042"
        assert not guest.run("dmesg | grep -i 'ACPI.*error\\|nobody cared\\|can.t claim'",
                             check=False)
        guest.power_off()
