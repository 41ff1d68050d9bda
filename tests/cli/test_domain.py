# libvirt's XML: what it becomes, what is left out, and the errors.
# SPDX-License-Identifier: GPL-2.0-or-later

import os
import re

import pytest

from lib.explain import FIRST_DEVICE_LINE, disk, domain, explain, explain_domain, queues, warnings
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import is_locked, new_image
from lib.x86 import pvh_elf

SCSI = "<controller type='scsi' index='0' model='virtio-scsi'/>"
SHARED = "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>"


@pytest.fixture
def boot(tmp_path):
    (tmp_path / "kernel").write_bytes(pvh_elf())
    return f"<kernel>{tmp_path}/kernel</kernel>"


def vcpus(*states):
    rows = "".join(f"<vcpu id='{i}' enabled='{enabled}' hotpluggable='{hotpluggable}'/>"
                   for i, (enabled, hotpluggable) in enumerate(s.split("/") for s in states))
    enabled = sum(state.startswith("yes") for state in states)
    return f"<vcpu current='{enabled}'>{len(states)}</vcpu><vcpus>{rows}</vcpus>"


@pytest.mark.parametrize("vcpu, count, kinds", [
    ("", 1, []),
    ("<vcpu placement='static'>\n6\n</vcpu>", 6, []),
    ("<vcpu>010</vcpu>", 10, []),
    ("<vcpu>08</vcpu>", 8, []),
    ("<vcpu>260</vcpu>", 260, ["descriptors"]),
    ("<vcpu current='2'>8</vcpu>", 2, ["hotplug"]),
    ("<cpu><topology sockets='2' dies='1' clusters='1' cores='3' threads='1'/></cpu>", 6, []),
    (vcpus("yes/no", "yes/yes", "yes/yes", "yes/yes"), 1, ["hotplug"]),
    (vcpus("yes/no", "yes/no", "yes/yes", "no/yes"), 2, ["hotplug"]),
])
def test_automatic_queues_count_the_vcpus_at_the_start(vcpu, count, kinds):
    report = explain_domain(disk(), SCSI, vcpu=vcpu)
    assert queues(report) == {"scsi0": count, "virtio-disk0": count}
    assert set(warnings(report)) == set(kinds)


def test_names_types_and_order_are_libvirts():
    report = explain_domain(
        disk("vdaa", driver="queues='2' queue_size='512'"),
        disk("vdb", more="<alias name='ua-data'/>", attributes="model='virtio-non-transitional'"),
        disk("vda", driver="queues='0'", more="<alias name='virtio-disk0'/>",
             attributes="model='virtio-transitional'"),
        disk("vdc", more="<address type='virtio-mmio'/>"),
        "<disk type='vhostuser'><source type='unix' path='/absent'/><target dev='vdd'/></disk>",
        "<hostdev type='pci'/>",
        "<hostdev mode='subsystem' type='scsi_host'>"
        "<source protocol='vhost' wwpn='naa.5001405000000001'/></hostdev>",
        disk("sdi", bus="scsi"),
        "<controller type='scsi' index='1' model='virtio-scsi'><driver queues='3'/></controller>",
        more=SHARED, options=["-machine", "board=small"])
    assert [(d["id"], d["driver"], d["num-queues"]) for d in report["devices"]] == [
        ("scsi1", "virtio-scsi-pci", 3),
        ("virtio-disk0", "virtio-blk-pci-transitional", 4),
        ("ua-data", "virtio-blk-pci-non-transitional", 4),
        ("virtio-disk2", "virtio-blk-device", 1),
        ("virtio-disk3", "vhost-user-blk-pci", 4),
        ("virtio-disk26", "virtio-blk-pci", 2),
        ("hostdev1", "vhost-scsi-pci", 4),
    ]
    assert report["devices"][0]["scsi-disks"] == ["scsi1-0-0-1"]
    assert report["devices"][5]["queue-size"] == 512


def test_s390_uses_ccw_and_gets_a_controller():
    report = explain_domain(disk(), disk("sda", bus="scsi"), machine="s390-ccw-virtio")
    assert [d["driver"] for d in report["devices"]] == ["virtio-blk-ccw", "virtio-scsi-ccw"]


