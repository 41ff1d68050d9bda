# Domains that have run on QEMU, and go on with virtlane after "virtlane adopt".
# SPDX-License-Identifier: GPL-2.0-or-later

import pytest

from lib.adopt import adopt, obstacles, qemu_domain
from lib.guest import Initramfs
from lib.guest.firmware import MOUNT_VARIABLES, TEST_VARIABLE, slow_periodic_timers
from lib.guest.installed import installed_image
from lib.guest.machine import GUEST_TIMEOUT
from lib.libvirt_domain import NIC, ManagedGuest, disk_xml, domain_xml
from lib.libvirt_host import EMULATOR, both_libvirts, libvirt_host
from lib.libvirt_setup import QEMU_EMULATOR, add_descriptor, add_qemu
from lib.process import run

NO_SECURE_BOOT = "<firmware><feature name='secure-boot' enabled='no'/></firmware>"
# All that udev makes the names of NICs and disks from, but for slot 0, which it ignores.
IDENTITIES = """for nic in /sys/class/net/eth*; do
    pci=$(realpath $nic/device/..); address=${pci##*/}
    slot=$(grep -lx ${address%.*} /sys/bus/pci/slots/*/address | cut -d/ -f6 | grep -v '^0')
    acpi=$(cat $pci/acpi_index $pci/firmware_node/sun | grep -vx 0)
    echo $(cat $nic/address) $address $slot $acpi
done 2>/dev/null
for disk in /sys/block/vd*; do echo $disk $(realpath $disk/device/..) $(cat $disk/serial); done"""


def with_both(host):
    add_descriptor(host)
    add_qemu(host)


def inactive_xml(host):
    return host.virsh("dumpxml", "--inactive", "vm").replace("type='qemu'", "type='kvm'", 1)


def adopt_defined(host):
    host.define(adopt(inactive_xml(host)).stdout.replace('type="kvm"', "type='kvm'", 1))


def emulator(host):
    return host.dumpxml("vm").findtext("devices/emulator")


@both_libvirts
@pytest.mark.parametrize("machine, features", [
    pytest.param("pc", "", id="pc", marks=pytest.mark.full),
    pytest.param("q35", NO_SECURE_BOOT, id="q35")])
def test_libvirt_keeps_the_firmware_and_every_address(libvirt_home, recent, machine, features):
    def described():
        domain = host.dumpxml("vm")
        return (domain.findtext("os/loader"), domain.findtext("os/nvram"),
                [(device.tag, device.find("address").attrib)
                 for device in domain.findall("devices/*[address]")])

    with libvirt_host(libvirt_home, recent=recent, kvm=False, prepare=with_both) as host:
        host.define(qemu_domain(machine=machine, firmware=" firmware='efi'", os=features,
                                devices=NIC))
        host.virsh("start", "--paused", "vm")
        before = described()
        host.virsh("destroy", "vm")
        adopt_defined(host)
        host.virsh("start", "vm")
        assert (emulator(host), described()) == (EMULATOR, before)


@pytest.mark.full
@both_libvirts
def test_what_it_says_of_saves_snapshots_and_checkpoints_is_true(libvirt_home, recent):
    image = libvirt_home / "a.qcow2"
    run("create", "-f", "qcow2", image, "16M", program="qemu-img")
    with libvirt_host(libvirt_home, recent=recent, kvm=False, prepare=with_both) as host:
        host.define(qemu_domain(devices=disk_xml(image, "vda")))
        host.virsh("snapshot-create-as", "vm", "internal")
        host.virsh("start", "--paused", "vm")
        host.virsh("managedsave", "vm")
        adopt_defined(host)
        host.virsh("start", "--paused", "vm")
        assert emulator(host) == QEMU_EMULATOR
        host.virsh("destroy", "vm")

        host.virsh("start", "vm")
        assert emulator(host) == EMULATOR
        host.virsh("destroy", "vm")
        host.virsh("snapshot-revert", "vm", "internal")
        assert emulator(host) == QEMU_EMULATOR

        host.virsh("snapshot-delete", "vm", "internal")
        host.virsh("start", "--paused", "vm")
        host.virsh("checkpoint-create-as", "vm", "monday")
        host.virsh("qemu-monitor-command", "vm", "--hmp", 'qemu-io -d virtio-disk0/virtio-backend '
                   '"write 0 64k"')
        host.virsh("destroy", "vm")
        adopt_defined(host)
        host.virsh("start", "vm")
        assert "size='65536'" in host.virsh("checkpoint-dumpxml", "vm", "monday", "--size")


def nic_at(number, bus, slot):
    return NIC.replace("</interface>", f"<mac address='52:54:00:00:00:0{number}'/>"
                       f"<address type='pci' bus='{bus}' slot='{slot}'/></interface>")


@pytest.mark.full
@pytest.mark.kvm
@pytest.mark.parametrize("machine, uefi, places", [
    ("q35", True, [(2, 0), (0, 9), (5, 0)]), ("pc", False, [(0, 3), (1, 3), (0, 9)])])
def test_the_guest_keeps_its_names_and_variables(libvirt_home, machine, uefi, places):
    """The second NIC is where adopt says that its name would change."""
    image = installed_image(libvirt_home, Initramfs(modules=["virtio_net", *["efivarfs"] * uefi]))
    xml = domain_xml("vm", disk_xml(image, "vda", more="<serial>root</serial>"),
                     *(nic_at(number, *place) for number, place in enumerate(places)),
                     machine=machine, memory_mib=512, emulator=QEMU_EMULATOR, vcpus=1,
                     boot=NO_SECURE_BOOT * uefi)
    with slow_periodic_timers(uefi), libvirt_host(libvirt_home, prepare=with_both) as host:
        host.define(xml.replace("<os>", "<os firmware='efi'>") if uefi else xml)
        with ManagedGuest(host, wait=False) as guest:
            guest.console.expect("@@ready\n", 3 * GUEST_TIMEOUT)
            before = guest.run(IDENTITIES).splitlines()
            if uefi:
                guest.run(rf"{MOUNT_VARIABLES}; printf '\7\0\0\0kept' >{TEST_VARIABLE}")
        xml = inactive_xml(host)
        [(line, name, reason)] = obstacles(adopt(xml, status=1))
        assert "another name" in reason and "00:00:01" in xml.splitlines()[line]
        host.define(xml.replace(QEMU_EMULATOR, EMULATOR))
        with ManagedGuest(host) as guest:
            after = guest.run(IDENTITIES).splitlines()
            if uefi:
                assert guest.run(f"{MOUNT_VARIABLES}; tail -c 4 {TEST_VARIABLE}") == "kept"
        print(*before, *after, sep="\n")
        assert len(before) == len(after) == len(places) + 1
        assert [line.split()[0] for line in before if line not in after] == ["52:54:00:00:00:01"]
