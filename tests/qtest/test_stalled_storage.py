# SPDX-License-Identifier: GPL-2.0-or-later
"""Storage that does not answer holds up whoever needs it, and as little else as can be."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import nbd
import pytest

from lib import blk
from lib.blk import SECTOR, Blk, pattern
from lib.blk_export import BlkServer, connected_disk, export_option
from lib.blk_machine import null_node
from lib.deployment import Deployment, deployments
from lib.memory import MIB, PAGE
from lib.migration import expect_completed, move_drivers
from lib.mmio import Mmio
from lib.nbd_mock import NbdMock
from lib.qcow2 import Qcow2
from lib.qtest import Machine
from lib.wait import readable

pytestmark = pytest.mark.field

DATA = pattern(0, PAGE)


@pytest.fixture
def mock(tmp_path):
    with NbdMock(tmp_path / "nbd", 4 * MIB) as server:
        yield server


def stall_a_read(mock, d):
    mock.stall()
    request = d.submit(0, read=PAGE, queue=1)
    mock.wait_until_stalled()
    return request


@contextlib.contextmanager
def waiting(mock, action):
    """`action` begins before the block, and ends only when the storage wakes up after it."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(action)
        try:
            wait([future], timeout=0.1)
            yield
            assert not future.done(), future.result()
        finally:
            mock.wake()
        future.result()


QUERY_ARGUMENTS = {"query-cpu-model-expansion": {"type": "static", "model": {"name": "qemu64"}}}


def check_queries(monitor):
    names = [command["name"] for command in monitor("query-commands")]
    for name in names:
        if name == "query-balloon" or name.startswith("query-cpu"):
            monitor.send(name, QUERY_ARGUMENTS.get(name))
            assert monitor.reply()  # a refusal, where there is no balloon or no machine
        elif name.startswith("query-"):
            monitor(name)


def check_all_else_works(monitor, path):
    check_queries(monitor)
    monitor("blockdev-add", {"driver": "null-co", "node-name": "new", "read-zeroes": True})
    monitor("block-export-add", {"node-name": "new"}, type="vhost-user-blk", id="new",
            addr={"type": "unix", "path": str(path)})
    with connected_disk(path) as disk:
        assert disk.start().read(0, PAGE) == bytes(PAGE)


@pytest.mark.parametrize("name", ["machine-scsi-legacy", *(
    f"{place}-{device}" for place in ("machine", "frontend", "export")
    for device in ("blk-split", "scsi-packed"))])
@pytest.mark.tsan
def test_a_reset_waits_alone(tmp_path, mock, name):
    with Deployment(name, tmp_path, mock.node(), pci="backend-timeout-ms=60000" * (
            name.startswith("frontend"))) as d:
        request = stall_a_read(mock, d.start())
        buffer = (request.exchange if d.is_scsi else request).in_addr
        with waiting(mock, d.transport.reset):
            check_all_else_works(d.monitor(), tmp_path / "new")
            if d.vm:
                check_queries(d.vm.qmp)
        d.transport.memory.fill(buffer, PAGE, 0xee)
        d.start().unit.check_io()
        assert d.transport.memory.read(buffer, PAGE) == b"\xee" * PAGE
        assert not d.stray_completions()


def test_a_reset_on_mmio_waits_alone(tmp_path, mock):
    with Machine("-blockdev", mock.node("node-name=d0"),
                 "-device", "virtio-blk-device,drive=d0") as vm:
        disk = Blk(Mmio(vm)).start()
        mock.stall()
        disk.submit(blk.T_IN, read=PAGE)
        mock.wait_until_stalled()
        with waiting(mock, disk.transport.reset):
            check_all_else_works(vm.qmp, tmp_path / "new")
        disk.start().check_io()


@pytest.mark.parametrize("command", ["stop", "system_reset"])
@deployments(["machine"])
@pytest.mark.tsan
def test_a_command_overtakes_a_reset_that_waits(tmp_path, mock, name, command):
    with Deployment(name, tmp_path, mock.node()) as d:
        stall_a_read(mock, d.start())
        with waiting(mock, lambda: setattr(d.transport, "status", 0)):
            d.qmp.send(command)
            check_queries(d.monitor())
        assert d.qmp.reply() == {"return": {}}
        d.qmp("cont")
        d.probe()
        d.start().unit.check_io()


