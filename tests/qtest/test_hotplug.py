# SPDX-License-Identifier: GPL-2.0-or-later
"""device_add and device_del, with the test as the guest's ACPI and PCI Express drivers."""

import pytest

from lib import blk, pci
from lib.blk import Blk
from lib.blk_machine import null_node
from lib.qtest import Machine
from lib.virtio import ModernPci
from lib.x86 import ACPI_ADDED, ACPI_EJECT, ACPI_REMOVING, ACPI_SELECT

GED_EVENTS, GED_HOTPLUG, GED_GSI = 0x600, 2, 5

LINK_STATUS, LINK_ACTIVE = 0x12, 0x2000
SLOT_CAPABILITIES, HOTPLUG_CAPABLE = 0x14, 0x40
SLOT_CONTROL, SLOT_STATUS = 0x18, 0x1a
BUTTON, PRESENCE_CHANGED, PRESENT, INTERRUPTS = 0x1, 0x8, 0x40, 0x20
LIGHT_ON, LIGHT_BLINK, LIGHT_OFF, POWER_OFF = 0x100, 0x200, 0x300, 0x400

PORT_BUS, BRIDGE_BUS = 1, 3


@pytest.fixture
def vm():
    with Machine("-smp", "4", *null_node("d0", latency_ms=5), *null_node("d1"),
                 "-device", "pcie-root-port,id=port,addr=1",
                 "-device", "pcie-root-port,id=fixed,addr=2,hotplug=off",
                 "-device", "pci-bridge,id=bridge,addr=3") as machine:
        machine.pci.enumerate()
        yield machine


def add(vm, name="disk", drive="d0", **options):
    vm.qmp("device_add", driver="virtio-blk-pci", id=name, drive=drive, **options)


def exists(vm, name="disk"):
    vm.qtest.sync()
    vm.qmp.send("qom-get", {"path": name, "property": "type"})
    return "return" in vm.qmp.reply()


def wait_deleted(vm, name="disk"):
    assert vm.qmp.wait_event("DEVICE_DELETED", {"device": name})["path"] == \
        f"/machine/peripheral/{name}"
    assert not exists(vm, name)


def use(vm, bus, slot):
    """Find the new disk, open the window of its bridge, and leave requests in flight."""
    function = vm.pci.probe(bus, slot)
    for bridge in vm.pci.functions:
        if bridge.is_bridge and bridge.read(pci.SECONDARY_BUS, 1) == bus:
            bridge.write(pci.MEMORY_BASE, 4, 0xdff0c000)
    disk = Blk(ModernPci(function)).start(queues=4)
    assert disk.config("num_queues") == 4
    assert disk.read(0, 512, queue=3) == bytes(512)
    for queue in range(4):
        disk.submit(blk.T_IN, read=512, queue=queue)


def acpi_events(vm, index):
    """The masks of the added and of the departing slots on a bus, as the AML reads them."""
    assert vm.qtest.port_in(GED_EVENTS, 4) == GED_HOTPLUG
    vm.qtest.port_out(ACPI_SELECT, 4, index)
    return vm.qtest.port_in(ACPI_ADDED, 4), vm.qtest.port_in(ACPI_REMOVING, 4)


class Slot:
    """The driver of the root port's slot."""

    def __init__(self, vm):
        self.port = vm.pci.at(0, 1)
        self.cap, = self.port.capabilities(pci.CAP_EXPRESS)
        self.msix = pci.Msix(self.port)
        self.msix.enable()
        self.msix.route(0)
        self.control(self.port.read(self.cap + SLOT_CONTROL, 2))

    def control(self, bits):
        self.port.write(self.cap + SLOT_CONTROL, 2, INTERRUPTS | BUTTON | bits)

    def take_events(self):
        self.msix.wait(0)
        status = self.port.read(self.cap + SLOT_STATUS, 2)
        self.port.write(self.cap + SLOT_STATUS, 2, status)
        return status

    @property
    def link_active(self):
        return bool(self.port.read(self.cap + LINK_STATUS, 2) & LINK_ACTIVE)


@pytest.mark.tsan
@pytest.mark.parametrize("bus, number, index", [("pcie.0", 0, 0), ("bridge", BRIDGE_BUS, 1)])
def test_acpi_round_trips_leak_nothing(vm, bus, number, index):
    vm.qtest.intercept_irqs()
    fds = []
    for _ in range(3):
        add(vm, bus=bus, addr="7")
        assert vm.qtest.raised_irqs() == {GED_GSI}
        assert acpi_events(vm, index) == (1 << 7, 0)
        use(vm, number, 7)
        vm.qmp("device_del", id="disk")
        assert acpi_events(vm, index) == (0, 1 << 7) and exists(vm)
        vm.qtest.port_out(ACPI_EJECT, 4, 32 * index + 7)
        assert not vm.pci.probe(number, 7)
        wait_deleted(vm)
        fds.append(vm.process.fd_count())
    assert fds[0] == fds[-1]


@pytest.mark.tsan
def test_native_round_trips(vm):
    slot = Slot(vm)
    for _ in range(2):
        add(vm, bus="port")
        assert slot.take_events() == BUTTON | PRESENCE_CHANGED | PRESENT
        assert not slot.link_active and not vm.pci.probe(PORT_BUS, 0)
        slot.control(LIGHT_ON)
        assert slot.link_active
        use(vm, PORT_BUS, 0)

        vm.qmp("device_del", id="/machine/peripheral/disk")
        assert slot.take_events() == BUTTON | PRESENT
        slot.control(LIGHT_BLINK)
        assert "busy" in vm.qmp.error("device_del", id="disk").desc
        slot.control(LIGHT_BLINK | POWER_OFF)
        assert exists(vm) and not slot.link_active
        slot.control(LIGHT_OFF | POWER_OFF)
        wait_deleted(vm)


