# SPDX-License-Identifier: GPL-2.0-or-later
"""A frontend that misbehaves loses its own connection, with one line in the log, and no more."""

import contextlib
import os
import random
import socket
import struct
import time

import pytest

from lib import blk, vhost_user
from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk, file_node, slow_node
from lib.blk_machine import both_layouts
from lib.memory import MIB, PAGE, Region
from lib.process import capped
from lib.storage import new_image
from lib.vhost_user import INFLIGHT, VERSION, Connection, EventFd, Msg, u64, vring_state

FAR = 1 << 40  # an address at which the tests have no memory


def region(gpa=FAR, size=MIB, user=FAR, offset=0):
    return struct.pack("<4Q", gpa, size, user, offset)


def ring_address(index=0, user=FAR):
    return struct.pack("<II4Q", index, 0, user, user, user, 0)


def config(offset, size, room):
    return struct.pack("<III", offset, size, 0) + bytes(room)


# Name: the request, its payload, its descriptors ("m": 1 MiB memfd, "e": eventfd), its header.
MALFORMED = {
    "unknown-request": (1000, b"", "e"),
    "request-zero": (0, b"", ""),
    "not-negotiated": (Msg.POSTCOPY_ADVISE, b"", ""),
    "wrong-version": (Msg.GET_FEATURES, b"", "", {"flags": 2}),
    "oversized": (Msg.SET_MEM_TABLE, bytes(PAGE), "m"),
    "size-4G": (Msg.SET_FEATURES, b"", "", {"size": 0xffffffff}),
    "too-many-fds": (Msg.SET_VRING_CALL, u64(0), "e" * 20),
    "features-not-offered": (Msg.SET_FEATURES, u64(1 << 63 | 1 << 32 | 1 << 30), ""),
    "protocol-not-offered": (Msg.SET_PROTOCOL_FEATURES, u64(1 << 63), ""),
    **{f"short-{request.name}": (request, b"\0", "") for request in (
        Msg.SET_FEATURES, Msg.SET_PROTOCOL_FEATURES, Msg.SET_MEM_TABLE, Msg.SET_LOG_BASE,
        Msg.SET_VRING_NUM, Msg.SET_VRING_ADDR, Msg.SET_VRING_BASE, Msg.GET_VRING_BASE,
        Msg.SET_VRING_KICK, Msg.SET_VRING_CALL, Msg.SET_VRING_ERR, Msg.SET_VRING_ENABLE,
        Msg.GET_CONFIG, Msg.SET_CONFIG, Msg.GET_INFLIGHT_FD, Msg.SET_INFLIGHT_FD, Msg.ADD_MEM_REG,
        Msg.REM_MEM_REG)},
    **{f"no-such-ring-{request.name}": (request, vring_state(4, 1), "") for request in (
        Msg.SET_VRING_NUM, Msg.SET_VRING_BASE, Msg.GET_VRING_BASE, Msg.SET_VRING_ENABLE)},
    **{f"no-such-ring-{request.name}": (request, u64(4), "e") for request in (
        Msg.SET_VRING_KICK, Msg.SET_VRING_CALL, Msg.SET_VRING_ERR)},
    "no-such-ring-SET_VRING_ADDR": (Msg.SET_VRING_ADDR, ring_address(0xffffffff), ""),
    **{f"no-fd-{request.name}": (request, u64(1), "") for request in (
        Msg.SET_VRING_KICK, Msg.SET_VRING_CALL, Msg.SET_VRING_ERR)},
    "no-fd-SET_BACKEND_REQ_FD": (Msg.SET_BACKEND_REQ_FD, b"", ""),
    "ring-of-0": (Msg.SET_VRING_NUM, vring_state(1, 0), ""),
    "ring-of-65536": (Msg.SET_VRING_NUM, vring_state(1, 65536), ""),
    "table-of-9": (Msg.SET_MEM_TABLE, u64(9) + region() * 8, "m" * 8),
    "table-lacks-a-region": (Msg.SET_MEM_TABLE, u64(2) + region(), "mm"),
    "table-lacks-an-fd": (Msg.SET_MEM_TABLE, u64(2) + region() + region(0, user=0), "m"),
    "table-overlaps": (Msg.SET_MEM_TABLE, u64(2) + region() + region(FAR + PAGE, user=0), "mm"),
    "region-without-fd": (Msg.ADD_MEM_REG, u64(0) + region(), ""),
    "region-is-empty": (Msg.ADD_MEM_REG, u64(0) + region(size=0), "m"),
    "region-wraps": (Msg.ADD_MEM_REG, u64(0) + region(gpa=(1 << 64) - PAGE), "m"),
    "region-offset-wraps": (Msg.ADD_MEM_REG, u64(0) + region(offset=(1 << 64) - PAGE), "m"),
    "region-exceeds-file": (Msg.ADD_MEM_REG, u64(0) + region(size=2 * MIB), "m"),
    "region-overlaps": (Msg.ADD_MEM_REG, u64(0) + region(gpa=PAGE), "m"),
    "region-is-no-file": (Msg.ADD_MEM_REG, u64(0) + region(), "e"),
    "region-unknown": (Msg.REM_MEM_REG, u64(0) + region(), ""),
    "log-without-fd": (Msg.SET_LOG_BASE, u64(PAGE) + u64(0), ""),
    "log-exceeds-file": (Msg.SET_LOG_BASE, u64(2 * MIB) + u64(0), "m"),
    "config-too-large": (Msg.GET_CONFIG, config(0, 4096, 8), ""),
    "config-across-the-end": (Msg.GET_CONFIG, config(0xfc, 8, 8), ""),
    "config-across-the-second-end": (Msg.GET_CONFIG, config(0x1fc, 8, 8), ""),
    "config-beyond-the-end": (Msg.GET_CONFIG, config(0x200, 8, 8), ""),
    "inflight-of-no-queues": (Msg.GET_INFLIGHT_FD, INFLIGHT.pack(0, 0, 0, 128), ""),
    "inflight-too-large": (Msg.GET_INFLIGHT_FD, INFLIGHT.pack(0, 0, 0xffff, 0xffff), ""),
    "inflight-without-fd": (Msg.SET_INFLIGHT_FD, INFLIGHT.pack(MIB, 0, 1, 128), ""),
    "inflight-exceeds-file": (Msg.SET_INFLIGHT_FD, INFLIGHT.pack(2 * MIB, 0, 1, 128), "m"),
}


