# SPDX-License-Identifier: GPL-2.0-or-later
"""The block driver nbd: against qemu-nbd, and against a mock for limits and faults."""

import contextlib
import errno
import json
import re
import signal
import socket
import time

import pytest

from lib import blk, nbd_mock
from lib.blk import SECTOR, Blk, pattern
from lib.blk_export import BlkServer, connected_disk
from lib.blk_machine import BlkMachine
from lib.blk_model import Model
from lib.explain import domain
from lib.memory import KIB, MIB
from lib.nbd_mock import NbdMock
from lib.process import Process, refused
from lib.qcow2 import Qcow2, qemu_img
from lib.qtest import Machine
from lib.storage import allocated_bytes, new_image
from lib.virtio import virtio_pci

DATA = pattern("data", 4 * KIB)


@contextlib.contextmanager
def qemu_nbd(image, *options, format="raw"):
    """Yields the process, with the options of a node for it as `node`."""
    path = image.parent / "nbd.sock"
    path.unlink(missing_ok=True)
    with Process("-t", "-e", 8, "-f", format, "-k", path, *options, image,
                 program="qemu-nbd") as process:
        process.wait_for_socket(path)
        process.path, process.node = path, f"nbd,server.type=unix,server.path={path}"
        yield process


@contextlib.contextmanager
def served(directory, node, **options):
    """Yields a virtlane that exports the node, and a started disk on it."""
    with BlkServer(directory, node, export="werror=report", **options) as server, \
            server.disk() as disk:
        yield server, disk.start(queues=4, size=64)


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", MIB)


@pytest.fixture
def mock(tmp_path):
    with NbdMock(tmp_path / "nbd.sock") as started:
        yield started


def check_model(disk):
    model = Model(disk, seed=1)
    model.run(30)
    return model.content


