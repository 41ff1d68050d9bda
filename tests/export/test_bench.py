# SPDX-License-Identifier: GPL-2.0-or-later
"""The load generator: it measures, it harms no disk unasked, and it notices every fault."""

import contextlib
import json
import signal
import socket

import pytest

from lib.blk import pattern
from lib.blk_export import BlkServer, file_node, slow_node
from lib.blk_machine import both_layouts
from lib.memory import MIB
from lib.process import Process, refused, run
from lib.storage import SmallFs, new_image

TIB = 1 << 40
CONTENT = pattern("content", MIB)
BRIEFLY = ["--warmup", 0, "--seconds", 0.1]
VERIFIED = ["--rw", "randrw", "--overwrite", "--verify"]
NO_FAULTS = {"failed": 0, "wrong-data": 0, "duplicate": 0, "lost": 0}


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", MIB, CONTENT)


@pytest.fixture
def server(tmp_path, image):
    with BlkServer(tmp_path, file_node(image), export="num-queues=3") as started:
        yield started


def bench(*args, status=0):
    """The result of a run; of a longer one, if a busy machine has got nothing done."""
    for seconds in (0.1, 3):
        result = json.loads(run("bench", "--json", "--warmup", 0, "--seconds", seconds, *args,
                                status=status).stdout)
        if status or result["fairness"]:
            break
    return result


def test_the_default_load_only_reads(server, image):
    result = bench(server.socket)
    assert (result["rw"], result["bs"], result["queues"], result["depth"]) \
        == ("randread", 4096, 3, 32)
    assert result["reads"] > 0 == result["writes"]
    assert result["iops"] == pytest.approx(result["reads"] / result["seconds"])
    assert result["mib-per-second"] == pytest.approx(result["iops"] / 256)
    assert 0 < result["fairness"] <= 1 and result["server-cpu"]["percent"] > 0
    assert list(result["latency-us"].values()) == sorted(result["latency-us"].values())
    assert result["faults"] == NO_FAULTS
    assert image.read_bytes() == CONTENT
    assert server.stop() == 0 and server.stderr == ""


def test_latency_is_the_disk_s(tmp_path):
    with BlkServer(tmp_path, slow_node(20)) as server:
        result = bench("--queues", 1, "--depth", 2, server.socket)
    assert result["latency-us"]["p50"] >= 19_800
    assert result["iops"] <= 2 * 50 * 1.5


def test_text_and_progress(server):
    done = run("bench", "--progress", "--seconds", 0.3, "--warmup", 0, server.socket)
    assert "IOPS" in done.stdout and "p99" in done.stdout and "FAULTS" not in done.stdout
    assert "measuring" in done.stderr


@both_layouts
@pytest.mark.parametrize("options", [[], ["--poll"], ["--threads", 3, "--bs", "1k", "--depth", 256],
                                     ["--rw", "write", "--depth", 1], ["--no-indirect"]], ids=str)
def test_verified_load(server, image, packed, options):
    result = bench(*VERIFIED, *["--packed"] * packed, *options, server.socket)
    assert result["writes"] and result["verified"] and result["faults"] == NO_FAULTS
    assert image.read_bytes() != CONTENT


@contextlib.contextmanager
def scsi_export(image):
    path = image.parent / "scsi.sock"
    with Process("--blockdev", file_node(image, "node-name=disk"), "--export",
                 "vhost-user-scsi,id=scsi,node-name=disk,writable=on,"
                 f"addr.type=unix,addr.path={path}") as server:
        server.wait_for_socket(path)
        yield path


def test_scsi(image):
    with scsi_export(image) as path:
        assert "--scsi" in refused("bench", path)
        assert bench("--scsi", path)["reads"] and image.read_bytes() == CONTENT
        for options in ([], ["--packed", "--no-indirect"]):
            result = bench(*VERIFIED, "--scsi", *options, path)
            assert result["verified"] and result["faults"] == NO_FAULTS


