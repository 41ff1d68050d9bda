# "virtlane retune": what it changes, what it leaves, and where it writes.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import resource
import signal
import subprocess

import pytest

from lib.explain import commandline, disk, domain, explain, override, queues, warnings
from lib.offload import Offloaded, undo
from lib.process import VIRTLANE, refused, run
from lib.qtest import Machine
from lib.storage import new_image
from lib.x86 import pvh_elf

SCSI = "<controller type='scsi' index='0' model='virtio-scsi'/>"
NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
OLD = "pc-i440fx-2.11"
VHOST_USER = "<disk type='vhostuser'><source type='unix' path='/s'/><target dev='vda'/></disk>"

BEFORE = """<?xml version='1.0'?>
<!-- <disk> Caf\u00e9: don't > edit -->
<domain   type='kvm' >
  <name>vm</name>
  <description><![CDATA[ <driver/> ]]> &#x41;&amp;</description>
  <vcpu current='2'>4</vcpu>
  <os><type machine = 'pc-i440fx-2.11'>hvm</type></os>
  <devices>
    <disk type='file'>
      <driver name='qemu'
              type='raw' />
      <source file='/a>b'/><target dev='vda'/>
    </disk>
    <disk type='file'><source file='/b'/><target dev='vdb'/></disk>
    <controller type='scsi' index='0' model='virtio-scsi'/> <!-- for backups -->
    <controller type='scsi' index='1' model='virtio-scsi'>
      <driver queues='0'></driver>
    </controller>
  </devices>
</domain>"""
AFTER = (BEFORE.replace("type='kvm'", f"type='kvm' xmlns:qemu='{NAMESPACE}'")
         .replace("type='raw'", "type='raw' queues='4'").replace("queues='0'", "queues='4'")
         .replace("'vdb'/>", "'vdb'/><driver queues='4'/>")
         .replace("'virtio-scsi'/>",
                  "'virtio-scsi'>\n      <driver queues='4'/>\n    </controller>")
         .replace("</devices>", "</devices>\n  <qemu:override>" + "".join(f"""
    <qemu:device alias='virtio-disk{number}'>
      <qemu:frontend>
        <qemu:property name='vectors' type='unsigned' value='5'/>
      </qemu:frontend>
    </qemu:device>""" for number in range(2)) + "\n  </qemu:override>"))


def vhost_scsi(more=""):
    return ("<hostdev type='scsi_host'><source protocol='vhost' wwpn='naa.5001405000000001'/>"
            f"{more}</hostdev>")


def retune(xml, *options, status=0):
    """The new domain, and the table. A second run changes nothing."""
    done = run("retune", *options, "-", input=xml, status=status)
    again = run("retune", *options, "-", input=done.stdout, status=status)
    assert again.stdout == done.stdout and "change: 0 of 1" in again.stderr
    return done.stdout, done.stderr


def outcome(xml, *options):
    """(queues, vectors) of each device of the retuned domain, under QEMU; and the table."""
    new, table = retune(xml, *options)
    report = explain("--qemu", "11.1", "-", input=new)
    return [(d["num-queues"], d["vectors"]) for d in report["devices"]], table


@pytest.mark.parametrize("save", [
    str.encode,
    lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    lambda text: text.replace("'", '"').encode(),
    lambda text: text.replace("\n  ", "\n\t").replace("\t    ", "\t\t\t").replace("\t  ", "\t\t")
                     .replace("\t  ", "\t\t").encode(),
    lambda text: text.encode("utf-16"),
    lambda text: ("\ufeff" + text).encode("utf-16-be"),
    lambda text: text.replace("?>", " encoding='ISO-8859-1'?>").encode("latin-1"),
    lambda text: text.replace("?>", "?><!DOCTYPE d [<!-- ' --><!ELEMENT a ANY>]>").encode(),
], ids=["plain", "windows", "quotes", "tabs", "utf-16", "utf-16-be", "latin-1", "doctype"])
def test_every_other_byte_stays(tmp_path, save):
    (tmp_path / "vm.xml").write_bytes(save(BEFORE))
    run("retune", "--out", tmp_path / "new", tmp_path / "vm.xml")
    assert (tmp_path / "new/vm.xml").read_bytes() == save(AFTER)
    report = explain(tmp_path / "new/vm.xml")
    assert (set(queues(report).values()), warnings(report)) == ({4}, [])


