# The NBD server, against real clients and a rude one.
# SPDX-License-Identifier: GPL-2.0-or-later
"""qemu-img, nbdcopy, libnbd's Python module and raw sockets as clients."""

import concurrent.futures
import contextlib
import errno
import json
import random
import socket
import struct

import nbd
import pytest

from lib.process import Process, capped, refused, run
from lib.qmp import Qmp
from lib.storage import MIB, allocated_bytes, new_image

SIZE = 40 * MIB
OPTION = b"IHAVEOPT"
REQUEST_MAGIC = 0x25609513
REP_ERR_UNSUP, REP_ERR_INVALID, REP_ERR_UNKNOWN = 0x80000001, 0x80000003, 0x80000006


@pytest.fixture
def server(tmp_path):
    image, path = new_image(tmp_path / "disk.raw", SIZE), tmp_path / "nbd.sock"
    with Process("--blockdev", f"file,node-name=disk,filename={image},discard=unmap",
                 "--blockdev", "null-co,node-name=huge,size=16G,discard=unmap",
                 "--blockdev", "null-co,node-name=slow,latency-ns=50000000",
                 "--nbd-server", f"addr.type=unix,addr.path={path}",
                 "--export", "nbd,id=disk,node-name=disk,writable=on,description=the disk",
                 "--export", "nbd,id=huge,node-name=huge,writable=on",
                 "--export", "nbd,id=slow,node-name=slow,name=ro",
                 "--qmp", f"unix:{tmp_path}/qmp.sock,server=on,wait=off", **capped()) as process:
        process.image, process.path = image, path
        process.uri = lambda name="disk": f"nbd+unix:///{name}?socket={path}"
        with Qmp(process.connect(tmp_path / "qmp.sock")) as process.qmp:
            yield process


@contextlib.contextmanager
def client(uri, structured=True, flags=None):
    handle = nbd.NBD()
    handle.set_strict_mode(0)
    handle.set_request_structured_replies(structured)
    if flags is not None:
        handle.set_handshake_flags(flags)
    handle.connect_uri(uri)
    yield handle
    handle.shutdown()


def error_of(call, *args):
    with pytest.raises(nbd.Error) as caught:
        call(*args)
    return caught.value.errnum


@contextlib.contextmanager
def greeted(server):
    with server.connect(server.path) as sock:
        assert sock.recv(18, socket.MSG_WAITALL) == b"NBDMAGIC" + OPTION + b"\0\3"
        sock.sendall(struct.pack(">I", 3))
        yield sock


def enter(sock, name=b"disk"):
    sock.sendall(OPTION + struct.pack(">II", 1, len(name)) + name)
    assert len(sock.recv(10, socket.MSG_WAITALL)) == 10


def request(kind, offset, length, magic=REQUEST_MAGIC):
    return struct.pack(">IHHQQI", magic, 0, kind, 7, offset, length)


def expect_hang_up(sock):
    with contextlib.suppress(ConnectionResetError):
        assert sock.recv(1) == b""


def test_nbdcopy_and_qemu_img_copy_data_and_holes(server, tmp_path):
    noise = random.Random(1).randbytes(3 * MIB)
    source = new_image(tmp_path / "source.raw", SIZE, noise)
    server.image.write_bytes(b"\xff" * SIZE)
    run("--connections=4", "--flush", source, server.uri(), program="nbdcopy")
    assert server.image.read_bytes() == source.read_bytes()
    assert allocated_bytes(server.image) < 4 * MIB
    extents = json.loads(run("map", "--output=json", server.uri(), program="qemu-img").stdout)
    assert [(extent["length"], extent["data"]) for extent in extents] == [
        (3 * MIB, True), (SIZE - 3 * MIB, False)]
    run("convert", server.uri(), tmp_path / "copy.raw", program="qemu-img")
    assert (tmp_path / "copy.raw").read_bytes() == source.read_bytes()


def test_the_exports_are_listed(server):
    listed = json.loads(run("--list", "--json", "--no-content", server.uri(""),
                            program="nbdinfo").stdout)["exports"]
    assert [(export["export-name"], export["is_read_only"]) for export in listed] == [
        ("disk", False), ("huge", False), ("ro", True)]
    assert listed[0]["description"] == "the disk" and listed[0]["export-size"] == SIZE
    assert listed[0]["contexts"] == ["base:allocation"]
    assert all(listed[0][f"can_{what}"] for what in ("multi_conn", "fua", "trim", "zero", "flush"))


