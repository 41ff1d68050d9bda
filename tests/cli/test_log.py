# SPDX-License-Identifier: GPL-2.0-or-later
"""Where messages go (-D, syslog), how they look (-msg), and logs that cannot be written."""

import contextlib
import datetime
import os
import re
import signal
import socket

import pytest

from lib import bad_rings
from lib.blk_export import BlkServer, connected_disk, export_option
from lib.process import TIMEOUT, Process, refused, run, wait_until
from lib.storage import new_image

BROKEN = "the device stops"
STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
ABSENT = ("--blockdev", "file,node-name=d,filename=/absent")


def cause_message(path):
    """Break a ring of the export at `path`, which it logs, and see that it serves on."""
    with connected_disk(path) as disk:
        bad_rings.inject(disk.start().transport.rings[0], bad_rings.no_header)
        wait_until(disk.transport.vrings[0].err.take, "the ring's error")
        disk.transport.reset()
        disk.start().read(0, 512)
        disk.transport.pause()


@contextlib.contextmanager
def daemon(tmp_path, *args):
    """Yields the id of a daemon without a monitor, and so in the tightest sandbox."""
    pidfile = tmp_path / "pid"
    run("-daemonize", "-pidfile", pidfile, "--blockdev", "null-co,node-name=disk",
        *export_option("disk", tmp_path / "disk.sock"), *args)
    pid = int(pidfile.read_text())
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not pidfile.exists(), "the daemon's end")


