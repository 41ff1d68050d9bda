# The queue counters, "virtlane top" and "virtlane doctor".
# SPDX-License-Identifier: GPL-2.0-or-later
"""The counters are exact, and each way of showing them agrees with a load that is known."""

import contextlib
import fcntl
import json
import os
import pty
import re
import resource
import struct
import termios

import pytest

from lib.blk import S_IOERR, T_OUT
from lib.blk_export import BlkServer, export_option, file_node, slow_node
from lib.process import Process, refused, run
from lib.wait import readable

ODD_NAME = 'a"b\\c, $x 100%\n\033'


@pytest.fixture
def server(tmp_path):
    with BlkServer(tmp_path, slow_node(2)) as process:
        process.monitor = tmp_path / "qmp.sock"
        yield process


def bench(socket):
    return Process("bench", "--queues=2", "--depth=4", "--bs=8k", "--seconds=600", socket)


@pytest.mark.tsan
def test_the_counters_are_exact(server):
    with server.disk() as disk:
        disk.start(queues=2)
        for _ in range(5):
            disk.read(0, 4096)
        disk.write(0, bytes(1024))
        busy, idle = server.qmp("query-queues")["devices"][0]["queues"]
    assert (busy["index"], busy["requests"], busy["bytes"]) == (0, 6, 5 * 4096 + 1024)
    assert (busy["batches"], busy["depth-sum"], busy["in-flight"]) == (6, 6, 0)
    assert (busy["kicks"], busy["interrupts"]) == (7, 6)  # the frontend kicks at the start too
    assert sum(count for _, count in busy["latency"]) == 6
    assert min(bound for bound, _ in busy["latency"]) > 2e6 and busy["latency-sum-ns"] > 6 * 2e6
    assert (idle["index"], idle["requests"], idle["kicks"], idle["latency"]) == (1, 0, 1, [])


def test_json_and_once(server):
    def loaded():
        rates = json.loads(run("top", "--json", "--interval=0.2", server.monitor).stdout)
        return rates if rates["disks"][0]["iops"] else None

    server.qmp.close()
    with bench(server.socket):
        rates = server.wait_until(loaded, "the load")
        lines = run("top", "--once", "--interval=0.1", server.monitor).stdout.splitlines()
    disk, other = rates["disks"]
    assert disk["bytes-per-second"] / disk["iops"] == pytest.approx(8192, rel=1e-4)
    assert 1 <= disk["depth"] <= 4
    assert 2000 < disk["latency-us"]["p50"] <= disk["latency-us"]["p99"]
    for parts in (disk["queues"], rates["iothreads"]):
        assert sum(part["iops"] for part in parts) == pytest.approx(disk["iops"], rel=1e-4)
    assert (other["iops"], other["latency-us"]["p50"], other["queues"]) == (0, None, [])
    assert [line.split()[0] for line in lines[-5:]] == ["DISK", "disk", "0", "1", "other"]


def test_a_name_stays_text(server, tmp_path):
    server.qmp("blockdev-add", {"driver": "null-co", "node-name": "odd"})
    server.qmp("block-export-add", {"type": "vhost-user-blk", "id": ODD_NAME, "node-name": "odd",
                                    "addr": {"type": "unix", "path": f"{tmp_path}/odd.sock"}})
    server.qmp.close()
    done = json.loads(run("bench", "--json", "--queues=1", "--seconds=0.05", "--warmup=0",
                          tmp_path / "odd.sock").stdout)
    text = run("top", "--prometheus", server.monitor).stdout
    labels = re.escape(r'disk="a\"b\\c, $x 100%\n' + '\033",queue="0"')
    assert int(re.search(rf"^virtlane_queue_requests_total{{{labels},.*}} (\d+)$", text,
                         re.M)[1]) >= done["reads"] > 0
    buckets = [int(count) for count in re.findall(r"_bucket{.*} (\d+)$", text, re.M)]
    assert buckets == sorted(buckets) and buckets[-1] > 0
    assert all(re.fullmatch(r"# .*|virtlane_\w+{.*} [\d.]+", line) for line in text.splitlines())
    assert "\033" not in run("top", "--once", "--interval=0.01", server.monitor).stdout


def series(monitor):
    """{name and labels: value}"""
    lines = run("top", "--prometheus", monitor).stdout.split("\n")[:-1]
    pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs)
    return {name: float(value) for name, value in pairs}


