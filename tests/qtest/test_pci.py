# SPDX-License-Identifier: GPL-2.0-or-later
"""The PCI buses: addresses, configuration accesses, bridges, and firmware's assignments."""

import json
import random

import pytest

from lib import pci
from lib.blk import Blk
from lib.blk_machine import null_node
from lib.process import refused, wait_until
from lib.qtest import Machine
from lib.virtio import virtio_functions, virtio_pci

ECAM = 0xe0000000
FIRST_GSI = 20
BRIDGE_CONTROL, BUS_RESET = 0x3e, 0x40


def disks(*options):
    """A disk for each string of options. The serial number of the nth is n."""
    args = []
    for n, option in enumerate(options):
        args += [*null_node(f"d{n}"), "-device", f"virtio-blk-pci,drive=d{n},serial={n},{option}"]
    return args


def devices(*specs):
    return [word for spec in specs for word in ("-device", spec)]


def addresses(vm):
    return [function.address for function in virtio_functions(vm)]


def ecam(bus, slot, function, offset):
    return ECAM | bus << 20 | slot << 15 | function << 12 | offset


def test_every_spelling_of_addr():
    by_number = {"driver": "virtio-blk-pci", "drive": "json", "addr": 0x1e << 3}
    with Machine(*disks("addr=0x1.0x2", "addr=01.0,multifunction=on,romfile=,rombar=0", "",
                        "addr=a,bus=pci.0", "addr=0x1F,bus=pcie.0", "addr=10"),
                 *null_node("json"), "-device", json.dumps(by_number)) as vm:
        assert addresses(vm) == [(0, 1, 0), (0, 1, 2), (0, 2, 0), (0, 10, 0), (0, 16, 0),
                                 (0, 30, 0), (0, 31, 0)]


@pytest.mark.parametrize("args, message", [
    *((disks(f"addr={addr}"), "addr must be") for addr in ("20", "1.8", "1.", ".1", "-1", "x", "")),
    (disks("addr=0"), "in use by board/q35-host"),
    (disks("addr=3,id=first", "addr=3.0"), "03.0 of bus 'pcie.0' is in use by first"),
    (disks("addr=3", "addr=3.1"), "multifunction=on"),
    (disks("addr=3.1", "addr=3"), "multifunction=on"),
    (devices("pcie-root-port,id=p") + disks("bus=p,addr=1"), "slot 0 only"),
    (devices("pcie-root-port,id=p") + disks("bus=p", "bus=p"), "no free slot"),
    (devices("pcie-root-port,id=p") + disks("bus=p,disable-modern=on"), "disable-legacy=off"),
    (devices("pci-bridge,id=b", "pcie-root-port,bus=b"), "belongs on the root bus"),
    (devices("pci-bridge,id=pci.0"), "name of the root bus"),
    (devices("pci-bridge,id=b0", *(f"pci-bridge,id=b{n + 1},bus=b{n}" for n in range(32))),
     "at most 32 deep"),
    (disks(*[""] * 249), "no free slot"),
])
def test_refusals(args, message):
    assert message in refused("explain", *args)


def test_a_function_that_the_guest_cannot_find_gets_a_warning():
    with Machine(*disks("addr=3.1")) as vm:
        assert "slot 3 has no function 0" in vm.process.stderr


def test_101_disks_share_slots_and_keep_their_order():
    with Machine(*disks("addr=1c", *[""] * 100)) as vm:
        assert addresses(vm)[:2] == [(0, 1, 0), (0, 2, 0)]
        serials = [int(Blk(virtio_pci(vm, n)).start(size=4).serial()) for n in range(101)]
        assert serials[addresses(vm).index((0, 0x1c, 0))] == 0
        assert [serial for serial in serials if serial] == list(range(1, 101))


def assigned_bars(vm, bus, slot, function):
    return [vm.qtest.load(ecam(bus, slot, function, pci.BAR0 + 4 * n), 4) for n in (0, 1, 4)]


def test_every_bar_is_assigned_and_decodes_after_each_reset():
    """Each of 101 disks answers with its own number of queues through both interfaces."""
    places = ["addr=4.0,multifunction=on", "bus=port", "bus=inner,addr=5"]
    with Machine(*devices("pcie-root-port,id=port,addr=1,bus-reserve=2", "pci-bridge,id=b,addr=2",
                          "pci-bridge,id=inner,bus=b,addr=3"),
                 *disks(*(f"num-queues={n + 2},disable-legacy=off,{place}"
                          for n, place in enumerate(places + [""] * 98)))) as vm:
        for _ in range(2):
            seen = []
            for bus, devfn in [(1, 0), (5, 5 << 3)] + [(0, n) for n in range(3 << 3, 256)]:
                if vm.qtest.load(ecam(bus, *divmod(devfn, 8), 0), 2) == 0xffff:
                    continue
                legacy, msix, modern = assigned_bars(vm, bus, *divmod(devfn, 8))
                seen.append(vm.qtest.load((modern & ~0xf) + 18, 2))
                assert vm.qtest.port_in((legacy & ~3) + 20 + 34, 2) == seen[-1]
                assert vm.qtest.load(msix + 12, 4) == 1
            assert sorted(seen) == list(range(2, 103))
            vm.pci.enumerate()
            vm.qmp("system_reset")
            vm.qmp.wait_event("RESET")


