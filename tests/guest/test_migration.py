# SPDX-License-Identifier: GPL-2.0-or-later
"""A real guest moves between two virtlane processes while it does verified I/O."""

import contextlib
import json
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
        self._initramfs = Initramfs(modules=["virtio_scsi", "sd_mod"])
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


def travel(directory, moves, options="", reads=50, feature=None):
    with Tour(directory, options) as tour:
        tour.boot()
        for disk in tour.disks():
            assert feature is None or disk.negotiated(feature[0]) == feature[1]
            disk.start_load(reads=reads, depth=1)
        for _ in range(moves):
            tour.move()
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
@pytest.mark.full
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
