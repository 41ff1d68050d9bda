# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration of disks that a backend serves, and of disks that come and go."""

import pytest

from lib import blk, virtio
from lib.blk import Blk, pattern
from lib.blk_export import BlkServer, file_node
from lib.blk_machine import both_layouts, null_node
from lib.memory import PAGE
from lib.migration import (expect_completed, migrate, move_drivers, outcome, run_state,
                           start_slowly)
from lib.qtest import Machine
from lib.storage import new_image
from lib.vhost_backend import VhostMachine
from lib.x86 import ACPI_EJECT, ACPI_REMOVING

DEFER = ("-incoming", "defer")
GED_EVENTS, GED_HOTPLUG = 0x600, 2
SLOT = 7
DISK = ("-device", f"virtio-blk-pci,id=disk,drive=d0,addr={SLOT}")


@pytest.fixture
def uri(tmp_path):
    return f"unix:{tmp_path / 'migration'}"


@pytest.fixture
def vhost_pair(tmp_path):
    """A source and a destination, each with its own export of one image."""
    node = file_node(new_image(tmp_path / "disk.raw"), "active=off")
    device = "vhost-user-blk-pci,packed=on"
    with (BlkServer(tmp_path / "a", node) as here, BlkServer(tmp_path / "b", node) as there,
          VhostMachine(here.socket, device=device) as source,
          VhostMachine(there.socket, *DEFER, device=device) as destination):
        yield source, destination


@both_layouts
@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_what_a_backend_writes_after_the_first_pass(vhost_pair, uri, packed, paused):
    source, destination = vhost_pair
    disk = Blk(source.device).start(4, packed=packed)
    data = pattern(0, 16 * PAGE)
    disk.write(0, data)
    request = disk.submit(blk.T_IN, read=len(data), queue=2, kick=False)
    start_slowly(source, destination, uri)
    request.ring.rearm = False
    request.ring.kick()
    source.process.wait_until(lambda: request.done)
    if paused:
        source.qmp("stop")
    source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
    expect_completed(source)
    move_drivers(source, destination)
    destination.qmp("cont")
    assert request.result() == data
    disk.check_io()


def test_backend_is_handed_over_by_a_guest_that_was_paused_before(vhost_pair, uri):
    source, destination = vhost_pair
    disk = Blk(source.device).start(4)
    disk.check_io(1)
    source.qmp("stop")
    migrate(source, destination, uri)
    destination.qmp("cont")
    disk.check_io(2)


def test_hot_added_disk_moves_and_its_removal_ends_on_the_destination(uri):
    with (Machine("-smp", "4", *null_node("d0")) as source,
          Machine("-smp", "4", *null_node("d0"), *DISK, *DEFER) as destination):
        source.qmp("device_add", driver="virtio-blk-pci", id="disk", drive="d0", addr=str(SLOT))
        disk = Blk(virtio.virtio_pci(source)).start(4)
        source.qmp("device_del", id="disk")
        migrate(source, destination, uri)
        assert disk.read(0, PAGE, queue=3) == bytes(PAGE)
        assert destination.qtest.port_in(GED_EVENTS, 4) == GED_HOTPLUG
        assert destination.qtest.port_in(ACPI_REMOVING, 4) == 1 << SLOT
        destination.qtest.port_out(ACPI_EJECT, 4, SLOT)
        destination.qmp.wait_event("DEVICE_DELETED", {"device": "disk"})


def test_disk_that_the_guest_ejects_meanwhile_fails_the_migration(uri):
    with (Machine(*null_node("d0"), *DISK) as source,
          Machine(*null_node("d0"), *DISK, *DEFER) as destination):
        source.qmp("device_del", id="disk")
        start_slowly(source, destination, uri)
        source.qtest.port_out(ACPI_EJECT, 4, SLOT)
        source.qmp.wait_event("DEVICE_DELETED")
        source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
        assert "changed during the migration: disk: driver" in outcome(source)["error-desc"]
        assert (run_state(source), destination.process.wait()) == ("running", 1)
