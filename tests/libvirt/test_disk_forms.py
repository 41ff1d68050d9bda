# SPDX-License-Identifier: GPL-2.0-or-later
"""The forms of <disk> that libvirt writes. The guests have no CPU."""

import re

import pytest

from lib import libvirt_storage as steps
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer
from lib.libvirt_disks import SCSI, QtestTenant
from lib.libvirt_domain import disk_xml, domain_xml
from lib.libvirt_host import both_libvirts, libvirt_host
from lib.memory import MIB
from lib.qcow2 import Qcow2
from lib.storage import new_image

pytestmark = both_libvirts

DATA = pattern("forms", SECTOR)
SHARED_MEMORY = "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>"


@pytest.fixture
def host(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        yield host


def raw_disk(home, target, driver="", more=""):
    return disk_xml(new_image(home / f"{target}.raw"), target, driver,
                    f"<serial>{target}</serial>{more}")


def local_disks(home, recent):
    chain = Qcow2(home / "vdc.qcow2", "-F", "raw", "-b", new_image(home / "base.raw"))
    mapping = "><iothreads><iothread id='1'/><iothread id='2'/></iothreads></driver"
    window = f"><slices><slice type='storage' offset='{MIB}' size='{MIB}'/></slices></source>"
    return [
        disk_xml(chain.path, "vdc", "cache='writethrough' discard='unmap' detect_zeroes='unmap' "
                 "io='threads' " + "discard_no_unref='on'" * recent, "<serial>vdc</serial>"),
        raw_disk(home, "vdd", "cache='unsafe' io='io_uring' iothread='1' queues='3' "
                 "queue_size='64' error_policy='stop' rerror_policy='ignore' event_idx='off'",
                 "<blockio logical_block_size='512' physical_block_size='4096'/>"
                 "<geometry cyls='8' heads='16' secs='63'/>"),
        raw_disk(home, "vde", "error_policy='enospace' detect_zeroes='on'", "<shareable/>"),
        raw_disk(home, "vdf", more="<transient/>"),
        raw_disk(home, "vdg", more="<transient shareBacking='yes'/>"),
        raw_disk(home, "vdh").replace("/><target", f"{window}<target"),
        raw_disk(home, "vdi", "MAPPING").replace("MAPPING/", mapping if recent else "/"),
        raw_disk(home, "sda", "discard='unmap'", "<wwn>5000c50015ea71ad</wwn><vendor>V</vendor>"),
        raw_disk(home, "sdb", more="<readonly/>"),
        "<disk type='file' device='cdrom'><target dev='sdc' bus='scsi'/></disk>",
        disk_xml(new_image(home / "disc.iso"), "sdd"),
    ]


def remote_disks(home):
    return [
        "<disk type='network'><driver name='qemu' type='raw'/><source protocol='nbd' name='nbd'>"
        f"<host transport='unix' socket='{home}/nbd.sock'/></source>"
        "<target dev='vdj' bus='virtio'/><serial>vdj</serial></disk>",
        "<disk type='vhostuser' snapshot='no'><driver name='qemu' type='raw'/>"
        f"<source type='unix' path='{home}/disk.sock'><reconnect enabled='yes' timeout='1'/>"
        "</source><target dev='vdk' bus='virtio'/></disk>",
    ]


def server(home):
    """Its vhost-user export has the serial vdk."""
    return BlkServer(
        home, f"file,filename={new_image(home / 'vdk.raw')}",
        "--blockdev", f"file,node-name=nbd,filename={new_image(home / 'vdj.raw')}",
        "--nbd-server", f"addr.type=unix,addr.path={home}/nbd.sock",
        "--export", "nbd,id=nbd,node-name=nbd,writable=on", export="serial=vdk")


def check_writes(vm):
    for name, driver in vm.drivers.items():
        driver.write(1, DATA)
        driver.flush()
        assert driver.read(1, SECTOR) == DATA, name
    assert len(vm.drivers) == 11
    for target, offset in {"vdd": 0, "vde": 0, "vdh": MIB, "vdj": 0, "vdk": 0}.items():
        assert (vm.home / f"{target}.raw").read_bytes().index(DATA) == offset + SECTOR
    for transient in ("vdf", "vdg"):
        assert DATA not in (vm.home / f"{transient}.raw").read_bytes()
    assert vm.drivers["vdd"].config("num_queues") == 3


def check_media(vm):
    disc = new_image(vm.home / "other.iso", MIB)
    for target in ("sdc", "sdd"):
        vm.virsh("change-media", target, disc, "--update")
        assert re.search(rf"Capacity: +{MIB}\n", vm.virsh("domblkinfo", target))
        vm.virsh("change-media", target, "--eject")
        assert not vm.chain(target)
    assert "other.iso" not in str(vm.host.qmp("vm", "query-named-block-nodes"))


def check_scsi_hotplug(vm):
    image = Qcow2(vm.home / "sde.qcow2")
    vm.virsh("attach-disk", image.path, "sde", "--subdriver", "qcow2", "--targetbus", "scsi")
    assert "rd_req 0" in vm.virsh("domblkstat", "sde")
    vm.virsh("detach-disk", "sde")
    assert vm.disk("sde") is None
    image.check()


def check_overlays(vm):
    """On a slice, and on a network image."""
    for target, offset in {"vdh": MIB, "vdj": 0}.items():
        others = [disk.get("dev") for disk in vm.host.dumpxml("vm").iterfind("devices/disk/target")]
        vm.virsh("snapshot-create-as", "--disk-only", "--no-metadata",
                 f"--diskspec={target},snapshot=external,file={vm.new_path('qcow2')}",
                 *(f"--diskspec={name},snapshot=no" for name in others if name != target))
        vm.drivers[target].write(2, DATA)
        assert (vm.home / f"{target}.raw").read_bytes().count(DATA) == 1
        vm.virsh("blockcommit", target, "--active")
        steps.pivot(vm, target)
        assert (vm.home / f"{target}.raw").read_bytes().rindex(DATA) == offset + 2 * SECTOR


def test_every_form_of_disk(host, recent):
    home = host.home
    with server(home):
        for socket in ("disk.sock", "nbd.sock"):
            (home / socket).chmod(0o777)
        with QtestTenant(host, SCSI, *local_disks(home, recent), *remote_disks(home),
                         more=f"<iothreads>2</iothreads>{SHARED_MEMORY}") as vm:
            check_writes(vm)
            assert len(vm.stats("--backing")["vdc"]) == 2
            check_media(vm)
            check_scsi_hotplug(vm)
            check_overlays(vm)


def test_what_is_lacking_is_named(host):
    image = new_image(host.home / "disk.raw")
    vmdk = host.home / "disk.vmdk"
    host("qemu-img", "create", "-f", "vmdk", vmdk, "1M")
    for disk, name in [(disk_xml(image, "vda", "copy_on_read='on'"), "copy-on-read"),
                       (disk_xml(vmdk, "vda").replace("'raw'", "'vmdk'"), "'vmdk'"),
                       (disk_xml(image, "sda").replace("scsi", "sata"), "ide-hd")]:
        xml = domain_xml("vm", disk, cpu="").replace("'kvm'", "'qemu'")
        assert name in host.refuses("create", host.file(xml))