@pytest.mark.parametrize("devices, settings, wanted, note", [
    ([disk(), SCSI], {"machine": "pc-q35-5.1"}, [(4, 7), (4, 5)], "1 -> 4"),
    ([disk()], {"machine": "pc-i440fx-xenial"}, [(4, 5)], "2 -> 5"),
    ([disk()], {"vcpu": "<vcpu current='2'>8</vcpu>"}, [(8, 9)], "2 -> 8"),
    ([disk()], {"machine": OLD, "vcpu": "<vcpu>96</vcpu>"}, [(64, 65)], "the soft cap"),
    ([disk(driver="queues='2'")], {"machine": OLD}, [(2, 3)], "its count was set"),
    ([disk()], {"machine": OLD, "more": override(serial="a")}, [(4, 5)], "1 -> 4"),
    ([disk()], {"machine": OLD, "more": override("net0", mq="on")}, [(4, 5)], "1 -> 4"),
    ([disk()], {"machine": OLD, "more": override(vectors=3)}, [(2, 3)], "its vectors were set"),
    ([disk(), disk("sda", bus="scsi")], {"machine": "s390-ccw-virtio", "vcpu": "<vcpu>8</vcpu>"},
     [(4, 0), (4, 0)], "the soft cap"),
    ([vhost_scsi()], {"machine": OLD}, [(4, 7)], "1 -> 4"),
])
def test_what_each_disk_gets(devices, settings, wanted, note):
    got, table = outcome(domain(*devices, **settings))
    assert got == wanted and note in table


@pytest.mark.parametrize("devices, settings, why", [
    ([disk()], {}, "has a queue for each vCPU"),
    ([disk()], {"machine": OLD, "vcpu": ""}, "has a queue for each vCPU"),
    ([disk()], {"machine": "q35", "vcpu": "<vcpu>96</vcpu>"}, "has a queue for each vCPU"),
    ([disk(driver="queues='1'")], {}, "its count was set"),
    ([disk()], {"more": commandline("-global virtio-blk-pci.num-queues=1")}, "its count was set"),
    ([disk()], {"machine": OLD, "more": override(**{"num-queues": None})}, "removes any count"),
    ([], {"machine": OLD, "more": commandline("-device virtio-scsi")}, "<qemu:commandline>"),
    ([disk("hda", bus="ide")], {"machine": OLD}, "no virtio disk"),
    ([disk(more="<address type='virtio-mmio'/>")], {"machine": "virt-4.2"}, "one interrupt"),
    ([VHOST_USER], {"machine": OLD}, "backend"),
    ([vhost_scsi(), "<interface type='network'/>"], {"machine": OLD}, "ua-NAME"),
])
def test_why_nothing_changes(devices, settings, why):
    xml = domain(*devices, **settings)
    new, table = retune(xml)
    assert new == xml and why in table


@pytest.mark.parametrize("options", [(), ("--machine", "7.2")], ids=["stay", "move"])
@pytest.mark.parametrize("vcpus, disks, count",
                         [(4, 144, 4), (4, 145, 3), (64, 60, 60), (2, 130, 1)])
def test_the_disks_share_the_budget_of_vectors(vcpus, disks, count, options):
    names = [f"vd{chr(97 + i // 26)}{chr(97 + i % 26)}" for i in range(disks)]
    got, table = outcome(domain(*map(disk, names), machine=OLD, vcpu=f"<vcpu>{vcpus}</vcpu>"),
                         *options)
    assert set(got) == {(count, count + 1)} and ("budget" in table) == (count < vcpus)


@pytest.mark.parametrize("old, options, new", [
    (OLD, "--machine latest", "pc-i440fx-11.1"),
    ("pc-q35-4.2", "--machine latest --qemu 7.2", "pc-q35-7.2"),
    ("pc", "--machine 8.2", "pc-i440fx-8.2"),
    ("virt-4.2", "--machine 8.2", "virt-8.2"),
    ("pc-q35-vendor3", "--machine 8.2", "pc-q35-8.2"),
    ("pc-q35-rhel8.2.0", "--machine rhel9.4.0", "pc-q35-rhel9.4.0"),
    ("pc-q35-4.2", "--machine pc-q35-7.2", "pc-q35-7.2"),
    ("pc-i440fx-7.2", "--machine pc-q35-7.2", "pc-i440fx-7.2"),
    ("pc-q35-7.2", "--machine 9.0 --qemu 7.2", "pc-q35-7.2"),
    ("pc-q35-7.2", "--machine 4.2 --qemu 11.1", "pc-q35-7.2"),
    ("pc-i440fx-7.2", "--machine 4.0.1", "pc-i440fx-7.2"),
    ("pc-q35-7.2", "--machine 08.2", "pc-q35-7.2"),
    ("virtlane-1.1", "--machine latest", "virtlane-1.1"),
    ("virtlane", "--machine 7.2", "virtlane"),
])
def test_a_move_keeps_the_family_and_needs_no_count(old, options, new):
    xml, table = retune(domain(disk(), machine=old), *options.split())
    assert xml == domain(disk(), machine=new) and (f"{old} -> {new} " in table) == (old != new)