def test_ecam_and_the_ports_agree():
    with Machine(*disks("addr=4")) as vm:
        function = vm.pci.at(0, 4)
        for offset in range(0, 256, 4):
            assert vm.qtest.load(ecam(0, 4, 0, offset), 4) == function.read(offset, 4)
        vm.qtest.store(ecam(0, 4, 0, pci.INTERRUPT_LINE), 1, 99)
        vm.qtest.store(ecam(0, 4, 0, 0x100 + pci.INTERRUPT_LINE), 1, 1)
        assert function.read(pci.INTERRUPT_LINE, 1) == 99
        assert vm.qtest.load(ecam(0, 4, 0, 0x100), 4) == 0
        assert vm.qtest.load(ecam(0, 0, 0, 8), 4) >> 8 == 0x060000
        for absent in (ecam(0, 4, 1, 0), ecam(1, 4, 0, 0), ecam(0, 4, 0, 0xfe)):
            assert vm.qtest.load(absent, 4) == 0xffffffff


def test_only_a_root_port_makes_a_disk_modern_only():
    with Machine(*devices("pcie-root-port,id=a", "pcie-root-port,id=b", "pcie-root-port,id=c",
                          "pcie-pci-bridge,id=d,bus=c", "pci-bridge,id=e,chassis_nr=1"),
                 *disks("bus=a", "bus=b,disable-legacy=off", "bus=d", "bus=e")) as vm:
        functions = virtio_functions(vm)
        assert [f.device for f in functions] == [0x1042, 0x1001, 0x1001, 0x1001]
        assert [len(f.capabilities(pci.CAP_EXPRESS)) for f in functions] == [1, 1, 0, 0]
        for n in range(4):
            assert Blk(virtio_pci(vm, n, legacy=n % 2)).start().serial() == str(n)


@pytest.fixture
def bridged():
    with Machine(*devices("pci-bridge,id=b,addr=1"), *disks("addr=3", "bus=b,addr=2")) as vm:
        yield vm


def test_a_bridge_forwards_only_its_windows(bridged):
    bridge, device = bridged.pci.at(0, 1), virtio_pci(bridged)
    window = bridge.read(pci.MEMORY_BASE, 4)
    bridge.write(pci.MEMORY_BASE, 4, 0xfff0)
    assert device.num_queues == 0xffff
    bridge.write(pci.PREFETCH_BASE, 4, window)
    assert device.num_queues == 1
    bridge.update(pci.COMMAND, 2, pci.COMMAND_MEMORY, False)
    assert device.num_queues == 0xffff


def test_secondary_bus_reset(bridged):
    behind, beside = (Blk(virtio_pci(bridged, n)).start() for n in range(2))
    bridged.pci.at(0, 1).write(BRIDGE_CONTROL, 2, BUS_RESET)
    bridged.pci.at(0, 1).write(BRIDGE_CONTROL, 2, 0)
    assert behind.transport.function.read(pci.COMMAND, 2) == 0
    assert beside.serial() == "0"


def test_a_shared_line_is_high_until_both_are_served(bridged):
    """Slot 3, and slot 2 behind slot 1, arrive at the same line."""
    bridged.qtest.intercept_irqs()
    both = [virtio_pci(bridged, n, msix=False) for n in range(2)]
    for device in both:
        assert device.function.read(pci.INTERRUPT_LINE, 1) == FIRST_GSI + 3
        Blk(device).start().serial()
        wait_until(lambda: device.function.intx_asserted)
    for device in both:
        assert bridged.qtest.raised_irqs() == {FIRST_GSI + 3}
        device.read_isr()
    assert not bridged.qtest.raised_irqs()


def test_random_configuration_writes_harm_nothing():
    rng = random.Random(1)
    with Machine(*devices("pcie-root-port,id=a", "pcie-pci-bridge,id=b,bus=a"),
                 *disks("bus=b", "")) as vm:
        for _ in range(10):
            for n in range(2):
                Blk(virtio_pci(vm, n)).start().serial()
            for _ in range(300):
                size = rng.choice([1, 2, 4])
                rng.choice(vm.pci.functions).write(rng.randrange(0, 256, size), size,
                                                   rng.getrandbits(8 * size))
            vm.qmp("system_reset")
            vm.qmp.wait_event("RESET")
            vm.pci.enumerate()
