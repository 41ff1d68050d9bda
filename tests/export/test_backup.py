# SPDX-License-Identifier: GPL-2.0-or-later
"""virtlane backup, and its ways to be interrupted."""

import contextlib
import os
import random
import signal
import time

import pytest

from lib.backup import (MARKER, SIZE, Image, both_formats, inserted, snapshot, start_commit,
                        verified_load, wait_for_writes)
from lib.blk import pattern
from lib.blk_export import BlkServer
from lib.blk_machine import BlkMachine
from lib.process import Process, refused, run
from lib.storage import allocated_bytes


def monitor(tmp_path):
    return "-qmp", f"unix:{tmp_path / 'tool.sock'},server=on,wait=off"


def command(tmp_path, *options, name="backup.raw"):
    return "backup", "--qmp", tmp_path / "tool.sock", "--disk", "disk", *options, tmp_path / name


def begin_backup(server, tmp_path):
    """Leave what a backup leaves that is interrupted in its copy."""
    (tmp_path / "backup.raw.part").touch()
    snapshot(server.qmp, tmp_path / "x.virtlane-backup.qcow2")


def assert_tidy(tmp_path, server, image):
    assert inserted(server.qmp)["file"].endswith(image.path.name)
    assert MARKER not in os.listxattr(image.path) and server.qmp("query-jobs") == []
    assert not [path for ending in ("qcow2", "part", "copied", "nbd")
                for path in tmp_path.glob(f"*.{ending}")]


@both_formats
def test_a_backup_is_the_disk_at_the_moment_of_the_snapshot(tmp_path, fmt):
    """The load is held for that moment only, so that the disk can be read for comparison."""
    image = Image(tmp_path, fmt)
    with BlkServer(tmp_path, image.node(), *monitor(tmp_path)) as server:
        with verified_load(server.socket) as load:
            wait_for_writes(server)
            load.send_signal(signal.SIGSTOP)
            os.waitpid(load.pid, os.WUNTRACED)
            moment = None
            while moment != (moment := read_shared(image)):
                time.sleep(0.2)
            begin_backup(server, tmp_path)
            load.send_signal(signal.SIGCONT)
            wait_for_writes(server)
            done = run(*command(tmp_path, "--progress"))
            wait_for_writes(server)
        assert "copying" in done.stderr and "100% of 4.0" in done.stderr.split("committing")[-1]
        assert_tidy(tmp_path, server, image)
    assert image.data != (tmp_path / "backup.raw").read_bytes() == moment != image.content()
    image.check()


def read_shared(image):
    copy = image.path.with_name("moment.raw")
    run("convert", "-U", "-f", image.fmt, image.path, copy, program="qemu-img")
    return copy.read_bytes()