@pytest.mark.tsan
@pytest.mark.parametrize("structured, flags", [(True, None), (False, None), (False, 0)])
def test_random_commands_match_a_model(server, structured, flags):
    rng, model = random.Random(2), bytearray(2 * MIB)
    with client(server.uri(), structured, flags) as one, client(server.uri()) as two:
        for _ in range(200):
            handle, length = rng.choice((one, two)), 512 * rng.choice((1, 8, 255, 1024))
            offset, fua = 512 * rng.randrange(2048), rng.choice((0,) * 9 + (nbd.CMD_FLAG_FUA,))
            action = rng.randrange(3)
            if action == 0:
                model[offset:offset + length] = data = rng.randbytes(length)
                handle.pwrite(data, offset, fua)
            elif action == 1:
                model[offset:offset + length] = bytes(length)
                handle.zero(length, offset, fua | rng.choice((0, nbd.CMD_FLAG_NO_HOLE)))
            else:
                assert handle.pread(length, offset) == model[offset:offset + length]
    assert server.image.read_bytes()[:len(model)] == model


def test_the_largest_requests(server):
    data = random.Random(3).randbytes(32 * MIB)
    with client(server.uri()) as handle:
        handle.pwrite(data, 512)
        assert handle.pread(len(data), 512) == data
    with client(server.uri("huge")) as handle:
        handle.trim(2**32 - 512, 512, nbd.CMD_FLAG_FUA)
    stats = next(entry["stats"] for entry in server.qmp("query-blockstats")
                 if entry.get("node-name") == "huge")
    assert (stats["unmap_bytes"], stats["flush_operations"]) == (2**32 - 512, 1)


@pytest.mark.parametrize("structured", [True, False])
def test_a_bad_command_fails_alone(server, structured):
    with client(server.uri(), structured) as handle:
        assert error_of(handle.pread, 512, SIZE) == errno.EINVAL
        assert error_of(handle.pread, 512, 2**64 - 512) == errno.EINVAL
        assert error_of(handle.pread, 33 * MIB, 0) == errno.EINVAL
        assert error_of(handle.pwrite, b"x" * 1024, SIZE - 512) == errno.ENOSPC
        assert error_of(handle.cache, 512, 0) == errno.EINVAL
        assert handle.pread(1024, 0) == bytes(1024)
    with client(server.uri("ro"), structured) as handle:
        assert error_of(handle.pwrite, bytes(512), 0) == errno.EPERM
        assert error_of(handle.trim, 512, 0) == errno.EPERM


@pytest.mark.parametrize("option, data, error", [
    (5, b"", REP_ERR_UNSUP), (3, b"x", REP_ERR_INVALID), (7, b"", REP_ERR_INVALID),
    (7, b"\xff\xff\xff\xffdisk\0\0", REP_ERR_INVALID), (7, b"\0\0\0\4disk\0\1", REP_ERR_INVALID),
    (7, b"\0\0\0\4di\0k\0\0", REP_ERR_UNKNOWN), (9, b"\0\0\0\0\xff\xff\xff\xff", REP_ERR_INVALID),
    (10, b"\0\0\0\4disk\0\0\0\0", REP_ERR_INVALID)])
def test_a_bad_option_is_refused_and_the_talk_goes_on(server, option, data, error):
    with greeted(server) as sock:
        sock.sendall(OPTION + struct.pack(">II", option, len(data)) + data)
        _, echo, kind, length = struct.unpack(">QIII", sock.recv(20, socket.MSG_WAITALL))
        assert (echo, kind) == (option, error)
        assert sock.recv(length, socket.MSG_WAITALL)
        enter(sock)


@pytest.mark.parametrize("entered, junk, why", [
    (False, bytes(16), "magic"), (False, OPTION + b"\0\0\0\7\xff\xff\xff\xff", "at most"),
    (False, OPTION + b"\0\0\0\1\0\0\0\1x", "does not exist"),
    (True, request(0, 0, 512, magic=1), "magic"), (True, request(1, 0, 2**31), "32 MiB")])
def test_junk_ends_that_connection(server, entered, junk, why):
    with client(server.uri()) as bystander, greeted(server) as sock:
        if entered:
            enter(sock)
        sock.sendall(junk)
        expect_hang_up(sock)
        server.wait_for_log(f"dropping.*{why}")
        assert bystander.pread(512, 0) == bytes(512)


def test_half_a_write_changes_nothing(server):
    with greeted(server) as sock:
        enter(sock)
        sock.sendall(request(1, 0, 4096) + b"x" * 4095)
        sock.shutdown(socket.SHUT_WR)
        expect_hang_up(sock)
    assert server.image.read_bytes()[:4096] == bytes(4096)


def test_clients_that_never_read_or_speak_do_not_block_a_stop(server):
    with greeted(server) as deaf, greeted(server) as mute:
        enter(deaf, b"ro")
        deaf.sendall(request(0, 0, MIB) * 500)
        assert len(deaf.recv(16, socket.MSG_WAITALL)) == 16
        assert "in use" in server.qmp.error("block-export-del", id="slow").desc
        server.qmp("nbd-server-stop")
        expect_hang_up(mute)
    assert server.qmp("query-block-exports") == [] and not server.path.exists()


