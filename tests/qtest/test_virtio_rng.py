# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-rng, and with it the receive queues of the virtio core."""

import os
import time

import pytest

from lib import virtio
from lib.migration import migrate
from lib.process import refused
from lib.qtest import Machine
from lib.ring import Buffer

FORMS = {"split": {}, "packed": {"features": virtio.F_RING_PACKED}, "legacy": {"legacy": True}}


class Rng:
    def __init__(self, vm, features=0, legacy=False):
        self.device = virtio.virtio_pci(vm, legacy=legacy).start(features)
        self.ring, self.memory = self.device.rings[0], vm.memory

    def post(self, size, writable=True):
        addr = self.memory.alloc(size)
        head = self.ring.add([Buffer(addr, size, writable)])
        self.ring.kick()
        return addr, head

    def take(self, posted):
        addr, head = posted
        return self.memory.read(addr, self.ring.wait(head))


@pytest.fixture
def pipe(tmp_path):
    """A source that has only what the test writes to it: its options, and a descriptor."""
    os.mkfifo(tmp_path / "source")
    fd = os.open(tmp_path / "source", os.O_RDWR)
    yield ["-object", f"rng-random,id=r,filename={tmp_path / 'source'}",
           "-device", "virtio-rng-pci,id=rng,rng=r,packed=on"], fd
    os.close(fd)


def test_identity_and_the_default_source():
    with Machine("-device", "virtio-rng-pci", "-device", "virtio-rng-pci-non-transitional") as vm:
        assert [(f.device, f.read(8, 4) >> 8) for f in virtio.virtio_functions(vm)] == [
            (0x1005, 0xff00), (0x1044, 0xff00)]
        rng = Rng(vm)
        draws = {rng.take(rng.post(64)) for _ in range(30)}
        assert len(draws) == 30 and {len(draw) for draw in draws} == {64}
        assert len(rng.take(rng.post(1 << 20))) == 4096
        rng.device.wait_interrupt(0)
        assert vm.qmp("query-queues")["devices"] == []


@pytest.mark.tsan
@pytest.mark.parametrize("form", FORMS)
def test_buffers_wait_in_order_across_a_pause_and_a_migration(tmp_path, pipe, form):
    options, source = pipe
    with Machine(*options, ram_mib=8) as vm, \
            Machine(*options, "-incoming", "defer", ram_mib=8) as destination:
        rng = Rng(vm, **FORMS[form])
        posted = [rng.post(4) for _ in range(4)]
        os.write(source, b"zero")
        assert rng.take(posted[0]) == b"zero"
        vm.qmp("stop")
        os.write(source, b"one.")
        vm.qmp("cont")
        assert rng.take(posted[1]) == b"one."
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        os.write(source, b"two.3")
        assert [rng.take(buffer) for buffer in posted[2:]] == [b"two.", b"3"]


def test_a_reset_forgets_a_kept_buffer(pipe):
    options, source = pipe
    with Machine(*options) as vm:
        old = Rng(vm)
        first, kept = old.post(4), old.post(4)
        os.write(source, b"1234")
        old.take(first)
        rng = Rng(vm)
        os.write(source, b"5678")
        assert rng.take(rng.post(4)) == b"5678"
        assert vm.memory.read(kept[0], 4) != b"5678"


def test_the_rate_is_limited():
    with Machine("-device", "virtio-rng-pci,max-bytes=10,period=100") as vm:
        rng, begun = Rng(vm), time.monotonic()
        assert [len(rng.take(rng.post(64))) for _ in range(4)] == [10] * 4
        assert time.monotonic() - begun >= 0.3


def test_a_readable_buffer_stops_only_the_device():
    with Machine("-device", "virtio-rng-pci") as vm:
        rng = Rng(vm)
        rng.post(8, writable=False)
        rng.device.wait_needs_reset()
        rng = Rng(vm)
        assert len(rng.take(rng.post(8))) == 8


def test_the_source_stays_until_the_device_is_gone(pipe):
    with Machine(*pipe[0]) as vm:
        Rng(vm).post(4)
        assert "in use" in vm.qmp.error("object-del", id="r").desc
        vm.qmp("device_del", id="rng")
        vm.qmp("system_reset")
        vm.qmp.wait_event("DEVICE_DELETED")
        vm.qmp("object-del", id="r")


def test_an_unknown_source_is_refused():
    assert "named 'nope'" in refused("explain", "-device", "virtio-rng-pci,rng=nope")
