# SPDX-License-Identifier: GPL-2.0-or-later
"""The export dies or is stopped, and its successor loses nothing and repeats nothing."""

import contextlib
import json
import os
import random
import signal
import time

import pytest

from lib import blk, vhost_user
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, export_option, file_node, slow_node
from lib.blk_machine import both_layouts
from lib.blk_model import Model
from lib.memory import KIB, MIB
from lib.process import Process, refused
from lib.storage import need_visible_syncs, new_image, unsynced_pages

FOREVER_MS = 60_000


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", 16 * MIB)


def overtaken_reads(disk, count):
    """Leave reads in flight, with later requests completed between them."""
    reads = []
    for number in range(count):
        reads.append(disk.submit(blk.T_IN, read=SECTOR, indirect=number % 2 == 0))
        disk.serial(indirect=number % 3 == 0)
    return reads


@both_layouts
@pytest.mark.parametrize("laps", [0, 9, 23])
def test_requests_are_replayed_once_and_in_order(tmp_path, packed, laps):
    with BlkServer(tmp_path, slow_node(FOREVER_MS)) as server, server.disk() as disk:
        disk.start(size=32, packed=packed)
        for _ in range(laps):  # so that the order of the heads is not that of the requests
            disk.serial()
        reads = overtaken_reads(disk, 4)
        server.kill()
        reads.append(disk.submit(blk.T_IN, read=SECTOR))

        # This one dies too, with what it has replayed still in flight.
        with BlkServer(tmp_path, slow_node(FOREVER_MS)) as server:
            disk.transport.reconnect(server.socket)
            reads += overtaken_reads(disk, 2)
            server.kill()

        with BlkServer(tmp_path, slow_node(0)) as server:
            disk.transport.take_interrupt(0)
            disk.transport.reconnect(server.socket)
            ring = disk.transport.rings[0]
            server.wait_until(lambda: len(ring.poll()) == len(reads), "the replay")
            assert list(ring.used) == [read.head for read in reads]
            assert all(read.result() == bytes(SECTOR) for read in reads)
            disk.transport.wait_interrupt(0)
            for _ in range(40):
                disk.serial()


@both_layouts
def test_an_interrupt_that_died_with_the_server_is_sent(tmp_path, packed):
    with BlkServer(tmp_path, slow_node(0)) as server, server.disk() as disk:
        disk.start(packed=packed).submit(blk.T_IN, read=SECTOR)
        disk.transport.wait_interrupt(0)  # as if it had never come: the driver has not looked
        server.kill()
        with BlkServer(tmp_path, slow_node(0)) as server:
            disk.transport.reconnect(server.socket)
            disk.transport.wait_interrupt(0)


@both_layouts
def test_restarts_match_the_model(tmp_path, packed):
    image = new_image(tmp_path / "disk.raw", 256 * KIB)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(BlkServer(tmp_path, file_node(image)))
        disk = stack.enter_context(server.disk())
        model = Model(disk.start(queues=4, size=64, packed=packed), seed=6)
        for stop in (Process.kill, Process.stop) * 2:
            model.run(3)
            batch = model.start_batch()
            stop(server)
            server = stack.enter_context(BlkServer(tmp_path, file_node(image)))
            disk.transport.reconnect(server.socket)
            model.finish_batch(batch)
    assert image.read_bytes() == model.content


@both_layouts
@pytest.mark.field
def test_rings_may_be_larger_than_the_frontend_has_said(tmp_path, packed):
    """As with Debian 13's QEMU. Both rings have more requests than it has asked room for."""
    with BlkServer(tmp_path, slow_node(FOREVER_MS)) as server, server.disk() as disk:
        disk.transport.claimed_queue_size = 128
        disk.start(queues=2, size=1024, packed=packed)
        reads = [disk.submit(blk.T_IN, read=SECTOR, queue=queue)
                 for _ in range(200) for queue in range(2)]
        for queue in range(2):
            disk.serial(queue=queue)
        server.kill()
        with BlkServer(tmp_path, slow_node(0)):
            disk.transport.reconnect(server.socket)
            assert [read.wait().status for read in reads] == [blk.S_OK] * len(reads)