def test_tcp_with_one_connection_at_a_time(server):
    server.qmp("nbd-server-stop")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server.qmp("nbd-server-start", {
        "addr": {"type": "inet", "data": {"host": "127.0.0.1", "port": str(port)}},
        "max-connections": 1, "handshake-max-seconds": 1})
    server.qmp("block-export-add", {"type": "nbd", "id": "e", "node-name": "disk"})
    with socket.create_connection(("127.0.0.1", port), timeout=30) as mute:
        with client(f"nbd://127.0.0.1:{port}/disk") as handle:
            mute.setblocking(False)  # it has been greeted and has run out of time by now
            assert len(mute.recv(100)) == 18
            expect_hang_up(mute)
            assert handle.get_size() == SIZE


def test_refusals(tmp_path):
    node = ("--blockdev", "null-co,node-name=n")
    listen = f"addr.type=unix,addr.path={tmp_path}/s"
    assert "--nbd-server" in refused(*node, "--export", "nbd,id=e,node-name=n")
    assert "no TLS credentials 'x'" in refused("--nbd-server", f"{listen},tls-creds=x")
    assert "werror" in refused(*node, "--nbd-server", listen,
                               "--export", "nbd,id=e,node-name=n,werror=stop")
    assert "Unix" in refused(*node, "--export", "vhost-user-blk,id=e,node-name=n,"
                             "addr.type=inet,addr.host=127.0.0.1,addr.port=1")


def test_requests_start_and_end_at_any_byte(server):
    rng, span = random.Random(1), 8192
    model = bytearray(span)
    with client(server.uri()) as handle:
        for _ in range(500):
            at = rng.randrange(span)
            size = rng.randint(1, min(span - at, rng.choice([100, 2000])))
            if rng.random() < 0.7:
                model[at:at + size] = rng.randbytes(size)
                handle.pwrite(model[at:at + size], at)
            else:
                model[at:at + size] = bytes(size)
                handle.zero(size, at)
            at = rng.randrange(span - 700)
            assert handle.pread(700, at) == model[at:at + 700]
        handle.trim(1000, 100)
        model[512:1024] = bytes(512)
        assert handle.pread(span, 0) == model


def test_clients_that_write_to_one_sector_keep_each_others_bytes(server):
    def write(number):
        with client(server.uri()) as handle:
            for turn in range(1, 200):
                handle.pwrite(bytes([turn]) * 64, number * 64)
                assert handle.pread(64, number * 64) == bytes([turn]) * 64

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))


def test_the_status_of_any_bytes(server):
    extents, handle = [], nbd.NBD()
    handle.add_meta_context("base:allocation")
    handle.connect_uri(server.uri())
    handle.pwrite(b"x" * 4096, 4096)
    handle.block_status(9000, 100, lambda _, __, entries, ___: extents.extend(entries))
    assert extents == [3996, 3, 4096, 0, 908, 3]


def test_a_shared_image_takes_whole_sectors_only(server):
    server.qmp("blockdev-add", {"driver": "null-co", "node-name": "shared"})
    server.qmp("block-export-add", {"type": "nbd", "id": "shared", "node-name": "shared",
                                    "writable": True, "share-rw": True})
    with client(server.uri("shared")) as handle:
        assert handle.get_block_size(nbd.SIZE_MINIMUM) == 512
        assert error_of(handle.pwrite, b"x", 0) == errno.EINVAL


def two_windows(tmp_path, low, high):
    image = new_image(tmp_path / "disk.raw", 2 * MIB)
    return ["--blockdev", f"file,node-name=whole,filename={image}",
            "--blockdev", f"raw,node-name=low,file=whole,{low}",
            "--blockdev", f"raw,node-name=high,file=whole,{high}",
            "--nbd-server", f"addr.type=unix,addr.path={tmp_path}/nbd.sock",
            "--export", "nbd,id=low,node-name=low,writable=on",
            "--export", "nbd,id=high,node-name=high,writable=on",
            "--qmp", f"unix:{tmp_path}/qmp.sock,server=on,wait=off"]


@pytest.mark.parametrize("high", ["offset=1M,size=1M", "offset=1M"])
def test_windows_that_do_not_overlap_each_have_a_writer(tmp_path, high):
    with Process(*two_windows(tmp_path, "size=1M", high)) as process, \
            Qmp(process.connect(tmp_path / "qmp.sock")) as qmp:
        assert "in use by" in qmp.error("block-export-add", {"node-name": "whole"}, type="nbd",
                                        id="whole", writable=True).desc
        for name in "low", "high":
            with client(f"nbd+unix:///{name}?socket={tmp_path}/nbd.sock") as handle:
                handle.pwrite(name[0].encode() * MIB, 0)
                assert error_of(handle.pwrite, bytes(512), MIB) == errno.ENOSPC
    assert (tmp_path / "disk.raw").read_bytes() == b"l" * MIB + b"h" * MIB


@pytest.mark.parametrize("low", ["size=1049088", "offset=0"])
def test_windows_that_overlap_have_one_writer(tmp_path, low):
    assert "cannot be shared" in refused(*two_windows(tmp_path, low, "offset=1M,size=1M"))
