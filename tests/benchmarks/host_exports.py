# A benchmark, which no test run collects: python3 -m pytest -s tests/benchmarks/host_exports.py
# SPDX-License-Identifier: GPL-2.0-or-later
"""fio on a qcow2 image through each host export, beside QEMU's, in the emulated host."""

import contextlib
import json
import os
from pathlib import Path

import pytest

from lib.host_devices import nbd_device, sh, vdpa_device
from lib.process import VIRTLANE, Process

SECONDS = 2
CPUS = os.cpu_count()


def nodes(image):
    return ["--blockdev", "qcow2,node-name=disk,file.driver=file,"
                          f"file.filename={image},cache.direct=on,file.aio=io_uring"]


@contextlib.contextmanager
def qemu_nbd(image):
    path = image.with_suffix(".sock")
    with Process("--format=qcow2", "--nocache", "--aio=io_uring", "--export-name=disk",
                 "--persistent", f"--socket={path}", image, program="qemu-nbd") as server:
        server.wait_for_socket(path)
        with nbd_device(path, "disk", 1) as device:
            yield device


@contextlib.contextmanager
def nbd(image):
    path = image.with_suffix(".sock")
    with Process(*nodes(image), "--nbd-server", f"addr.type=unix,addr.path={path}",
                 "--export", "nbd,id=e,node-name=disk,writable=on") as server:
        server.wait_for_socket(path)
        with nbd_device(path, "disk", 1) as device:
            yield device


@contextlib.contextmanager
def vduse(image, program=VIRTLANE):
    ready = image.with_suffix(".pid")
    with Process(*nodes(image), "--pidfile", ready, "--export",
                 f"vduse-blk,id=e,node-name=disk,writable=on,name=bench,num-queues={CPUS}",
                 program=program) as server:
        server.wait_until(ready.exists, "the export")
        with vdpa_device("bench") as device:
            yield device


@contextlib.contextmanager
def ublk(image):
    with Process(*nodes(image), "--export", "ublk,id=e,node-name=disk,writable=on") as server:
        server.wait_until(Path("/dev/ublkb0").exists, "the device")
        yield "/dev/ublkb0"


SERVERS = {
    "qemu-nbd": qemu_nbd,
    "qemu-storage-daemon, VDUSE": lambda image: vduse(image, "qemu-storage-daemon"),
    "virtlane, NBD": nbd,
    "virtlane, VDUSE": vduse,
    "virtlane, ublk": ublk,
}


def iops(device, *patterns):
    jobs = [word for pattern in patterns for word in ("--name=job", "--stonewall", pattern)]
    report = sh("fio", f"--filename={device}", "--direct=1", "--ioengine=libaio", "--iodepth=64",
                "--bs=4k", "--time_based", f"--runtime={SECONDS}", "--norandommap", "--thread",
                "--output-format=json", *jobs)
    return [job["read"]["iops"] + job["write"]["iops"] for job in json.loads(report)["jobs"]]


@pytest.mark.emulated_host(recent_kernel=True)
def test_compare(tmp_path):
    sh("modprobe", "-a", "ublk_drv", "vduse", "virtio_vdpa", "virtio_blk", "nbd")
    empty, full, results = tmp_path / "empty.qcow2", tmp_path / "full.qcow2", {}
    sh("qemu-img", "create", "-f", "qcow2", "-o", "preallocation=full", full, "64M")
    for name, serve in SERVERS.items():
        sh("qemu-img", "create", "-f", "qcow2", empty, "8G")
        with serve(empty) as device:
            results[name] = iops(device, "--rw=randwrite")
        with serve(full) as device:
            results[name] += iops(device, "--rw=randwrite", "--rw=randread")
    print("\n| Server | Writes, empty | Writes, preallocated | Reads, preallocated |")
    for name, figures in results.items():
        assert all(figures)
        cells = [f"{mine / base:.2f}x ({mine:.0f} IOPS)"
                 for mine, base in zip(figures, results["qemu-nbd"])]
        print("|", " | ".join([name, *cells]), "|")
