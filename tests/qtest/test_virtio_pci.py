# SPDX-License-Identifier: GPL-2.0-or-later
"""The virtio PCI transport: its registers, both interfaces, and every kind of interrupt."""

import random

import pytest

from lib import blk, pci, virtio
from lib.blk import Blk
from lib.blk_machine import BlkMachine, both_layouts, null_node
from lib.process import refused, wait_until
from lib.virtio import ModernPci, virtio_pci

GSI_OF_SLOT_4 = 20
NO_EVENT_IDX = {"without": virtio.F_EVENT_IDX}  # so that every completion interrupts


@pytest.fixture
def image(tmp_path):
    path = tmp_path / "disk.raw"
    path.write_bytes(bytes(1 << 20))
    return path


@pytest.fixture
def vm(image):
    with BlkMachine(image) as machine:
        yield machine


def settle(vm):
    """Return once the device has done all that it is going to do."""
    vm.qtest.sync()
    vm.qmp("stop")
    vm.qmp("cont")


def without_msix(vm, legacy=False):
    vm.device.msix.enable(False)
    return virtio_pci(vm, legacy=legacy, msix=False)


def test_registers_read_back_and_reset(vm):
    device = vm.device
    vm.disk.start(queues=2, size=64)
    device.queue_select = 1
    ring = device.rings[1]
    assert (device.queue_enable, device.queue_size, device.queue_vector) == (1, 64, 2)
    assert (device.queue_desc, device.queue_driver, device.queue_device) == \
        (ring.desc, ring.driver, ring.device)
    device.driver_feature_select = 1
    assert device.driver_feature == device.features >> 32

    device.reset()
    assert (device.queue_select, device.driver_feature_select, device.driver_feature) == (0, 0, 0)
    device.queue_select = 1
    assert (device.queue_enable, device.queue_size, device.queue_desc) == (0, 256, 0)
    assert device.queue_vector == device.config_vector == virtio.NO_VECTOR


def test_what_does_not_exist_reads_as_absent(vm):
    device = vm.device
    assert device.max_queue_size(device.num_queues) == 0
    device.device_feature_select = 2
    assert device.device_feature == 0
    device.queue_select = 0
    device.config_vector = device.queue_vector = device.msix.count
    assert device.config_vector == device.queue_vector == virtio.NO_VECTOR


def test_an_enabled_queue_keeps_its_registers(vm):
    vm.disk.start()
    vm.device.queue_size = 8
    vm.device.queue_desc = 0x1000
    settle(vm)
    vm.disk.check_io()


@pytest.mark.parametrize("size", [0, 3, 512])
def test_a_bad_ring_size_needs_a_reset(vm, size):
    device = vm.device
    device.negotiate()
    ring = device.new_ring(0)
    ring.size = size
    device.enable_queue(0, ring)
    device.driver_ok()
    device.wait_needs_reset()
    vm.disk.start().check_io()


@pytest.mark.parametrize("msix", [True, False], ids=["msix", "intx"])
def test_legacy_interface(vm, msix):
    """MSI-X moves the device's configuration by four bytes."""
    device = virtio_pci(vm, legacy=True) if msix else without_msix(vm, legacy=True)
    disk = Blk(device).start(queues=4, **NO_EVENT_IDX)
    assert device.offered_features() & virtio.F_ANY_LAYOUT
    assert (disk.config("capacity"), disk.config("num_queues")) == (2048, 4)
    disk.check_io()
    device.wait_interrupt(3)
    device.queue_select = 3
    assert device.queue_pfn == device.rings[3].desc >> 12


def test_old_legacy_drivers_skip_bus_mastering_and_driver_ok(vm):
    device = virtio_pci(vm, legacy=True)
    device.function.update(pci.COMMAND, 2, pci.COMMAND_MASTER, False)
    device.negotiate()
    device.add_queue(0)
    Blk(device).check_io()


