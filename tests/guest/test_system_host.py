# SPDX-License-Identifier: GPL-2.0-or-later
"""The installed package under the real systemd and libvirt's system daemon, with real guests."""

import contextlib
import itertools
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from lib.guest import Initramfs
from lib.libvirtd import LibvirtGuest, needs_libvirtd, put_boot_files, tcg_domain
from lib.memory import MIB
from lib.process import run, wait_until
from lib.system_host import fetch_libvirt, system_host

pytestmark = [pytest.mark.full, needs_libvirtd]

OVERRIDE = """<qemu:override><qemu:device alias='virtio-disk1'><qemu:frontend>
  <qemu:property name='serial' type='string' value='mine'/>
</qemu:frontend></qemu:device></qemu:override>"""

_numbers = itertools.count()


@pytest.fixture(scope="module")
def home():
    with tempfile.TemporaryDirectory(prefix="hosts", dir="/var/tmp") as name:
        Path(name).chmod(0o777)
        put_boot_files(Path(name), Initramfs())
        yield Path(name)


@pytest.fixture(scope="module")
def packages(package, home):
    return [*fetch_libvirt(home / "packages"), Path(shutil.copy(package, home / "packages"))]


@pytest.fixture(scope="module")
def booted(home, packages):
    with system_host(home, "one", packages) as host:
        yield host


@pytest.fixture
def host(booted):
    yield booted
    print(booted.log()[-4000:])


def write_image(path, text, size=8 * MIB):
    """One that only root can open."""
    path.write_bytes(text.encode().ljust(size, b"\0"))
    path.chmod(0o600)
    return path


def disk_xml(path, target, fmt="raw"):
    bus = "virtio" if target.startswith("vd") else "ide"
    return (f"<disk type='file' device='disk'><driver name='qemu' type='{fmt}'/>"
            f"<source file='{path}'/><target dev='{target}' bus='{bus}'/></disk>")


class Domain:
    """A new domain. The image of each target starts with that target's name."""

    def __init__(self, host, *targets, more="", disks=""):
        self.host, self.name = host, f"vm{next(_numbers)}"
        self.directory = host.home / self.name
        self.directory.mkdir()
        self.images = {target: write_image(self.directory / f"{target}.raw", target)
                       for target in targets}
        disks += "".join(disk_xml(path, target) for target, path in self.images.items())
        self.define(tcg_domain(host.home, disks, "pc", self.name, vcpus=2, more=more))

    @property
    def unit(self):
        return f"virtlane-{self.name}.service"

    def define(self, text):
        (self.host.home / "NEW.xml").write_text(text)
        self.host("virsh", "define", "--validate", "NEW.xml")

    def offload(self, *options, live=False):
        """Run offload, and then the commands that it prints. Returns what it has said."""
        done = self.host.run("virtlane", "offload", "--unit-dir", "/etc/systemd/system", *options,
                             "-", input=self.virsh("dumpxml", "--inactive"))
        (self.host.home / "NEW.xml").write_text(done.stdout)
        for command in re.findall(r"^  ((?:systemctl|virsh) (?:.*\|\n)?.*)", done.stderr, re.M):
            if not re.match("virsh (shutdown|start)" + "|virsh dumpxml" * (not live), command):
                self.host("sh", "-c", command)
        return done.stderr

    def virsh(self, command, *args):
        return self.host("virsh", command, self.name, *args)

    def refusal(self, command, *args):
        return self.host.run("virsh", command, self.name, *args, status=1).stderr

    def tool(self, *command):
        return self.host("virtlane", *command, "--qmp", f"/run/virtlane/{self.name}/qmp.sock")

    def restart_server(self):
        self.host("systemctl", "restart", self.unit)

    @contextlib.contextmanager
    def running(self):
        with LibvirtGuest(self.host, self.name) as guest:
            guest.wait_for_boot()
            yield guest


def reading(name):
    return f"dd if=/dev/{name} bs=512 count=1 iflag=direct 2>/dev/null | tr -d '\\0'"


def read(guest, name="vda"):
    guest.disk(name)
    return guest.run(reading(name))


def write(guest, text, name="vda"):
    guest.disk(name)
    guest.run(f"printf {text} | dd of=/dev/{name} bs=512 conv=sync,fsync 2>/dev/null")


def start_of(path):
    with tempfile.NamedTemporaryFile() as raw:
        run("convert", "-U", path, raw.name, program="qemu-img")
        return Path(raw.name).read_bytes()[:512].rstrip(b"\0").decode()


def restore(image, text):
    write_image(image.with_suffix(".restored"), text).rename(image)