@pytest.mark.parametrize("machine", ["pc-q35-7.2", "pc-i440fx-7.2"])
def test_101_disks_find_addresses(machine):
    names = [f"vd{'' if i < 26 else chr(96 + i // 26)}{chr(97 + i % 26)}" for i in range(101)]
    report = explain_domain(*map(disk, names), machine=machine)
    assert list(queues(report)) == [f"virtio-disk{i}" for i in range(101)]


def test_a_domain_runs_with_its_settings(tmp_path, boot):
    first, second = new_image(tmp_path / "a, \"b\" & c.raw"), new_image(tmp_path / "lun.raw")
    (tmp_path / "vm.xml").write_text(domain(
        f"""<disk type='file'><source file='{str(first).replace("&", "&amp;")}'/>
              <driver cache='writethrough' io='threads' discard='unmap' packed='on' iommu='on'
                      queues='2' error_policy='stop' rerror_policy='ignore'>
                <iothreads><iothread id='1'><queue id='0'/></iothread>
                           <iothread id='7'><queue id='1'/></iothread></iothreads></driver>
              <blockio logical_block_size='4096' physical_block_size='4096'/>
              <serial>a,b</serial><target dev='vda'/>
              <address type='pci' bus='0x03' slot='0x00' function='0x0'/></disk>""",
        disk("sda", second, bus="scsi", more="<readonly/><wwn>d000c50015ea71ad</wwn>"
             "<address type='drive' controller='0' target='1' unit='2'/>"),
        SCSI, "<memballoon model='virtio'/>", boot=boot,
        more="<iothreads>2</iothreads><iothreadids><iothread id='7'/></iothreadids>"))
    expected = {
        "virtio-disk0": {
            "num-queues": 2, "packed": True, "iommu_platform": True, "write-cache": "off",
            "werror": "stop", "rerror": "ignore", "logical_block_size": 4096, "serial": "a,b",
            "iothread-vq-mapping": [{"iothread": "iothread1", "vqs": [0]},
                                    {"iothread": "iothread7", "vqs": [1]}]},
        "scsi0": {"num_queues": 4},
        "scsi0-0-1-2": {"wwn": "0xd000c50015ea71ad", "scsi-id": 1, "lun": 2},
    }
    with Machine("-domain", tmp_path / "vm.xml") as vm:
        for device, values in expected.items():
            assert {key: vm.qmp("qom-get", path=device, property=key) for key in values} == values
        assert {(b["inserted"]["file"], b["inserted"]["ro"]) for b in vm.qmp("query-block")} == {
            (str(first), False), (str(second), True)}
        assert re.fullmatch(r"virtlane: note: .*skipped.*balloon \(line \d+\)\n", vm.process.stderr)


@pytest.mark.parametrize("device, words", [
    ("<interface type='user'/>", "<interface>: a network interface"),
    (disk("hda", bus="ide"), "<disk>: a disk on the IDE bus"),
    (disk("sda", bus="sata", attributes="device='cdrom'"), "CD-ROM"),
    (disk("sda", bus="scsi", attributes="device='lun'"), "device='lun'"),
    (disk("sdh", bus="scsi"), "other than virtio-scsi"),
    ("<disk type='volume'><source pool='p' volume='v'/><target dev='vda'/></disk>", "pool volume"),
    (disk(more="<encryption format='luks'/>"), "encrypted"),
    ("<rng model='virtio'/>", "<rng>"),
    ("<channel type='unix'/>", "<channel>"),
    ("<graphics type='vnc' passwd='hunter2'/>", "<graphics>"),
    ("<input type='tablet' bus='usb'/>", "<input>"),
    ("<invention/>", "<invention>"),
])
def test_what_the_guest_would_miss_is_listed_and_stops_it(tmp_path, boot, device, words):
    path = tmp_path / "vm.xml"
    path.write_text(domain(device, SCSI, boot=boot))
    [line] = explain("-domain", path)["unsupported"]
    assert line.startswith(f"{path}:{FIRST_DEVICE_LINE}: <") and words in line
    assert "hunter2" not in line
    stderr = refused("-accel", "qtest", "-domain", path)
    assert line in stderr and "-skip-unsupported" in stderr
    with Machine("-domain", path, "-skip-unsupported") as vm:
        assert line in vm.process.stderr and vm.qmp("query-block") == []