def test_scsi_beyond_the_reach_of_ten_byte_commands(tmp_path):
    image = new_image(tmp_path / "large.raw", 8 * TIB)
    with scsi_export(image) as path, open(image, "rb") as file:
        result = bench("--scsi", "--rw", "write", "--overwrite", "--queues", 2, "--depth", 1, path)
        assert result["faults"] == NO_FAULTS
        file.seek(4 * TIB)  # where the second queue starts
        assert file.read(4096) != bytes(4096)


def test_span(server, image):
    bench("--rw", "randwrite", "--overwrite", "--span", "64k", server.socket)
    assert image.read_bytes()[:65536] != CONTENT[:65536]
    assert image.read_bytes()[65536:] == CONTENT[65536:]


@pytest.mark.parametrize("options", [[], ["--direct"]], ids=str)
def test_system_calls(image, options):
    probe = run("bench", *BRIEFLY, "--file", image, *options, status=None)
    if options and ("O_DIRECT" in probe.stderr or "io_uring" in probe.stderr):
        pytest.skip(probe.stderr.strip())
    assert probe.returncode == 0 and image.read_bytes() == CONTENT
    result = bench(*VERIFIED, "--file", image, *options)
    assert result["verified"] and result["faults"] == NO_FAULTS


def test_a_disk_that_drops_writes_is_caught(tmp_path):
    with BlkServer(tmp_path, slow_node(0)) as server:
        assert bench(*VERIFIED, server.socket, status=1)["faults"]["wrong-data"]


def test_failed_requests_are_caught(tmp_path):
    with SmallFs() as fs:
        node = file_node(new_image(fs.path / "disk.raw"))
        fs.fill()
        with BlkServer(tmp_path, node, export="werror=report") as server:
            assert bench(*VERIFIED, server.socket, status=1)["faults"]["failed"]


def test_lost_requests_are_caught(tmp_path):
    with BlkServer(tmp_path, slow_node(60_000)) as server:
        assert bench("--timeout", 0.5, server.socket, status=1)["faults"]["lost"] == 4 * 32
        server.kill()


@pytest.mark.parametrize("options, words", [
    ([], "closed the connection"), (["--reconnect", "--timeout", 0.5], "not come back")])
def test_a_backend_that_dies(server, options, words):
    with Process("bench", "--progress", "--seconds", 3600, *options, server.socket) as load:
        load.wait_for_log("IOPS")
        server.kill()
        assert load.wait() == 1 and words in load.stderr


def test_a_backend_that_never_answers(tmp_path):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(tmp_path / "silent.sock"))
        silent.listen()
        stderr = refused("bench", "--timeout", 0.05, tmp_path / "silent.sock")
    assert all(words in stderr for words in ("within 50 ms", "raise --timeout", "one frontend"))


def test_an_interrupt_ends_the_run_with_a_result(server):
    with Process("bench", "--progress", "--json", "--seconds", 3600, server.socket) as load:
        load.wait_for_log("measuring")
        load.send_signal(signal.SIGINT)
        assert load.wait() == 0 and json.loads(load.stdout)["seconds"] < 3600


def test_refusals(server, image):
    for options, words in [
        (["--rw", "randwrite"], "--overwrite"), (["--rw", "write", "--verify"], "--overwrite"),
        (["--verify", "--overwrite"], "--rw"), (["--rw", "rndread"], "'randread'"),
        (["--dept", 4], "'--depth'"), (["--depth", 0], "--depth"), (["--depth", "x"], "--depth"),
        (["--bs", 100], "--bs"), (["--bs", "2M"], "--bs"), (["--span", "2M"], "--span"),
        (["--queues", 4], "has 3"), (["--queues", 0], "--queues"), (["--threads", 4], "--threads"),
        (["--seconds", "nan"], "--seconds"), (["--direct"], "--file"), (["--scsi"], "--scsi"),
        (["--file", image], "one socket"),
    ]:
        assert words in refused("bench", *options, server.socket), options
    assert "missing.sock" in refused("bench", image.parent / "missing.sock")
    assert image.read_bytes() == CONTENT