def test_a_starting_guest_gets_the_name_and_a_running_one_keeps_its_file(host):
    vm = Domain(host, "vda")
    image, aside = vm.images["vda"], vm.directory / "aside"
    vm.offload()
    with vm.running() as guest:
        assert read(guest) == "vda"
    server = host.show(vm.unit, "MainPID")
    restore(image, "restored")
    with vm.running() as guest:
        assert read(guest) == "restored" and host.show(vm.unit, "MainPID") == server
        vm.restart_server()
        write(guest, "mine")

        image.rename(aside)
        write_image(image, "stranger")
        assert read(guest) == "mine"
        vm.restart_server()
        guest.send(reading("vda"))
        wait_until(lambda: f"'{image}' is not the file that the running guest" in host.log())
        assert vm.virsh("qemu-monitor-command", "--hmp", "info status").strip().endswith("running")
        aside.rename(image)
        assert guest.finish() == "mine"


def test_migration_needs_shared_storage(host, packages):
    vm = Domain(host, "vda")
    vm.offload()
    stale = host.home / "stale"
    stale.mkdir()
    write_image(stale / "vda.raw", "stale")
    (host.home / "libvirt").mkdir()
    with system_host(host.home, "two", packages, f"{stale}:{vm.directory}",
                     f"{host.home}/libvirt:/run/libvirt") as other, vm.running() as guest:
        for unit in host.path("/etc/systemd/system").glob(f"virtlane-{vm.name}.*"):
            shutil.copy(unit, other.path("/etc/systemd/system"))
        other("sh", "-c", f"systemctl daemon-reload && systemctl start virtlane-{vm.name}.socket")
        write(guest, "current")
        options = ["--live", f"qemu+unix:///system?socket={host.home}/libvirt/libvirt-sock",
                   f"unix://{host.home}/migration"]
        assert "is not on shared storage" in vm.refusal("migrate", *options)
        assert read(guest) == "current" and start_of(stale / "vda.raw") == "stale"

        other("umount", vm.directory)
        other.path("/etc/virtlane").mkdir()
        other.path("/etc/virtlane/shared-filesystems").write_text(f"# ours\r\n{vm.directory}\r\n")
        vm.virsh("migrate", *options)
        assert other("virsh", "list", "--name").split() == [vm.name]
        other("virtlane", "backup", "--qmp", f"/run/virtlane/{vm.name}/qmp.sock", "moved.raw")
        assert start_of(host.home / "moved.raw") == "current"


def test_a_clone_starts_only_on_its_own_image(host):
    vm = Domain(host, "vda")
    vm.offload()
    original, image = vm.name, vm.images["vda"]
    vm.name = f"{original}-clone"
    host("virt-clone", "--original", original, "--name", vm.name, "--auto-clone")
    assert "virtlane offload --image" in vm.refusal("start")
    for options in [], ["--undo"], ["--image", f"vda={image}"]:
        host.run("virtlane", "offload", *options, "-", input=vm.virsh("dumpxml"), status=1)

    bare = re.sub("<metadata>.*</metadata>", "", vm.virsh("dumpxml"), flags=re.S)
    (host.home / "bare.xml").write_text(bare)
    host.run("virsh", "create", "bare.xml", status=1)
    assert "has not announced" in host.log()

    copy = Path(shutil.copy(image, vm.directory / "copy.raw"))
    vm.offload("--image", f"vda={copy}")
    with vm.running() as guest:
        write(guest, "clone")
    assert (start_of(image), start_of(copy)) == ("vda", "clone")
    vm.name = original
    vm.virsh("domrename", "renamed")
    vm.name = "renamed"
    with vm.running() as guest:
        assert read(guest) == "vda"


def test_disks_come_go_and_fail_alone(host):
    vm = Domain(host, "vda", "vdb")
    vm.offload()
    with vm.running() as guest:
        guest.disk("vda").start_load()
        vm.virsh("detach-disk", "vdb", "--persistent")
        guest.run("while [ -e /dev/vdb ]; do sleep 0.1; done")
        vm.images["vdb"].unlink()
        vm.restart_server()
        guest.disk("vda").wait_for_progress()
        wait_until(lambda: f"virtlane-check@{vm.unit}" in host("systemctl", "--failed"))
        assert "vdb is not served" in host.show(vm.unit, "StatusText")

        (host.home / "disk.xml").write_text(
            disk_xml(write_image(vm.directory / "new.raw", "new"), "vdc"))
        vm.virsh("attach-device", "disk.xml", "--config")
        vm.offload(live=True)
        assert read(guest, "vdb") == "new"
        assert "virtlane" not in host("systemctl", "--failed")
        guest.disk("vda").wait_for_progress()
        guest.disk("vda").stop_load().check_image(vm.images["vda"])


def test_no_snapshot_leaves_a_disk_out_in_silence(host):
    vm = Domain(host, "vda", "hda")
    assert "hda gets snapshot='no'" in vm.offload()
    with vm.running():
        assert "nothing selected" in vm.refusal("snapshot-create-as", "--disk-only", "--atomic")


def test_a_disk_with_an_override_stays(host):
    vm = Domain(host, "vda", "vdb", more=OVERRIDE)
    assert "vdb is left alone: a <qemu:override>" in vm.offload()
    with vm.running() as guest:
        assert read(guest) == "vda" and guest.disk("vdb").attribute("serial") == "mine"


