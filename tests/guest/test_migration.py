# SPDX-License-Identifier: GPL-2.0-or-later
"""A real guest moves between two virtlane processes while it does verified I/O."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from lib import virtio
from lib.blk_export import BlkServer, file_node
from lib.guest import Initramfs, VirtlaneGuest
from lib.guest.disk import Disk
from lib.guest.kernel import get_kernel
from lib.migration import expect_completed, join_stream, save, split_stream
from lib.process import refused
from lib.scsi import scsi_hd
from lib.storage import new_image
from lib.vhost_backend import shared_ram, vhost_user_device

pytestmark = pytest.mark.kvm

VCPUS, MEMORY_MIB = 2, 160
DISKS = ["vda", "vdb", "sda"]  # virtio-blk, vhost-user-blk and virtio-scsi


class Tour(contextlib.ExitStack):
    """A guest with a disk of each kind, and two hosts for it, each with a vhost-user backend."""

    def __init__(self, directory, options):
        super().__init__()
        self._directory = directory
        self._options = options
        self._initramfs = Initramfs(modules=["virtio_scsi", "sd_mod", "virtio_rng"])
        self._moves = 0
        self.images = {name: new_image(directory / f"{name}.raw") for name in DISKS}
        self.guest = self._stay = self._backends = None

    def boot(self):
        node = file_node(self.images["vdb"], "active=off")
        self._backends = [self.enter_context(BlkServer(self._directory / host, node))
                          for host in "ab"]
        self._start()

    def _start(self, *args, incoming=None):
        self._stay = self.enter_context(contextlib.ExitStack())
        self.guest = self._stay.enter_context(VirtlaneGuest(
            *shared_ram(MEMORY_MIB), *args,
            "-drive", f"if=none,id=vda,format=raw,file={self.images['vda']}",
            "-device", f"virtio-blk-pci,drive=vda,{self._options}",
            *vhost_user_device(self._backends[self._moves % 2].socket,
                               f"vhost-user-blk-pci,{self._options}"),
            "-device", f"virtio-scsi-pci,{self._options}", *scsi_hd(self.images["sda"]),
            "-device", f"virtio-rng-pci,{self._options}",
            smp=VCPUS, memory_mib=MEMORY_MIB, initramfs=self._initramfs, reboot=True,
            incoming=incoming))

    def disks(self):
        return [self.guest.disk(name) for name in DISKS]

    def move(self):
        """The destination would give each disk one queue, if it had the choice."""
        source, stay = self.guest, self._stay
        uri = f"unix:{self._directory / 'migration'}"
        self._moves += 1
        self._start("-global", "virtio-pci.max-auto-queues=1", incoming=uri)
        assert self.guest.qmp("query-status")["status"] == "inmigrate"
        source.qmp("migrate", uri=uri)
        info = expect_completed(source)
        print(f"move {self._moves}: {info['total-time']} ms, {info['downtime']} ms down, "
              f"{info['ram']['dirty-sync-count']} syncs", flush=True)
        assert not source.process.stderr
        stay.close()


def check_hwrng(guest):
    assert guest.run("cat /sys/class/misc/hw_random/rng_current") == "virtio_rng.0\n"
    data = bytes.fromhex(guest.run("head -c 512 /dev/hwrng | od -An -v -tx1"))
    assert len(data) == 512 and len(set(data)) > 150


def travel(directory, moves, options="", reads=50, feature=None):
    with Tour(directory, options) as tour:
        tour.boot()
        for disk in tour.disks():
            assert feature is None or disk.negotiated(feature[0]) == feature[1]
            disk.start_load(reads=reads, depth=1)
        check_hwrng(tour.guest)
        for _ in range(moves):
            tour.move()
            check_hwrng(tour.guest)
            for name in DISKS:
                Disk(tour.guest, name).wait_for_progress()
        for disk in tour.disks():
            disk.stop_load().check_image(tour.images[disk.name])
        assert not tour.guest.run("dmesg | grep -E 'I/O error|Call Trace|lockup'", check=False)

        tour.guest.reboot()
        for disk in tour.disks():
            disk.verify_queue_per_vcpu(VCPUS).check_image(tour.images[disk.name])
        tour.guest.power_off()


@pytest.mark.field
def test_there_and_back_then_reboot(tmp_path):
    travel(tmp_path, 2)


@pytest.mark.full
@pytest.mark.parametrize("variant", [
    {"options": "packed=on", "feature": (virtio.F_RING_PACKED, True)},
    {"options": "disable-modern=on", "feature": (virtio.F_VERSION_1, False)},
    {"reads": 95},
], ids=["packed", "legacy", "heavy-reads"])
def test_ten_round_trips(tmp_path, variant):
    travel(tmp_path, 20, **variant)


@pytest.mark.full
@pytest.mark.skipif("VIRTLANE_RELEASED" not in os.environ,
                    reason="VIRTLANE_RELEASED names no earlier release")
def test_a_guest_moves_from_an_earlier_release_and_back(tmp_path):
    class Earlier(VirtlaneGuest):
        program = os.environ["VIRTLANE_RELEASED"]

    images = {name: new_image(tmp_path / f"{name}.raw") for name in ("vda", "sda")}
    args = ["-M", "virtlane-1.0", "-drive", f"if=virtio,format=raw,file={images['vda']}",
            "-device", "virtio-scsi-pci", *scsi_hd(images["sda"])]
    options = {"smp": VCPUS, "memory_mib": MEMORY_MIB,
               "initramfs": Initramfs(modules=["virtio_scsi", "sd_mod"])}
    state = tmp_path / "state"
    with Earlier(*args, **options) as guest:
        for name in images:
            guest.disk(name).start_load(depth=1)
        save(guest, state)
    for release in (VirtlaneGuest, Earlier):
        with release(*args, incoming=f"file:{state}", **options) as guest:
            expect_completed(guest)
            guest.qmp("cont")
            for name in images:
                Disk(guest, name).wait_for_progress()
            state.unlink()
            save(guest, state)
    with VirtlaneGuest(*args, incoming=f"file:{state}", **options) as guest:
        expect_completed(guest)
        guest.qmp("cont")
        for name, image in images.items():
            guest.disk(name).stop_load().check_image(image)


def test_a_saved_guest_restores_twice_as_two(tmp_path):
    state, uuids = tmp_path / "state", set()
    # The small kernel has no driver for the generation ID.
    options = {"smp": 1, "memory_mib": 256, "initramfs": Initramfs(kernel=get_kernel("host"))}
    with VirtlaneGuest(**options) as guest:
        guest.run("head -c 1 /dev/random >/dev/null")
        starts = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{guest.process.pid}/maps").read_text(),
                            re.MULTILINE)
        assert [int(start, 16) % (2 << 20) for start, end in starts
                if int(end, 16) - int(start, 16) == options["memory_mib"] << 20] == [0]
        stream = save(guest, state)
    for _ in range(2):
        with VirtlaneGuest(incoming=f"file:{state}", **options) as guest:
            expect_completed(guest)
            guest.qmp("cont")
            guest.run("until dmesg | grep -q 'virtual machine fork'; do sleep 0.1; done")
            uuids.add(guest.run("cat /proc/sys/kernel/random/uuid"))
    assert len(uuids) == 2

    config, *rest = split_stream(stream)
    claims = json.loads(config.data)
    claims["cpu"]["IA32_ARCH_CAPABILITIES"] = hex(1 << 50)  # a bit that no CPU has
    state.write_bytes(join_stream([config._replace(data=json.dumps(claims).encode()), *rest]))
    assert "relies on IA32_ARCH_CAPABILITIES" in refused(
        "-m", options["memory_mib"], "-nodefaults", "-serial", "null", "-kernel",
        options["initramfs"].kernel.vmlinux, "-incoming", f"file:{state}")