def test_tcp(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        node = f"nbd,server.type=inet,server.host=127.0.0.1,server.port={port},export=d"
        assert f"cannot connect to host '127.0.0.1', port '{port}': Connection refused" in \
            refused("--blockdev", f"{node},node-name=d")
        assert "cannot resolve" in refused("--blockdev", f"{node},node-name=d,server.ipv6=on")
    image = new_image(tmp_path / "disk.raw", MIB)
    with Process("--blockdev", f"file,node-name=d,filename={image}",
                 "--nbd-server", f"addr.type=inet,addr.host=127.0.0.1,addr.port={port}",
                 "--export", "nbd,id=e,node-name=d,writable=on"), \
            served(tmp_path, f"{node},server.keep-alive=on,open-timeout=30") as (_, disk):
        assert check_model(disk) == image.read_bytes()


def test_requests_match_the_model(tmp_path, image):
    with qemu_nbd(image, "--discard=unmap") as nbd, \
            served(tmp_path, f"{nbd.node},discard=unmap") as (server, disk):
        assert check_model(disk) == image.read_bytes()
        disk.discard(0, MIB // SECTOR)
        assert allocated_bytes(image) < 8 * KIB
        assert "its server" in str(server.qmp.error("block_resize", {"node-name": "disk",
                                                                     "size": 2 * MIB}))


def test_block_status(tmp_path):
    def data_in(source):
        return [(run["start"], run["length"]) for run in
                json.loads(qemu_img("map", "--output=json", source).stdout) if run["data"]]

    image = Qcow2(tmp_path / "disk.qcow2", size="5G").io("write 64k 128k", "write 4G 64k")
    outer = tmp_path / "outer.sock"
    with qemu_nbd(image.path, format="qcow2") as nbd, Process(
            "--blockdev", f"{nbd.node},node-name=d", "--nbd-server",
            f"addr.type=unix,addr.path={outer}", "--export", "nbd,id=e,node-name=d") as server:
        server.wait_for_socket(outer)
        assert data_in(f"nbd+unix:///d?socket={outer}") == [(64 * KIB, 128 * KIB),
                                                            (4096 * MIB, 64 * KIB)]


def test_an_inactive_node_repeats_nothing(tmp_path, mock):
    """Another process may have written since."""
    with served(tmp_path, mock.node()) as (server, disk):
        disk.write(0, DATA)
        server.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
        assert mock.stable.startswith(DATA)
        mock.crash()
        mock.down = False
        server.wait_for_log("connected again")
        assert mock.commands.count(nbd_mock.WRITE) == 1


def test_qcow2_on_top(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2", size="1M")
    image.write(8 * MIB - 1, b"\0")  # an export cannot grow
    with qemu_nbd(image.path) as nbd:
        assert "format=qcow2" in refused("-accel", "qtest", "-drive",
                                         f"if=virtio,file=nbd:unix:{nbd.path}")
        node = f"qcow2,file.driver=nbd,file.server.type=unix,file.server.path={nbd.path}"
        with served(tmp_path, node) as (_, disk):
            content = check_model(disk)
    image.check()
    qemu_img("compare", "-F", "raw", image.path, new_image(tmp_path / "model", MIB, content))


@pytest.mark.parametrize("limits", [
    {"align": 4 * KIB, "largest": 4 * KIB},
    {"align": 64 * KIB},
    {"largest": 5000, "flags": 0},
], ids=["small-requests", "large-blocks", "no-features"])
def test_the_server_s_limits_are_kept(tmp_path, limits):
    with NbdMock(tmp_path / "nbd.sock", 256 * KIB, **limits) as mock, \
            served(tmp_path, mock.node("discard=unmap")) as (_, disk):
        assert check_model(disk) == mock.content
        disk.discard(1, 300)
        assert mock.flags or set(mock.commands) == {nbd_mock.READ, nbd_mock.WRITE}


@pytest.mark.parametrize("flags, options, count", [
    (0, "", 1), (nbd_mock.MULTI_CONN, "", 4), (nbd_mock.MULTI_CONN, "multi-conn=2", 2)])
def test_connections(tmp_path, mock, flags, options, count):
    mock.flags |= flags
    with served(tmp_path, mock.node(options)) as (_, disk):
        disk.check_io()
        assert len(mock.peers) == count


@pytest.mark.parametrize("flags", [nbd_mock.CAN_FUA, nbd_mock.CAN_FLUSH], ids=["fua", "flush"])
def test_writes_without_a_cache_are_stable(tmp_path, mock, flags):
    mock.flags = flags
    with served(tmp_path, mock.node()) as (_, disk):
        disk.start(without=blk.F_FLUSH | blk.F_CONFIG_WCE).write(0, DATA)
        assert mock.stable.startswith(DATA)
        assert (nbd_mock.FLUSH in mock.commands) == (flags == nbd_mock.CAN_FLUSH)


def test_a_stable_write_does_not_hide_a_failed_sync(tmp_path, mock):
    mock.errors[nbd_mock.FLUSH] = errno.EIO
    with served(tmp_path, mock.node()) as (_, disk):
        disk.start(without=blk.F_FLUSH | blk.F_CONFIG_WCE)
        assert disk.status_of(blk.T_OUT, 0, DATA) == blk.S_IOERR
        assert disk.start().status_of(blk.T_FLUSH) == blk.S_IOERR


def test_writes_that_the_server_lost_are_repeated(tmp_path, mock):
    mock.flags |= nbd_mock.MULTI_CONN
    with served(tmp_path, mock.node("reconnect-delay=60")) as (server, disk):
        content = check_model(disk)
        assert mock.stable != content
        mock.crash()
        server.wait_for_log("connection is lost")
        flush = disk.submit(blk.T_FLUSH)
        with connected_disk(server.other_socket) as other:
            other.start().read(0, SECTOR)
        assert not flush.done
        mock.down = False
        flush.result()
        assert mock.stable == content


def test_the_journal_is_bounded(tmp_path, mock):
    with served(tmp_path, mock.node()) as (_, disk):
        for _ in range(70):
            disk.write(0, bytes(MIB))
        assert mock.commands.count(nbd_mock.FLUSH) == 2


@pytest.mark.parametrize("delay", [0, 1])
def test_requests_fail_after_the_delay_and_work_again_later(tmp_path, mock, delay):
    with served(tmp_path, mock.node(f"reconnect-delay={delay}")) as (server, disk):
        disk.write(0, DATA)
        start = time.monotonic()
        mock.crash()
        assert disk.status_of(blk.T_FLUSH) == blk.S_IOERR
        assert time.monotonic() - start >= delay
        mock.down = False
        server.wait_for_log("connected again")
        disk.flush()
        assert mock.stable.startswith(DATA)


def test_another_disk_is_not_taken_for_the_old_one(tmp_path, mock):
    with served(tmp_path, mock.node()) as (server, disk):
        disk.flush()
        mock.stable = bytearray(2 * MIB)
        mock.crash()
        mock.down = False
        server.wait_for_log("now has 2097152 bytes")
        assert disk.status_of(blk.T_OUT, 0, DATA) == blk.S_IOERR
        assert nbd_mock.WRITE not in mock.commands


def test_what_a_failed_flush_may_have_lost_is_written_again(tmp_path, mock):
    with served(tmp_path, mock.node()) as (_, disk):
        for verify in (lambda: disk.read(0, len(DATA)), lambda: disk.flush() or mock.stable[:4096]):
            disk.write(0, bytes(len(DATA)))
            disk.flush()
            mock.errors[nbd_mock.FLUSH] = errno.ENOSPC
            disk.write(0, DATA)
            assert disk.status_of(blk.T_FLUSH) == blk.S_IOERR
            mock.errors[nbd_mock.WRITE] = errno.ENOSPC
            mock.content[:] = mock.stable
            assert disk.status_of(blk.T_IN, 0, read=SECTOR) == blk.S_IOERR
            assert disk.read(100, SECTOR) == bytes(SECTOR)
            mock.errors.clear()
            assert verify() == DATA


def test_an_idle_client_flushes_and_shuns_another_image(tmp_path, mock):
    with served(tmp_path, mock.node("reconnect-delay=60")) as (server, disk):
        disk.write(0, DATA)
        server.wait_until(lambda: mock.stable[:len(DATA)] == DATA, "a flush")
        mock.errors[nbd_mock.FLUSH] = errno.EIO
        disk.write(100, DATA)
        right, mock.stable = mock.stable, bytearray(len(mock.stable))
        mock.crash()
        mock.errors.clear()
        mock.down = False
        read = disk.submit(blk.T_IN, 100, read=len(DATA))
        server.wait_for_log("other data at offset 0")
        assert not any(mock.content) and not read.done
        mock.stable = right
        mock.crash()
        mock.down = False
        assert read.result() == DATA


def test_an_export_may_end_inside_a_sector(tmp_path):
    with NbdMock(tmp_path / "odd", 1000) as mock, served(tmp_path, mock.node()) as (_, disk):
        mock.content[:] = DATA[:1000]
        assert disk.config("capacity") == 2 and disk.read(0, 1024) == DATA[:1000] + bytes(24)
        disk.write(1, DATA[:488] + bytes(24))
        assert disk.status_of(blk.T_OUT, 1, b"x" * SECTOR) == blk.S_IOERR
        assert mock.content == DATA[:512] + DATA[:488]


def test_a_server_that_talks_nonsense_fails_the_request(tmp_path, mock):
    with served(tmp_path, mock.node("reconnect-delay=1")) as (_, disk):
        mock.garbage = pattern("garbage", 64)
        assert disk.status_of(blk.T_IN, read=SECTOR) == blk.S_IOERR
        mock.garbage = None
        disk.check_io()


def test_verified_load_survives_kills_of_the_server(tmp_path):
    """qemu-nbd loses the qcow2 metadata that it has not flushed."""
    image = Qcow2(tmp_path / "disk.qcow2", size="8M")
    with contextlib.ExitStack() as stack:
        nbd = stack.enter_context(qemu_nbd(image.path, format="qcow2"))
        server = stack.enter_context(BlkServer(tmp_path, f"{nbd.node},reconnect-delay=60"))
        bench = stack.enter_context(Process("bench", "--json", "--rw", "randrw", "--overwrite",
                                            "--verify", "--warmup", 0, "--seconds", 600,
                                            server.socket))

        def writes():
            return sum(entry["stats"]["wr_operations"] for entry in server.qmp("query-blockstats"))

        for stop in (Process.kill, Process.kill, Process.stop, Process.kill, None):
            goal = writes() + 300
            bench.wait_until(lambda: writes() >= goal, "progress")
            if stop:
                stop(nbd)
                nbd = stack.enter_context(qemu_nbd(image.path, format="qcow2"))
        bench.send_signal(signal.SIGINT)
        assert bench.wait() == 0
        result = json.loads(bench.stdout)
        assert result["verified"] and not any(result["faults"].values())
        assert server.stop() == 0


@pytest.mark.parametrize("name", [
    "file=nbd:unix:{path}:exportname=a b",
    "file=nbd+unix:///a%20b?socket={path},format=raw,cache=none,aio=native",
    "driver=nbd,file=nbd+unix:///a%20b?socket={path}",
    "driver=nbd,server.type=unix,server.path={path},export=a b",
    "file.driver=nbd,file.server.type=unix,file.server.path={path},file.export=a b",
])
def test_drive_on_a_unix_socket(image, name):
    with qemu_nbd(image, "-x", "a b") as nbd, \
            BlkMachine(None, "-drive", "if=none,id=d0," + name.format(path=nbd.path)) as vm:
        vm.disk.start().write(0, DATA)
        assert vm.qmp("query-block")[0]["inserted"]["file"] == f"nbd+unix:///a b?socket={nbd.path}"
    assert image.read_bytes().startswith(DATA)


@pytest.mark.parametrize("name", ["nbd://127.0.0.1:{}/e", "nbd:127.0.0.1:{}:exportname=e"])
def test_drive_over_tcp(image, name):
    with socket.create_server(("127.0.0.1", 0)) as listener, Process(
            "--blockdev", f"file,node-name=e,filename={image}",
            "--nbd-server", f"addr.type=fd,addr.str={listener.fileno()}",
            "--export", "nbd,id=e,node-name=e,writable=on",
            program="qemu-storage-daemon", pass_fds=[listener.fileno()]):
        file = name.format(listener.getsockname()[1])
        with BlkMachine(None, "-drive", f"if=none,id=d0,file={file}") as vm:
            vm.disk.start().write(0, DATA)
    assert image.read_bytes().startswith(DATA)


def test_an_inherited_socket(tmp_path, image):
    with qemu_nbd(image) as nbd, nbd.connect(nbd.path) as sock, \
            served(tmp_path, f"nbd,server.type=fd,server.str={sock.fileno()}",
                   pass_fds=[sock.fileno()]) as (_, disk):
        disk.check_io()


def test_a_domain(tmp_path, mock):
    (tmp_path / "vm.xml").write_text(domain(
        f"""<disk type='network'><driver type='raw' cache='none' io='native'/>
            <source protocol='nbd'><host transport='unix' socket='{mock.path}'/>
            <reconnect delay='5'/></source><target dev='vda'/>
            <address type='pci' bus='0' slot='4'/></disk>""", boot=""))
    with Machine("-skip-unsupported", "-domain", tmp_path / "vm.xml") as vm:
        Blk(virtio_pci(vm)).start().write(0, DATA)
    assert mock.stable.startswith(DATA)


def test_opening(tmp_path, image):
    def refusal(node):
        return refused("--blockdev", f"{node},node-name=d")

    with qemu_nbd(image, "-r") as nbd:
        assert "read-only=on" in refusal(nbd.node)
        assert "--list" in refusal(f"{nbd.node},export=absent")
        with BlkMachine(None, "-blockdev", f"{nbd.node},node-name=d0,auto-read-only=on") as vm:
            assert vm.device.offered_features() & blk.F_RO
    assert "cannot connect" in refusal(nbd.node)
    late = tmp_path / "late.sock"
    with Process("--blockdev", f"nbd,node-name=d,server.type=unix,server.path={late},"
                 "open-timeout=30", "--pidfile", tmp_path / "pid") as server:
        time.sleep(0.3)
        with NbdMock(late) as mock:
            server.wait_until(lambda: mock.peers, "the connection")
            server.kill()


@pytest.mark.parametrize("option, words", [
    ("driver=nbd,server.type=unix,server.path=/absent,tls-hostname=h", "needs tls-creds"),
    ("driver=nbd", "server.type=unix"),
    ("driver=nbd,server.type=vsock", "inet, unix, fd"),
    ("driver=nbd,server.type=unix,server.host=h", "'host'"),
    ("driver=nbd,server.type=fd,server.str=9,reconnect-delay=1", "cannot connect again"),
    ("file=nbds://host/e", "'nbds'"),
    ("file=nbd:", "nbd://HOST"),
    ("file=nbd://", "nbd://HOST"),
    ("file=nbd+unix:///e", "socket=PATH"),
    ("file=nbd://host/e,file.export=f", "conflicts"),
    ("file=rbd:pool", "rbd:POOL"),
    ("file=rbd:pool/image:id", "rbd:POOL"),
    ("file=rbd:pool/image:rbd cache=true", "rbd_cache"),
    ("driver=rbd,pool=p,image=i,server=h", "must be a list"),
    ("driver=rbd,pool=p,image=i,auth-client-required.0=krb", "cephx"),
    ("driver=rbd,pool=p,image=i,encrypt.format=luks", "encrypt"),
])
def test_bad_options(option, words):
    assert words in refused("explain", "-drive", f"if=virtio,{option}").split(": ", 2)[2]


def test_the_libraries_are_loaded_only_on_use(tmp_path):
    with BlkServer(tmp_path, "null-co") as server, open(f"/proc/{server.pid}/maps") as maps:
        assert not [line for line in maps if re.search("libnbd|librbd|libgnutls", line)]
