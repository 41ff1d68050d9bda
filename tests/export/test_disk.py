# SPDX-License-Identifier: GPL-2.0-or-later
"""virtlane disk, and what a server with the old options finds afterwards."""

import os
import shutil
import signal

import pytest

from lib.backup import (SIZE, Image, ToolServer, change, content, each_format, inserted, read_all,
                        refusal, served)
from lib.blk import SECTOR
from lib.blk_export import BlkServer, forget_guests
from lib.blk_machine import BlkMachine
from lib.memory import MIB
from lib.nbd_mock import NbdMock
from lib.process import Process, refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import SmallFs, is_locked

SWITCHES = pytest.mark.parametrize("verb", ["move", "snapshot"])


def switch(tmp_path, image, verb, name="new, 1.qcow2"):
    """Returns the new image, and what the disk holds."""
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        server.tool("disk", verb, tmp_path / name)
        change(disk.start(queues=2), model, 0)
        disk.flush()
        server.kill()
    forget_guests()
    return tmp_path / name, model


@each_format
def test_resize(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        server.tool("disk", "resize", "6M")
        server.tool("disk", "resize", "+1M")
        assert disk.start().config("capacity") * SECTOR == 7 * MIB
        for size, cause in ("1M", "--force"), ("much", "not a size"), ("+100", "multiple"):
            assert cause in refused(*server.command("disk", "resize", size))
    assert image.content() == image.data + bytes(3 * MIB)


def test_limits_outlive_the_server_and_a_move(tmp_path):
    image = Image(tmp_path)
    for words, shown in [(["iops-total=2000"], ""), (["bps-write=1M"], "iops-total=2000"),
                         (["off"], "bps-write=1048576 iops-total=2000"), ([], "")]:
        with ToolServer(tmp_path, image.node()) as server:
            assert sorted(line for line in server.tool("disk", "throttle").stdout.split()
                          if "length" not in line) == shown.split()
            assert inserted(server.qmp)["iops"] == 2000 * bool(shown)
            assert "iops-total" in refused(*server.command("disk", "throttle", "iops-totl=1"))
            server.tool("disk", "throttle", *words)
            server.tool("disk", "move", tmp_path / f"moved{words}")
            server.kill()


@each_format
@SWITCHES
def test_the_old_name_leads_to_the_new_image(tmp_path, fmt, verb):
    image = Image(tmp_path, fmt)
    image.path.chmod(0o640)
    new, model = switch(tmp_path, image, verb)
    assert content(new) == model and image.content() == image.data
    assert new.stat().st_mode == image.path.stat().st_mode
    for options in "", "active=off":
        assert served(tmp_path, image.node(options)) == model
    if verb == "move":
        image.path.unlink()
        for options in "", "active=off":
            assert served(tmp_path, image.node(options)) == model


@SWITCHES
def test_an_image_that_is_written_as_it_opens_and_closes(tmp_path, verb):
    image = Image(tmp_path, "qcow2")
    qemu_img("bitmap", "--add", image.path, "b")
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        change(disk.start(queues=2), model, 0)
        server.tool("disk", verb, tmp_path / "new")
    for _ in range(3):
        assert served(tmp_path, image.node()) == model


def test_moves_in_a_row_and_back(tmp_path):
    image = Image(tmp_path)
    model, last = bytearray(image.data), image.path
    for name in "a.qcow2", "b.raw", image.path.name, "c.qcow2":
        with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
            assert read_all(disk.start(queues=2)) == model
            server.tool("disk", "move", tmp_path / name)
            assert not is_locked(last)
            last.unlink()
            last = tmp_path / name
            change(disk, model, name)
    assert content(last) == model == served(tmp_path, image.node())


@SWITCHES
@pytest.mark.parametrize("event", ["written", "restored", "new replaced", "new missing"])
def test_without_proof_the_server_refuses(tmp_path, verb, event):
    image = Image(tmp_path)
    new, _ = switch(tmp_path, image, verb)
    if event == "written":
        run("-f", "raw", "-c", "write -P 1 0 4k", image.path, program="qemu-io")
    elif event == "restored":
        (tmp_path / "seed").rename(image.path)
    elif event == "new replaced":
        shutil.copy(new, tmp_path / "copy")
        (tmp_path / "copy").rename(new)
    else:
        new.unlink()
    message = refusal(tmp_path, image.node())
    assert str(new) in message and "virtlane disk forget" in message
    run("disk", "forget", image.path)
    assert served(tmp_path, image.node()) == image.content()
    assert "no successor" in run("disk", "forget", image.path).stderr


def test_trust_after_both_files_were_copied(tmp_path):
    image = Image(tmp_path)
    new, model = switch(tmp_path, image, "snapshot")
    for path in image.path, new:
        shutil.copy2(path, tmp_path / "copy")
        (tmp_path / "copy").rename(path)
    assert "virtlane disk trust" in refusal(tmp_path, image.node())
    run("disk", "trust", image.path)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert read_all(disk.start()) == model
        assert "in use" in refused("disk", "forget", image.path)


@each_format
def test_snapshots_commits_and_moves_keep_a_chain_of_backups(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    model = bytearray(image.data)
    for day, words in enumerate([
            ["snapshot", tmp_path / "a"], ["snapshot", tmp_path / "b"], ["commit"],
            ["move", tmp_path / "c.raw"], ["snapshot", tmp_path / "d"], ["commit"]]):
        with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
            path, why = server.back_up(tmp_path / "store")
            assert bool(why) == (day == 0) and content(path) == model
            change(disk.start(queues=2), model, day)
            server.tool("disk", "--progress", *words)
            change(disk, model, -day)
    assert (tmp_path / "c.raw").read_bytes() == model


def test_a_commit_into_a_shared_base_has_to_be_forced(tmp_path):
    image = Image(tmp_path)
    overlay = Qcow2(tmp_path / "overlay", "-b", image.path, "-F", "raw").io("write -P 1 0 4k")
    with ToolServer(tmp_path, overlay.node()) as server:
        assert "--force" in refused(*server.command("disk", "commit"))
        server.tool("disk", "commit", "--force")
        assert "no backing file" in refused(*server.command("disk", "commit"))
    assert image.content() == b"\1" * 4096 + image.data[4096:]


def test_a_move_that_fails_leaves_the_disk_where_it_was(tmp_path):
    image = Image(tmp_path)
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk, SmallFs() as small:
        disk.start(queues=2)
        assert "space" in refused(*server.command("disk", "move", small.path / "new"))
        assert "exists" in refused(*server.command("disk", "move", tmp_path / "seed"))
        for number in signal.SIGINT, signal.SIGKILL:
            with Process(*server.command("disk", "move", "--speed", 1, tmp_path / "new")) as tool:
                server.wait_until(lambda: server.qmp("query-jobs"))
                change(disk, model, number)
                tool.send_signal(number)
                assert tool.wait() != 0
            server.wait_until(lambda: server.is_tidy() and not list(tmp_path.glob(".virtlane*")))
        assert not (tmp_path / "new").exists() and not os.listxattr(image.path)
    assert image.content() == model


@SWITCHES
def test_a_destination_with_an_old_copy_is_refused(tmp_path, verb):
    """It has its own state directory, and finds the marker on the shared image."""
    image = Image(tmp_path)
    with BlkServer(tmp_path / "there", image.node("active=off"),
                   env={**os.environ, "VIRTLANE_STATE_DIR": str(tmp_path / "state")}) as there:
        new, _ = switch(tmp_path, image, verb)
        new.unlink()
        assert str(new) in there.qmp.error(
            "blockdev-set-active", {"node-name": "disk", "active": True}).desc


@SWITCHES
def test_a_network_image_is_known_by_its_address(tmp_path, verb):
    (tmp_path / "link").symlink_to(tmp_path)
    model = bytearray(SIZE)
    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        with ToolServer(tmp_path, mock.node()) as server, server.disk() as disk:
            server.tool("disk", verb, tmp_path / "new.qcow2")
            change(disk.start(queues=2), model, 0)
        assert served(tmp_path, f"nbd,server.type=unix,server.path={tmp_path}/link/./nbd") == model


def test_an_image_stays_usable_under_another_owner(tmp_path):
    if os.geteuid():
        pytest.skip("only root can become another user")
    image = Image(tmp_path)
    shutil.chown(image.path, "nobody")
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node("active=off"), "-run-with", "user=nobody") as server:
        shutil.chown(image.path, "root")
        image.path.chmod(0)
        with server.disk() as disk:
            change(disk.start(queues=2), model, 0)
            server.tool("backup", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == model


def test_a_machine_is_told_to_start_with_the_new_image(tmp_path):
    image, socket = Image(tmp_path), tmp_path / "tool.sock"
    model = bytearray(image.data)
    with BlkMachine(image.path, "-qmp", f"unix:{socket},server=on,wait=off") as vm:
        vm.disk.start(queues=2)
        for words in ["snapshot", tmp_path / "a"], ["commit"], ["move", tmp_path / "b.qcow2"]:
            assert "start this machine with" in run("disk", "--qmp", socket, *words).stderr
            change(vm.disk, model, str(words))
    assert content(tmp_path / "b.qcow2") == model


@pytest.mark.parametrize("words, cause", [
    ([], "no command"), (["rezise"], "resize"), (["resize", "1G"], "--qmp"),
    (["move", "--qmp", "q"], "usage"), (["resize", "--qmp", "none", "1G"], "no server listens"),
    (["commit", "--qmp", "q", "--format", "raw"], "takes no"), (["trust", "none"], "missing")])
def test_bad_usage(tmp_path, words, cause):
    assert cause in refused("disk", *words, cwd=tmp_path)


def test_an_image_that_others_use_stays_where_it_is(tmp_path):
    image = Image(tmp_path)
    with ToolServer(tmp_path, image.node("read-only=on"), export="writable=off") as server:
        assert "read-only" in refused(*server.command("disk", "move", tmp_path / "new"))
    with ToolServer(tmp_path, image.node(), export="share-rw=on") as server:
        with BlkServer(tmp_path / "peer", image.node(), export="share-rw=on"):
            for words in ["disk", "move"], ["backup"]:
                assert "every write" in refused(*server.command(*words, tmp_path / "new"))
        server.tool("backup", tmp_path / "new")
        assert served(tmp_path / "peer", image.node(), export="share-rw=on") == image.data
    assert not os.listxattr(image.path)
