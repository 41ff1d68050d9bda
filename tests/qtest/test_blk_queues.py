# SPDX-License-Identifier: GPL-2.0-or-later
"""The life of virtio-blk's queues: start, pause, reset, and the threads that serve them."""

import json
import re
import time
from pathlib import Path

import pytest

from lib import blk
from lib.blk import SECTOR, Blk
from lib.blk_machine import BlkMachine, both_layouts, null_node
from lib.qtest import Machine
from lib.storage import new_image
from lib.virtio import virtio_pci

LATENCY_MS = 100


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw")


@both_layouts
@pytest.mark.parametrize("enabled_at_kick", [False, True])
@pytest.mark.field
def test_an_early_kick_is_not_lost(image, packed, enabled_at_kick):
    with BlkMachine(image) as vm:
        vm.device.negotiate(vm.disk.usual_features(packed))
        ring = vm.device.new_ring(1)
        if enabled_at_kick:
            vm.device.enable_queue(1, ring)
        request = vm.disk.submit(blk.T_IN, read=SECTOR, queue=1)
        if not enabled_at_kick:
            vm.device.enable_queue(1, ring)
        vm.device.driver_ok()
        assert request.result() == bytes(SECTOR)


@pytest.mark.field
def test_firmware_and_then_the_os_choose_their_rings(image):
    with BlkMachine(image) as vm:
        for seed, (queues, size, packed) in enumerate([
                (1, 16, False), (4, 256, True), (1, 16, True), (4, 128, False), (2, 4, False)]):
            vm.disk.start(queues, size, packed)
            for lap in range(4):
                vm.disk.check_io((seed, lap))


@both_layouts
@pytest.mark.field
def test_a_subset_of_the_queues(image, packed):
    with BlkMachine(image) as vm:
        vm.disk.start(queues=[1, 3], packed=packed)
        vm.device.notify(0)
        vm.device.notify(2)
        vm.disk.check_io(0)
        vm.qmp("stop")
        vm.qmp("cont")
        vm.disk.check_io(1)
        vm.disk.start(queues=4, packed=packed).check_io(2)


def test_a_paused_machine_serves_nothing(image):
    with BlkMachine(image) as vm:
        vm.disk.start(queues=2).check_io()
        vm.qmp("stop")
        request = vm.disk.submit(blk.T_OUT, 64, b"x" * SECTOR, queue=1)
        time.sleep(0.05)
        assert not request.done and b"x" * SECTOR not in image.read_bytes()
        vm.qmp("cont")
        request.result()


def slow_reads(vm, packed):
    """Start reads on four queues, and return them once the device has taken them."""
    vm.disk.start(queues=4, packed=packed)
    requests = [vm.disk.submit(blk.T_IN, read=SECTOR, queue=n % 4) for n in range(8)]
    for queue in range(4):
        vm.disk.serial(queue=queue)  # needs no I/O, and is taken after the reads
    return requests


@both_layouts
def test_stop_waits_for_requests_in_flight(packed):
    with BlkMachine(None, *null_node("d0", LATENCY_MS)) as vm:
        requests = slow_reads(vm, packed)
        vm.qmp("stop")
        assert all(request.done for request in requests)


@both_layouts
@pytest.mark.field
def test_nothing_is_written_after_a_reset(packed):
    with BlkMachine(None, *null_node("d0", LATENCY_MS)) as vm:
        requests = slow_reads(vm, packed)
        areas = [(request.in_addr, SECTOR + 1) for request in requests]
        for ring in vm.device.rings.values():
            areas += [(ring.desc, 16 * ring.size), (ring.device, ring.device_size)]
        vm.device.reset()
        for area in areas:
            vm.memory.fill(*area, 0xee)

        # This takes as long as any request from before the reset could.
        vm.disk.start(queues=4, packed=packed)
        assert vm.disk.read(0, SECTOR) == bytes(SECTOR)
        for addr, size in areas:
            assert vm.memory.read(addr, size) == b"\xee" * size
        assert not any(ring.poll() for ring in vm.device.rings.values())


def test_a_stalled_disk_leaves_its_thread_to_others(image):
    with BlkMachine(image, "-object", "iothread,id=t", *null_node("slow", 60_000), "-device",
                    "virtio-blk-pci,addr=5,drive=slow,iothread=t,queue-size=1024",
                    device="iothread=t") as vm:
        slow = Blk(virtio_pci(vm, 1)).start()
        stalled = [slow.submit(blk.T_IN, read=SECTOR, indirect=True, kick=False)
                   for _ in range(1024)]
        slow.transport.notify(0)
        vm.disk.start(queues=4).check_io()
        assert not stalled[0].done
        vm.process.kill()


def threads_that_serve(vm, disk, queue):
    """The iothreads that wake for each of a series of requests on the queue."""
    def sleeps():
        return {thread["id"]: int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", Path(
            f"/proc/{vm.process.pid}/task/{thread['thread-id']}/status").read_text())[1])
            for thread in vm.qmp("query-queues")["iothreads"]}

    before = sleeps()
    for _ in range(10):
        disk.serial(queue=queue)
        time.sleep(0.001)
    return "".join(name for name, count in sleeps().items() if count - before[name] >= 4)


@pytest.mark.parametrize("option, expected", [
    ({"iothread": "b"}, "bbbb"),
    ({"iothread-vq-mapping": [{"iothread": "c"}, {"iothread": "a"}, {"iothread": "b"}]}, "cabc"),
    ({"iothread-vq-mapping": [{"iothread": "a", "vqs": [1, 2]},
                              {"iothread": "c", "vqs": [3, 0]}]}, "caac"),
], ids=["iothread", "round-robin", "vqs"])
@pytest.mark.field
def test_queues_run_on_their_iothreads(image, option, expected):
    threads = [word for name in "abc" for word in ("-object", f"iothread,id={name},poll-max-ns=0")]
    device = {"driver": "virtio-blk-pci", "drive": "d0", "num-queues": 4, **option}
    with Machine(*threads, "-drive", f"if=none,id=d0,format=raw,file={image}",
                 "-device", json.dumps(device)) as vm:
        disk = Blk(virtio_pci(vm)).start(queues=4)
        assert [threads_that_serve(vm, disk, queue) for queue in range(4)] == list(expected)
        disk.check_io()