def test_the_guest_sees_a_size_that_it_has_missed(host):
    vm = Domain(host, "vda")
    vm.offload()
    with vm.running() as guest:
        def sees(mib):
            guest.run(f"until [ $(cat /sys/block/vda/size) = {mib * 2048} ]; do sleep 0.1; done",
                      timeout=20)
        guest.disk("vda")
        vm.virsh("suspend")
        vm.tool("disk", "resize", "9M")
        vm.virsh("resume")
        sees(9)
        host("sh", "-c", f"systemctl stop virtlane-{vm.name}.socket && "
             f"truncate -s 10M {vm.images['vda']} && systemctl start virtlane-{vm.name}.socket")
        sees(10)


def check_confined(host, unit):
    status = host("cat", f"/proc/{host.show(unit, 'MainPID')}/status")
    assert re.search(r"Uid:\s+(.*)", status)[1].split() == host("id", "-u", "virtlane").split() * 4
    assert re.search(r"CapPrm:\s+0+\n", status)
    limits = host("cat", f"/proc/{host.show(unit, 'MainPID')}/limits")
    assert re.search(r"Max open files +(\d+) +\1 ", limits)
    score = re.search(r"exposure level for \S+ (\S+)", host("systemd-analyze", "security", unit))
    print(f"{unit}: {score[1]}")
    assert float(score[1]) <= 2.5


def test_daily_work_on_the_confined_unit(host):
    private = host.home / "templates"
    private.mkdir(0o700)
    base, top = write_image(private / "base", "template"), host.home / "top.qcow2"
    run("create", "-f", "qcow2", "-F", "raw", "-b", base, top, program="qemu-img")
    top.chmod(0o600)
    vm = Domain(host, disks=disk_xml(top, "vda", "qcow2"))
    moved, overlay = private / "moved.raw", vm.directory / "overlay.qcow2"
    vm.offload()
    with vm.running() as guest:
        assert read(guest) == "template"
        check_confined(host, vm.unit)
        vm.tool("backup", "--to", vm.directory / "backups")
        write(guest, "one")
        assert host("find", "/run/virtlane-pages", "-type", "f", "-user", "virtlane",
                    "-path", f"*/{vm.unit.removesuffix('.service')}/*").strip()
        host("systemctl", "kill", "--signal=KILL", vm.unit)
        assert read(guest) == "one"
        increment = vm.tool("backup", "--to", vm.directory / "backups").strip()
        assert start_of(increment) == "one"
        assert "backing file:" in run("info", increment, program="qemu-img").stdout

        vm.tool("disk", "move", moved)
        write(guest, "two")
        vm.restart_server()
        assert read(guest) == "two"
        top.unlink()
        vm.tool("disk", "snapshot", overlay)
        write(guest, "three")
        vm.restart_server()
        assert read(guest) == "three" and start_of(moved) == "two"
        vm.tool("disk", "commit")
        assert start_of(moved) == "three"
    run("convert", increment, private / "restored", program="qemu-img")
    (private / "restored").chmod(0o600)
    (private / "restored").rename(moved)
    with vm.running() as guest:
        assert read(guest) == "one"
        vm.restart_server()
        assert read(guest) == "one"
    assert f'"{moved}"' in host.run("virtlane", "offload", "--undo", "-",
                                    input=vm.virsh("dumpxml")).stdout


def test_the_template_unit(host):
    image, unit = write_image(host.home / "plain.raw", "plain"), "virtlane@plain.service"
    missing = host.home / "missing.raw"
    host.path("/etc/virtlane").mkdir(exist_ok=True)
    host.path("/etc/virtlane/plain.conf").write_text(
        f"IMAGES={image} {missing}\nOPTIONS=--owner libvirt-qemu\n")
    host("systemctl", "start", unit)
    check_confined(host, unit)
    wait_until(lambda: f"virtlane-check@{unit}" in host("systemctl", "--failed"))
    write_image(missing, "found")
    for name in "plain", "missing":
        host("setpriv", "--reuid=libvirt-qemu", "virtlane", "bench", "--seconds=0.1",
             f"/run/virtlane-plain/{name}.raw.sock")
    assert host.show(unit, "StatusText") == ""
    host("sh", "-c", f"systemctl stop {unit} && systemctl reset-failed")


def test_upgrade_and_removal(host, packages):
    vm = Domain(host, "vda")
    vm.offload()
    install = ["dpkg", "--install", shlex.quote(str(packages[-1]))]
    with vm.running() as guest:
        guest.disk("vda").start_load()
        server = host.show(vm.unit, "MainPID")
        host(*install)
        assert host.show(vm.unit, "MainPID") not in ("0", server)
        assert "running guests" in host.run("dpkg", "--remove", "virtlane", status=1).stderr
        host("systemctl", "restart", "libvirtd")
        guest.disk("vda").wait_for_progress()
        guest.disk("vda").stop_load().check_image(vm.images["vda"])
    host("dpkg", "--remove", "virtlane")
    assert host.show(vm.unit, "MainPID") == "0"
    assert not host.path("/etc/libvirt/hooks/qemu.d/virtlane").exists()
    host(*install)
