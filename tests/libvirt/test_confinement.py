# virtlane's sandbox and libvirt's AppArmor profiles, together.
# SPDX-License-Identifier: GPL-2.0-or-later

import re
from pathlib import Path

import pytest

from lib.apparmor import SITE_FILE, add_rules, apparmor_host, apparmor_roots, denials
from lib.guest import Initramfs
from lib.libvirt_domain import AGENT, NIC, ManagedGuest, direct_boot, disk_xml, domain_xml
from lib.libvirt_host import UID, both_libvirts, libvirt_host
from lib.process import run

RNG = "<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>"


def new_qcow2(path):
    run("create", "-f", "qcow2", path, "16M", program="qemu-img")
    return path


def threads(host, name="vm"):
    pid = host.path(f"/run/libvirt/qemu/{name}.pid").read_text().strip()
    return list(host.path(f"/proc/{pid}/task").iterdir())


def check_sandbox(host):
    own = {}
    for thread in threads(host):
        status = dict(re.findall(r"(\w+):\t(.*)", (thread / "status").read_text()))
        own[status["Name"]] = [status[key].split()[0]
                               for key in ("Seccomp", "NoNewPrivs", "CapEff", "Uid")]
    assert len(own) > 1
    assert own == dict.fromkeys(own, ["2", "1", "0" * 16, str(UID)])


@both_libvirts
def test_every_thread_is_in_the_sandbox(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        host.define(domain_xml("vm", disk_xml(new_qcow2(libvirt_home / "a.qcow2"), "vda"), cpu=""))
        host.virsh("start", "vm")
        host.virsh("attach-device", "vm",
                   host.file(disk_xml(new_qcow2(libvirt_home / "b.qcow2"), "vdb")))
        check_sandbox(host)


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.full
@both_libvirts
def test_the_rules_come_and_go_and_no_conffile_changes(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False, roots=apparmor_roots(recent)) as host:
        script, policy = add_rules(host), host.path("/etc/apparmor.d")
        host.put(SITE_FILE, "/srv/own r,\n")
        before = snapshot(policy)
        host(script, "install")
        installed = snapshot(policy)
        [changed] = [path for path in installed
                     if installed[path] and installed[path] != before.get(path)]
        assert str(changed).endswith((SITE_FILE, "/libvirt-qemu.d/virtlane"))
        assert installed[changed].startswith(before.get(changed, b""))
        host(script, "install")
        assert snapshot(policy) == installed
        for _ in range(2):
            host(script, "remove")
            assert snapshot(policy) == before


def check_profile(host):
    profile = f"libvirt-{host.virsh('domuuid', 'vm').strip()} (enforce)\n"
    assert {(thread / "attr/current").read_text() for thread in threads(host)} == {profile}
    check_sandbox(host)


@pytest.fixture
def volume(libvirt_home):
    image = libvirt_home / "volume.raw"
    image.write_bytes(bytes(4 << 20))
    run("loop", program="modprobe")
    device = run("--find", "--show", image, program="losetup").stdout.strip()
    yield Path(device)
    run("--detach", device, program="losetup")


@pytest.mark.full
@pytest.mark.apparmor
@pytest.mark.emulated_host
@both_libvirts
def test_a_guest_runs_under_its_apparmor_profile(libvirt_home, recent):
    home = libvirt_home
    with apparmor_host(home, recent) as host:
        host(add_rules(host), "install")
        host.define(domain_xml("vm", disk_xml(new_qcow2(home / "a.qcow2"), "vda"), NIC,
                               boot=direct_boot(home, Initramfs())))
        with ManagedGuest(host) as guest:
            check_profile(host)
            guest.virsh("attach-device", host.file(disk_xml(new_qcow2(home / "b.qcow2"), "vdb")))
            guest.disk("vdb").verify()
            guest.virsh("snapshot-create-as", "s", "--disk-only", "--diskspec", "vdb,snapshot=no")
            guest.disk("vda").verify()
            guest.virsh("managedsave")
            guest.virsh("start")
            guest.follow(host)
            check_profile(host)
            guest.disk("vda").verify()
        assert denials() == []


@pytest.mark.full
@pytest.mark.apparmor
@pytest.mark.emulated_host
def test_the_rules_suffice_for_more_and_are_needed(libvirt_home, volume):
    block = (f"<disk type='block'><driver type='raw'/><source dev='{volume}'/>"
             "<target dev='vda'/></disk>")
    user = "<interface type='user'><model type='virtio'/></interface>"
    with apparmor_host(libvirt_home, recent=False) as host:
        script = add_rules(host)
        host(script, "install")
        host.define(domain_xml("uefi", block, user).replace("<os>", "<os firmware='efi'>"))
        host.define(domain_xml("bios", AGENT, RNG))
        for name in ("uefi", "bios"):
            host.virsh("start", "--paused", name)
            host.virsh("destroy", name)
        assert denials() == []

        host(script, "remove")
        assert "Permission denied" in host.refuses("start", "bios")
        assert any('name="/usr/bin/virtlane"' in line for line in denials())