def test_a_move_to_a_type_that_still_pins_sets_the_count():
    assert outcome(domain(disk(), machine=OLD), "--machine", "5.1")[0] == [(4, 5)]


def test_a_controller_that_libvirt_would_add_is_written_out():
    xml = domain(disk(driver="queues='2'"), disk("sda", bus="scsi"), machine="pc-q35-rhel8.2.0")
    [summary] = json.loads(run("retune", "--dry-run", "--json", "-", input=xml).stdout)
    assert {d["id"]: (d["num-queues"]["to"], d["vectors"]["to"]) for d in summary["devices"]} == {
        "virtio-disk0": (2, 3), "scsi0": (4, 7)}


@pytest.mark.parametrize("device, settings, wanted, note", [
    (disk(), {"machine": OLD, "vcpu": "<vcpu>96</vcpu>"}, (64, 65), "the soft cap"),
    (disk(), {"machine": "pc-q35-6.2", "vcpu": "<vcpu>96</vcpu>"}, (96, 97), "for each vCPU"),
    (disk(), {"machine": OLD, "more": override(vectors=3)}, (2, 3), "its vectors were set"),
    (VHOST_USER, {"machine": OLD}, (1, 2), "backend"),
])
def test_the_queues_that_a_move_adds_keep_to_the_limits(device, settings, wanted, note):
    got, table = outcome(domain(device, **settings), "--machine", "7.2")
    assert got == [wanted] and note in table


def test_a_guest_whose_family_lacks_the_type_stays_and_gets_its_queues():
    new, table = retune(domain(disk(), machine="pc-i440fx-rhel7.6.0"), "--machine", "rhel9.4.0")
    assert "pc-i440fx-rhel7.6.0" in new and "queues='4'" in new and "has no type" in table


def test_a_move_to_a_type_of_a_distribution_has_a_note():
    assert "its distribution's QEMU" in retune(domain(disk(), machine=OLD), "--machine", "jammy")[1]


@pytest.mark.parametrize("wrapper", ["domainsnapshot", "domaincheckpoint", "domstatus"])
def test_a_record_of_a_guests_state_is_refused(wrapper):
    done = run("retune", "-", input=f"<{wrapper}>{domain(disk(), machine=OLD)}</{wrapper}>",
               status=1)
    assert not done.stdout and f"<{wrapper}>" in done.stderr and "--inactive" in done.stderr


@pytest.mark.parametrize("attribute, warned", [("id='7'", True), ("id='-1'", False), ("", False)])
def test_the_xml_of_a_running_guest_gets_a_warning(attribute, warned):
    xml = domain(disk(), machine=OLD).replace("'kvm'", f"'kvm' {attribute}")
    assert ("--inactive" in retune(xml)[1]) == warned


def test_options_that_libvirt_ignores_do_not_come_to_life():
    more = "<qemu:commandline><qemu:arg value='-snapshot'/></qemu:commandline>"
    assert "<qemu:commandline>: libvirt ignores" in refused(
        "retune", "-", input=domain(disk(), machine=OLD, more=more))
    assert outcome(domain(disk(), machine="pc-q35-5.1", more=more))[0] == [(4, 5)]


@pytest.mark.parametrize("devices, alias", [
    ([disk(more="<alias name='ua-Data_1'/>")], "ua-Data_1"),
    ([disk(more="<alias name='ua-data.1'/>")], "virtio-disk0"),
    ([vhost_scsi(), "<interface type='hostdev'/>"], "hostdev1"),
    (["<hostdev type='pci'><alias name='ua-gpu'/></hostdev>", vhost_scsi()], "hostdev0"),
    ([vhost_scsi("<alias name='ua-hba'/>"), "<interface type='network'/>"], "ua-hba"),
])
def test_an_override_names_the_alias_that_libvirt_gives(devices, alias):
    assert f"<qemu:device alias='{alias}'>" in retune(domain(*devices, machine=OLD))[0]


def test_virtlane_runs_what_retune_has_written(tmp_path):
    (tmp_path / "kernel").write_bytes(pvh_elf())
    xml = domain(disk(path=new_image(tmp_path / "disk.raw")), machine=OLD,
                 boot=f"<kernel>{tmp_path}/kernel</kernel>")
    (tmp_path / "new.xml").write_text(retune(xml)[0])
    with Machine("-domain", tmp_path / "new.xml") as vm:
        assert vm.qmp.command("qom-get", path="virtio-disk0", property="vectors") == 5
    other = retune(xml.replace("</devices>", "</devices>" + override(serial="a")))[0]
    assert "<qemu:override>" in refused("-accel", "qtest", "-domain", "-", input=other)