def test_the_machine_as_a_whole_can_ask_for_too_much():
    report = explain_domain(
        disk(driver="copy_on_read='on' ats='on'"), boot="",
        more="<cpu mode='custom'><model>Skylake-Server</model><feature name='vmx'/></cpu>"
             "<q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'/>")
    assert queues(report) == {"virtio-disk0": 4}
    wanted = ["firmware boot", "Skylake-Server", "ats", "<q:commandline>", "copy_on_read"]
    assert len(report["unsupported"]) == len(wanted)
    assert all(word in line for word, line in zip(wanted, report["unsupported"]))


def test_what_libvirt_adds_is_one_note():
    xml = domain("<controller type='usb' model='qemu-xhci'/>", "<controller type='sata'/>",
                 "<input type='mouse' bus='ps2'/>", "<memballoon model='virtio'/>",
                 "<audio type='none'/>", "<emulator>/usr/bin/kvm</emulator>", disk())
    text = run("explain", "-domain", "-", input=xml).stdout
    [note] = re.findall("note: (.*)", text)
    assert re.findall(r"line (\d+)", note) == [str(FIRST_DEVICE_LINE + i) for i in range(4)]
    assert "unsupported" not in text


def test_a_boot_order_is_not_dropped_in_silence():
    xml = domain(disk(), disk("vdb", more="<boot order='1'/>"))
    [note] = re.findall("note: (.*)", run("explain", "-domain", "-", input=xml).stdout)
    assert f"boot order (line {FIRST_DEVICE_LINE + 1})" in note


