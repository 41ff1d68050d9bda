# SPDX-License-Identifier: GPL-2.0-or-later
"""The registers and the interrupt of virtio-mmio."""

import random

import pytest

from lib import blk, mmio, virtio
from lib.blk import Blk
from lib.blk_machine import both_layouts, null_node
from lib.mmio import Mmio
from lib.process import refused, wait_until
from lib.qtest import Machine


@pytest.fixture
def vm(tmp_path):
    image = tmp_path / "disk.raw"
    image.write_bytes(bytes(1 << 20))
    with Machine("-smp", "4", *null_node("other"), "-device", "virtio-blk-device,drive=other",
                 "-drive", f"if=none,id=d0,format=raw,file={image}",
                 "-device", "virtio-blk-device,drive=d0,num-queues=2,packed=on") as machine:
        yield machine


def test_slots_fill_in_order_and_auto_is_one_queue(vm):
    first, second = Mmio(vm, 0), Mmio(vm, 1)
    assert (first.magic, first.version, first.device_id) == (0x74726976, 2, virtio.ID_BLOCK)
    assert [first.max_queue_size(index) for index in range(2)] == [256, 0]
    assert [second.max_queue_size(index) for index in range(3)] == [256, 256, 0]
    assert Mmio(vm, 2).magic == 0xffffffff


@both_layouts
def test_line_is_high_until_acknowledged(vm, packed):
    vm.qtest.intercept_irqs()
    device = Mmio(vm, 1)
    Blk(device).start(queues=2, packed=packed, without=virtio.F_EVENT_IDX).check_io()
    wait_until(lambda: vm.qtest.raised_irqs() == {device.gsi})
    vm.qmp("stop")  # no more completions
    generation = device.config_generation
    vm.qmp("block_resize", device="d0", size=2 << 20)
    assert device.interrupt_status == virtio.ISR_QUEUE | virtio.ISR_CONFIG
    assert device.config_generation != generation
    device.interrupt_ack = virtio.ISR_QUEUE
    assert vm.qtest.raised_irqs() == {device.gsi}
    device.interrupt_ack = virtio.ISR_CONFIG
    assert not vm.qtest.raised_irqs()


@pytest.mark.parametrize("register, value", [("queue_ready", 0), ("queue_reset", 1)])
def test_a_queue_stops_and_starts_again(vm, register, value):
    device = Mmio(vm, 1)
    disk = Blk(device).start(queues=2)
    device.queue_select = 1
    setattr(device, register, value)
    assert (device.queue_ready, device.queue_reset) == (0, 0)
    ignored = disk.submit(blk.T_FLUSH, queue=1)
    device.add_queue(1, size=16)
    disk.check_io()
    assert not ignored.done


def test_random_accesses_harm_nothing(vm):
    device, rng = Mmio(vm, 1), random.Random(1)
    Blk(device).start(queues=2)
    for _ in range(2000):
        size = rng.choice([1, 2, 4, 4, 4, 8])
        offset = rng.randrange(0, 0x140, rng.choice([1, 4, 16]))
        device.common.read(offset, size)
        device.common.write(offset, size, rng.choice([0, 1, 15, rng.getrandbits(8 * size)]))
    Blk(device).start(queues=2).check_io()


def test_too_many_devices_are_refused():
    args = []
    for n in range(mmio.SLOTS + 1):
        args += [*null_node(f"d{n}"), "-device", f"virtio-blk-device,drive=d{n}"]
    assert "all 14 slots" in refused("explain", "-M", "virtlane", *args)