@contextlib.contextmanager
def listening(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(str(path))
        sock.settimeout(TIMEOUT)
        yield sock
    path.unlink()


def test_a_file_is_appended_to_and_can_be_truncated(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with BlkServer(tmp_path, "null-co", "-D", log) as server:
        cause_message(server.socket)
        assert re.fullmatch(f"earlier\nvirtlane: .*{BROKEN}.*\n", log.read_text())
        os.truncate(log, 0)
        cause_message(server.socket)
        assert re.fullmatch(f"virtlane: .*{BROKEN}.*\n", log.read_text())
        assert not server.stderr


def test_a_daemon_writes_its_file(tmp_path, syslog_socket):
    with listening(syslog_socket) as syslog, daemon(tmp_path, "-D", tmp_path / "%d.log") as pid:
        cause_message(tmp_path / "disk.sock")
        assert BROKEN in (tmp_path / f"{pid}.log").read_text()
        syslog.setblocking(False)
        with pytest.raises(BlockingIOError):
            syslog.recv(4096)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_the_file_is_opened_before_root_is_given_up(tmp_path):
    tmp_path.chmod(0o700)
    with daemon(tmp_path, "-D", tmp_path / "log", "-run-with", "user=nobody"):
        cause_message(tmp_path / "disk.sock")
        assert BROKEN in (tmp_path / "log").read_text()


def test_a_daemon_without_a_file_uses_syslog(tmp_path, syslog_socket):
    with daemon(tmp_path) as pid:
        with listening(syslog_socket) as syslog:
            cause_message(tmp_path / "disk.sock")
            assert re.fullmatch(rf"<2[78]>virtlane\[{pid}\]: .*{BROKEN}.*",
                                syslog.recv(4096).decode())
        cause_message(tmp_path / "disk.sock")
        with listening(syslog_socket) as restarted:
            cause_message(tmp_path / "disk.sock")
            assert restarted.recv(4096).endswith(b"messages dropped: 1")
            assert BROKEN in restarted.recv(4096).decode()


def test_a_syslog_that_does_not_read(tmp_path, syslog_socket):
    with listening(syslog_socket) as syslog, daemon(tmp_path), contextlib.ExitStack() as stack:
        queued, sent = 0, True
        while sent:  # until even a sender with an empty buffer is refused
            filler = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            sent = 0
            with contextlib.suppress(BlockingIOError):
                while True:
                    sent += filler.sendto(b"x", socket.MSG_DONTWAIT, str(syslog_socket))
            queued += sent
        cause_message(tmp_path / "disk.sock")
        assert all(syslog.recv(4096) == b"x" for _ in range(queued))
        cause_message(tmp_path / "disk.sock")
        assert syslog.recv(4096).endswith(b"messages dropped: 1")


@pytest.mark.parametrize("more", [[], ["-daemonize"]])
def test_an_error_at_the_start_reaches_the_caller_too(tmp_path, more):
    stderr = refused("-D", tmp_path / "log", *more, *ABSENT)
    assert "No such file" in stderr and (tmp_path / "log").read_text() == stderr


def test_a_file_that_is_standard_error_gets_a_message_once(tmp_path):
    with open(tmp_path / "log", "a") as log, Process("-D", log.name, *ABSENT, stderr=log) as p:
        assert p.wait() == 1
    assert (tmp_path / "log").read_text().count("virtlane: ") == 1


def test_a_full_disk(tmp_path, full_fs):
    log = full_fs.path / "log"
    with BlkServer(tmp_path, "null-co", "-D", log) as server:
        cause_message(server.socket)
        full_fs.make_room()
        cause_message(server.socket)
        dropped, broken = log.read_text().splitlines()
        assert dropped.endswith("messages dropped: 1") and BROKEN in broken


def test_a_pipe_that_is_full_and_then_closed(tmp_path):
    log = tmp_path / "log"
    os.mkfifo(log)
    assert "whose reader" in refused("-D", log)
    with open(os.open(log, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as pipe:
        while pipe.write(bytes(512)):
            pass
        with BlkServer(tmp_path, "null-co", "-D", log) as server:
            cause_message(server.socket)
            pipe.close()
            cause_message(server.socket)
            assert server.stop() == 0


@pytest.mark.parametrize("options, prefix", [
    ("-msg timestamp=on -name web", f"{STAMP} "),
    ("-msg guest-name=on -name web", "web "),
    ("-name web -msg timestamp -msg guest-name=on", f"{STAMP} web "),
    ("-msg timestamp=on -msg timestamp=off,guest-name=on", ""),
])
def test_prefixes(options, prefix):
    assert re.match(f"{prefix}virtlane: -object", refused(*options.split(), "-object", "absent"))


def test_the_time_is_utc():
    stamp = refused("-msg", "timestamp=on", *ABSENT, env={**os.environ, "TZ": "XXX-9"}).split()[0]
    then = datetime.datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S.%f%z")
    assert abs(datetime.datetime.now(datetime.timezone.utc) - then).total_seconds() < TIMEOUT


@pytest.mark.parametrize("args, words", [
    (["-msg", "timestmp=on"], "'timestamp'"),
    (["explain", "-msg", "timestamp=maybe"], "timestamp"),
    (["-D", "/absent/log"], "-D /absent/log: cannot open"),
    (["serve", "--msg", "colour=on", "--format", "raw", "/absent"], "colour"),
])
def test_refusals(args, words):
    assert words in refused(*args)


def test_text_cannot_forge_a_line():
    odd = "a\nvirtlane: b\r\033[2K\x85\u2028é"
    shown = r"a\x0avirtlane: b\x0d\x1b[2K\xc2\x85\xe2\x80\xa8é"
    message, hint = refused("-accel", "qtest", "-name", odd, "-msg", "guest-name=on",
                            "-M", f"memory-backend={odd}").splitlines()
    assert message.startswith(f"{shown} virtlane: ") and message.endswith(f"'{shown}'")
    assert hint.startswith("hint: ") and shown in hint


def test_serve(tmp_path):
    log, path = tmp_path / "log", tmp_path / "disk.sock"
    with Process("serve", "-D", log, "--msg", "timestamp=on,guest-name=on", "--name", "a,b",
                 "--socket", path, new_image(tmp_path / "disk.raw")) as server:
        server.wait_for_socket(path)
        cause_message(path)
        assert re.search(f"^{STAMP} a,b virtlane: .*{BROKEN}", log.read_text(), re.M)
