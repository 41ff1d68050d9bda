# SPDX-License-Identifier: GPL-2.0-or-later
"""In a migration the image passes from one export to another, and never has two writers."""

import os
import socket
import struct
import time

import pytest

from lib import blk, vhost_user
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, file_node
from lib.blk_machine import both_layouts
from lib.blk_model import Model
from lib.memory import KIB, MIB
from lib.process import wait_until
from lib.storage import cached_pages, is_locked, need_visible_syncs, new_image, unsynced_pages


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", 256 * KIB)


@pytest.fixture
def source(tmp_path, image):
    with BlkServer(tmp_path / "source", file_node(image)) as server:
        yield server


@pytest.fixture
def destination(tmp_path, image):
    with BlkServer(tmp_path / "destination", file_node(image, "active=off")) as server:
        yield server


def test_the_last_ring_to_stop_under_logging_releases_the_image(source, image):
    need_visible_syncs(image.parent)
    with source.disk() as disk:
        disk.start(queues=2).transport.start_logging()
        disk.transport.stop_ring(0)
        disk.write(0, pattern(0, 4096), queue=1)
        assert is_locked(image) and unsynced_pages(image)
        disk.transport.stop_ring(1)
        assert not is_locked(image) and not unsynced_pages(image)


def test_a_pause_keeps_the_image(source, image):
    with source.disk() as disk:
        disk.start().transport.pause()
        assert is_locked(image)
        disk.transport.conn.hang_up()
    source.check_disk_works()
    assert is_locked(image)


def test_a_cancelled_migration_takes_the_image_back(source, image):
    with source.disk() as disk:
        disk.start(queues=2).transport.start_logging()
        disk.transport.pause()
        assert not is_locked(image)
        disk.transport.stop_logging()
        disk.transport.resume()
        disk.check_io()
        assert is_locked(image)


def test_an_inactive_node_is_held_from_the_first_ring_until_the_frontend_leaves(destination, image):
    for seed in range(2):
        with destination.disk() as disk:
            assert disk.config("capacity") == 512
            disk.transport.negotiate(disk.usual_features())
            disk.transport.add_queue(0)
            disk.transport.prepare()
            assert not is_locked(image)
            disk.transport.driver_ok()
            disk.check_io(seed)
            disk.transport.pause()
            assert is_locked(image)
        wait_until(lambda: not is_locked(image), "the release of the image")


def test_a_ring_is_left_unread_while_the_image_is_held_elsewhere(source, destination, image):
    with destination.disk() as disk:
        request = disk.start().submit(blk.T_OUT, 0, data := pattern(0, SECTOR))
        destination.wait_for_log("lock")
        time.sleep(0.05)
        assert disk.transport.stop_ring(0) == 0
        disk.transport.start_ring(0)
        assert not request.done and image.read_bytes()[:SECTOR] == bytes(SECTOR)
        source.stop()
        request.result()
        assert image.read_bytes()[:SECTOR] == data


def test_leaving_while_the_image_is_held_elsewhere(source, destination, image):
    with destination.disk() as disk:
        disk.start().submit(blk.T_OUT, 0, pattern(0, SECTOR))
        disk.transport.conn.hang_up()
    source.stop()
    time.sleep(0.3)
    assert not is_locked(image) and image.read_bytes()[:SECTOR] == bytes(SECTOR)


@pytest.mark.tsan
@both_layouts
def test_migrations_there_and_back_match_the_model(source, destination, image, packed):
    with source.disk() as disk:
        model = Model(disk.start(queues=4, size=64, packed=packed), seed=8)
        for server in (destination, source) * 2:
            disk.transport.start_logging()
            model.run(3)
            batch = model.start_batch()
            disk.transport.pause()
            disk.transport.migrate(server.socket)
            model.finish_batch(batch)
        model.run(3)
    assert image.read_bytes() == model.content


def test_activation_forgets_what_it_knew(destination, image):
    need_visible_syncs(image.parent)
    with open(image, "wb") as file:
        file.write(pattern(0, MIB))
        file.flush()
        os.fsync(file.fileno())
    assert cached_pages(image)
    with destination.disk() as disk:
        disk.start().serial()
        assert not cached_pages(image)
        assert disk.config("capacity") == MIB // SECTOR


def test_blockdev_set_active(source, destination, image):
    def set_active(server, active):
        return server.qmp("blockdev-set-active", {"node-name": "disk", "active": active})

    error = destination.qmp.error("blockdev-set-active", {"node-name": "disk", "active": True})
    assert "lock" in error.desc
    set_active(source, False)
    assert not is_locked(image)
    set_active(destination, True)
    assert is_locked(image)
    destination.qmp("blockdev-set-active", active=False)  # every node
    assert not is_locked(image)
    set_active(source, True)
    source.check_disk_works()
    assert "missing" in source.qmp.error("blockdev-set-active",
                                         {"node-name": "missing", "active": True}).desc


def test_requests_never_reach_an_inactive_image(source, image):
    with source.disk() as disk:
        disk.start().check_io()
        before = image.read_bytes()
        source.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
        request = disk.submit(blk.T_OUT, 0, data := pattern(1, SECTOR))
        time.sleep(0.05)
        assert not request.done and image.read_bytes() == before
        source.qmp("blockdev-set-active", {"node-name": "disk", "active": True})
        request.result()
        assert disk.read(0, SECTOR) == data


# ---- As Cloud Hypervisor does it

def test_the_reply_to_the_log_is_long_until_a_frontend_shows_otherwise(source):
    log = struct.pack("<QQ", 4096, 0)
    with source.disk() as disk:
        frontend = disk.start().transport
        frontend.start_logging(4096)
        assert frontend.conn.call(vhost_user.Msg.SET_LOG_BASE, log, [frontend.log.fd]) == log
        frontend.conn.send(vhost_user.Msg.SET_LOG_BASE, log, [frontend.log.fd])
        assert frontend.conn.sock.recv(20, socket.MSG_WAITALL)[12:] != bytes(8)
        source.wait_for_log("the next will work")
        frontend.reconnect(source.socket)
        assert frontend.conn.call(vhost_user.Msg.SET_LOG_BASE, log, [frontend.log.fd]) == bytes(8)
        disk.check_io()


def test_a_destination_that_starts_at_the_available_index_skips_nothing(source, destination):
    with source.disk() as disk:
        frontend = disk.start().transport
        disk.write(0, pattern(0, SECTOR))
        frontend.start_logging()
        frontend.enable_ring(0, False)
        late = [disk.submit(blk.T_IN, 0, read=SECTOR) for _ in range(3)]
        frontend.vrings[0].base = 4
        frontend.migrate(destination.socket)
        assert [read.result() for read in late] == [pattern(0, SECTOR)] * 3