@pytest.fixture
def server(tmp_path):
    node = file_node(new_image(tmp_path / "disk.raw"))
    with BlkServer(tmp_path, node, export="num-queues=4", **capped()) as started:
        yield started


@contextlib.contextmanager
def dropped(server, **frontend_options):
    """Yield a disk, whose frontend the block provokes the export into dropping."""
    with server.surviving():
        assert server.stderr == ""
        with server.disk(**frontend_options) as disk:
            with contextlib.suppress(ConnectionError):
                yield disk
            disk.transport.conn.wait_closed()
    line, = server.stderr.splitlines()
    assert line.startswith("virtlane: disk: dropping the frontend: ")


def send(conn, request, payload, kinds, header=None):
    holders = [Region(0, MIB) if kind == "m" else EventFd() for kind in kinds]
    conn.send(request, payload, [holder.fd for holder in holders], **header or {})


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message(server, name):
    with dropped(server) as disk:
        disk.start().check_io()
        if name.startswith("inflight"):
            disk.transport.pause()  # or else the message would be wrong for another reason
        send(disk.transport.conn, *MALFORMED[name])


@pytest.mark.parametrize("cut", [5, 15])
def test_leaving_in_the_middle_of_a_message(server, cut):
    message = vhost_user.HEADER.pack(Msg.SET_FEATURES, VERSION, 8) + bytes(8)
    with dropped(server) as disk:
        disk.transport.conn.sock.sendall(message[:cut])
        disk.transport.conn.hang_up()


@both_layouts
@pytest.mark.parametrize("spoil", [
    pytest.param(lambda ring: setattr(ring, "desc", 64 * MIB - 16), id="leaves-memory"),
    pytest.param(lambda ring: setattr(ring, "device", ring.device + 1), id="misaligned"),
    pytest.param(lambda ring: setattr(ring, "size", 2048), id="larger-than-its-inflight-record"),
])
def test_a_ring_that_cannot_start(server, packed, spoil):
    with dropped(server, protocol=vhost_user.USUAL_PROTOCOL & ~vhost_user.P_REPLY_ACK) as disk:
        frontend = disk.transport
        frontend.negotiate(disk.usual_features(packed))
        ring = frontend.add_queue(0)
        frontend.prepare()
        spoil(ring)
        frontend.start_ring(0)


def test_a_ring_before_there_is_memory(server):
    with dropped(server, protocol=0) as disk:
        disk.transport.negotiate()
        disk.transport.add_queue(0)
        disk.transport.start_ring(0)


def test_a_base_beyond_a_packed_ring(server):
    with dropped(server, protocol=0) as disk:
        disk.start(packed=True).transport.pause()
        disk.transport.vrings[0].base = 0x7fff_7fff
        disk.transport.resume()


