# Linux's virtio_blk driver on virtlane's own machine.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Boots are slow, so each has many disks, and the tests of a class share one."""

import contextlib
import string
from pathlib import Path

import pytest

from lib import blk, virtio
from lib.guest import VirtlaneGuest
from lib.memory import MIB
from lib.process import run
from lib.storage import allocated_bytes, new_image

pytestmark = pytest.mark.kvm


class Rig:
    """Images and options for a table of {name: (-drive options, -device options)}."""

    def __init__(self, directory, table):
        self.images = {name: new_image(directory / f"{name}.raw") for name in table}
        self.names = {name: f"vd{letter}" for name, letter in zip(table, string.ascii_lowercase)}
        self.options = []
        for name, (drive, device) in table.items():
            self.options += [
                "-drive", f"if=none,id={name},format=raw,file={self.images[name]},{drive}",
                "-device", f"virtio-blk-pci,drive={name},serial={name},{device}"]
        self.guest = None

    def boot(self, **options):
        """The body of a fixture."""
        with VirtlaneGuest(*self.options, **options) as self.guest:
            yield self
            self.guest.power_off()

    def disk(self, name):
        return self.guest.disk(self.names[name])


@pytest.mark.asan
@pytest.mark.quick
class TestPvhBootWithMsix:
    DISKS = {
        "default": ("", ""),
        "packed": ("", "packed=on"),
        "legacy": ("", "disable-modern=on"),
        "plain-ring": ("", "indirect_desc=off,event_idx=off"),
        "iommu": ("", "disable-legacy=on,iommu_platform=on"),
        "io_uring": ("aio=io_uring", ""),
        "io_uring-direct": ("aio=io_uring,cache=none", ""),
        "native-direct": ("aio=native,cache=none", ""),
        "threads": ("aio=threads", ""),
        "threads-direct": ("aio=threads,cache=none", ""),
    }
    SPECIAL_DISKS = {
        "shared-vector": ("", "vectors=2"),
        "two-queues": ("", "num-queues=2"),
        "read-only": ("readonly=on", ""),
        "thin": ("discard=unmap", "logical_block_size=4096,physical_block_size=8192"),
    }

    @pytest.fixture(scope="class")
    def rig(self, tmp_path_factory):
        yield from Rig(tmp_path_factory.mktemp("pvh"), self.DISKS | self.SPECIAL_DISKS).boot()

    @pytest.mark.parametrize("name", DISKS)
    def test_each_vcpu_has_its_own_queue_and_interrupt(self, rig, name):
        disk = rig.disk(name)
        assert disk.attribute("serial") == name
        assert disk.negotiated(virtio.F_RING_PACKED) == (name == "packed")
        assert disk.negotiated(virtio.F_VERSION_1) == (name != "legacy")
        disk.verify_queue_per_vcpu().check_image(rig.images[name])

    @pytest.mark.field
    def test_queues_can_share_a_vector(self, rig):
        disk = rig.disk("shared-vector")
        disk.verify().check_image(rig.images["shared-vector"])
        assert (len(disk.queues()), disk.interrupts()) == (4, [])

    def test_explicit_count(self, rig):
        disk = rig.disk("two-queues")
        disk.verify().check_image(rig.images["two-queues"])
        assert [len(vcpus) for vcpus in disk.queues()] == [2, 2]

    def test_read_only(self, rig):
        assert rig.disk("read-only").attribute("ro") == "1"

    def test_topology_and_discard(self, rig):
        disk = rig.disk("thin")
        assert disk.attribute("queue/logical_block_size") == "4096"
        assert disk.attribute("queue/physical_block_size") == "8192"
        disk.verify().check_image(rig.images["thin"])
        rig.guest.run(f"blkdiscard /dev/{disk.name}")
        assert allocated_bytes(rig.images["thin"]) < MIB // 16

    def test_write_cache_can_be_switched_off(self, rig):
        disk = rig.disk("default")
        assert disk.negotiated(blk.F_FLUSH) and disk.attribute("cache_type") == "write back"
        rig.guest.run(f"echo 'write through' >/sys/block/{disk.name}/cache_type")
        assert disk.attribute("cache_type") == "write through"
        disk.verify().check_image(rig.images["default"])

    def test_resize_reaches_the_guest(self, rig):
        disk = rig.disk("packed")
        rig.guest.qmp("block_resize", device="packed", size=16 * MIB)
        rig.guest.process.wait_until(lambda: int(disk.attribute("size")) * 512 == 16 * MIB)

    def test_stop_and_cont_under_load(self, rig):
        disk = rig.disk("io_uring")
        disk.start_load()
        for _ in range(3):
            rig.guest.qmp("stop")
            rig.guest.qmp("cont")
            disk.wait_for_progress()
        disk.stop_load().check_image(rig.images["io_uring"])


class TestBzimageBootWithoutMsi:
    DISKS = {
        "split": ("", ""),
        "packed": ("", "packed=on"),
        "legacy": ("", "disable-modern=on"),
    }

    @pytest.fixture(scope="class")
    def rig(self, tmp_path_factory):
        rig = Rig(tmp_path_factory.mktemp("bzimage"), self.DISKS)
        yield from rig.boot(boot="bzimage", append="pci=nomsi")

    @pytest.mark.parametrize("name", DISKS)
    def test_queues_share_a_pin(self, rig, name):
        disk = rig.disk(name)
        disk.verify().check_image(rig.images[name])
        assert len(disk.queues()) == 4
        lines = rig.guest.run("grep virtio /proc/interrupts")
        assert "IO-APIC" in lines and "MSI" not in lines


@pytest.fixture
def volatile_device(tmp_path):
    """Makes a block device, and a file that shows only what has left that device's page cache."""
    def create(name):
        medium = new_image(tmp_path / name)
        device = run("--find", "--show", medium, program="losetup").stdout.strip()
        stack.callback(run, "--detach", device, program="losetup")
        return device, medium

    run("loop", program="modprobe")
    with contextlib.ExitStack() as stack:
        expiry = Path("/proc/sys/vm/dirty_expire_centisecs")
        stack.callback(expiry.write_text, expiry.read_text())
        expiry.write_text("100000")
        yield create


@pytest.mark.emulated_host
def test_one_flush_syncs_the_writes_of_every_queue(volatile_device):
    options, media = [], {}
    for name, engine in {"vda": "io_uring", "vdb": "threads"}.items():
        device, media[name] = volatile_device(name)
        options += ["-drive", f"if=virtio,format=raw,aio={engine},file={device}"]

    with VirtlaneGuest(*options) as guest:
        for name, medium in media.items():
            result = guest.disk(name).verify(flush=False)
            assert not medium.read_bytes().strip(b"\0"), "the writes were synced too early"
            guest.run(f"taskset -c 3 sync /dev/{name}")
            result.check_image(medium)
        guest.power_off()
