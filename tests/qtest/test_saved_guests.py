# SPDX-License-Identifier: GPL-2.0-or-later
"""A saved guest goes on only with the disks that it left, and a save costs nothing else."""

import os
import shutil

import pytest

from lib import virtio
from lib.blk import SECTOR, Blk
from lib.memory import MIB
from lib.migration import (expect_completed, migrate, move_drivers, outcome, run_state, save,
                           start_slowly)
from lib.process import run
from lib.qcow2 import Qcow2, qemu_img
from lib.qtest import Machine
from lib.storage import new_image

DEFER = ("-incoming", "defer")


def disks(*images):
    return [word for number, image in enumerate(images) for word in (
        "-drive", f"if=none,id=d{number},file={image}",
        "-device", f"virtio-blk-pci,id=disk{number},drive=d{number}")]


class Saved:
    def __init__(self, directory, *args):
        self.path = directory / "state"
        with Machine(*args, ram_mib=8) as machine:
            save(machine, self.path)

    def restored(self, *args):
        machine = Machine(*args, "-incoming", f"file:{self.path}", ram_mib=8)
        expect_completed(machine)
        return machine

    def runs(self, *args):
        with self.restored(*args) as machine:
            machine.qmp("cont")
            return run_state(machine) == "running"

    def refusal(self, *args):
        with Machine(*args, *DEFER, ram_mib=8) as machine:
            machine.qmp("migrate-incoming", uri=f"file:{self.path}")
            assert machine.process.wait() == 1
            return machine.process.stderr


@pytest.fixture(params=["raw", "qcow2"])
def image(request, tmp_path):
    path = tmp_path / f"disk.{request.param}"
    qemu_img("create", "-f", request.param, path, "4M")
    if request.param == "qcow2":
        qemu_img("bitmap", "--add", path, "b")  # which each open and close writes to
    return path


def write_to(image):
    run("-f", image.suffix[1:], "-c", "write 0 512", image, program="qemu-io")


def test_a_disk_that_has_moved_on_is_refused_and_a_copy_is_not(tmp_path, image):
    saved = Saved(tmp_path, *disks(image))
    copy = shutil.copy(image, image.with_stem("copy"))
    write_to(image)
    assert f"disk0: '{image}' has been written" in saved.refusal(*disks(image))
    assert saved.runs(*disks(copy))
    shutil.copy(copy, image)
    run("-c", saved.refusal(*disks(image)).partition("run: ")[2], program="sh")
    assert saved.runs(*disks(image))


def test_a_write_between_the_load_and_cont_is_seen(tmp_path, image):
    with Saved(tmp_path, *disks(image)).restored(*disks(image)) as machine:
        write_to(image)
        assert "has been written" in machine.qmp.error("cont").desc


def test_the_source_does_not_go_on_after_its_guest_has(tmp_path, image):
    with Machine(*disks(image)) as machine:
        save(machine, tmp_path / "state")
        write_to(image)
        assert "has been written" in machine.qmp.error("cont").desc


def test_a_written_backing_file_is_refused(tmp_path, image):
    top = Qcow2(tmp_path / "top.qcow2", "-F", image.suffix[1:], "-b", image).path
    saved = Saved(tmp_path, *disks(top))
    write_to(image)
    assert f"'{image}' has been written" in saved.refusal(*disks(top))


def test_swapped_disks_are_refused(tmp_path):
    one, two = new_image(tmp_path / "one.raw"), new_image(tmp_path / "two.raw")
    saved = Saved(tmp_path, *disks(one, two))
    assert "was the guest's disk disk1" in saved.refusal(*disks(two, one))


def test_no_backup_or_failed_restore_spoils_a_save(tmp_path, image):
    saved, monitor = Saved(tmp_path, *disks(image)), tmp_path / "qmp"
    assert "cpus is 1" in saved.refusal(*disks(image), "-smp", "2")
    with saved.restored(*disks(image)):
        pass
    with Machine(*disks(image), "-S", "-qmp", f"unix:{monitor},server=on,wait=off"):
        run("backup", "--qmp", monitor, "--to", tmp_path / "store")
    assert saved.runs(*disks(image))


def test_a_save_replaces_no_image_and_ignores_the_bandwidth(tmp_path, image):
    other = shutil.copy(image, tmp_path / "other")
    with Machine(*disks(image), ram_mib=16) as machine:
        for path in image, other:
            machine.qmp("migrate", uri=f"file:{path}")
            assert "not replaced" in outcome(machine)["error-desc"]
        assert run_state(machine) == "running"
        machine.memory.fill(2 * MIB, 8 * MIB, 1)
        machine.qtest.sync()
        machine.qmp("migrate-set-parameters", {"max-bandwidth": 1})
        assert 8 * MIB < len(save(machine, tmp_path / "state")) < 9 * MIB
    assert sorted(os.listdir(tmp_path)) == [image.name, "other", "state"]


@pytest.mark.parametrize("saved_as, restored_as, adopted", [
    ("virtlane-1.0", "q35", True), ("virtlane-1.0", None, True),
    ("virtlane-1.0", "virtlane-1.1", False), ("pc-q35-2.12", "pc-q35-cosmic", True),
    ("pc-q35-4.0", "pc-q35-cosmic", False)])
def test_an_alias_adopts_the_streams_type(tmp_path, saved_as, restored_as, adopted):
    saved, option = Saved(tmp_path, "-M", saved_as), ["-M", restored_as] * bool(restored_as)
    if adopted:
        with saved.restored(*option) as machine:
            machine.qmp("cont")
            assert saved_as.encode() in save(machine, tmp_path / "again")
    else:
        assert "type is" in saved.refusal(*option)


def test_a_hot_added_scsi_disk_equals_one_from_the_start(tmp_path):
    common = ["-drive", f"if=none,id=d0,file={new_image(tmp_path / 'disk.raw')}",
              "-device", "virtio-scsi-pci"]
    with Machine(*common) as source, \
            Machine(*common, "-device", "scsi-hd,id=lun,drive=d0", *DEFER) as destination:
        source.qmp("device_add", driver="scsi-hd", id="lun", drive="d0")
        migrate(source, destination, f"unix:{tmp_path}/migration")


def test_a_resize_during_a_migration_arrives(tmp_path, image):
    with Machine(*disks(image), ram_mib=8) as source, \
            Machine(*disks(image), *DEFER, ram_mib=8) as destination:
        disk = Blk(virtio.virtio_pci(source)).start()
        start_slowly(source, destination, f"unix:{tmp_path}/migration")
        source.qmp("block_resize", device="d0", size=9 * MIB)
        source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
        expect_completed(source)
        expect_completed(destination)
        move_drivers(source, destination)
        assert disk.config("capacity") * SECTOR == 9 * MIB


def test_a_guest_that_arrives_on_a_larger_image_is_told(tmp_path):
    small, large = new_image(tmp_path / "small.raw"), new_image(tmp_path / "large.raw", 9 * MIB)
    with Machine(*disks(small)) as source, Machine(*disks(large), *DEFER) as destination:
        disk = Blk(virtio.virtio_pci(source)).start()
        migrate(source, destination, f"unix:{tmp_path}/migration")
        disk.transport.wait_config_interrupt()
        assert disk.config("capacity") * SECTOR == 9 * MIB