@both_formats
def test_a_backup_under_writes_is_of_one_moment(tmp_path, fmt):
    """Write n goes to block n * 37 % 64, so the highest n says what every block holds."""
    image = Image(tmp_path, fmt)
    blocks, stride = 64, SIZE // 64

    def block(n):
        return n.to_bytes(8, "big") * 512

    with BlkServer(tmp_path, image.node(), *monitor(tmp_path)) as server, server.disk() as disk:
        disk.start(queues=2)
        count, tool = 0, None
        with contextlib.ExitStack() as stack:
            while not tool or tool.running:
                disk.write(count * 37 % blocks * stride // 512, block(count), queue=count % 2)
                count += 1
                if count == blocks:
                    tool = stack.enter_context(Process(*command(tmp_path)))
            assert tool.wait() == 0, tool.stderr

    def disk_after(writes):
        data = bytearray(image.data)
        for n in range(writes - blocks, writes):
            at = n * 37 % blocks * stride
            data[at:at + 4096] = block(n)
        return data

    backup = (tmp_path / "backup.raw").read_bytes()
    moment = 1 + max(int.from_bytes(backup[at:at + 8], "big") for at in range(0, SIZE, stride))
    assert moment < count and backup == disk_after(moment)
    assert image.content() == disk_after(count)


def test_a_machine_with_a_relative_path_and_its_own_nbd_server(tmp_path):
    image = Image(tmp_path)
    with BlkMachine(image.path.name, *monitor(tmp_path), cwd=tmp_path) as vm:
        nbd = tmp_path / "nbd.sock"
        vm.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": str(nbd)}})
        assert "--nbd" in refused(*command(tmp_path))
        run("backup", "--qmp", tmp_path / "tool.sock", "--nbd", nbd, tmp_path / "backup.raw")
        assert_tidy(tmp_path, vm, image)
        assert "exists" in refused(*command(tmp_path))
        assert "d0" in refused(*command(tmp_path, "--disk", "none", name="new"))
        vm.disk.start().check_io()
    assert (tmp_path / "backup.raw").read_bytes() == image.data
    assert allocated_bytes(tmp_path / "backup.raw") < SIZE


def test_the_snapshot_of_another_backup_is_not_copied(tmp_path):
    image = Image(tmp_path)
    with BlkServer(tmp_path, image.node(), *monitor(tmp_path)) as server, server.disk() as disk:
        begin_backup(server, tmp_path)
        disk.start().write(0, pattern(0, 4096))
        run(*command(tmp_path, name="next-day.raw"))
    assert (tmp_path / "next-day.raw").read_bytes() == pattern(0, 4096) + image.data[4096:]


def test_a_base_that_a_commit_has_touched_is_not_copied(tmp_path):
    image = Image(tmp_path)
    with BlkServer(tmp_path, image.node(), *monitor(tmp_path)) as server, server.disk() as disk:
        begin_backup(server, tmp_path)
        disk.start().write(0, pattern(0, 4096))
        disk.write(4096, pattern(0, 4096))
        start_commit(server.qmp, speed=1)
        server.wait_until(lambda: server.qmp("query-jobs")[0]["current-progress"])
        server.kill()
    with BlkServer(tmp_path, image.node(), *monitor(tmp_path)) as server:
        run(*command(tmp_path))
        assert_tidy(tmp_path, server, image)
    assert image.data != (tmp_path / "backup.raw").read_bytes() == image.content()


@both_formats
@pytest.mark.parametrize("rounds", [6, pytest.param(60, marks=pytest.mark.full)])
def test_the_same_command_picks_up_after_any_kill(tmp_path, fmt, rounds):
    """The load has the first MiB, and the rest must arrive as it is."""
    image = Image(tmp_path, fmt)
    rng = random.Random(rounds)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(BlkServer(tmp_path, image.node(), *monitor(tmp_path)))
        with verified_load(server.socket, "--span", "1M"):
            wait_for_writes(server)
            started = time.monotonic()
            run(*command(tmp_path))
            usual = time.monotonic() - started
            for turn in range(rounds):
                (tmp_path / "backup.raw").unlink()
                with Process(*command(tmp_path)) as tool:
                    time.sleep(rng.uniform(0, usual))
                    (server if turn % 2 else tool).kill()
                    tool.wait()
                if not server.running:
                    server = stack.enter_context(
                        BlkServer(tmp_path, image.node(), *monitor(tmp_path)))
                if not (tmp_path / "backup.raw").exists():
                    run(*command(tmp_path))
                assert (tmp_path / "backup.raw").read_bytes()[1 << 20:] == image.data[1 << 20:]
                assert inserted(server.qmp)["node-name"] == "disk"
            wait_for_writes(server)
    image.check(leaks=True)


@pytest.mark.emulated_host
def test_a_block_device_under_another_name(tmp_path):
    image = Image(tmp_path)
    state = tmp_path / "state"
    env = {**os.environ, "VIRTLANE_STATE_DIR": str(state)}
    overlay = tmp_path / "x.virtlane-backup.qcow2"
    run("loop", program="modprobe")
    device = run("--find", "--show", image.path, program="losetup").stdout.strip()
    try:
        with BlkServer(tmp_path, f"file,filename={device}", env=env) as server, \
                server.disk() as disk:
            assert str(state) in server.qmp.error(
                "blockdev-snapshot-sync", {"node-name": "disk", "snapshot-file": str(overlay)}).desc
            disk.start().write(0, image.data[:4096])
            state.mkdir()
            begin_backup(server, tmp_path)
            disk.write(0, pattern(0, 4096))
            server.kill()
        alias = tmp_path / "alias"
        os.mknod(alias, os.stat(device).st_mode, os.stat(device).st_rdev)
        with BlkServer(tmp_path, f"host_device,filename={alias}", *monitor(tmp_path),
                       env=env) as server, server.disk() as disk:
            assert disk.start().read(0, 4096) == pattern(0, 4096)
            run(*command(tmp_path))
            assert "--overlay-dir" in refused(*command(tmp_path, name="second"))
            run(*command(tmp_path, "--overlay-dir", tmp_path, name="second"))
    finally:
        run("--detach", device, program="losetup")
    assert (tmp_path / "backup.raw").read_bytes() == image.data and not os.listdir(state)
    assert (tmp_path / "second").read_bytes() == pattern(0, 4096) + image.data[4096:] \
        == image.content()


def test_a_network_image(tmp_path):
    image = Image(tmp_path)
    env = {**os.environ, "VIRTLANE_STATE_DIR": str(tmp_path)}
    socket = tmp_path / "storage.sock"
    node = f"nbd,server.type=unix,server.path={socket}"
    with Process("-t", "-e", 8, "-f", "raw", "-k", socket, image.path, program="qemu-nbd") as nbd:
        nbd.wait_for_socket(socket)
        with BlkServer(tmp_path, node, env=env) as server, server.disk() as disk:
            begin_backup(server, tmp_path)
            disk.start().write(0, pattern(0, 4096))
            server.kill()
        with BlkServer(tmp_path, node, *monitor(tmp_path), env=env):
            run(*command(tmp_path))
    assert (tmp_path / "backup.raw").read_bytes() == image.data
    assert image.content() == pattern(0, 4096) + image.data[4096:]
    assert not list(tmp_path.glob("*.virtlane-marker"))
