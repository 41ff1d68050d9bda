# SPDX-License-Identifier: GPL-2.0-or-later
"""UEFI variables in flash: they last, they migrate, and the guest harms nothing else."""

import os

import pytest

from lib import pc
from lib.memory import KIB
from lib.migration import expect_completed, migrate, save
from lib.pc import VARS, VARS_SIZE
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import SmallFs, need_visible_syncs, new_image, unsynced_pages

ERASED = b"\xff" * VARS_SIZE
READY, FAILED = 0x80, 0x10


def status(vm):
    vm.qtest.store(VARS, 1, pc.READ_STATUS)
    value = vm.qtest.load(VARS, 1)
    vm.qtest.store(VARS, 1, pc.READ_ARRAY)
    return value


def test_ovmf_can_tell_flash_from_rom_and_ram(tmp_path):
    with Machine(*pc.flash(tmp_path)) as vm:
        vm.qtest.store(VARS, 1, pc.CLEAR_STATUS)
        assert (vm.qtest.load(VARS, 1), status(vm)) == (0xff, 0)
        pc.program(vm, 0, b"\xff")
        assert status(vm) == READY


def test_a_variable_is_stable_before_the_guest_goes_on(tmp_path):
    need_visible_syncs(tmp_path)
    options = pc.flash(tmp_path)
    os.sync()
    with Machine(*options) as vm:
        pc.program(vm, 4 * KIB - 2, b"name")
        assert unsynced_pages(tmp_path / "vars") == 0


def test_variables_survive_a_kill(tmp_path):
    with Machine(*pc.flash(tmp_path)) as vm:
        pc.program(vm, 4 * KIB - 2, b"name")
        vm.process.kill()
    with Machine(*pc.flash(tmp_path)) as vm:
        assert vm.memory.read(VARS + 4 * KIB - 3, 6) == b"\xffname\xff"
        vm.qtest.store(VARS + 5, 1, pc.ERASE)
        vm.qtest.store(VARS + 5, 1, pc.CONFIRM)
        vm.process.kill()
    assert (tmp_path / "vars").read_bytes() == ERASED[:4 * KIB] + b"me" + ERASED[4 * KIB + 2:]


def test_the_code_is_not_writable(tmp_path):
    with Machine(*pc.flash(tmp_path)) as vm:
        pc.program(vm, VARS_SIZE, b"evil")
        vm.qtest.store(VARS + VARS_SIZE - 1, 1, pc.PROGRAM)
        vm.qtest.store(VARS + VARS_SIZE - 1, 8, 0)
        assert vm.memory.read(VARS + VARS_SIZE, 8) == b"codecode"
    assert (tmp_path / "vars").stat().st_size == VARS_SIZE


def test_a_write_that_fails_is_reported_and_made_up_for():
    with SmallFs() as fs:
        (fs.path / "vars").touch()
        os.truncate(fs.path / "vars", VARS_SIZE)
        options = pc.flash(fs.path)
        fs.fill()
        with Machine(*options) as vm:
            pc.program(vm, 0, b"one")
            assert status(vm) == READY | FAILED
            vm.process.wait_for_log("No space left")
            fs.make_room()
        assert (fs.path / "vars").read_bytes().startswith(b"one")


@pytest.mark.parametrize("file", ["vars", "its-own"])
def test_variables_migrate(tmp_path, file):
    with Machine(*pc.flash(tmp_path)) as source, \
            Machine(*pc.flash(tmp_path, file), "-incoming", "defer") as destination:
        pc.program(source, 0, b"one")
        migrate(source, destination, f"unix:{tmp_path}/socket")
        pc.program(destination, 8 * KIB, b"two")
        destination.process.kill()
    assert (tmp_path / file).read_bytes().replace(b"\xff", b"") == b"onetwo"


def test_snapshot_keeps_no_variable(tmp_path):
    with Machine(*pc.flash(tmp_path), "-snapshot") as vm:
        pc.program(vm, 0, b"one")
        assert vm.memory.read(VARS, 3) == b"one"
    assert (tmp_path / "vars").read_bytes() == ERASED


def test_two_guests_do_not_share_variables(tmp_path):
    with Machine(*pc.flash(tmp_path)):
        assert "lock" in refused("-accel", "qtest", *pc.flash(tmp_path))


def test_variables_of_another_build_get_a_warning(tmp_path):
    with Machine(*pc.flash(tmp_path, vars_size=4 * KIB)) as vm:
        assert f"'{tmp_path}/code' and '{tmp_path}/vars' are not of one build" in vm.process.stderr


def test_variables_that_are_lost_fail_the_exit(full_fs, tmp_path):
    code = pc.flash(tmp_path)[:2]
    with Machine(*code, "-drive", f"if=pflash,format=raw,file={full_fs.image}") as vm:
        pc.program(vm, 0, b"one")
        assert vm.process.stop() == 1
        assert "variables are lost" in vm.process.stderr


def test_a_saved_guest_gets_its_variables_back_each_time(tmp_path):
    with Machine(*pc.flash(tmp_path)) as vm:
        pc.program(vm, 0, b"one")
        save(vm, tmp_path / "state")
    for _ in range(2):
        with Machine(*pc.flash(tmp_path), "-incoming", f"file:{tmp_path}/state") as vm:
            expect_completed(vm)
            vm.qmp("cont")
            assert (tmp_path / "vars").read_bytes() == b"one" + ERASED[3:]
            pc.program(vm, 8, b"two")


def test_the_tools_know_flash_from_the_disk(tmp_path):
    image, monitor = new_image(tmp_path / "disk.raw", 64 * KIB), tmp_path / "qmp"
    with Machine(*pc.flash(tmp_path), "-drive", f"if=virtio,format=raw,file={image}",
                 "-cdrom", new_image(tmp_path / "disc.iso"),
                 "-qmp", f"unix:{monitor},server=on,wait=off"):
        run("disk", "resize", "--qmp", monitor, "128K")
        run("backup", "--qmp", monitor, "--to", tmp_path / "backup")
    assert image.stat().st_size == 128 * KIB
    assert sorted(path.stem.partition("-")[2] for path in tmp_path.glob("backup/*/*.qcow2")) == [
        "pflash1", "virtio0"]
