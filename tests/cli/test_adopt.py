# "virtlane adopt" by itself. tests/libvirt checks its verdicts against libvirt.
# SPDX-License-Identifier: GPL-2.0-or-later

import os
import re
from xml.etree import ElementTree

import pytest

from lib.adopt import adopt, line_of, obstacles, qemu_domain
from lib.libvirt_domain import NIC, disk_xml
from lib.libvirt_host import EMULATOR
from lib.luks import ENCRYPTION, Encrypted
from lib.process import ROOT, VIRTLANE, capped, refused, run

SEEDS = ROOT / "tests/fuzz/adopt"


def names(xml):
    return [name for _, name, _ in obstacles(adopt(xml, status=1))]


@pytest.mark.parametrize("seed", sorted(path.name for path in SEEDS.glob("*.xml")))
def test_only_the_emulator_changes_and_only_once(seed):
    xml = (SEEDS / seed).read_text()
    done = adopt(xml)
    assert done.stdout == re.sub("(?<=<emulator>)[^<]*", EMULATOR, xml).replace("'", '"')
    assert all(word in done.stderr for word in ("cold start", "managed save", "snapshots"))
    for adopted in (done.stdout, done.stdout.replace('"', "'")):
        again = adopt(adopted)
        assert again.stdout == adopted
        assert "already" in again.stderr and "cold start" not in again.stderr


def test_the_emulator_is_this_program_and_the_file_stays(tmp_path):
    xml = re.sub(r"(?s)<devices>.*</devices>", "", qemu_domain())
    (tmp_path / "a.xml").write_text(xml)
    domain = ElementTree.fromstring(run("adopt", tmp_path / "a.xml").stdout)
    assert domain.findtext("devices/emulator") == os.path.realpath(VIRTLANE)
    assert (tmp_path / "a.xml").read_text() == xml


def test_texts_stay_text():
    path = "/opt/<a>&amp;/virtlane"
    done = run("adopt", "--emulator", path, "-", input=qemu_domain(name="a b;c"))
    assert ElementTree.fromstring(done.stdout).findtext("devices/emulator") == path
    assert "virsh start 'a b;c'" in done.stderr
    adopt(qemu_domain(devices="<disk><source file='/a'/><target dev='vda'/>"
                              "<serial>a,ats=on -x</serial></disk>"))
    assert names(qemu_domain(top="<cpu><model fallback='forbid'>help</model></cpu>")) == ["cpu"]


@pytest.mark.parametrize("given, listed", [
    ("pc-q35-jammy", "pc-q35-6.2"), ("pc-i440fx-rhel7.6.0", "pc-i440fx-2.12"), ("q35", "q35"),
    ("pc-q35-5.1", "pc-q35-5.1")])
def test_the_machine_gets_the_name_that_virtlane_lists(given, listed):
    done = adopt(qemu_domain(machine=given))
    assert ElementTree.fromstring(done.stdout).find("os/type").get("machine") == listed
    assert (f"{given} becomes" in done.stderr) == (given != listed)


def test_every_obstacle_is_listed_with_its_line():
    done = adopt(qemu_domain(machine="pc-i440fx-2.5", features="<smm/>", devices=(
        f"<graphics type='vnc'/>\n{NIC}\n{NIC.replace('virtio', 'e1000')}\n<tpm/>")), status=1)
    first = line_of("devices")
    assert [(line, name) for line, name, _ in obstacles(done)] == [
        (line_of("machine"), "type"), (line_of("features"), "smm"), (first, "graphics"),
        (first + 2, "interface"), (first + 3, "tpm")]
    assert "'pc-i440fx-2.7'" in done.stderr


def test_tcg_stays_on_qemu():
    assert names(qemu_domain().replace("'kvm'", "'qemu'")) == ["domain"]