@deployments(["machine"])
def test_a_migration_overtakes_a_reset_that_waits(tmp_path, mock, name):
    uri = f"file:{tmp_path}/state"
    with Deployment(name, tmp_path / "a", mock.node()) as d:
        d.start().unit.write(8, DATA)
        stall_a_read(mock, d)
        with waiting(mock, lambda: setattr(d.transport, "status", 0)):
            d.qmp("migrate", uri=uri)
            check_queries(d.qmp)
            assert d.qmp("query-migrate")["status"] == "setup"
        expect_completed(d.vm)
        there = d.enter_context(
            Deployment(name, tmp_path / "b", mock.node(), machine=["-incoming", uri]))
        expect_completed(there.vm)
        there.qmp("cont")
        move_drivers(d.vm, there.vm)
        assert d.start().unit.read(8, PAGE) == DATA


@pytest.mark.tsan
def test_scsi_disks_come_and_go_during_a_reset_that_waits(tmp_path, mock):
    with Deployment("machine-scsi-packed", tmp_path, mock.node(), *null_node("n")) as d:
        d.start().driver.offer_events()
        stall_a_read(mock, d)
        with waiting(mock, d.transport.reset):
            d.qmp("device_del", id="lun")
            d.qmp("device_add", driver="scsi-hd", drive="n", lun=1)
            check_queries(d.qmp)
        d.qmp.wait_event("DEVICE_DELETED", {"device": "lun"})
        d.driver.start(4, packed=True)
        assert d.driver.unit(0, 1).settle().read(0, PAGE, queue=1) == bytes(PAGE)


def test_a_scsi_disk_leaves_when_its_storage_answers(tmp_path, mock):
    with Deployment("machine-scsi-split", tmp_path, mock.node(), *null_node("n"), machine=[
            "-device", "scsi-hd,drive=n,scsi-id=1"]) as d:
        stall_a_read(mock, d.start())
        d.qmp("device_del", id="lun")
        check_all_else_works(d.qmp, tmp_path / "new")
        assert d.driver.unit(1).settle().read(0, PAGE, queue=1) == bytes(PAGE)
        assert "DEVICE_DELETED" not in d.qmp.event_names()
        mock.wake()
        d.qmp.wait_event("DEVICE_DELETED", {"device": "lun"})


WAITERS = {
    "stop": ("machine-blk-split", lambda d: d.qmp("stop")),
    "system_reset": ("machine-scsi-packed", lambda d: d.qmp("system_reset")),
    "eject-blk": ("machine-blk-packed", Deployment.eject),
    "eject-scsi": ("machine-scsi-split", Deployment.eject),
    "block_resize": ("export-blk-split", lambda d: d.qmp(
        "block_resize", {"node-name": "d0", "size": 4 * MIB})),
    "deactivate": ("export-blk-packed", lambda d: d.qmp(
        "blockdev-set-active", {"node-name": "d0", "active": False})),
    "block-export-del": ("export-scsi-split", lambda d: d.qmp(
        "block-export-del", id="disk", mode="hard")),
    "throttle": ("export-blk-split", lambda d: d.qmp(
        "block_set_io_throttle", id="disk", iops=9, iops_rd=0, iops_wr=0, bps=0, bps_rd=0,
        bps_wr=0)),
    "snapshot": ("export-blk-split", lambda d: d.qmp("blockdev-snapshot-sync", {
        "node-name": "d0", "snapshot-file": f"{os.environ['VIRTLANE_STATE_DIR']}/top"})),
    "bitmap": ("machine-blk-split", lambda d: d.qmp("block-dirty-bitmap-add", node="d0", name="b")),
}


@pytest.mark.parametrize("waiter", WAITERS)
@pytest.mark.tsan
def test_queries_and_other_disks_go_on(tmp_path, mock, waiter):
    name, action = WAITERS[waiter]
    with Deployment(name, tmp_path, mock.node(), *null_node("other"),
                    *export_option("other", tmp_path / "other")) as d, \
            connected_disk(tmp_path / "other") as other:
        other.start().read(0, PAGE)
        stall_a_read(mock, d.start())
        with waiting(mock, lambda: action(d)):
            check_all_else_works(d.monitor(), tmp_path / "new")
            assert other.read(0, PAGE) == bytes(PAGE)


