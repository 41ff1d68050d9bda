# SPDX-License-Identifier: GPL-2.0-or-later
"""virtlane backup: files and chains, and its ways to fail."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time

import pytest

from lib.backup import (MARKER, SIZE, Image, ToolServer, bitmaps, change, content, each_format,
                        inserted, verified_load, wait_for_writes)
from lib.blk import SECTOR, pattern
from lib.blk_export import connected_disk, file_node
from lib.blk_machine import BlkMachine
from lib.memory import KIB, MIB
from lib.nbd_mock import NbdMock
from lib.process import Process, refused, run, wait_until
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import SmallFs, allocated_bytes, is_locked, new_image


def files_in(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def monitor(tmp_path):
    return "-qmp", f"unix:{tmp_path / 'tool.sock'},server=on,wait=off"


# ---- Into a file ----

@each_format
def test_a_backup_under_writes_is_of_one_moment(tmp_path, fmt):
    """Write n goes to block n * 37 % 64, so the highest n says what every block holds."""
    image = Image(tmp_path, fmt)
    blocks, stride = 64, SIZE // 64

    def block(n):
        return n.to_bytes(8, "big") * 512

    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start(queues=2)
        count, tool = 0, None
        with contextlib.ExitStack() as stack:
            while not tool or tool.running:
                disk.write(count * 37 % blocks * stride // 512, block(count), queue=count % 2)
                count += 1
                if count == blocks:
                    command = server.command("backup", tmp_path / "copy")
                    tool = stack.enter_context(Process(*command))
            assert tool.wait() == 0, tool.stderr

    def disk_after(writes):
        data = bytearray(image.data)
        for n in range(writes - blocks, writes):
            at = n * 37 % blocks * stride
            data[at:at + 4096] = block(n)
        return data

    backup = (tmp_path / "copy").read_bytes()
    moment = 1 + max(int.from_bytes(backup[at:at + 8], "big") for at in range(0, SIZE, stride))
    assert moment < count and backup == disk_after(moment)
    assert image.content() == disk_after(count)


def test_a_machine_with_a_relative_path(tmp_path):
    image, copy = Image(tmp_path), tmp_path / "copy"
    command = "backup", "--qmp", tmp_path / "tool.sock"
    with BlkMachine(image.path.name, *monitor(tmp_path), cwd=tmp_path) as vm:
        done = run(*command, "--progress", "--nbd", "x", "--overlay-dir", tmp_path, copy)
        assert "100%" in done.stderr and "not needed" in done.stderr
        assert "exists" in refused(*command, copy)
        assert "d0" in refused(*command, "--disk", "none", tmp_path / "new")
        assert "--overlay-dir" in refused(*command, "--overlay-dir", "/none", tmp_path / "new")
        vm.disk.start().check_io()
    assert copy.read_bytes() == image.data and allocated_bytes(copy) < SIZE
    assert copy.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in files_in(tmp_path)] == ["base.img", "copy", "seed"]


def test_a_network_image(tmp_path):
    with NbdMock(tmp_path / "nbd", SIZE) as mock, ToolServer(tmp_path, mock.node()) as server:
        mock.content[:MIB] = pattern(0, MIB)
        server.tool("backup", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == mock.content


@pytest.mark.parametrize("state", ["frozen", "merging"])
def test_the_overlay_of_version_1_0_is_merged(tmp_path, state):
    image = Image(tmp_path)
    overlay = Qcow2(tmp_path / "base.img.virtlane-backup.qcow2", "-b", image.path, "-F", "raw")
    overlay.io("write -P 7 0 4k")
    os.setxattr(image.path, MARKER, f"1 {state} raw {image.path.stat().st_ino} "
                                    f"{overlay.path.stat().st_ino} {overlay.path}".encode())
    part = new_image(tmp_path / "copy.part", MIB)
    with ToolServer(tmp_path, image.node()) as server:
        assert "can be deleted" in server.tool("backup", tmp_path / "copy").stderr
        assert inserted(server.qmp)["file"] == str(image.path) and not os.listxattr(image.path)
    assert (tmp_path / "copy").read_bytes() == image.content() == b"\7" * 4096 + image.data[4096:]
    assert part.exists()


# ---- Into a directory ----

@each_format
def test_a_chain(tmp_path, fmt):
    image, store = Image(tmp_path, fmt), tmp_path / ("d" * 200) / "a:b, 'ü'\t"
    store.parent.mkdir()
    model, backups = bytearray(image.data), {}
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start(queues=2)
        for day in range(5):
            path, why = server.back_up(store)
            assert bool(why) == (day == 0) and path.name == f"{day + 1:02}-disk.qcow2"
            backups[path] = bytes(model)
            if day == 2:
                model += bytes(MIB)
                server.tool("disk", "resize", "+1M")
            change(disk, model, day, count=3)
        assert allocated_bytes(path) < 1200 * KIB and len(bitmaps(server.qmp)) == 1
        fresh, why = server.back_up(store, "--full")
        assert "--full" in why and fresh.parent != path.parent and server.is_tidy()
        moved = path.parent.rename(tmp_path / "elsewhere")
        for path, data in backups.items():
            assert content(moved / path.name) == data
            qemu_img("check", moved / path.name)
        shutil.rmtree(moved)
        change(disk, model, "last")
        path, why = server.back_up(store)
        assert not why and content(path) == model


def test_the_manifest_is_as_documented(tmp_path):
    image = Image(tmp_path)
    with ToolServer(tmp_path, image.node()) as server:
        paths = [server.back_up(tmp_path / "store")[0] for _ in range(2)]
        bitmap, = bitmaps(server.qmp)
    assert json.loads(paths[1].with_name("02.json").read_text()) == {"version": 1, "disks": [{
        "disk": "disk", "image": str(image.path), "bitmap": bitmap, "files": [
            {"name": path.name, "size": path.stat().st_size,
             "mtime": "{}.{:09}".format(*divmod(path.stat().st_mtime_ns, 10**9))}
            for path in reversed(paths)]}]}


def test_every_30th_run_starts_a_chain(tmp_path):
    with ToolServer(tmp_path, file_node(new_image(tmp_path / "image", MIB))) as server:
        assert [run for run in range(32) if server.back_up(tmp_path / "store")[1]] == [0, 30]


def test_all_disks_are_of_one_instant(tmp_path):
    """The guest writes each number to the first disk, and then to the second."""
    images = [new_image(tmp_path / name, MIB) for name in "ab"]
    second = ("--blockdev", file_node(images[1], "node-name=b"), "--export",
              f"vhost-user-blk,id=b,node-name=b,writable=on,addr.type=unix,addr.path={tmp_path}/s")
    with ToolServer(tmp_path, file_node(images[0]), *second) as server, server.disk() as one, \
            connected_disk(tmp_path / "s") as two:
        disks, count = [one.start(), two.start()], 0
        for _ in range(3):
            with Process("backup", "--qmp", server.tool_socket, "--to", tmp_path / "store") as tool:
                while tool.running:
                    count += 1
                    for disk in disks:
                        disk.write(0, count.to_bytes(SECTOR, "big"))
                assert tool.wait() == 0
            found = {os.path.basename(path)[3:-6]: int.from_bytes(content(path)[:SECTOR], "big")
                     for path in tool.stdout.split()}
            assert found["disk"] - found["b"] in (0, 1) and found["other"] == 0


def test_two_directories_have_their_own_chains(tmp_path):
    image = Image(tmp_path)
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start(queues=2)
        for day, name in enumerate("ababba"):
            change(disk, model, day, count=3)
            path, why = server.back_up(tmp_path / name)
            assert bool(why) == (day < 2) and content(path) == model


def test_two_servers_share_a_directory(tmp_path):
    images = [new_image(tmp_path / name, MIB, name.encode()) for name in "ab"]
    with ToolServer(tmp_path / "1", file_node(images[0])) as one, \
            ToolServer(tmp_path / "2", file_node(images[1])) as two:
        for day in range(2):
            for server, image in zip([one, two], images):
                path, why = server.back_up(tmp_path / "store")
                assert bool(why) == (day == 0) and content(path) == image.read_bytes()


@pytest.mark.parametrize("harm", [
    lambda first, last: first.unlink(), lambda first, last: last.unlink(),
    lambda first, last: last.with_name("02.json").unlink(),
    lambda first, last: last.with_name("02.json").write_text("{"),
    lambda first, last: run("-c", "write -P 1 3M 4k", last, program="qemu-io"),
    lambda first, last: qemu_img("commit", last)],
    ids=["base", "top", "manifest", "garbled", "booted", "committed"])
def test_a_harmed_chain_is_not_continued(tmp_path, harm):
    image = Image(tmp_path)
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk:
        first = server.back_up(tmp_path / "store")[0]
        change(disk.start(queues=2), model, 0)
        harm(first, server.back_up(tmp_path / "store")[0])
        before = {path: path.read_bytes() for path in files_in(tmp_path / "store")}
        path, why = server.back_up(tmp_path / "store")
        assert why and content(path) == model
        assert all(path.read_bytes() == data for path, data in before.items())


@each_format
def test_a_guest_that_is_off(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    model = bytearray(image.data)
    with ToolServer(tmp_path, image.node("active=off")) as server:
        for day in range(3):
            path, why = server.back_up(tmp_path / "store", "--agent", tmp_path / "no agent")
            assert bool(why) == (day == 0) and content(path) == model
            server.wait_until(lambda: not is_locked(image.path))
            with server.disk() as disk:
                change(disk.start(queues=2), model, day)
            server.wait_until(lambda: not is_locked(image.path))
        with Process("-f", image.fmt, image.path, program="qemu-io",
                     stdin=subprocess.PIPE) as holder:
            holder.wait_until(lambda: is_locked(image.path))
            assert "cannot take the image" in refused(*server.command("backup", tmp_path / "x"))
            holder.popen.stdin.close()


# ---- Failures ----

@each_format
def test_a_full_destination_changes_nothing(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    model = bytearray(image.data)
    with SmallFs(3 * SIZE) as small, ToolServer(tmp_path, image.node()) as server, \
            server.disk() as disk:
        server.back_up(small.path)
        change(disk.start(queues=2), model, 0)
        for room in 0, 300 * KIB:
            small.fill()
            os.truncate(small.path / "ballast", (small.path / "ballast").stat().st_size - room)
            before = list(small.path.rglob("*"))
            for how in ["--to", small.path], ["--full", "--to", small.path], [small.path / "copy"]:
                assert "space" in refused(*server.command("backup", *how))
                assert list(small.path.rglob("*")) == before and server.is_tidy()
        change(disk, model, 1)
        disk.flush()
        assert content(image.path, image.fmt, shared=True) == model
        small.make_room()
        path, why = server.back_up(small.path)
        assert not why and content(path) == model


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing(tmp_path, number):
    with NbdMock(tmp_path / "nbd", 64 * MIB) as mock, ToolServer(tmp_path, mock.node()) as server:
        mock.stall()
        with Process(*server.command("backup", "--to", tmp_path / "store")) as tool:
            mock.wait_until_stalled()
            tool.send_signal(number)
            mock.wake()
            assert tool.wait() != 0
        server.wait_until(server.is_tidy)
        assert not files_in(tmp_path / "store")
        assert server.back_up(tmp_path / "store")[1] and len(bitmaps(server.qmp)) == 1


@each_format
@pytest.mark.parametrize("rounds", [6, pytest.param(60, marks=pytest.mark.full)])
def test_kills_under_load(tmp_path, fmt, rounds):
    """The load has the first MiB, and the rest must arrive as it is."""
    image, rng = Image(tmp_path, fmt), random.Random(rounds)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ToolServer(tmp_path, image.node()))
        with verified_load(server.socket, "--span", "1M"):
            wait_for_writes(server)
            for turn in range(rounds):
                started = time.monotonic()
                assert content(server.back_up(tmp_path / "store")[0])[MIB:] == image.data[MIB:]
                with Process(*server.command("backup", "--to", tmp_path / "store")) as tool:
                    time.sleep(rng.uniform(0, (time.monotonic() - started) / 2))
                    (server if turn % 2 else tool).kill()
                    tool.wait()
                if not server.running:
                    server = stack.enter_context(ToolServer(tmp_path, image.node()))
                assert inserted(server.qmp)["node-name"] == "disk" and not os.listxattr(image.path)
            wait_for_writes(server)
    image.check(leaks=True)


# ---- The guest agent ----

class Agent:
    """`during` maps a command to what happens before its reply, or to the text of its error."""

    def __init__(self, path, **during):
        self.path, self.during, self.frozen, self.freezes = path, during, False, 0
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer = self._listener.accept()[0]
                with contextlib.suppress(OSError), peer, peer.makefile("rb") as lines:
                    peer.sendall(b'{"return": "for an earlier client"}\n{"ret')
                    for line in lines:
                        peer.sendall(self._answer(json.loads(line.lstrip(b"\xff"))) + b"\n")

    def _answer(self, request):
        verb = request["execute"].rpartition("-")[2]
        if verb == "delimited":
            return b"\xff" + json.dumps({"return": request["arguments"]["id"]}).encode()
        if verb != "status":
            self.frozen = verb == "freeze"
            self.freezes += self.frozen
        event = self.during.get(verb, lambda: None)
        if isinstance(event, str):
            return json.dumps({"error": {"class": "GenericError", "desc": event}}).encode()
        event()
        return json.dumps({"return": 1 if verb != "status" else
                           "frozen" if self.frozen else "thawed"}).encode()


def test_the_instant_lies_between_freeze_and_thaw(tmp_path):
    image = Image(tmp_path)
    with ToolServer(tmp_path, image.node()) as server, server.disk() as disk, \
            Agent(tmp_path / "agent", freeze=lambda: disk.write(0, b"f" * SECTOR),
                  thaw=lambda: disk.write(0, b"t" * SECTOR)) as agent:
        disk.start()
        path = server.back_up(tmp_path / "store", "--agent", agent.path)[0]
        assert content(path)[:SECTOR] == b"f" * SECTOR and disk.read(0, SECTOR) == b"t" * SECTOR


@pytest.mark.parametrize("failure", ["freeze", "server", "SIGINT", "SIGKILL"])
def test_the_guest_thaws_whatever_fails(tmp_path, failure):
    def strike():
        if failure == "server":
            server.kill()
        else:
            wait_until(lambda: tools)[0].send_signal(getattr(signal, failure))
            tools[0].wait()

    tools = []
    with ToolServer(tmp_path, Image(tmp_path).node()) as server, server.disk() as disk, \
            Agent(tmp_path / "agent", freeze="busy" if failure == "freeze" else strike) as agent:
        disk.start()
        with Process(*server.command("backup", "--agent", agent.path, tmp_path / "copy")) as tool:
            tools.append(tool)
            assert tool.wait() != 0
        wait_until(lambda: agent.freezes and not agent.frozen, "the thaw")
    assert not (tmp_path / "copy").exists()


def test_an_agent_that_is_missing_or_taken(tmp_path):
    with ToolServer(tmp_path, Image(tmp_path).node()) as server, server.disk() as disk:
        command = server.command("backup", "--agent", tmp_path / "agent", tmp_path / "copy")
        disk.start()
        assert "--agent" in refused(*command)
        with Agent(tmp_path / "agent") as agent:
            agent.frozen = True
            assert "somebody else" in refused(*command) and agent.frozen