@both_layouts
@pytest.mark.parametrize("victim", ["rings", "headers", "inflight", "log"])
def test_a_shared_file_shrinks(server, packed, victim):
    with dropped(server) as disk:
        frontend = disk.start(packed=packed).transport
        frontend.start_logging()
        frontend.enable_ring(0, False)
        request = disk.submit(blk.T_IN, read=SECTOR)
        ram = frontend.memory.regions[0].fd
        os.ftruncate(*{"rings": (ram, 0), "headers": (ram, request.out_addr // PAGE * PAGE),
                       "inflight": (unsealed_inflight(frontend), 0),
                       "log": (frontend.log.fd, 0)}[victim])
        frontend.conn.acks = False
        frontend.enable_ring(0, True)


def unsealed_inflight(frontend):
    """Move the inflight region to a file of the frontend's, as after a restart it could be."""
    frontend.pause()
    fd = os.memfd_create("inflight")
    os.write(fd, frontend.inflight.view)
    frontend.inflight = vhost_user.SharedFile(fd, frontend.inflight.size)
    frontend.prepare()
    frontend.start_ring(0, enable=False)
    return fd


@both_layouts
def test_leaving_with_requests_in_flight(tmp_path, packed):
    with BlkServer(tmp_path, slow_node(20)) as server, server.surviving():
        for _ in range(3):
            with server.disk() as disk:
                disk.start(queues=4, packed=packed)
                for number in range(32):
                    disk.submit(blk.T_IN, read=PAGE, queue=number % 4)
                disk.serial()
        server.wait_for_log("disk: the frontend left")


def test_descriptors_that_nobody_asked_for_do_not_leak(server):
    with server.surviving(), Connection(server.socket) as conn:
        with contextlib.suppress(ConnectionError):
            send(conn, Msg.GET_FEATURES, b"", "eem")
            send(conn, Msg.SET_VRING_CALL, u64(0), "eee")
            conn.hang_up()


@pytest.mark.parametrize("message", [Msg.SET_VRING_CALL, Msg.SET_VRING_KICK])
def test_a_pipe_in_place_of_an_eventfd_stalls_nobody(tmp_path, message):
    thread = "iothread=only"
    with BlkServer(tmp_path, slow_node(0), "--object", "iothread,id=only",
                   export=thread, other=thread) as server, server.surviving():
        reader, writer = os.pipe2(os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while message == Msg.SET_VRING_CALL:
                os.write(writer, bytes(PAGE))
        for end in (reader, writer):
            os.set_blocking(end, True)
        with server.disk() as disk:
            disk.start().transport.conn.send(
                message, u64(0), [writer if message == Msg.SET_VRING_CALL else reader])
            with contextlib.suppress(ConnectionError):
                disk.transport.conn.get(Msg.GET_FEATURES)
            disk.submit(blk.T_IN, read=SECTOR)
        os.close(writer)
    os.close(reader)


@pytest.mark.parametrize("victim", ["call", "call-at-a-restart", "err"])
def test_a_blocked_eventfd_stalls_nobody(tmp_path, victim):
    thread = "iothread=only"
    with BlkServer(tmp_path, slow_node(0), "--object", "iothread,id=only",
                   export=thread, other=thread) as server, server.surviving():
        with server.disk() as disk:
            frontend = disk.start().transport
            vring = frontend.vrings[0]
            vhost_user.fill_up(vring.err.fd if victim == "err" else vring.call.fd)
            if victim == "call":
                disk.submit(blk.T_IN, read=SECTOR)
            elif victim == "err":
                frontend.rings[0].publish(0xffff)
                frontend.notify(0)
            else:
                frontend.enable_ring(0, False)
                frontend.conn.send(Msg.SET_VRING_ENABLE, vring_state(0, 1))
            frontend.conn.wait_closed()
        assert "dropping the frontend: it has made a ring's descriptor blocking" in server.stderr


def test_a_blocked_channel_stalls_nobody(server):
    ours, theirs = socket.socketpair()
    with ours, theirs, server.disk() as disk:
        disk.transport.conn.set(Msg.SET_BACKEND_REQ_FD, fds=[theirs.fileno()])
        with contextlib.suppress(BlockingIOError):
            while True:
                theirs.send(bytes(PAGE), socket.MSG_DONTWAIT)
        os.set_blocking(theirs.fileno(), True)
        server.qmp("block_resize", {"node-name": "disk", "size": 128 * MIB})
        assert disk.start().config("capacity") == 128 * MIB // SECTOR


def test_frontends_cannot_flood_the_log(server):
    began = time.monotonic()
    for _ in range(200):
        with Connection(server.socket) as conn:
            conn.send(0)
            conn.wait_closed()
    lines = server.stderr.count("dropping the frontend")
    assert 10 <= lines <= 11 + time.monotonic() - began


stuck_in_each_way = pytest.mark.parametrize("data", [
    pytest.param(vhost_user.HEADER.pack(Msg.SET_FEATURES, VERSION, 8)[:7], id="half-a-message"),
    pytest.param(vhost_user.HEADER.pack(Msg.GET_FEATURES, VERSION, 0) * 5000, id="reads-no-reply"),
])


@stuck_in_each_way
def test_the_exit_does_not_wait_for_a_stuck_frontend(server, data):
    with Connection(server.socket) as stuck:
        stuck.get(Msg.GET_FEATURES)
        began = time.monotonic()
        stuck.sock.sendall(data)
        server.qmp("query-version")
        time.sleep(0.1)
        in_time = time.monotonic() - began < 1
        assert server.stop() == 0
    assert server.stderr == "" or not in_time  # the time-out is logged


@pytest.mark.full
def test_a_message_in_drips_gains_no_time(server):
    with dropped(server) as disk:
        disk.transport.conn.send(Msg.GET_CONFIG, size=200)
        for _ in range(60):
            disk.transport.conn.sock.sendall(b"\0")
            time.sleep(0.5)
        pytest.fail("the connection is still there")


@stuck_in_each_way
@pytest.mark.parametrize("then", ["leaves", pytest.param("stays", marks=pytest.mark.full)])
def test_a_stuck_frontend_holds_up_nobody(server, data, then):
    with Connection(server.socket) as stuck:
        stuck.sock.sendall(data)
        with connected_disk(server.other_socket) as other:
            assert other.start().read(0, SECTOR) == bytes(SECTOR)
        assert len(server.qmp("query-block-exports")) == 2
        if then == "leaves":
            stuck.close()
        server.check_disk_works()


@pytest.mark.parametrize("seed, sessions",
                         [(1, 60), pytest.param(2, 3000, marks=pytest.mark.full)])
def test_random_messages(server, seed, sessions):
    """Plausible messages in an implausible order, while requests are in the rings."""
    rng = random.Random(seed)

    def message(frontend):
        ring = rng.randrange(3)
        number = rng.choice([0, 1, 2, 16, 100, 128, 1024, 0x8000, 0x80008000])
        user = frontend.memory.user_address(rng.choice([0, PAGE, frontend.rings[0].desc]))
        return rng.choice([
            (Msg.SET_FEATURES, u64(frontend.offered_features() & rng.getrandbits(64)), ""),
            (Msg.SET_PROTOCOL_FEATURES, u64(frontend.protocol & rng.getrandbits(64)), ""),
            (rng.choice([Msg.SET_VRING_NUM, Msg.SET_VRING_BASE]), vring_state(ring, number), ""),
            (Msg.GET_VRING_BASE, vring_state(ring, 0), ""),
            (Msg.SET_VRING_ENABLE, vring_state(ring, number & 1), ""),
            (Msg.SET_VRING_ADDR, ring_address(ring, user), ""),
            (rng.choice([Msg.SET_VRING_KICK, Msg.SET_VRING_CALL, Msg.SET_VRING_ERR]),
             *rng.choice([(u64(ring), "e"), (u64(ring | vhost_user.NO_FD), "")])),
            (Msg.SET_MEM_TABLE, u64(1) + region(0, user=frontend.memory.regions[0].user), "m"),
            (Msg.REM_MEM_REG, u64(0) + vhost_user.region_entry(frontend.memory.regions[0]), ""),
            (Msg.SET_LOG_BASE, u64(rng.choice([1, PAGE])) + u64(0), "m"),
            (Msg.SET_INFLIGHT_FD, INFLIGHT.pack(MIB, 0, ring + 1, rng.choice([16, 128])), "m"),
            (rng.choice([Msg.RESET_OWNER, Msg.SET_OWNER]), b"", ""),
        ])

    with server.surviving():
        for _ in range(sessions):
            with server.disk() as disk, contextlib.suppress(ConnectionError):
                disk.start(queues=2, packed=rng.random() < 0.5)
                for step in range(12):
                    disk.submit(blk.T_IN, read=PAGE, queue=step % 2)
                    send(disk.transport.conn, *message(disk.transport))
                disk.transport.conn.hang_up()