@pytest.mark.parametrize("cause", ["lock", "server", "header"])
@pytest.mark.tsan
def test_all_else_goes_on_while_an_open_waits(tmp_path, mock, cause):
    image = Qcow2(tmp_path / "image")
    remote = {"driver": "nbd", "server": {"type": "unix", "path": str(mock.path)}}
    node = {"lock": {"driver": "qcow2", "file": {"driver": "file", "filename": str(image.path)}},
            "server": {**remote, "open-timeout": 60},
            "header": {"driver": "qcow2", "file": remote}}[cause]
    data = image.path.read_bytes()
    mock.content[:len(data)] = data
    mock.down = cause == "server"
    mock.stall()
    with Deployment("machine-blk-split", tmp_path, image.node() if cause == "lock" else "null-co") \
            as d:
        d.qmp.send("blockdev-add", {**node, "node-name": "late"})
        check_all_else_works(d.monitor(), tmp_path / "new")
        d.start().unit.read(0, PAGE)
        assert not readable([d.qmp.sock], 0) or cause == "lock"
        mock.down = False
        mock.wake()
        assert ("error" in d.qmp.reply()) == (cause == "lock")


@pytest.mark.tsan
def test_queries_go_on_while_qcow2_rewrites_its_header(tmp_path, mock):
    data = Qcow2(tmp_path / "image").path.read_bytes()
    mock.content[:len(data)] = data
    node = f"qcow2,file.driver=nbd,file.server.type=unix,file.server.path={mock.path}"
    with Deployment("export-blk-split", tmp_path, node) as d:
        mock.stall(offset=0)
        with waiting(mock, lambda: d.qmp("block_resize", {"node-name": "d0", "size": 8 * MIB})):
            mock.wait_until_stalled()
            check_queries(d.monitor())


def test_queries_go_on_while_an_nbd_client_is_dropped(tmp_path, mock):
    with Deployment("export-blk-split", tmp_path, "null-co", "--blockdev", mock.node("node-name=n"),
                    "--nbd-server", f"addr.type=unix,addr.path={tmp_path}/out",
                    "--export", "nbd,id=n,node-name=n") as d:
        client = nbd.NBD()
        client.connect_uri(f"nbd+unix:///n?socket={tmp_path}/out")
        mock.stall()
        client.aio_pread(nbd.Buffer(SECTOR), 0)
        mock.wait_until_stalled()
        with waiting(mock, lambda: d.qmp("block-export-del", id="n", mode="hard")):
            check_queries(d.monitor())


@pytest.mark.parametrize("name, busy, end", [
    ("machine-blk-split", "system_reset", "quit"), ("export-blk-packed", None, "signal"),
    pytest.param("machine-scsi-packed", "stop", "signal", marks=pytest.mark.full),
    pytest.param("export-scsi-split", "read", "quit", marks=pytest.mark.full)])
def test_a_quit_gives_up_aloud(tmp_path, mock, name, busy, end):
    with Deployment(name, tmp_path, mock.node(), "--quit-timeout", 1) as d:
        d.start().unit.write(0, DATA)
        if busy:
            stall_a_read(mock, d)
        else:
            mock.stall()  # only the last flush meets it
        if busy in ("system_reset", "stop"):
            d.qmp.send(busy)
        if end == "quit":
            d.monitor().send("quit")
        else:
            d.server.send_signal(signal.SIGTERM)
        assert d.server.wait() == 1
        assert "not finished within 1 s (-quit-timeout)" in d.server.stderr


@pytest.mark.parametrize("timeout", [0, 600])
def test_a_quit_is_clean_if_the_storage_answers_in_time(tmp_path, mock, timeout):
    with Deployment("machine-blk-split", tmp_path, mock.node(), "--quit-timeout", timeout) as d:
        d.start().unit.write(0, DATA)
        stall_a_read(mock, d)
        d.qmp("quit")
        with waiting(mock, d.server.wait):
            pass
        assert d.server.wait() == 0 and mock.stable.startswith(DATA)


def test_request_timeout_fails_what_a_hung_server_holds(tmp_path, mock):
    with BlkServer(tmp_path, mock.node("request-timeout=1")) as server, server.disk() as disk:
        disk.start()
        mock.stall()
        assert disk.status_of(blk.T_IN, read=PAGE) == blk.S_IOERR
        assert "no answer within 1 s (request-timeout)" in server.stderr
        mock.wake()
        server.wait_until(lambda: disk.status_of(blk.T_IN, read=PAGE) == blk.S_OK, "a good read")


def test_request_timeout_repeats_a_request_within_the_delay(tmp_path, mock):
    mock.content[:PAGE] = DATA
    with BlkServer(tmp_path, mock.node("request-timeout=1,reconnect-delay=60")) as server, \
            server.disk() as disk:
        mock.stall()
        request = disk.start().submit(blk.T_IN, read=PAGE)
        server.wait_for_log("connected again")
        mock.wake()
        assert request.result() == DATA
