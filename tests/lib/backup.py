# What the tests of snapshots and of virtlane backup share.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Images of each format, the steps of a live backup, and a verified load."""

import contextlib
import json
import random

import pytest

from lib.memory import MIB
from lib.process import Process
from lib.qcow2 import CHECK_LEAKS, qemu_img

SIZE = 4 * MIB
MARKER = "user.virtlane.marker"

both_formats = pytest.mark.parametrize("fmt", ["raw", "qcow2"])


class Image:
    """A disk whose first half has data."""

    def __init__(self, directory, fmt="raw"):
        self.fmt = fmt
        self.path = directory / "base.img"
        self.data = random.Random("image").randbytes(SIZE // 2) + bytes(SIZE // 2)
        seed = directory / "seed"
        seed.write_bytes(self.data)
        qemu_img("convert", "-f", "raw", "-O", fmt, seed, self.path)

    def node(self, options="", path=None):
        return (f"{self.fmt},file.driver=file,file.filename={path or self.path},discard=unmap,"
                f"{options}").rstrip(",")

    def content(self):
        return content(self.path, self.fmt)

    def check(self, leaks=False):
        if self.fmt == "qcow2":
            assert qemu_img("check", self.path, status=None).returncode in (0, CHECK_LEAKS * leaks)


def content(path, fmt="qcow2"):
    """As QEMU reads it; that needs the image's read lock."""
    copy = path.with_name("content.raw")
    qemu_img("convert", "-f", fmt, "-O", "raw", path, copy)
    return copy.read_bytes()


def inserted(qmp, disk="disk"):
    return next(entry["inserted"] for entry in qmp("query-block") if entry.get("qdev") == disk)


def snapshot(qmp, overlay, node="disk"):
    qmp("blockdev-snapshot-sync", {"node-name": node, "snapshot-file": str(overlay)})


def start_commit(qmp, **more):
    qmp("block-commit", {"device": inserted(qmp)["node-name"], "job-id": "job", **more})


def complete_commit(qmp):
    qmp.wait_event("BLOCK_JOB_READY")
    qmp("job-complete", id="job")
    assert "error" not in qmp.wait_event("BLOCK_JOB_COMPLETED")


def commit(qmp, **more):
    start_commit(qmp, **more)
    complete_commit(qmp)


def wait_for_writes(server, count=200):
    def written():
        return next(entry["stats"]["wr_operations"] for entry in server.qmp("query-blockstats")
                    if entry.get("qdev") == "disk")
    goal = written() + count
    server.wait_until(lambda: written() >= goal, "the load")


@contextlib.contextmanager
def verified_load(socket, *options):
    with Process("bench", "--rw", "randrw", "--overwrite", "--verify", "--reconnect", "--json",
                 "--warmup", 0, "--seconds", 3600, "--depth", 8, *options, socket) as load:
        yield load
        assert load.stop() == 0, load.stdout + load.stderr
    result = json.loads(load.stdout)
    assert result["verified"] and not any(result["faults"].values())
