# SPDX-License-Identifier: GPL-2.0-or-later
"""A guest that starts gets the file that has the name, and one that runs never gets another."""

import contextlib
import os
import shutil

import pytest

from lib.backup import SIZE, Image, ToolServer, content, each_format, read_all, refusal, served
from lib.blk import SECTOR, T_IN
from lib.blk_export import BlkServer, connected_disk, export_option, file_node
from lib.memory import MIB
from lib.process import Process, refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.service_manager import ServiceManager
from lib.storage import is_locked, new_image

pytestmark = pytest.mark.tsan

standby_or_not = pytest.mark.parametrize("options", ["", "active=off"])


@contextlib.contextmanager
def guest(path):
    """One that shuts down in the end."""
    with connected_disk(path) as disk:
        yield disk.start()
        disk.transport.pause()
        disk.transport.conn.hang_up()


def first_byte(path):
    with guest(path) as disk:
        return disk.read(0, SECTOR)[:1]


def replace(path, byte, fmt="raw", size=SIZE):
    """Another file takes the name."""
    raw, new = path.with_name("raw"), path.with_name("new")
    raw.write_bytes(byte * size)
    qemu_img("convert", "-f", "raw", "-O", fmt, raw, new)
    new.rename(path)


def hangs_up(path):
    with pytest.raises(ConnectionError), connected_disk(path):
        pass
    return True


@each_format
@standby_or_not
def test_a_guest_that_starts_gets_the_name(tmp_path, fmt, options):
    """With no monitor, so that the sandbox lets the server open nothing itself."""
    image, socket, old = Image(tmp_path, fmt), tmp_path / "s", tmp_path / "old"
    with Process("--blockdev", image.node(f"node-name=disk,{options}"),
                 *export_option("disk", socket)) as server:
        server.wait_for_socket(socket)
        assert first_byte(socket) == image.data[:1]
        image.path.rename(old)
        assert hangs_up(socket) and "No such file" in server.stderr
        replace(image.path, b"R", image.fmt, 2 * SIZE)
        with connected_disk(socket) as disk:
            assert disk.start().config("capacity") * SECTOR == 2 * SIZE
            disk.write(1, b"w" * SECTOR)
            assert is_locked(image.path) and not is_locked(old)
    assert image.content()[:2 * SECTOR] == b"R" * SECTOR + b"w" * SECTOR
    assert content(old, image.fmt) == image.data
    image.check()


@standby_or_not
def test_the_header_decides_at_each_start(tmp_path, options):
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * SIZE)
    (tmp_path / "key").write_text("secret")
    top = Qcow2(tmp_path / "top", "-F", "raw", "-b", "a")

    def restore(*backing):
        Qcow2(tmp_path / "restored", *backing).path.rename(top.path)

    with BlkServer(tmp_path, top.node(options)) as server:
        assert first_byte(server.socket) == b"a"
        replace(tmp_path / "a", b"A")
        assert first_byte(server.socket) == b"A"
        restore("-F", "raw", "-b", "key")
        assert hangs_up(server.socket) and "no disk image" in server.stderr
        assert "backing" in server.qmp.error(
            "blockdev-set-active", {"node-name": "disk", "active": True}).desc
        for backing, byte in (["-F", "raw", "-b", "b"], b"b"), ([], b"\0"):
            restore(*backing)
            assert first_byte(server.socket) == byte
        if options:
            qemu_img("rebase", "-u", "-F", "raw", "-b", "a", top.path)
            assert first_byte(server.socket) == b"A"


@standby_or_not
@pytest.mark.parametrize("swapped", ["top", "base", "options"])
def test_a_running_guest_waits_for_its_own_file(tmp_path, options, swapped):
    base, aside = tmp_path / "base", tmp_path / "aside"
    base.write_bytes(b"a" * SIZE)
    top = Qcow2(tmp_path / "top", "-F", "raw", "-b", base)
    victim = base if swapped == "base" else top.path
    with BlkServer(tmp_path, top.node(options)) as server, server.disk() as disk:
        disk.start().write(1, b"w" * SECTOR)
        victim.rename(aside)
        if swapped == "options":
            top.path = victim = tmp_path / "other"
        replace(victim, b"S", "raw" if swapped == "base" else "qcow2")
        assert disk.read(0, 2 * SECTOR) == b"a" * SECTOR + b"w" * SECTOR
        server.kill()
    with BlkServer(tmp_path, top.node(options)) as server, server.disk() as disk:
        request = disk.start().submit(T_IN, read=SECTOR)
        server.wait_until(lambda: f"'{victim}' is not the file" in server.stderr)
        aside.rename(victim)
        request.wait()
        assert disk.read(0, 2 * SECTOR) == b"a" * SECTOR + b"w" * SECTOR


def test_an_exact_copy_takes_the_users_word(tmp_path):
    image = Image(tmp_path)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start().read(0, SECTOR)
        server.stop()
    os.rename(shutil.copy(image.path, tmp_path / "copy"), image.path)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start()
        server.wait_until(lambda: "run: truncate" in server.stderr)
        run("-c", server.stderr.partition("run: ")[2].splitlines()[0], program="sh")
        assert read_all(disk) == image.data


