# The queue policy, as "virtlane explain" reports it.
# SPDX-License-Identifier: GPL-2.0-or-later

import re

import pytest

from lib.explain import BLK, NULL, explain, queues, warnings
from lib.process import run
from lib.qtest import Machine

FIVE = [*BLK, "-device", "virtio-scsi-pci", "-device", "vhost-scsi-pci,wwpn=naa.5001405000000001",
        "-object", "memory-backend-memfd,id=m,size=128M", "-M", "memory-backend=m",
        "-chardev", "socket,id=a,path=absent", "-device", "vhost-user-blk-pci,chardev=a",
        "-chardev", "socket,id=b,path=absent", "-device", "vhost-user-scsi-pci,chardev=b"]


@pytest.mark.parametrize("line, device, count, origin", [
    ("-smp 4", "virtio-blk", 4, "vcpus"),
    ("-smp 64", "virtio-blk", 64, "vcpus"),
    ("-smp 65", "virtio-blk", 64, "soft-cap"),
    ("-smp 8", "virtio-blk,max-auto-queues=2", 2, "soft-cap"),
    ("-smp 200 -M pc-q35-5.2", "virtio-blk", 200, "vcpus"),
    ("-smp 4 -M pc-q35-5.1", "virtio-blk", 1, "machine-type"),
    ("-smp 4 -M pc-q35-5.1", "virtio-blk,num-queues=65535", 4, "vcpus"),
    ("-smp 4 -M pc-q35-5.1 -global virtio-blk-device.num-queues=2", "virtio-blk", 2, "global"),
    ("-global virtio-blk-pci.num-queues=3 -global virtio-blk-device.num-queues=2",
     "virtio-blk", 3, "global"),
    ("-global virtio-blk-pci.num-queues=3", "virtio-blk-pci-transitional", 1, "vcpus"),
    ("-global driver=virtio-blk-pci,property=num-queues,value=3", "virtio-blk,num-queues=100",
     100, "explicit"),
    ("-smp 4 -M virtlane", "virtio-blk-device", 1, "transport"),
    ("-smp 3 -M s390-ccw-virtio", "virtio-blk", 3, "vcpus"),
    ("-smp 8 -M s390-ccw-virtio", "virtio-blk", 4, "soft-cap"),
    ("-smp 8 -M s390-ccw-virtio-7.2", "virtio-blk", 1, "machine-type"),
])
def test_count_and_origin(line, device, count, origin):
    [answer] = explain(*line.split(), *NULL, "-device", f"{device},drive=d0")["devices"]
    assert (answer["num-queues"], answer["origin"]) == (count, origin)


@pytest.mark.parametrize("machine, count", [("virtlane", 64), ("pc-i440fx-5.2", 70),
                                            ("pc-q35-5.1", 1)])
def test_all_five_pci_devices_follow_the_machine_type(machine, count):
    devices = explain("-smp", "70", "-M", machine, *FIVE)["devices"]
    assert [device["num-queues"] for device in devices] == [count] * 5
    assert [device["vectors"] - count for device in devices] == [1, 3, 3, 1, 3]
    assert [device["upper-bound"] for device in devices][-2:] == [count > 1] * 2


def test_devices_come_in_the_order_given_and_drives_after_them(tmp_path):
    report = explain("-drive", f"if=virtio,format=raw,file={tmp_path}/absent", "-smp", "2",
                     "-device", "virtio-scsi,id=z", *BLK, "-device", "virtio-scsi",
                     "-blockdev", "null-co,node-name=d1", "-device", "scsi-hd,drive=d1,id=lun",
                     "-serial", f"file:{tmp_path}/log", "-pidfile", tmp_path / "pid",
                     "-qmp", f"unix:{tmp_path}/qmp,server=on")
    assert list(queues(report)) == ["z", "disk", "virtio-scsi-pci#0", "virtio-blk-pci#0"]
    assert report["devices"][0]["scsi-disks"] == ["lun"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("machine", ["virtlane", "pc-q35-4.2", "pc-i440fx-2.11"])
def test_it_agrees_with_the_running_machine(machine):
    args = ["-M", machine, "-smp", "5", *BLK]
    [answer] = explain(*args)["devices"]
    with Machine(*args) as vm:
        for key in ("num-queues", "vectors", "queue-size"):
            assert vm.qmp("qom-get", path="disk", property=key) == answer[key]


def test_text_has_the_count_its_origin_and_its_cost():
    text = run("explain", "--machine", "pc-q35-5.1", "-smp", "4", *BLK).stdout
    assert re.search(r"DEVICE +DRIVER +QUEUES +RING +VECTORS +FDS +THREADS +ORIGIN\n"
                     r"disk +virtio-blk-pci +1 +256 +2 +\d+ +1 +machine type\n", text)
    assert "pinned to one queue on 4 vCPUs" in text and "num-queues=4" in text


MANY = " ".join(f"-device virtio-scsi-pci,addr={slot:x}" for slot in range(2, 22))


@pytest.mark.parametrize("line, extra, kinds", [
    ("-smp 4", "", []),
    ("-smp 1 -M pc-q35-5.1", "", []),
    ("-smp 100", "", []),
    ("-smp 4", ",num-queues=1", ["pinned"]),
    ("-smp 4", ",num-queues=5", ["more-queues-than-vcpus"]),
    ("-smp 2,maxcpus=4", "", ["hotplug"]),
    ("-smp 2,maxcpus=4", ",num-queues=4", []),
    ("-M q35", "", ["unversioned-machine"]),
    (f"-smp 64 {MANY}", "", ["descriptors"]),
])
def test_warnings(line, extra, kinds):
    report = explain(*line.split(), *NULL, "-device", f"virtio-blk,drive=d0{extra}")
    assert warnings(report) == kinds
    assert all(warning["remedy"] for warning in report["warnings"])
