# The audit against the real thing: virt-install writes a domain, libvirtd starts it on QEMU.
# SPDX-License-Identifier: GPL-2.0-or-later

import re

import pytest

from lib.explain import explain, queues
from lib.libvirtd import libvirt_session, needs_libvirtd

pytestmark = [pytest.mark.full, needs_libvirtd]


def actual_queues(session):
    names = {"child<virtio-blk-pci>": "num-queues", "child<virtio-scsi-pci>": "num_queues"}
    return {child["name"]: session.qmp("qom-get", path=f"/machine/peripheral/{child['name']}",
                                       property=names[child["type"]])
            for child in session.qmp("qom-list", path="/machine/peripheral")
            if child["type"] in names}


@pytest.fixture(scope="module")
def session():
    with libvirt_session() as session:
        yield session


def listed(*hotpluggable):
    return "".join(f",vcpus.vcpu{i}.id={i},vcpus.vcpu{i}.enabled=yes,"
                   f"vcpus.vcpu{i}.hotpluggable={flag}" for i, flag in enumerate(hotpluggable))


@pytest.mark.parametrize("machine, vcpus, automatic", [
    ("q35", "4", 4),
    ("pc", "2,maxvcpus=6", 2),
    ("q35", "4" + listed("no", "yes", "yes", "yes"), 1),
    ("pc", "3" + listed("no", "no", "yes"), 2),
    ("q35", "70", 70),
])
def test_explain_predicts_what_qemu_reports(session, machine, vcpus, automatic):
    version = re.search(r"version (\d+\.\d+)", session("qemu-system-x86_64", "--version"))[1]
    home = session.home
    xml = session(
        "virt-install", "--print-xml", "--import", "--name", "vm", "--memory", "128",
        "--osinfo", "linux2020", "--virt-type", "qemu", "--machine", machine, "--vcpus", vcpus,
        "--network", "none", "--graphics", "none",
        "--disk", f"{home}/a,bus=virtio", "--disk", f"{home}/b,bus=virtio,driver.queues=3",
        "--disk", f"{home}/c,bus=scsi", "--controller", "scsi,model=virtio-scsi")
    (home / "new.xml").write_text(xml)
    session("virsh", "create", "--paused", "new.xml")
    try:
        actual = actual_queues(session)
        (home / "running.xml").write_text(session("virsh", "dumpxml", "vm"))
    finally:
        session("virsh", "destroy", "vm")
    assert actual == {"virtio-disk0": automatic, "virtio-disk1": 3, "scsi0": automatic}
    inputs = [["-domain", home / "new.xml"], ["-domain", home / "running.xml"],
              ["-cmdline", home / ".cache/libvirt/qemu/log/vm.log"]]
    for given in inputs:
        assert queues(explain("--qemu", version, *given)) == actual
        assert explain("--qemu", version, "--diff", *inputs[-1], *given,
                       status=None)["differences"] == []