def test_a_guest_without_a_slot_driver_finds_the_disk(vm):
    add(vm, bus="port")
    use(vm, PORT_BUS, 0)


def test_a_disk_that_never_got_power_goes_at_once(vm):
    add(vm, bus="port")
    vm.qmp("device_del", id="disk")
    wait_deleted(vm)


def test_a_guest_alone_deletes_nothing(vm):
    slot = Slot(vm)
    add(vm, bus="port")
    add(vm, "other", "d1", addr="7")
    for bits in (LIGHT_ON, LIGHT_OFF | POWER_OFF, LIGHT_ON):
        slot.control(bits)
    for value in (*range(70), 0xffffffff):
        vm.qtest.port_out(ACPI_SELECT, 4, value)
        vm.qtest.port_in(ACPI_ADDED, 4)
        vm.qtest.port_out(ACPI_EJECT, 4, value)
    use(vm, PORT_BUS, 0)
    use(vm, 0, 7)


@pytest.mark.parametrize("bus", ["pcie.0", "port", "bridge"])
def test_a_reset_completes_a_removal_and_keeps_other_disks(vm, bus):
    add(vm, bus=bus)
    add(vm, "other", "d1")
    vm.pci.enumerate()
    vm.qmp("device_del", id="disk")
    assert exists(vm)
    vm.qmp("system_reset")
    wait_deleted(vm)
    vm.pci.enumerate()
    assert [function.vendor for function in vm.pci.functions].count(0x1af4) == 1


def test_a_slot_comes_and_goes_whole(vm):
    add(vm, "second", "d1", addr="7.1")
    assert not vm.pci.probe(0, 7, 1) and not vm.qtest.port_in(GED_EVENTS, 4)
    vm.qmp("device_del", id="second")
    wait_deleted(vm, "second")

    add(vm, "second", "d1", addr="7.1")
    add(vm, addr="7.0", multifunction=True)
    assert acpi_events(vm, 0) == (1 << 7, 0) and vm.pci.probe(0, 7, 1)
    assert "function 0 last" in vm.qmp.error("device_add", driver="virtio-scsi-pci",
                                             addr="7.2").desc
    vm.qmp("device_del", id="second")
    vm.qtest.port_out(ACPI_EJECT, 4, 7)
    wait_deleted(vm)
    wait_deleted(vm, "second")


def test_a_failed_device_add_changes_nothing(vm):
    add(vm, "holder", "d1", addr="9")
    acpi_events(vm, 0)
    fds = vm.process.fd_count()
    for options, message in [
        ({"drive": "absent"}, "absent"),
        ({"drive": "d1"}, "holder"),
        ({"num-queues": 2000}, "num-queues"),
        ({"addr": "9"}, "in use by holder"),
        ({"id": "holder"}, "already"),
        ({"bus": "fixed"}, "does not support hotplug"),
        ({"bus": "absent"}, "no PCI bus"),
        ({"driver": "virtio-blk-device"}, "does not support hotplug"),
    ]:
        error = vm.qmp.error("device_add",
                             {"driver": "virtio-blk-pci", "id": "disk", "drive": "d0", **options})
        assert message in error.desc
        assert not exists(vm) and not vm.qtest.port_in(GED_EVENTS, 4)
    assert "hotplug" in vm.qmp.error("device_add", driver="pci-bridge").desc
    assert vm.process.fd_count() == fds
    add(vm)
    use(vm, 0, 4)


def test_what_cannot_be_deleted(vm):
    assert vm.qmp.error("device_del", id="absent").kind == "DeviceNotFound"
    assert "cannot be unplugged" in vm.qmp.error("device_del", id="bridge").desc
    fixed = vm.pci.at(0, 2)
    cap, = fixed.capabilities(pci.CAP_EXPRESS)
    assert not fixed.read(cap + SLOT_CAPABILITIES, 4) & HOTPLUG_CAPABLE


def test_a_shared_slot_is_not_unplugged():
    args = [word for n in range(32) for word in ("-device", f"virtio-scsi-pci,id=c{n}")]
    with Machine(*args) as vm:
        assert "shares slot 1f" in vm.qmp.error("device_del", id="c30").desc
        assert "no free slot" in vm.qmp.error("device_add", driver="virtio-scsi-pci").desc
        vm.qmp("device_del", id="c29")


@pytest.mark.parametrize("machine, queues", [("virtlane", 4), ("pc-q35-5.1", 1)])
def test_a_new_node_and_the_machine_types_pins(machine, queues):
    with Machine("-M", machine, "-smp", "4", "-S") as vm:
        vm.qmp("blockdev-add", {"driver": "null-co", "node-name": "new", "read-zeroes": True})
        add(vm, drive="new")
        assert vm.qmp("qom-get", path="disk", property="num-queues") == queues
        assert "disk" in vm.qmp.error("blockdev-del", {"node-name": "new"}).desc
        vm.qmp("cont")
        assert Blk(ModernPci(vm.pci.at(0, 1))).start().read(0, 512) == bytes(512)


def test_a_controller_takes_its_luns_along(vm):
    vm.qmp("device_add", driver="virtio-scsi-pci", id="hba", addr="7")
    for name in ("d0", "d1"):
        vm.qmp("device_add", driver="scsi-hd", id=f"lun-{name}", drive=name, bus="hba.0")
    vm.qmp("device_del", id="lun-d0")
    wait_deleted(vm, "lun-d0")
    vm.qmp("device_del", id="hba")
    vm.qtest.port_out(ACPI_EJECT, 4, 7)
    wait_deleted(vm, "lun-d1")
    wait_deleted(vm, "hba")
    vm.qmp("blockdev-del", {"node-name": "d1"})