def test_what_is_unknown_is_listed_wherever_it_is():
    domain = ElementTree.parse(SEEDS / "q35.xml").getroot()
    domain.remove(domain.find("metadata"))
    places = [element for element in domain.iter() if element.tag != "source"]
    for element in places:
        ElementTree.SubElement(element, "novel")
    assert names(ElementTree.tostring(domain, "unicode")) == ["novel"] * len(places)
    assert names(qemu_domain(vcpu="<vcpu novel='1'>1</vcpu>")) == ["vcpu"]
    assert names(qemu_domain(top="<q:title xmlns:q='urn:q'/>")) == ["q:title"]


@pytest.mark.parametrize("machine, emulator, listed", [
    ("q35", "/usr/bin/kvm", True), ("q35", EMULATOR, False), ("pc-q35-7.2", EMULATOR, True),
    ("pc", "/usr/bin/kvm", False), ("pc-q35-virtlane-1.1", EMULATOR, False)])
def test_secure_boot_is_never_lost(machine, emulator, listed):
    done = adopt(qemu_domain(firmware=" firmware='efi'", machine=machine, emulator=emulator),
                 status=int(listed))
    assert ("Secure Boot" in done.stderr) == listed


def test_files_that_it_cannot_check_are_named(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    done = adopt(qemu_domain(os=f"<loader>{tmp_path}/fifo</loader>",
                             devices=disk_xml(tmp_path / "absent.qcow2", "vda")))
    assert "not checked for Secure Boot" in done.stderr
    assert "absent.qcow2' was not checked" in done.stderr


@pytest.mark.parametrize("kind", ["luks1", "qcow2"])
def test_an_encrypted_disk_passes_unless_its_cipher_is_lacking(tmp_path, kind):
    image = Encrypted(tmp_path, kind)
    xml = qemu_domain(devices=disk_xml(image.path, "vda", more=ENCRYPTION))
    assert "not checked" not in adopt(xml).stderr
    assert "plain text" in adopt(xml.replace("</disk>", "<transient/></disk>"), status=1).stderr
    image.path.write_bytes(image.path.read_bytes().replace(b"xts-plain64", b"cbc-plain64", 1))
    assert "aes-cbc-plain64 is not supported" in adopt(xml, status=1).stderr


def test_an_offloaded_domain_is_told_the_way(tmp_path):
    xml = qemu_domain(devices=disk_xml(tmp_path / "a.raw", "vda"))
    offloaded = run("offload", "--unit-dir", tmp_path, "-", input=xml).stdout
    assert "virtlane offload --undo" in adopt(offloaded, status=1).stderr
    assert adopt(run("offload", "--undo", "-", input=offloaded).stdout).stdout == adopt(xml).stdout


@pytest.mark.parametrize("xml, message", [
    ("", "it is empty"), ("<domain", "malformed"), ("<network/>", "not a libvirt <domain>"),
    ("<domain type='kvm'/>", "needs a <name>"),
    ("<domain type='kvm'><name>a</name></domain>", "needs an <os>"),
    (qemu_domain().replace("'kvm'", "'xen'"), "not 'xen'"),
    (f"<domstatus>{qemu_domain()}</domstatus>", "--inactive"),
    (qemu_domain(devices="<emulator>/a</emulator>"), "already"),
    (qemu_domain(devices="<disk/>"), "needs a <target>")])
def test_bad_input(xml, message):
    done = adopt(xml, status=1)
    assert message in done.stderr and not done.stdout


def test_bad_options():
    assert "give one domain" in refused("adopt")
    assert "absolute" in refused("adopt", "--emulator", "virtlane", "-")


@pytest.mark.full
def test_cost_follows_the_size():
    disks = "".join(f"<disk><target dev='vda'/><serial>{number}</serial></disk>"
                    for number in range(20000))
    model = f"<cpu><model>qemu64{' ' * 1000000}</model>{'<vendor/>' * 100000}</cpu>"
    assert EMULATOR in adopt(qemu_domain(devices=disks, top=model), **capped()).stdout
