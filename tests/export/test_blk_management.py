# SPDX-License-Identifier: GPL-2.0-or-later
"""Exports that come and go over QMP, their threads, and "virtlane serve"."""

import json
import os
import re
import shlex
import signal
from xml.etree import ElementTree

import pytest

from lib import blk
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, connected_disk, export_option, file_node, slow_node
from lib.blk_machine import both_layouts
from lib.memory import MIB
from lib.process import Process, refused, run, wait_until
from lib.storage import is_locked, new_image


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", 16 * MIB)


@pytest.fixture
def server(tmp_path):
    with BlkServer(tmp_path, slow_node(50)) as started:
        yield started


def export_arguments(name, node, path):
    return {"type": "vhost-user-blk", "id": name, "node-name": node, "writable": True,
            "addr": {"type": "unix", "path": str(path)}}


def exports(server):
    return {row.pop("id"): row for row in server.qmp("query-block-exports")}


def test_the_life_of_an_export(server, image, tmp_path):
    path = tmp_path / "new.sock"
    for lap in range(3):
        server.qmp("blockdev-add", {"driver": "file", "node-name": "n", "filename": str(image)})
        server.qmp("block-export-add", export_arguments("new", "n", path))
        assert exports(server)["new"] == {"type": "vhost-user-blk", "node-name": "n",
                                          "shutting-down": False, "connected": False}
        with connected_disk(path) as disk:
            disk.start(queues=2).check_io(lap)
            disk.transport.conn.hang_up()
        assert "use" in server.qmp.error("blockdev-del", {"node-name": "n"}).desc

        server.qmp("block-export-del", id="new", mode="hard")
        server.qmp.wait_event("BLOCK_EXPORT_DELETED", {"id": "new"})
        server.qmp("blockdev-del", {"node-name": "n"})
        assert set(exports(server)) == {"disk", "other"}
        assert not path.exists() and not is_locked(image)
        if lap == 0:
            descriptors = server.fd_count()
    assert server.fd_count() == descriptors


def test_deleting_an_export_that_is_in_use(server):
    with server.disk() as disk:
        request = disk.start().submit(blk.T_IN, read=SECTOR)
        disk.serial()
        assert "disk" in server.qmp.error("block-export-del", id="disk").desc
        server.qmp("block-export-del", id="disk", mode="hard")
        server.qmp.wait_event("BLOCK_EXPORT_DELETED", {"id": "disk"})
        disk.transport.conn.wait_closed()
        assert request.done and request.result() == bytes(SECTOR)
    server.qmp("block-export-del", id="other")


def test_a_failed_command_changes_nothing(server, tmp_path):
    path = tmp_path / "new.sock"
    server.qmp("blockdev-add", {"driver": "null-co", "node-name": "n"})
    before = exports(server), server.fd_count()
    for change, word in [({"id": "disk"}, "disk"), ({"node-name": "missing"}, "missing"),
                         ({"type": "floppy"}, "floppy"), ({"num-queues": 300}, "num-queues"),
                         ({"addr": {"type": "unix", "path": str(server.socket)}}, "disk.sock"),
                         ({"addr": {"type": "unix", "path": "/" + "x" * 200}}, "107"),
                         ({"addr": 5}, "addr"), ({"colour": "red"}, "colour")]:
        arguments = {**export_arguments("new", "n", path), **change}
        assert word in server.qmp.error("block-export-add", arguments).desc
    assert "missing" in server.qmp.error("block-export-del", id="missing").desc
    assert exports(server) == before[0] and not path.exists()
    server.wait_until(lambda: server.fd_count() == before[1], "the descriptors to be closed")
    server.qmp("blockdev-del", {"node-name": "n"})


def test_a_read_only_node_cannot_be_exported_writable(image, tmp_path):
    assert "read-only" in refused("--blockdev", file_node(image, "node-name=disk,read-only=on"),
                                  *export_option("disk", tmp_path / "disk.sock"))


def test_quit_with_a_frontend(server):
    with server.disk() as disk:
        disk.start()
        server.qmp("quit")
        assert server.wait() == 0


