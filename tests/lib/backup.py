# What the tests of jobs, records and the disk tools share.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Images of each format, a guest that changes them, the steps of jobs, and a verified load."""

import contextlib
import json
import random
import tempfile
from pathlib import Path

import pytest

from lib.blk import SECTOR
from lib.blk_export import BlkServer, export_option
from lib.memory import KIB, MIB
from lib.process import Process, refused, run
from lib.qcow2 import check_image, qemu_img

SIZE = 4 * MIB
MARKER = "user.virtlane.marker"

FORMATS = ["raw", "qcow2", "file"]  # the last is a raw image with no format node
each_format = pytest.mark.parametrize("fmt", FORMATS)


class Image:
    """A disk whose first half has data."""

    def __init__(self, directory, fmt="raw"):
        self.fmt, self._bare = fmt.replace("file", "raw"), fmt == "file"
        self.path = directory / "base.img"
        self.data = random.Random("image").randbytes(SIZE // 2) + bytes(SIZE // 2)
        seed = directory / "seed"
        seed.write_bytes(self.data)
        qemu_img("convert", "-f", "raw", "-O", self.fmt, seed, self.path)

    def node(self, options="", path=None):
        start = "file," if self._bare else f"{self.fmt},file.driver=file,file."
        return f"{start}filename={path or self.path},discard=unmap,{options}".rstrip(",")

    def content(self):
        return content(self.path, self.fmt)

    def check(self, leaks=False):
        if self.fmt == "qcow2":
            check_image(self.path, leaks=leaks)


def content(path, fmt="qcow2", shared=False):
    """As QEMU reads it. Unless `shared`, that needs the image's read lock."""
    with tempfile.NamedTemporaryFile() as copy:
        qemu_img("convert", *["-U"] * shared, "-f", fmt, "-O", "raw", path, copy.name)
        return Path(copy.name).read_bytes()


def read_all(disk, size=SIZE):
    return b"".join(disk.read(at // SECTOR, min(256 * KIB, size - at))
                    for at in range(0, size, 256 * KIB))


def change(disk, model, seed, count=20):
    """Write, zero and discard on both queues."""
    rng = random.Random(seed)
    for _ in range(count):
        sector, sectors = rng.randrange(len(model) // SECTOR - 300), rng.randrange(1, 300)
        data = rng.choice([rng.randbytes, bytes])(sectors * SECTOR)
        if any(data):
            disk.write(sector, data, queue=rng.randrange(2))
        else:
            disk.discard(sector, sectors)
            disk.write_zeroes(sector, sectors, rng.randrange(2))
        model[sector * SECTOR:(sector + sectors) * SECTOR] = data


def served(directory, node, size=SIZE, **options):
    """What a guest gets from a new server."""
    with BlkServer(directory, node, **options) as server, server.disk() as disk:
        return read_all(disk.start(), size)


def refusal(directory, node):
    return refused("--blockdev", f"{node},node-name=disk", *export_option("disk", directory / "s"))


class ToolServer(BlkServer):
    """Has a second monitor, for the tools."""

    def __init__(self, directory, node, *args, **options):
        self.tool_socket = directory / "tool.sock"
        super().__init__(directory, node, *args,
                         "-qmp", f"unix:{self.tool_socket},server=on,wait=off", **options)

    def command(self, tool, *args):
        return tool, "--qmp", self.tool_socket, "--disk", "disk", *args

    def tool(self, *args, **options):
        return run(*self.command(*args), **options)

    def back_up(self, directory, *args):
        """Returns the new file, and why it is a full copy or else None."""
        done = self.tool("backup", "--to", directory, *args)
        return Path(done.stdout.rstrip("\n")), done.stderr.partition("a full copy")[2] or None

    def is_tidy(self):
        return not self.qmp("query-jobs") and not [
            node for node in self.qmp("query-named-block-nodes", flat=True)
            if node["drv"] in ("copy-before-write", "mirror_top") or "(deleted)" in node["file"]]


def add_image(qmp, name, path, fmt="raw", size=SIZE, backing=(), **options):
    """Make an image, unless `size` is None, and add it as a node."""
    if size:
        qemu_img("create", "-f", fmt, *backing, path, size)
    qmp("blockdev-add", {"driver": fmt, "node-name": name, "discard": "unmap",
                         "file": {"driver": "file", "filename": str(path)}, **options})
    return path


def start_job(qmp, command, **arguments):
    qmp(command, {"job-id": "job", "device": "disk",
                  **{key.replace("_", "-"): value for key, value in arguments.items()}})


def job_error(qmp, job="job"):
    """Wait for its end. None if it has succeeded."""
    return qmp.wait_event("BLOCK_JOB_COMPLETED", {"device": job}).get("error")


def finish_job(qmp):
    """Lift its speed limit, and wait for its success."""
    qmp("block-job-set-speed", device="job", speed=0)
    assert job_error(qmp) is None


def bitmaps(qmp, node="disk"):
    return {bitmap["name"]: bitmap for entry in qmp("query-named-block-nodes", flat=True)
            if entry["node-name"] == node for bitmap in entry.get("dirty-bitmaps", [])}


def inserted(qmp, disk="disk"):
    return next(entry["inserted"] for entry in qmp("query-block") if entry.get("qdev") == disk)


def snapshot(qmp, overlay, node="disk"):
    qmp("blockdev-snapshot-sync", {"node-name": node, "snapshot-file": str(overlay)})


def start_commit(qmp, **more):
    qmp("block-commit", {"device": inserted(qmp)["node-name"], "job-id": "job", **more})


def complete_job(qmp):
    qmp.wait_event("BLOCK_JOB_READY")
    qmp("job-complete", id="job")
    assert job_error(qmp) is None


def commit(qmp, **more):
    start_commit(qmp, **more)
    complete_job(qmp)


def wait_for_writes(server, count=200):
    def written():
        return next(entry["stats"]["wr_operations"] for entry in server.qmp("query-blockstats")
                    if entry.get("qdev") == "disk")
    goal = written() + count
    server.wait_until(lambda: written() >= goal, "the load")


@contextlib.contextmanager
def verified_load(socket, *options, depth=8):
    with Process("bench", "--rw", "randrw", "--overwrite", "--verify", "--reconnect", "--json",
                 "--warmup", 0, "--seconds", 3600, "--depth", depth, *options, socket) as load:
        yield load
        assert load.stop() == 0, load.stdout + load.stderr
    result = json.loads(load.stdout)
    assert result["verified"] and not any(result["faults"].values())