@both_layouts
def test_a_corrupt_inflight_region_cannot_hurt_the_server(tmp_path, packed):
    rng = random.Random(7)
    protocol = vhost_user.USUAL_PROTOCOL & ~vhost_user.P_REPLY_ACK
    with BlkServer(tmp_path, slow_node(0)) as server, server.surviving():
        for _ in range(40):
            with server.disk(protocol=protocol) as disk, contextlib.suppress(ConnectionError):
                disk.start(size=16, packed=packed).serial()
                disk.transport.conn.hang_up()
                record = disk.transport.inflight.view
                for _ in range(rng.choice([1, 4, 100])):
                    record[rng.randrange(8, rng.choice([32, 272]))] = rng.choice([1, 2, 15, 255])
                disk.transport.reconnect(server.socket)
                disk.transport.conn.hang_up()


def wait_for_writes(load, image):
    with open(image, "rb") as file:
        before = os.pread(file.fileno(), MIB, 0)
        load.wait_until(lambda: os.pread(file.fileno(), MIB, 0) != before, "the load")


@both_layouts
@pytest.mark.parametrize("options", [[], ["--no-indirect"]], ids=["indirect", "chains"])
@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.full)])
@pytest.mark.field
def test_kills_under_load(tmp_path, image, packed, options, kills):
    rng = random.Random(kills)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(BlkServer(tmp_path, file_node(image)))
        load = stack.enter_context(Process(
            "bench", "--rw", "randrw", "--overwrite", "--verify", "--reconnect", "--json",
            "--warmup", 0, "--seconds", 3600, *["--packed"] * packed, *options, server.socket))
        for _ in range(kills):
            wait_for_writes(load, image)
            time.sleep(rng.uniform(0, 0.05))
            server.kill()
            server = stack.enter_context(BlkServer(tmp_path, file_node(image)))
        wait_for_writes(load, image)
        assert load.stop() == 0, load.stdout + load.stderr
    result = json.loads(load.stdout)
    # A server may be killed before the load has finished reconnecting to it.
    assert 1 <= result["reconnects"] <= kills
    assert result["verified"] and not any(result["faults"].values())


@both_layouts
def test_sigterm_completes_what_is_in_flight(tmp_path, packed):
    with BlkServer(tmp_path, slow_node(100)) as server, server.disk() as disk:
        reads = overtaken_reads(disk.start(packed=packed), 4)
        assert server.stop() == 0
        assert all(read.done and read.result() == bytes(SECTOR) for read in reads)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_flushes_and_cleans_up(tmp_path, image, number):
    need_visible_syncs(tmp_path)
    with BlkServer(tmp_path, file_node(image)) as server, server.disk() as disk:
        disk.start().write(0, pattern(0, 64 * KIB))
        assert unsynced_pages(image)
        server.send_signal(number)
        assert server.wait() == 0
        assert not unsynced_pages(image)
        assert not server.socket.exists()


def successor(tmp_path, image):
    return ["--blockdev", f"{file_node(image)},node-name=disk",
            *export_option("disk", tmp_path / "next.sock")]


def test_the_successor_waits_for_the_lock(tmp_path, image):
    with BlkServer(tmp_path, file_node(image)) as old, Process(*successor(tmp_path, image)) as new:
        time.sleep(0.3)
        assert new.running and not (tmp_path / "next.sock").exists()
        old.kill()
        new.wait_for_socket(tmp_path / "next.sock")


@pytest.mark.full
def test_a_lock_that_stays_is_refused(tmp_path, image):
    with BlkServer(tmp_path, file_node(image)) as old:
        message = refused(*successor(tmp_path, image))
        assert "lock" in message and str(image) in message
        old.check_disk_works()