def test_daemonize_returns_when_the_export_is_ready(image, tmp_path):
    path, pidfile = tmp_path / "disk.sock", tmp_path / "pid"
    run("--daemonize", "--pidfile", pidfile, "--blockdev", file_node(image, "node-name=disk"),
        *export_option("disk", path))
    try:
        with connected_disk(path) as disk:
            disk.start().check_io()
    finally:
        os.kill(int(pidfile.read_text()), signal.SIGTERM)
    wait_until(lambda: not pidfile.exists() and not is_locked(image), "the daemon to exit")


@pytest.mark.tsan
@both_layouts
@pytest.mark.field
def test_one_disk_on_several_iothreads(tmp_path, image, packed):
    threads = [word for name in "abc" for word in ("--object", f"iothread,id={name}")]
    spread = "iothread.0=a,iothread.1=b,iothread.2=c"
    with BlkServer(tmp_path, file_node(image), *threads, export=spread) as server:
        def run_times():
            def run_time(thread):
                with open(f"/proc/{server.pid}/task/{thread['thread-id']}/schedstat") as stat:
                    return int(stat.read().split()[0])
            return [run_time(thread) for thread in server.qmp("query-iothreads")
                    if thread["id"] in ("a", "b", "c")]

        before = run_times()
        with Process("bench", "--rw", "randrw", "--overwrite", "--verify", "--json", "--queues", 6,
                     "--threads", 2, "--warmup", 0, "--seconds", 0.5, *["--packed"] * packed,
                     server.socket) as load:
            while load.running:
                server.qmp("query-blockstats")
                server.qmp("block_resize", {"node-name": "disk", "size": 16 * MIB})
            assert load.wait() == 0, load.stdout + load.stderr
        assert json.loads(load.stdout)["verified"]
        work = [after - earlier for earlier, after in zip(before, run_times())]
        assert len(work) == 3 and min(work) > max(work) / 10


def advice(server):
    """What "serve" prints: the words of the QEMU options, and the libvirt elements."""
    text = server.wait_until(lambda: "</disk>" in server.stdout and server.stdout, "the advice")
    options = [line.strip().rstrip("\\") for line in text.splitlines() if line.strip()[:1] == "-"]
    elements = re.findall(r"<memoryBacking>.*?</memoryBacking>|<disk .*?</disk>", text, re.S)
    return shlex.split(" ".join(options)), [ElementTree.fromstring(xml) for xml in elements]


def test_serve_prints_what_to_paste(tmp_path):
    image = new_image(tmp_path / "disk.raw", data=pattern(0, SECTOR))
    path = tmp_path / "a b,c&<'.sock"
    with Process("serve", "--socket", path, image) as server:
        words, (backing, element) = advice(server)
        assert any("memory-backend-memfd" in word and "share=on" in word for word in words)
        assert any(word.startswith("vhost-user-blk-pci") for word in words)
        assert any(f"path={str(path).replace(',', ',,')}" in word for word in words)
        assert backing.find("access").get("mode") == "shared"
        assert (element.get("type"), element.find("source").get("path")) == ("vhostuser", str(path))
        with connected_disk(path) as disk:
            assert disk.start(queues=8).read(0, SECTOR) == pattern(0, SECTOR)
            disk.check_io()
        assert server.stop() == 0
    assert not path.exists()


def test_serve_several_images(tmp_path):
    names = ["one.raw", "two,2.raw"]
    for name in names:
        new_image(tmp_path / name, data=pattern(name, SECTOR))
    with Process("serve", *names, cwd=tmp_path) as server:
        _, (_, *elements) = advice(server)
        for name, element in zip(names, elements, strict=True):
            with connected_disk(element.find("source").get("path")) as disk:
                assert disk.start().read(0, SECTOR) == pattern(name, SECTOR)


def test_serve_refuses_bad_arguments(tmp_path, image):
    assert "IMAGE" in refused("serve").upper()
    assert "missing.raw" in refused("serve", image, tmp_path / "missing.raw")
    assert "--socket" in refused("serve", "--sockt", "x", image)
    assert [entry.name for entry in tmp_path.iterdir()] == [image.name]
