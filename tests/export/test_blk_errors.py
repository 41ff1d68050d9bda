# SPDX-License-Identifier: GPL-2.0-or-later
"""An export cannot pause its guest, so it holds the requests that a machine would stop for."""

import time

import pytest

from lib import blk, vhost_user
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, connected_disk, file_node, slow_node
from lib.blk_machine import both_layouts

DATA = pattern(0, 4096)


@pytest.fixture
def server(tmp_path, full_fs):
    with BlkServer(tmp_path, file_node(full_fs.image)) as started:
        yield started


def held_write(server, disk):
    request = disk.submit(blk.T_OUT, 8, DATA)
    event = server.qmp.wait_event("BLOCK_IO_ERROR")
    assert (event["node-name"], event["operation"], event["action"]) == ("disk", "write", "stop")
    assert disk.read(64, SECTOR) == bytes(SECTOR)  # other requests go on
    assert not request.done
    return request


@pytest.mark.parametrize("policy", ["", "werror=enospc", "werror=stop"])
def test_a_write_is_held_until_there_is_room(tmp_path, full_fs, policy):
    with BlkServer(tmp_path, file_node(full_fs.image), export=policy) as server, \
            server.disk() as disk:
        request = held_write(server, disk.start())
        server.wait_for_log("disk.*No space left")
        full_fs.make_room()
        request.result()
        assert disk.read(8, len(DATA)) == DATA


@pytest.mark.parametrize("action, status", [("report", blk.S_IOERR), ("ignore", blk.S_OK)])
def test_policies_that_hold_nothing(tmp_path, full_fs, action, status):
    with BlkServer(tmp_path, file_node(full_fs.image), export=f"werror={action}") as server:
        with server.disk() as disk:
            assert disk.start().status_of(blk.T_OUT, 8, DATA) == status
            assert server.qmp.wait_event("BLOCK_IO_ERROR")["action"] == action


def test_held_writes_do_not_flood_the_log(server, full_fs):
    with server.disk() as disk:
        disk.start(queues=4)
        requests = [disk.submit(blk.T_OUT, 8 * (n % 64), DATA, queue=n % 4, indirect=True)
                    for n in range(400)]
        for queue in range(4):
            disk.serial(queue=queue)
        full_fs.make_room()
        for request in requests:
            request.result()
    assert 1 <= server.stderr.count("\n") < 50


@both_layouts
def test_a_stopped_ring_keeps_a_held_write_in_the_inflight_region(server, full_fs, packed):
    with server.disk() as disk:
        request = held_write(server, disk.start(packed=packed))
        for _ in range(2):
            disk.transport.pause()
            assert not request.done
            disk.transport.resume()
            disk.serial()
        disk.transport.pause()
        full_fs.make_room()
        disk.transport.resume()
        request.result()
        assert disk.read(8, len(DATA)) == DATA
        disk.check_io()


@pytest.mark.parametrize("packed, why", [(True, "no-inflight-region"), (False, "migration"),
                                         (True, "migration")])
def test_a_held_write_that_nothing_can_carry_fails(server, full_fs, packed, why):
    without = vhost_user.P_INFLIGHT_SHMFD if why == "no-inflight-region" else 0
    with server.disk(protocol=vhost_user.USUAL_PROTOCOL & ~without) as disk:
        request = held_write(server, disk.start(packed=packed))
        if why == "migration":
            disk.transport.start_logging()  # the inflight region stays behind on this host
        disk.transport.pause()
        assert request.done and request.wait().status == blk.S_IOERR
        full_fs.make_room()
        disk.transport.resume()
        disk.check_io()


@both_layouts
@pytest.mark.parametrize("reads", [0, 41])
def test_held_writes_follow_a_guest_that_is_migrated_while_paused(server, full_fs, packed, reads):
    with server.disk() as disk:
        requests = [held_write(server, disk.start(packed=packed, size=16))]
        requests.append(disk.submit(blk.T_OUT, 16, DATA[::-1], indirect=True))
        for _ in range(1 + reads):  # the ring's slots for the writes are used again
            disk.serial()
        disk.transport.pause()
        assert not any(request.done for request in requests)
        full_fs.make_room()
        disk.transport.migrate(server.socket)  # the inflight region stays behind
        for request in requests:
            request.result()
        assert disk.read(8, 2 * len(DATA)) == DATA + DATA[::-1]
        disk.check_io()


@both_layouts
def test_a_reset_forgets_a_held_write(server, full_fs, packed):
    with server.disk() as disk:
        request = held_write(server, disk.start(packed=packed))
        disk.transport.reset()
        full_fs.make_room()
        assert disk.start(packed=packed).read(8, len(DATA)) == bytes(len(DATA))
        assert not request.done


def test_leaving_with_a_held_write(server, full_fs):
    with server.surviving():
        with server.disk() as disk:
            held_write(server, disk.start())
    full_fs.make_room()
    with server.disk() as disk:
        assert disk.start().read(8, len(DATA)) == bytes(len(DATA))


@both_layouts
def test_a_held_write_outlives_the_server(tmp_path, server, full_fs, packed):
    with server.disk() as disk:
        request = held_write(server, disk.start(packed=packed))
        assert server.stop() == 0
        full_fs.make_room()
        with BlkServer(tmp_path, file_node(full_fs.image)) as successor:
            disk.transport.reconnect(successor.socket)
            request.result()
            assert disk.read(8, len(DATA)) == DATA


def test_a_stalled_disk_leaves_its_thread_to_others(tmp_path):
    thread = "iothread=only"
    with BlkServer(tmp_path, slow_node(60_000), "--object", "iothread,id=only",
                   export=thread, other=thread) as server, server.disk() as stalled:
        stalled.start(queues=4, size=1024)
        for number in range(4096):
            stalled.submit(blk.T_IN, read=SECTOR, queue=number % 4, indirect=True)
        # Waiting for the stalled disk in GET_VRING_BASE must not hold up anybody either.
        stalled.transport.conn.send(vhost_user.Msg.GET_VRING_BASE, vhost_user.vring_state(0, 0))
        time.sleep(0.02)
        with connected_disk(server.other_socket) as other:
            assert other.start(queues=4).read(0, SECTOR) == bytes(SECTOR)
        assert len(server.qmp("query-block-exports")) == 2
        server.kill()
