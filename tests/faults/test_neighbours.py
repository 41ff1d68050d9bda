# No disk harms another.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Greedy guests and peers, beside one that asks for little."""

import contextlib
import os
import resource
import shutil
import socket
import struct
import tempfile
from pathlib import Path

import nbd
import pytest

from lib import blk, ring, vhost_user
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, connected_disk, export_option, file_node
from lib.deployment import Deployment, deployments
from lib.memory import KIB, MIB, PAGE
from lib.nbd_mock import NbdMock
from lib.process import VIRTLANE, Process, capped, is_sanitized, run
from lib.qcow2 import CLUSTER, Qcow2
from lib.storage import new_image


def workers(process):
    names = []
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text().strip())
    return names.count("block-worker")


def stalled_disks(stack, directory, count):
    """The options for qcow2 images whose storage does not answer, and the mocks of that."""
    options, mocks = [], []
    empty = Qcow2(directory / "empty.qcow2", size="64M").path.read_bytes()
    for number in range(count):
        mocks.append(stack.enter_context(NbdMock(directory / f"nbd{number}", 16 * MIB)))
        mocks[-1].content[:len(empty)] = empty
        mocks[-1].path.chmod(0o777)
        options += ["--blockdev", f"qcow2,node-name=d{number},file.driver=nbd,"
                    f"file.server.type=unix,file.server.path={mocks[-1].path}",
                    *export_option(f"d{number}", directory / f"s{number}")]
    return options, mocks