def test_an_unknown_guest_is_left_as_it_is():
    xml = domain(disk(), machine="pc-q35-vendor3")
    new, table = retune(xml, status=1)
    assert new == xml and "unknown" in table


def test_retune_and_offload_in_either_order(tmp_path):
    xml = domain(disk(), machine=OLD)
    first = Offloaded(tmp_path, retune(xml)[0]).text
    second = retune(Offloaded(tmp_path, xml).text)[0]
    for text in first, second, undo(second), Offloaded(tmp_path, second).text:
        [device] = explain("-", input=text)["devices"]
        assert (device["num-queues"], device["vectors"]) == (4, 5)


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "old").mkdir()
    for name, text in ("a", domain(disk(), machine=OLD)), ("b", "<domain"), ("c", domain(disk())):
        (tmp_path / f"old/{name}.xml").write_text(text)
    return tmp_path / "old"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_bad_file_is_named_and_the_others_go_on(fleet, tmp_path):
    (fleet / "a.xml").chmod(0o600)
    for _ in range(2):
        done = run("retune", "--json", "--out", tmp_path / "new", fleet, fleet / "absent", status=1)
        assert "b.xml:1:" in done.stderr and "absent: cannot read" in done.stderr
        a, b, c, absent = json.loads(done.stdout)
        assert a["changed"] and not c["changed"] and b["error"] and absent["error"]
        assert a["devices"][0]["num-queues"] == {"from": 1, "to": 4}
        assert sorted(contents(tmp_path / "new")) == ["a.xml", "c.xml"]
    assert (tmp_path / "new/a.xml").stat().st_mode & 0o777 == 0o600


def test_a_second_run_writes_only_what_is_not_right(fleet, tmp_path):
    def inode_after_a_run():
        run("retune", "--out", tmp_path / "new", fleet / "a.xml")
        return new.stat().st_ino

    new = tmp_path / "new/a.xml"
    (fleet / "a.xml").chmod(0o600)
    first, text = inode_after_a_run(), new.read_text()
    assert inode_after_a_run() == first
    new.chmod(0o644)
    assert inode_after_a_run() != first and new.stat().st_mode & 0o777 == 0o600
    new.write_text(text.replace("queues='4'", "queues='2'"))
    inode_after_a_run()
    assert new.read_text() == text


def test_a_folder_that_fails_is_in_the_list(fleet, tmp_path):
    for more in [], [fleet / "a.xml"]:
        done = run("retune", "--json", "--dry-run", tmp_path, *more, status=1)
        folder, *rest = json.loads(done.stdout)
        assert "has no file" in folder["error"] and len(rest) == len(more)


def test_no_input_is_overwritten(fleet, tmp_path):
    before, other = contents(fleet), tmp_path / "other"
    other.mkdir()
    (tmp_path / "link").symlink_to(fleet)
    (other / "a.xml").symlink_to(fleet / "c.xml")
    for out, files in (fleet, [fleet]), (tmp_path / "link", [fleet]), (other, [fleet, other]):
        assert "never overwritten" in run("retune", "--out", out, *files, status=1).stderr
    assert "has been written for" in run("retune", "--out", tmp_path / "new", fleet / "a.xml",
                                         other / "a.xml", status=1).stderr
    with open(fleet / "a.xml", "a") as output:
        assert subprocess.run([VIRTLANE, "retune", fleet / "a.xml"], stdout=output,
                              stderr=subprocess.DEVNULL, check=False).returncode == 1
    run("retune", "--dry-run", "--out", tmp_path / "dry", fleet / "a.xml")
    assert contents(fleet) == before and not (tmp_path / "dry").exists()


def test_a_file_that_finds_no_room_leaves_nothing(fleet, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    done = run("retune", "--out", tmp_path / "new", fleet / "a.xml", status=1, preexec_fn=limit)
    assert "cannot write" in done.stderr and contents(tmp_path / "new") == {}


def test_a_signal_in_the_middle_of_a_file_leaves_nothing(fleet, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    done = subprocess.run([VIRTLANE, "retune", "--out", tmp_path / "new", fleet / "a.xml"],
                          capture_output=True, preexec_fn=limit, check=False)
    assert done.returncode == -signal.SIGXFSZ and contents(tmp_path / "new") == {}


@pytest.mark.parametrize("args, words", [
    ("", "give a domain"), ("a b", "--out"), ("--json a", "--json needs"),
    ("--machine 7.3 a", "--machine"), ("--qemu x a", "--qemu"), ("--out /dev/null/a a", "folder"),
])
def test_wrong_options(args, words):
    assert words in refused("retune", *args.split())