CLEAN = domain(disk(driver="queues='2'"), disk("vdb"), SCSI)
SAVED = {
    "bom": ("\ufeff" + CLEAN).encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-declared": ("<?xml version='1.0' encoding='UTF-16'?>" + CLEAN).encode("utf-16"),
    "utf-16-misdeclared": ("<?xml version='1.0' encoding='UTF-8'?>" + CLEAN).encode("utf-16"),
    "quotes": CLEAN.replace("'", '"').encode(),
    "comments": ("<!-- a -->" + CLEAN.replace("<vcpu>", "<vcpu><!-- <vcpu>9 -->")).encode(),
    "doctype": ("<!DOCTYPE domain SYSTEM 'absent.dtd'>" + CLEAN).encode(),
    "metadata": CLEAN.replace(
        "<name>", "<metadata><n:x xmlns:n='n'><vcpu>9</vcpu><o:y/></n:x></metadata><name>"
    ).encode(),
    "running": CLEAN.replace("<domain", "<domain id='3'").replace(
        ".raw'/>", ".raw' index='1'/><backingStore/><alias name='virtio-disk9'/>").encode(),
    "status": f"<domstatus state='running'><monitor/>{CLEAN}</domstatus>".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_xml_as_people_save_it(tmp_path, form):
    (tmp_path / "vm.xml").write_bytes(SAVED[form])
    report = explain("-domain", tmp_path / "vm.xml")
    assert {**report, "source": "-"} == explain("-domain", "-", input=CLEAN)


@pytest.mark.parametrize("xml, line, words", [
    (CLEAN + CLEAN, 12, "two documents"),
    (CLEAN + "<?xml version='1.0'?>" + CLEAN, 12, "two documents"),
    (CLEAN.replace("</devices>", ""), 11, "<devices>: malformed XML"),
    ("qemu-system-x86_64 -smp 4", 1, "-cmdline"),
    ("<network/>", 1, "<network>: this is not a libvirt <domain>"),
    (CLEAN.replace("kvm", "xen"), 1, "<domain>: type"),
    (CLEAN.replace("MiB", "pages"), 3, "<memory>: 'pages' is not a unit"),
    (CLEAN.replace(">4<", ">four<"), 4, "<vcpu>: it must be a whole number"),
    (CLEAN.replace("<vcpu>", "<vcpu current='5'>"), 4, "<vcpu>: cpus (5)"),
    (domain(vcpu="<vcpu>2</vcpu><vcpu>4</vcpu>"), 4, "<vcpu>: there is one at line 4 already"),
    (domain(vcpu=vcpus("yes/yes")), 4, "<vcpus>"),
    (domain(disk(driver="queues='-1'")), 7, "<driver>: queues"),
    (domain(disk(driver="queues='1025'")), 7, "<disk>: num-queues must be 1..1024"),
    (domain(disk(driver="cache='nnone'")), 7, "<driver>: cache must be one of"),
    (domain(disk(driver="iothread='1'")), 7, "iothread1"),
    (domain(disk("disk1")), 7, "<target>"),
    (domain(disk(), disk()), 8, "virtio-disk0"),
    (domain("<disk><target dev='vda'/></disk>"), 7, "<disk>: it has no <source>"),
    (domain("<controller type='pci' index='1' model='pci-bridge'>"
            "<address type='pci' bus='1' slot='1'/></controller>"), 7, "behind itself"),
    ("<!DOCTYPE domain [<!ENTITY a 'aa'>]>" + CLEAN.replace("test", "&a;"), 1, "never expanded"),
    ("<!DOCTYPE domain SYSTEM 'absent.dtd'>" + CLEAN.replace("test", "&a;"), 2, "'a'"),
])
def test_an_error_has_the_file_the_line_and_the_element(tmp_path, xml, line, words):
    (tmp_path / "vm.xml").write_text(xml)
    stderr = refused("explain", "-domain", tmp_path / "vm.xml")
    assert stderr.startswith(f"virtlane: {tmp_path}/vm.xml:{line}: ") and words in stderr


def test_explain_opens_nothing_that_the_xml_names(tmp_path):
    fifo = tmp_path / "fifo"  # whoever opens it, to read or to write, waits for ever
    os.mkfifo(fifo)
    xml = domain(disk(path=fifo), f"<serial type='file'><source path='{fifo}'/></serial>",
                 f"<emulator>{fifo}</emulator>", boot=f"<kernel>{fifo}</kernel>")
    assert queues(explain("-domain", "-", input=f"<!DOCTYPE domain SYSTEM '{fifo}'>{xml}"))
    for entity in (f"<!ENTITY e SYSTEM '{fifo}'>", f"<!ENTITY % e SYSTEM '{fifo}'>%e;"):
        assert "ENTITY" in refused("explain", "-domain", "-", input=f"<!DOCTYPE d [{entity}]>{xml}")


def test_a_backing_chain_comes_from_the_xml(tmp_path, boot):
    base, top = new_image(tmp_path / "base.raw"), tmp_path / "top.qcow2"
    run("create", "-f", "qcow2", "-u", "-b", "/absent", "-F", "raw", top, "4M", program="qemu-img")
    (tmp_path / "vm.xml").write_text(domain(disk(
        path=top, driver="type='qcow2' discard='unmap'",
        more=f"<backingStore type='file'><format type='raw'/><source file='{base}'/>"
             "<backingStore/></backingStore>"), boot=boot))
    with Machine("-domain", tmp_path / "vm.xml") as vm:
        assert vm.qmp("query-block")[0]["inserted"]["drv"] == "qcow2"
        assert is_locked(top) and is_locked(base)


def test_a_format_that_virtlane_lacks_is_explained_but_not_run():
    xml = domain(disk(driver="type='vmdk'"))
    assert queues(explain("-domain", "-", input=xml)) == {"virtio-disk0": 4}
    stderr = refused("-accel", "qtest", "-domain", "-", input=xml)
    assert f"standard input:{FIRST_DEVICE_LINE}: <disk>" in stderr and "vmdk" in stderr


def test_options_override_the_domain():
    report = explain_domain(disk(), options=["-smp", "6", "-M", "virtlane"])
    assert (report["machine"], queues(report)) == ("virtlane-1.1", {"virtio-disk0": 6})