def flood(stack, path):
    disk = stack.enter_context(connected_disk(path)).start()
    return [disk.submit(blk.T_OUT, number * CLUSTER // SECTOR, bytes(SECTOR), indirect=True)
            for number in range(100)]


def test_stalled_images_share_a_budget_of_threads(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    with contextlib.ExitStack() as stack:
        options, mocks = stalled_disks(stack, tmp_path, 6)
        server = stack.enter_context(BlkServer(tmp_path, image.node(), *options))
        for mock in mocks:
            mock.stall()
        requests = [request for n in range(6) for request in flood(stack, tmp_path / f"s{n}")]
        server.wait_until(lambda: workers(server) > 90, "the budget to be used")
        server.check_disk_works()
        assert workers(server) < 110
        for mock in mocks:
            mock.wake()
        for request in requests:
            request.result()
        server.wait_until(lambda: not workers(server), "the threads to end")


def test_a_request_that_finds_no_thread_waits():
    if os.geteuid() or is_sanitized():
        pytest.skip("it takes root to become a user with a limit, and a sanitizer has threads too")
    user = 60000 + os.getpid() % 5000
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options, (mock,) = stalled_disks(stack, directory, 1)
        image = Qcow2(directory / "disk.qcow2")
        for path in (directory, image.path):
            os.chown(path, user, user)
        server = stack.enter_context(BlkServer(
            directory, image.node(), *options, program=shutil.copy(VIRTLANE, directory), user=user,
            env={"VIRTLANE_STATE_DIR": str(directory)},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NPROC, (32, 32))))
        disk = stack.enter_context(server.disk()).start(queues=16)
        mock.stall()
        requests = flood(stack, directory / "s0")
        server.wait_for_log("requests wait for one")
        disk.check_io()
        mock.wake()
        for request in requests:
            request.result()


def test_a_busy_overlay_fits_the_cap_on_memory(tmp_path):
    new_image(tmp_path / "base", 64 * MIB, b"x" * 64 * MIB)
    image = Qcow2(tmp_path / "disk.qcow2", "-F", "raw", "-b", "base", size=None)
    with BlkServer(tmp_path, image.node(), **capped()) as server:
        run("bench", "--rw", "randwrite", "--overwrite", "--seconds", 0.3, server.socket)


def test_huge_reads_take_turns_with_another_disk(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2", size="4G")
    with BlkServer(tmp_path, image.node(), "--object", "iothread,id=one", export="iothread=one",
                   other="iothread=one") as server, \
            server.disk() as disk, connected_disk(server.other_socket) as other:
        memory, queue = disk.start().transport.memory, disk.transport.rings[0]
        other.start()
        data = ring.Buffer(memory.alloc(4 * MIB), 4 * MIB, True)
        for _ in range(16):
            queue.add([ring.Buffer(memory.put(blk.header(blk.T_IN)), 16), *[data] * 120,
                       ring.Buffer(memory.alloc(1), 1, True)], indirect=True)
        queue.notify()
        for _ in range(5):
            other.read(0, SECTOR)
        assert queue.device_idx() < 16
        server.kill()


def test_a_large_request_is_the_sum_of_its_pieces(tmp_path):
    data = pattern(3, 5 * MIB)
    with BlkServer(tmp_path, Qcow2(tmp_path / "d.qcow2", size="8M").node()) as server, \
            server.disk() as disk:
        disk.start().write(3, data, layout=([16, 1000, 3 * MIB, 2 * MIB - 1000], [1]))
        assert disk.read(0, 6 * MIB) == (bytes(3 * SECTOR) + data).ljust(6 * MIB, b"\0")
        stats = server.qmp("query-blockstats")[0]["stats"]
        assert (stats["wr_operations"], stats["wr_bytes"]) == (1, len(data))


# ---- Limits

def throttled(image, rate):
    return (f"throttle,throttle-group=g,file.driver=file,file.filename={image}",
            "--object", f"throttle-group,id=g,limits.bps-total={rate}")


def written(d):
    return d.qmp("query-blockstats")[0]["stats"]["wr_bytes"]


@deployments()
def test_a_reset_gets_no_request_past_a_limit(tmp_path, name):
    image = new_image(tmp_path / "disk.raw")
    with Deployment(name, tmp_path, *throttled(image, 4 * KIB)) as d:
        for _ in range(5):
            d.start(queues=1)
            for number in range(8):
                d.submit(number * 2, pattern(number, KIB))
            d.flush()
        d.start(queues=1)
        assert written(d) < 20 * KIB
        assert not d.qmp("query-blockstats")[0]["stats"]["failed_wr_operations"]


@deployments()
def test_throttled_requests_outlast_a_pause(tmp_path, name):
    image = new_image(tmp_path / "disk.raw")
    with Deployment(name, tmp_path, *throttled(image, KIB)) as d:
        d.start(queues=2)
        writes = [d.submit(n * 128, pattern(n, CLUSTER), queue=n % 2) for n in range(8)]
        d.flush()
        d.pause_and_resume()
        assert written(d) <= CLUSTER
        d.qmp("block_set_io_throttle", id="lun" if d.is_scsi and d.place == "machine" else "disk")
        assert not any(map(d.failed, writes)) and not d.stray_completions()
    assert image.read_bytes()[:8 * CLUSTER] == b"".join(pattern(n, CLUSTER) for n in range(8))


def test_the_reset_of_one_queue_spares_the_others(tmp_path):
    image = new_image(tmp_path / "disk.raw")
    with Deployment("machine-blk-split", tmp_path, *throttled(image, 256 * KIB)) as d:
        d.start(queues=2)
        kept = [d.submit(n * 128, pattern(n, CLUSTER), queue=0) for n in range(3)]
        for _ in range(20):
            d.submit(4096, bytes(CLUSTER), queue=1)
        d.flush()
        d.transport.reset_queue(1)
        assert not any(map(d.failed, kept)) and written(d) < 10 * CLUSTER


def test_throttled_requests_outlast_a_pause_with_no_inflight_region(tmp_path):
    image = new_image(tmp_path / "disk.raw")
    protocol = vhost_user.USUAL_PROTOCOL & ~vhost_user.P_INFLIGHT_SHMFD
    with BlkServer(tmp_path, *throttled(image, KIB)) as server, \
            server.disk(protocol=protocol) as disk:
        writes = [disk.start().submit(blk.T_OUT, 0, bytes(CLUSTER))]
        writes += [disk.submit(blk.T_OUT, n * 128, pattern(n, CLUSTER)) for n in range(1, 4)]
        disk.flush()
        disk.transport.pause()
        assert not writes[-1].done
        disk.transport.resume()
        server.qmp("block_set_io_throttle", id="disk")
        for write in writes:
            write.result()
        assert disk.read(3 * 128, CLUSTER) == pattern(3, CLUSTER)


# ---- Memory

@pytest.mark.parametrize("command", [0, 1], ids=["unread-replies", "unfinished-writes"])
def test_nbd_clients_cannot_claim_all_memory(tmp_path, command):
    path = tmp_path / "nbd.sock"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Process(
            "--blockdev", "null-co,node-name=d,read-zeroes=on", "--nbd-server",
            f"addr.type=unix,addr.path={path}", "--export", "nbd,id=d,node-name=d,writable=on",
            **capped()))
        server.wait_for_socket(path)

        def connect():
            handle = nbd.NBD()
            handle.connect_uri(f"nbd+unix:///d?socket={path}")
            return handle

        handles = [connect() for _ in range(24)]
        for handle in handles:
            with socket.socket(fileno=os.dup(handle.aio_get_fd())) as sock:
                sock.sendall(struct.pack(">IHHQQI", 0x25609513, 0, command, 0, 0, 32 * MIB - PAGE)
                             * (2 - command))
        modest = connect()
        assert modest.pread(MIB, 0) == bytes(MIB)
        server.wait_for_log("sat for 5 s on memory")
        del handles, handle
        assert modest.pread(32 * MIB, 0) == bytes(32 * MIB)


@pytest.mark.parametrize("size, frontends", [(PAGE, 40), (8 << 40, 4)], ids=["count", "addresses"])
def test_frontends_cannot_claim_all_mappings(tmp_path, size, frontends):
    if size > PAGE and is_sanitized():
        pytest.skip("a sanitizer leaves too few addresses")
    options = [word for n in range(frontends) for word in (
        "--blockdev", f"null-co,node-name=n{n}", *export_option(f"n{n}", tmp_path / f"s{n}"))]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(BlkServer(tmp_path, file_node(new_image(tmp_path / "d")),
                                               *options))
        file = os.memfd_create("greedy")
        stack.callback(os.close, file)
        os.ftruncate(file, size)
        for number in range(frontends):
            conn = stack.enter_context(vhost_user.Frontend(tmp_path / f"s{number}")).conn
            with contextlib.suppress(AssertionError, OSError):
                for slot in range(509 if size == PAGE else 5):
                    conn.set(vhost_user.Msg.ADD_MEM_REG,
                             struct.pack("<5Q", 0, slot * size, size, slot * size, 0), [file])
        server.wait_for_log("dropping the frontend: .*others")
        server.check_disk_works()
