# SPDX-License-Identifier: GPL-2.0-or-later
"""libvirt's conversations with virtlane, on good days and bad. These guests have no CPU."""

import re

import pytest

from lib.libvirt_domain import AGENT, NIC, disk_xml, domain_xml
from lib.libvirt_host import both_libvirts, libvirt_host
from lib.storage import new_image

RNG = "<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>"
BALLOON = "<memballoon model='virtio'><stats period='7'/></memballoon>"
LIMIT = "<iotune><total_iops_sec>1234</total_iops_sec></iotune>"
UNPLUGGED_NIC = NIC.replace("</interface>", "<link state='down'/></interface>")
DISK = "/machine/peripheral/virtio-disk0"


def define(host, *devices, **options):
    image = new_image(host.home / "disk.raw")
    host.define(domain_xml("vm", disk_xml(image, "vda", more=LIMIT), *devices, cpu="", vcpus=4,
                           **options))


def queues(host):
    return host.qmp("vm", "qom-get", path=DISK, property="num-queues")


def with_global(host, setting):
    """The running domain's XML for a destination, with a -global that libvirt does not compare."""
    namespace = "xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'"
    extra = (f"<qemu:commandline {namespace}><qemu:arg value='-global'/>"
             f"<qemu:arg value='{setting}'/></qemu:commandline></domain>")
    return host.file(host.virsh("dumpxml", "--migratable", "vm").replace("</domain>", extra))


def check_settings(host):
    """What libvirt sets through QMP, which on a destination comes before the devices do."""
    assert host.state("vm").startswith("running")
    assert re.search(r"total_iops_sec *: 1234", host.virsh("blkdeviotune", "vm", "vda"))
    assert host.qmp("vm", "qom-get", path="balloon0", property="guest-stats-polling-interval") == 7
    assert [nic["up"] for nic in host.qmp("vm", "query-nics")] == [False]


@pytest.fixture
def hosts(libvirt_home, recent):
    with (libvirt_host(libvirt_home, "a", recent=recent, kvm=False) as first,
          libvirt_host(libvirt_home, "b", recent=recent, kvm=False, beside=first) as second):
        yield first, second


@both_libvirts
def test_settings_and_counts_survive_every_kind_of_move(hosts):
    a, b = hosts
    define(a, UNPLUGGED_NIC, AGENT, RNG, BALLOON)
    a.virsh("start", "vm")
    check_settings(a)

    for save, restore in ((["managedsave", "vm"], ["start", "vm"]),
                          (["save", "vm", "saved"], ["restore", "saved"])):
        a.virsh(*save)
        a.virsh(*restore)
        check_settings(a)

    capped = with_global(a, "virtio-pci.max-auto-queues=2")
    a.virsh(*a.migration("vm", b, "--xml", capped))
    assert a.state("vm") == "shut off (migrated)"
    assert queues(b) == 4
    check_settings(b)

    b.virsh(*b.migration("vm", a, "--p2p", "--tunnelled", "--auto-converge"))
    assert queues(a) == 4
    check_settings(a)

    a.stop_libvirtd()
    a.start_libvirtd()
    check_settings(a)
    assert len(a.dumpxml("vm").findall("devices/rng")) == 1


@both_libvirts
def test_a_refused_migration_says_why_and_the_guest_runs_on(hosts):
    a, b = hosts
    define(a, UNPLUGGED_NIC, BALLOON)
    a.virsh("start", "vm")
    for mode in [], ["--p2p"]:
        error = a.refuses(*a.migration("vm", b, *mode, "--xml",
                                       with_global(a, "virtio-blk-pci.num-queues=3")))
        assert "num-queues is 4 on the source, but 3 on the destination" in error
        assert a.qmp("vm", "query-migrate")["ram"]["normal"] == 0
        assert "vm" not in b.virsh("list", "--all", "--name")
    for option, word in (("--postcopy", "postcopy"), ("--parallel", "multifd"),
                         ("--compressed", "xbzrle")):
        assert word in a.refuses(*a.migration("vm", b, option))
    check_settings(a)
    a.virsh(*a.migration("vm", b))
    check_settings(b)


@both_libvirts
def test_a_save_without_room_and_commands_that_are_lacking(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        define(host, UNPLUGGED_NIC, BALLOON)
        host.virsh("start", "vm")
        host("sh", "-c", "mkdir small && mount -t tmpfs -o size=16k,mode=777 - small")
        assert "No space left" in host.refuses("save", "vm", libvirt_home / "small/saved")
        for command, word in ((["inject-nmi", "vm"], "inject-nmi"),
                              (["send-key", "vm", "KEY_A"], "send-key"),
                              (["dump", "--memory-only", "vm", "core"], "dump-guest-memory"),
                              (["iothreadadd", "vm", 1], "iothread"),
                              (["qemu-monitor-command", "--hmp", "vm", "help"], "monitor")):
            assert word in host.refuses(*command)
        error = host.refuses("attach-device", "vm", host.file(NIC.replace("virtio", "e1000e")))
        assert "e1000e" in error
        assert len(host.dumpxml("vm").findall("devices/interface")) == 1
        check_settings(host)

        host.virsh("attach-device", "vm", host.file(RNG))
        host.virsh("attach-device", "vm", host.file(NIC))
        assert len(host.qmp("vm", "query-nics")) == 2