@pytest.mark.parametrize("legacy", [False, True], ids=["modern", "legacy"])
@pytest.mark.tsan
def test_intx_follows_the_isr(vm, legacy):
    vm.qtest.intercept_irqs()
    device = without_msix(vm, legacy)
    function = device.function
    Blk(device).start(**NO_EVENT_IDX).flush()
    wait_until(lambda: vm.qtest.raised_irqs() == {GSI_OF_SLOT_4})

    function.update(pci.COMMAND, 2, pci.COMMAND_INTX_DISABLE, True)
    assert function.intx_asserted and not vm.qtest.raised_irqs()
    function.update(pci.COMMAND, 2, pci.COMMAND_INTX_DISABLE, False)
    assert vm.qtest.raised_irqs() == {GSI_OF_SLOT_4}

    assert [device.read_isr(), device.read_isr()] == [virtio.ISR_QUEUE, 0]
    assert not function.intx_asserted and not vm.qtest.raised_irqs()

    vm.qmp("block_resize", device="d0", size=2 << 20)
    wait_until(vm.qtest.raised_irqs)
    device.reset()
    assert not vm.qtest.raised_irqs() and device.read_isr() == 0


def test_msix_leaves_intx_low_and_counts_generations(vm):
    vm.qtest.intercept_irqs()
    vm.disk.start().flush()
    vm.device.wait_interrupt(0)
    generation = vm.device.config_generation
    vm.qmp("block_resize", device="d0", size=2 << 20)
    vm.device.wait_config_interrupt()
    assert vm.device.config_generation != generation
    assert vm.device.read_isr() == virtio.ISR_QUEUE | virtio.ISR_CONFIG
    assert vm.qtest.irq_count(GSI_OF_SLOT_4) == 0


@pytest.mark.tsan
def test_a_vector_waits_for_both_masks(vm):
    msix, vector = vm.device.msix, vm.device.vector_of(0)
    vm.disk.start()
    msix.mask(vector, True)
    msix.mask_all(True)
    vm.disk.flush()
    wait_until(lambda: msix.pending(vector))
    msix.mask(vector, False)
    assert msix.pending(vector) and not msix.take(vector)
    msix.mask_all(False)
    assert msix.take(vector) and not msix.pending(vector)


def test_a_reset_forgets_pending_messages(vm):
    msix, vector = vm.device.msix, vm.device.vector_of(0)
    vm.disk.start()
    msix.mask(vector, True)
    vm.disk.flush()
    wait_until(lambda: msix.pending(vector))
    vm.disk.start()
    assert not msix.take(vector)


@pytest.mark.tsan
def test_masking_under_load_loses_no_interrupt(vm):
    msix, vector = vm.device.msix, vm.device.vector_of(0)
    vm.disk.start(**NO_EVENT_IDX)
    for _ in range(100):
        request = vm.disk.submit(blk.T_IN, read=512)
        msix.mask(vector, True)
        msix.route(vector)
        request.result()
        msix.wait(vector)


def test_rings_stand_still_without_bus_mastering(vm):
    vm.disk.start()
    vm.device.function.update(pci.COMMAND, 2, pci.COMMAND_MASTER, False)
    request = vm.disk.submit(blk.T_IN, read=512)
    settle(vm)
    assert not request.done
    vm.device.function.update(pci.COMMAND, 2, pci.COMMAND_MASTER, True)
    assert request.result() == bytes(512)


@both_layouts
@pytest.mark.tsan
def test_ring_reset_leaves_the_other_queues_running(packed):
    with BlkMachine(None, *null_node("d0", latency_ms=20)) as vm:
        device, disk = vm.device, vm.disk.start(queues=2, packed=packed)
        other = disk.submit(blk.T_IN, read=512, queue=0)
        disk.submit(blk.T_IN, read=512, queue=1)
        device.reset_queue(1)
        assert (device.queue_enable, device.queue_vector) == (0, virtio.NO_VECTOR)
        device.add_queue(1, size=16)
        assert disk.read(0, 512, queue=1) == other.result() == bytes(512)
        device.wait_interrupt(1)


def test_ring_reset_needs_its_feature(vm):
    vm.disk.start(without=virtio.F_RING_RESET)
    vm.device.queue_reset = 1
    assert vm.device.queue_enable == 1