@standby_or_not
@pytest.mark.parametrize("verb", ["move", "snapshot"])
def test_after_a_switch_the_name_is_the_new_images(tmp_path, options, verb):
    image, new = Image(tmp_path), tmp_path / "new.qcow2"
    with ToolServer(tmp_path, image.node(options)) as server:
        with guest(server.socket):
            server.tool("disk", verb, new)
        replace(new, b"\0", "qcow2")
        with server.disk() as disk:
            assert not any(read_all(disk.start()))
            server.kill()
    with ToolServer(tmp_path, image.node(options)) as server, guest(server.socket) as disk:
        assert not any(read_all(disk))
        server.tool("disk", "snapshot", tmp_path / "newer")
        disk.write(0, b"n" * SECTOR)
    with BlkServer(tmp_path, image.node(options)) as server:
        assert first_byte(server.socket) == b"n"
    if verb == "move":
        replace(image.path, b"o")
        assert "replaced" in refusal(tmp_path, image.node())


def test_a_backup_of_an_idle_disk_copies_the_file_that_has_the_name(tmp_path):
    image = Image(tmp_path)
    with ToolServer(tmp_path, image.node("active=off")) as server:
        server.back_up(tmp_path / "store")
        replace(image.path, b"R")
        path, why = server.back_up(tmp_path / "store")
        assert why and content(path) == b"R" * SIZE


def test_another_exports_file_is_not_changed_under_it(tmp_path):
    image = Image(tmp_path)
    second = f"vhost-user-blk,id=two,node-name=disk,addr.type=unix,addr.path={tmp_path}/two"
    with BlkServer(tmp_path, image.node(), "--export", f"{second},share-rw=on",
                   export="share-rw=on") as server, guest(tmp_path / "two") as disk:
        replace(image.path, b"R")
        assert hangs_up(server.socket) and "another export" in server.stderr
        assert read_all(disk) == image.data


def test_each_announcement_admits_one_process(tmp_path):
    announcement = tmp_path / "guest"
    with BlkServer(tmp_path, file_node(new_image(tmp_path / "disk.raw")),
                   export=f"announce={announcement}") as server:
        bench = ["bench", "--seconds=0.01", "--warmup=0", server.socket]
        assert hangs_up(server.socket) and "has not announced" in server.stderr
        announcement.touch()
        run(*bench)
        refused(*bench)
        os.utime(announcement, (1, 1))
        assert first_byte(server.socket) == first_byte(server.socket)


def test_each_disk_starts_or_fails_alone(tmp_path):
    image = tmp_path / "missing.raw"
    with ServiceManager(tmp_path / "notify") as manager, \
            ToolServer(tmp_path, "raw,file=f", "--keep-going", "--blockdev",
                       file_node(image, "node-name=f"), **manager.options()) as server:
        def errors():
            return [export.get("error") for export in server.qmp("query-block-exports")]

        assert first_byte(server.other_socket) == b"\0" and hangs_up(server.socket)
        assert str(image) in errors()[1] and "disk is not served" in manager.state("STATUS")
        assert "--disk" in refused("backup", "--qmp", server.tool_socket, "--to", tmp_path / "b")
        image.write_bytes(b"x" * MIB)
        assert first_byte(server.socket) == b"x"
        assert errors() == [None, None] and manager.state("STATUS") == ""
        assert manager.state("READY") == "1"
    assert not server.socket.exists()


def test_a_disk_that_never_started_can_be_removed(tmp_path):
    with BlkServer(tmp_path, file_node(tmp_path / "missing"), "--keep-going") as server:
        server.qmp("block-export-del", id="disk")
        assert len(server.qmp("query-block-exports")) == 1 and not server.socket.exists()
    assert "colour" in refused("--keep-going", "--blockdev", "null-co,node-name=n,colour=red")


def test_a_size_that_was_missed_is_told_at_the_next_ring_start(tmp_path):
    with BlkServer(tmp_path, file_node(new_image(tmp_path / "disk.raw"))) as server, \
            server.disk() as disk:
        frontend = disk.start().transport
        frontend.pause()
        server.qmp("block_resize", {"node-name": "disk", "size": 64 * MIB})
        frontend.wait_config_interrupt()  # which a paused QEMU drops
        frontend.resume()
        frontend.wait_config_interrupt()
        assert disk.config("capacity") * SECTOR == 64 * MIB


@pytest.mark.parametrize("restarts", [False, True])
def test_a_restored_overlay_can_be_committed(tmp_path, restarts):
    image, new = Image(tmp_path), tmp_path / "new.qcow2"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ToolServer(tmp_path, image.node()))
        server.tool("disk", "snapshot", new)
        Qcow2(tmp_path / "copy", "-F", "raw", "-b", image.path).io("write -P 9 0 512").path \
            .rename(new)
        assert first_byte(server.socket) == b"\x09"
        if restarts:
            stack.close()
            server = stack.enter_context(ToolServer(tmp_path, image.node()))
        server.tool("disk", "commit", "--force")
    new.unlink()
    assert served(tmp_path, image.node()) == b"\x09" * SECTOR + image.data[SECTOR:]
