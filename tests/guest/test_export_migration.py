# Live migration between stock QEMUs, each with a virtlane of its own.
# SPDX-License-Identifier: GPL-2.0-or-later
"""One guest does verified I/O on split and packed rings while it moves from host to host."""

import contextlib
import time

import pytest

from lib.guest import QemuGuest
from lib.guest.exported import ExportedDisk
from lib.storage import new_image

# The guest's name for the disk -> options of QEMU's device
DISKS = {"vda": "", "vdb": "packed=on"}
UNLIMITED = 1 << 40


class Host:
    """A QEMU and its exports of the shared images."""

    def __init__(self, stack, directory, images, incoming):
        directory.mkdir()
        self.uri = f"unix:{directory}/migration"
        options = []
        for name, image in images.items():
            export = stack.enter_context(ExportedDisk(image, directory / f"{name}.sock",
                                                      node="active=off" if incoming else ""))
            options += export.qemu_options(DISKS[name])
        self.guest = stack.enter_context(QemuGuest(*options, incoming=incoming and self.uri))
        self.qmp = self.guest.qmp

    def wait_for_progress(self):
        for name in DISKS:
            self.guest.disk(name).wait_for_progress()

    def start_migration(self, destination, bandwidth=UNLIMITED, pause_at_the_end=False):
        self.qmp("migrate-set-capabilities", capabilities=[
            {"capability": "events", "state": True},
            {"capability": "pause-before-switchover", "state": pause_at_the_end}])
        self.qmp("migrate-set-parameters", {"max-bandwidth": bandwidth, "downtime-limit": 100})
        self.qmp.events.clear()
        self.qmp("migrate", uri=destination.uri)

    def migrate(self, destination):
        self.start_migration(destination)
        assert self.guest.wait_for_migration()["status"] == "completed"
        assert destination.guest.wait_for_migration()["status"] == "completed"

    def cancel_migration_when(self, status):
        self.qmp.wait_event("MIGRATION", {"status": status})
        self.qmp("migrate_cancel")
        assert self.guest.wait_for_migration()["status"] == "cancelled"

    def quit(self):
        assert self.guest.process.stop() == 0


@pytest.fixture
def images(tmp_path):
    return {name: new_image(tmp_path / f"{name}.raw") for name in DISKS}


@pytest.fixture
def new_host(tmp_path, images):
    with contextlib.ExitStack() as stack:
        yield lambda name, incoming=True: Host(stack, tmp_path / name, images, incoming)


def test_images_move_with_the_guest(new_host, images):
    first = new_host("first", incoming=False)
    for name in DISKS:
        first.guest.disk(name).start_load(reads=80)

    # Cancelled while RAM is copied; then after the rings have stopped and the images are released.
    first.start_migration(new_host("early"), bandwidth=1 << 20)
    first.cancel_migration_when("active")
    first.wait_for_progress()
    first.start_migration(new_host("late"), pause_at_the_end=True)
    first.cancel_migration_when("pre-switchover")
    first.wait_for_progress()

    # A running guest's source lets go of the images by itself, while its QEMU is still there.
    second = new_host("second")
    first.migrate(second)
    second.wait_for_progress()
    first.quit()

    # A paused guest's rings stop before dirty logging starts, so its source holds on to them...
    third = new_host("third")
    second.qmp("stop")
    second.migrate(third)
    before = [image.read_bytes() for image in images.values()]
    third.qmp("cont")
    third.guest.run("true")
    time.sleep(0.5)
    assert [image.read_bytes() for image in images.values()] == before, "there were two writers"
    # ...until its QEMU quits.
    second.quit()
    third.wait_for_progress()

    for name, image in images.items():
        disk = third.guest.disk(name)
        disk.stop_load().check_image(image)
        assert len(disk.queues()) == 4
    third.guest.power_off()