class ConfigWindow:
    """A structure of the modern interface, through the PCI_CFG capability."""

    def __init__(self, device, kind):
        self._function, self._cap = device.function, device.structures[device.PCI_CFG]
        self._bar = self._function.read(device.structures[kind] + 4, 1)
        self._start = self._function.read(device.structures[kind] + 8, 4)

    def _aim(self, offset, size):
        self._function.write(self._cap + 4, 1, self._bar)
        self._function.write(self._cap + 8, 4, self._start + offset)
        self._function.write(self._cap + 12, 4, size)
        return self._cap + 16

    def read(self, offset, size):
        return self._function.read(self._aim(offset, size), size)

    def write(self, offset, size, value):
        self._function.write(self._aim(offset, size), size, value)


def test_a_driver_needs_no_bar_with_the_configuration_window(vm):
    device = without_msix(vm)
    device.function.write(pci.COMMAND, 2, pci.COMMAND_MASTER)
    assert device.num_queues == 0xffff
    device.common, device.doorbells, device.isr, device.device_config = (
        ConfigWindow(device, kind)
        for kind in (ModernPci.COMMON, ModernPci.NOTIFY, ModernPci.ISR, ModernPci.DEVICE))
    disk = Blk(device).start(queues=2)
    assert disk.config("capacity") == 2048
    disk.check_io()
    device.wait_interrupt(1)


def test_a_moved_bar_answers_at_its_new_place(vm):
    vm.disk.start(queues=2).check_io()
    old = vm.device.common
    vm.device.function.enable()
    moved = virtio_pci(vm)
    assert moved.common.base != old.base and old.read(0, 4) == 0xffffffff
    vm.device.common, vm.device.doorbells = moved.common, moved.doorbells
    vm.disk.check_io(seed=1)


def test_page_per_vq(image):
    with BlkMachine(image, device="page-per-vq=on,num-queues=8") as vm:
        assert vm.device.notify_multiplier == 4096
        vm.disk.start(queues=8).check_io()


@pytest.mark.parametrize("seed", range(3))
def test_random_accesses_harm_nothing(vm, seed):
    rng, function = random.Random(seed), vm.device.function
    vm.disk.start(queues=4)
    windows = [vm.device.common.part(0, 64), vm.device.doorbells.part(0, 64), vm.device.isr,
               vm.device.device_config.part(0, 80), vm.device.msix.table,
               vm.device.msix.pending_bits, *function.bars.values()]
    for _ in range(2000):
        size = rng.choice([1, 2, 4])
        value = rng.choice([0, 1, 4, 15, rng.getrandbits(8 * size)])
        if rng.random() < 0.2:
            offset = rng.randrange(0x40, 0x100, size)
            function.read(offset, size)
            function.write(offset, size, value)
            continue
        window = rng.choice(windows)
        size = size if window.is_io or rng.random() < 0.9 else 8
        offset = rng.randrange(0, window.size, rng.choice([1, size]))
        window.read(offset, size)
        window.write(offset, size, value)
    device = virtio_pci(vm)
    device.msix.mask_all(False)
    Blk(device).start(queues=4).check_io()


@pytest.mark.parametrize("device, message", [
    ("virtio-blk-pci,vectors=2049", "vectors must be 0..2048"),
    ("virtio-blk-pci,disable-legacy=on,disable-modern=on", "no interface"),
    ("virtio-blk-pci,disable-modern=on,packed=on", "packed=on needs the modern"),
    ("virtio-blk-pci,disable-modern=on,iommu_platform=on", "iommu_platform=on needs the modern"),
    ("virtio-blk-pci-transitional,disable-legacy=on", "disable-legacy contradicts"),
    ("virtio-blk-pci-non-transitional,disable-modern=on", "disable-modern contradicts"),
    ("virtio-blk-pci,max-auto-queues=0", "max-auto-queues"),
    ("virtio-blk-pci,romfile=efi.rom", "romfile"),
])
def test_refusals(device, message):
    assert message in refused("explain", *null_node("d0"), "-device", f"{device},drive=d0")