def test_every_series_names_the_guest(tmp_path):
    with BlkServer(tmp_path, "null-co", "-name", ODD_NAME.replace(",", ",,")) as server:
        server.qmp.close()
        with server.disk() as disk:
            disk.start().read(0, 512)
            names = series(tmp_path / "qmp.sock")
    assert {name.split("_")[1] for name in names} == {"queue", "disk", "iothread"}
    assert all(r',guest="a\"b\\c, $x 100%\n' + '\033"' in name for name in names)


def test_operations_and_errors_are_counted_apart(tmp_path, full_fs):
    with BlkServer(tmp_path, file_node(full_fs.image), export="werror=report") as server:
        server.qmp.close()
        with server.disk() as disk:
            disk.start()
            assert disk.status_of(T_OUT, 0, bytes(512)) == S_IOERR
            full_fs.make_room()
            disk.write(0, bytes(1024))
            for _ in range(3):
                disk.read(0, 4096)
            found = series(tmp_path / "qmp.sock")
    assert {name: value for name, value in found.items() if "_disk_" in name and value} == {
        'virtlane_disk_requests_total{disk="disk",operation="read"}': 3,
        'virtlane_disk_requests_total{disk="disk",operation="write"}': 1,
        'virtlane_disk_bytes_total{disk="disk",operation="read"}': 3 * 4096,
        'virtlane_disk_bytes_total{disk="disk",operation="write"}': 1024,
        'virtlane_disk_errors_total{disk="disk",operation="write"}': 1,
    }
    assert found['virtlane_disk_errors_total{disk="other",operation="flush"}'] == 0


@contextlib.contextmanager
def live_top(monitor):
    """Yields a function that waits for a screen with some text, and returns its lines."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    output = bytearray()

    def screen_with(text):
        def complete_screen():
            while readable([master], 0):
                output.extend(os.read(master, 1 << 16))
            screens = output.split(b"\033[H")[1:-1]
            return next((each.decode() for each in screens if text.encode() in each), None)
        output.clear()
        return re.sub(r"\033\[\d*[Jm]", "", top.wait_until(complete_screen, text)).splitlines()

    with Process("top", "--interval=0.05", monitor, stdin=slave, stdout=slave) as top:
        yield screen_with, lambda keys: os.write(master, keys)
        os.write(master, b"q")
        assert top.wait() == 0
    assert termios.tcgetattr(slave)[3] & termios.ECHO
    os.close(master)
    os.close(slave)


def test_the_live_view_fits_and_outlives_its_server(tmp_path):
    monitor, options = tmp_path / "qmp.sock", []
    for number in range(101):
        options += ["--blockdev", f"{slow_node(1)},node-name=d{number}",
                    *export_option(f"d{number}", tmp_path / f"{number}.sock")]
    with live_top(monitor) as (screen_with, press):
        for _ in range(2):
            screen_with("Waiting for the server")
            with Process(*options, "--qmp", f"unix:{monitor},server=on,wait=off") as process:
                process.wait_for_socket(tmp_path / "100.sock")
                with bench(tmp_path / "77.sock"):
                    lines = screen_with(">d77 ")
                assert len(lines) == 24 and max(map(len, lines[1:])) <= 80
                assert any("/101" in line for line in lines)
        with Process(*options, "--qmp", f"unix:{monitor},server=on,wait=off"):
            screen_with(">d0 ")
            press(b"jj\033[A")
            screen_with(">d1 ")


def test_refusals(tmp_path):
    assert "cannot connect" in refused("top", "--once", tmp_path / "none")
    assert "--qmp" in refused("top")
    assert "--interval" in refused("top", "--interval=0", "s")


def test_doctor_finds_a_low_file_limit():
    def findings(limit):
        def lower():
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        return {each["name"]: each
                for each in json.loads(run("doctor", "--json", preexec_fn=lower).stdout)}

    found = findings(1024)
    assert list(found) == ["kvm", "io_uring", "vhost-scsi-workers", "ublk", "vduse", "file-limit",
                           "seccomp", "landlock"]
    assert "1024" in found["file-limit"]["problem"]
    assert "prlimit" in found["file-limit"]["remedies"][0]
    assert all(each["ok"] == (each["problem"] is None) for each in found.values())
    assert found["ublk"]["ok"] <= os.path.exists("/dev/ublk-control")
