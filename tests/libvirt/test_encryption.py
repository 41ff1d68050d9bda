# SPDX-License-Identifier: GPL-2.0-or-later
"""Encrypted disks under libvirt, which passes each passphrase as an encrypted secret."""

import re

import pytest

from lib.guest.installed import DATA_START, installed_image
from lib.libvirt_domain import ManagedGuest, disk_xml, domain_xml
from lib.libvirt_host import both_libvirts, libvirt_host
from lib.luks import ENCRYPTION, PASSPHRASE, UUID, Encrypted, decrypted, qemu_options
from lib.memory import MIB
from lib.process import run, wait_until
from lib.qcow2 import qemu_img


def define_secret(host, key):
    host.virsh("secret-define", host.file(f"<secret private='yes'><uuid>{UUID}</uuid></secret>"))
    host.virsh("secret-set-value", UUID, "--file", key, "--plain")


def encrypted_disk(image, target):
    return disk_xml(image.path, target, more=ENCRYPTION)


def is_encrypted(host):
    return [disk["inserted"]["encrypted"] for disk in host.qmp("vm", "query-block")]


@both_libvirts
def test_start_hotplug_save_and_migration(libvirt_home, recent):
    disks = Encrypted(libvirt_home, "luks2"), Encrypted(libvirt_home, "qcow2")
    with (libvirt_host(libvirt_home, "a", recent=recent, kvm=False) as a,
          libvirt_host(libvirt_home, "b", recent=recent, kvm=False, beside=a) as b):
        define_secret(a, a.file("wrong"))
        a.define(domain_xml("vm", encrypted_disk(disks[0], "vda"), cpu=""))
        assert "passphrase is wrong" in a.refuses("start", "vm")
        for host in a, b:
            define_secret(host, disks[0].key)
        a.virsh("start", "vm")
        a.virsh("attach-device", "vm", a.file(encrypted_disk(disks[1], "vdb")))
        a.virsh("blockresize", "vm", "vda", "8M")
        assert f"Capacity:       {8 * MIB}" in a.virsh("domblkinfo", "vm", "vda")
        a.virsh("managedsave", "vm")
        a.virsh("start", "vm")
        a.virsh(*a.migration("vm", b))
        assert is_encrypted(b) == [True, True]
        assert PASSPHRASE not in a.log("vm") + b.log("vm")


def snapshot_xml(path, more):
    return (f"<domainsnapshot><disks><disk name='vda'><source file='{path}'>{more}</source>"
            "</disk></disks></domainsnapshot>")


def pull_xml(home, more):
    return (f"<domainbackup mode='pull'><server transport='unix' socket='{home}/nbd'/><disks>"
            f"<disk name='vda' type='file'><scratch file='{home}/scratch'>{more}</scratch></disk>"
            "</disks></domainbackup>")


@pytest.mark.full
@both_libvirts
def test_snapshots_copies_and_backups(libvirt_home, recent):
    """Each image that libvirt makes takes seconds, to make its key and to open it."""
    home, image = libvirt_home, Encrypted(libvirt_home)
    content = image.content()
    snapshot = "snapshot-create", "vm", "--disk-only", "--no-metadata"
    with libvirt_host(home, recent=recent, kvm=False) as host:
        define_secret(host, image.key)
        host.define(domain_xml("vm", encrypted_disk(image, "vda"), cpu=""))
        host.virsh("start", "vm")
        assert "plain text" in host.refuses(*snapshot, host.file(snapshot_xml(home / "plain", "")))
        assert "plain text" in host.refuses("backup-begin", "vm", host.file(pull_xml(home, "")))

        host.virsh("backup-begin", "vm", host.file(pull_xml(home, ENCRYPTION)))
        run(f"nbd+unix:///vda?socket={home}/nbd", home / "pulled", program="nbdcopy")
        assert (home / "pulled").read_bytes() == content
        host.virsh("domjobabort", "vm")
        wait_until(lambda: "None" in host.virsh("domjobinfo", "vm"), "the backup's end")

        host.virsh(*snapshot, host.file(snapshot_xml(home / "top", ENCRYPTION)))
        assert is_encrypted(host) == [True]
        host.virsh("blockcommit", "vm", "vda", "--active", "--pivot", "--wait")
        target = host.file(f"<disk type='file'><source file='{home}/copy'>{ENCRYPTION}</source>"
                           "<driver type='raw'/></disk>")
        host.virsh("blockcopy", "vm", "vda", "--pivot", "--wait", "--transient-job",
                   "--xml", target)
        host.virsh("destroy", "vm")
    assert decrypted(home / "copy", "luks", image.key) == content


@pytest.mark.kvm
@pytest.mark.full
def test_a_guest_boots_from_an_encrypted_disk(libvirt_home, tmp_path):
    """The firmware reads GRUB and the kernel from it. A second disk is under verified I/O."""
    plain = installed_image(tmp_path)
    system = Encrypted(libvirt_home, "qcow2", plain.stat().st_size)
    data = Encrypted(libvirt_home)
    qemu_img("convert", *system.secret, "-n", "-f", "raw", plain, "--target-is-zero",
             "--target-image-opts", qemu_options(system.path, "qcow2"))
    with libvirt_host(libvirt_home) as host:
        define_secret(host, system.key)
        host.define(domain_xml("vm", encrypted_disk(system, "vda"), encrypted_disk(data, "vdb"),
                               memory_mib=256))
        with ManagedGuest(host) as guest:
            guest.disk("vda")
            guest.run("echo written by the guest | dd of=/dev/vda2 conv=fsync")
            result = guest.disk("vdb").verify()
    assert system.content()[DATA_START:].startswith(b"written by the guest")
    assert not re.search(b"written by the guest|GRUB", system.path.read_bytes())
    (tmp_path / "data").write_bytes(data.content())
    result.check_image(tmp_path / "data")
