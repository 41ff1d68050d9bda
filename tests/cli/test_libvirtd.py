# The audit against the real thing: virt-install writes a domain, libvirtd starts it on QEMU.
# SPDX-License-Identifier: GPL-2.0-or-later

import re

import pytest

from lib.explain import commandline, disk, domain, explain, override, queues
from lib.libvirtd import libvirt_session, needs_libvirtd
from lib.process import run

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


def old_domain(session, more=""):
    """With a disk that has no <driver>, and a controller that has nothing."""
    return domain(
        disk(path=session.home / "a", driver="type='raw'"),
        f"<disk type='file'><source file='{session.home}/b'/><target dev='vdb'/></disk>",
        "<controller type='scsi' index='0' model='virtio-scsi'/>",
        machine="pc-i440fx-2.11", boot="", more=more,
    ).replace("kvm", "qemu").replace("<name>test", "<name>vm")


def test_what_is_handed_to_qemu_is_applied_as_qemu_does(session):
    more = override(**{"num-queues": 3}) + commandline(
        "-global virtio-scsi-common.num_queues=2 -global virtio-blk-device.num-queues=5 "
        "-blockdev null-co,node-name=n -device virtio-blk-pci,id=extra,drive=n,addr=0x10 "
        "-set device.extra.num-queues=6")
    (session.home / "new.xml").write_text(old_domain(session, more))
    session("virsh", "create", "--paused", "new.xml")
    try:
        assert actual_queues(session) == queues(explain(session.home / "new.xml")) == {
            "scsi0": 2, "virtio-disk0": 3, "virtio-disk1": 5, "extra": 6}
    finally:
        session("virsh", "destroy", "vm")


def test_the_rollout_of_a_retuned_domain_is_as_the_manual_says():
    def counts(host):
        return set(actual_queues(host).values())

    def cold_start(host):
        host("virsh", "destroy", "vm")
        host("virsh", "start", "--paused", "vm")

    with libvirt_session() as first, libvirt_session() as second:
        first.define(run("retune", "-", input=old_domain(first)).stdout)  # it is valid
        first("virsh", "undefine", "vm")
        old = first.define(old_domain(first))
        first("virsh", "start", "--paused", "vm")
        try:
            first.define(run("retune", "-", input=old).stdout)
            first("virsh", "reset", "vm")
            first("virsh", "managedsave", "vm")
            first("virsh", "start", "--paused", "vm")
            assert counts(first) == {1}
            first.migrate(second, "--persistent")
            assert counts(second) == {1}
            cold_start(second)
            assert counts(second) == {4}
            second.define(old)
            cold_start(second)
            assert counts(second) == {1}
        finally:
            for host in first, second:
                if "vm" in host("virsh", "list", "--name").split():
                    host("virsh", "destroy", "vm")
