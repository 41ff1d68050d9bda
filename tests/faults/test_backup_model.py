# SPDX-License-Identifier: GPL-2.0-or-later
"""An operator's days in a seeded order: every backup, and the named image, against a bytearray."""

import collections
import contextlib
import itertools
import os
import random
import time
from pathlib import Path

import pytest

from lib.backup import (FORMATS, SIZE, Image, ToolServer, add_image, change, complete_job, content,
                        finish_job, inserted, job_error, read_all, start_job)
from lib.blk import SECTOR
from lib.memory import KIB, MIB
from lib.process import Process, run
from lib.service_manager import ServiceManager
from lib.storage import SmallFs

STEPS = {"write": 5, "resize": 2, "backup": 6, "full_target": 2, "kill_tool": 3, "kill_server": 3,
         "restart": 2, "foreign_write": 2, "backup_job": 1, "mirror_job": 1, "move": 1,
         "snapshot": 2, "commit": 1, "stream": 1}


class Operator(contextlib.ExitStack):
    """`name` is the image that has to be the disk. Only a snapshot or a move changes it."""

    def __init__(self, directory, seed):
        super().__init__()
        self.directory, self.rng = directory, random.Random(seed)
        self.image = Image(directory, FORMATS[seed % 3])
        self.name, self.model = (self.image.path, self.image.fmt), bytearray(self.image.data)
        self.node = self.image.node("active=off" * (seed % 2))
        self.manager = self.enter_context(ServiceManager(directory / "notify"))
        self.small = self.enter_context(SmallFs(MIB // 2))
        self.session = self.enter_context(contextlib.ExitStack())
        self.backups, self.tally, self.below = {}, collections.Counter(), []
        self._numbers = itertools.count()
        self._start()

    def _start(self):
        self.session.close()
        self.server = self.session.enter_context(
            ToolServer(self.directory, self.node, **self.manager.options()))
        self.qmp = self.server.qmp
        self.disk = self.session.enter_context(self.server.disk()).start(queues=2)

    def _new_path(self, suffix=""):
        return self.directory / f"file{next(self._numbers)}{suffix}"

    @property
    def _top(self):
        return inserted(self.qmp)["node-name"]

    def check(self):
        self.disk.flush()
        assert content(*self.name, shared=True) == self.model
        assert read_all(self.disk, len(self.model)) == self.model
        self.qmp.event_names()
        self.qmp.events.clear()

    def check_backups(self):
        for path, data in self.backups.items():
            assert content(path) == data, path

    # ---- Steps ----

    def write(self):
        change(self.disk, self.model, self.rng.random(), self.rng.randint(1, 6))

    def resize(self):
        least = SIZE // 2 if self.name[1] == "raw" else len(self.model)
        size = self.rng.randrange(least, len(self.model) + 300 * KIB, SECTOR)
        self.server.tool("disk", "resize", "--force", size)
        self.model = self.model[:size].ljust(size, b"\0")

    def _run_backup(self, meanwhile):
        """The guest writes only once the tool's job has begun."""
        options = ["--full"] * (self.rng.random() < 0.1) + \
            ["--overlay-dir", self.directory] * self.rng.randrange(2)
        moment, store = bytes(self.model), self.directory / self.rng.choice("aab")
        with Process(*self.server.command("backup", "--to", store, *options)) as tool:
            meanwhile(tool)
            status = tool.wait()
        if status == 0:
            path = Path(tool.stdout.rstrip("\n"))
            assert content(path) == moment
            self.backups[path] = moment
            self.tally["full copy" if "full copy" in tool.stderr else "increment"] += 1
        return status, tool.stderr

    def backup(self):
        def write_meanwhile(_):
            self.qmp.wait_event("JOB_STATUS_CHANGE", {"status": "running"})
            self.write()
        status, message = self._run_backup(write_meanwhile)
        assert status == 0, message

    def full_target(self):
        self.small.fill()
        os.truncate(self.small.path / "ballast", self.rng.randrange(200 * KIB, 500 * KIB))
        self.model[:MIB // 2] = data = self.rng.randbytes(MIB // 2)
        for at in range(0, len(data), 256 * KIB):
            self.disk.write(at // SECTOR, data[at:at + 256 * KIB])
        words = self.rng.choice([["backup", "--to", self.small.path],
                                 ["backup", self.small.path / "copy"],
                                 ["disk", "move", self.small.path / "moved"]])
        assert "space" in self.server.tool(*words, status=1).stderr
        assert os.listdir(self.small.path) == ["ballast"]

    def _kill_in_backup(self, victim):
        def strike(tool):
            if self.rng.randrange(2):
                self.qmp.wait_event("JOB_STATUS_CHANGE", {"status": "running"})
            time.sleep(self.rng.uniform(0, 0.2) ** 2)
            (victim or tool).kill()
        self._run_backup(strike)

    def kill_tool(self):
        self._kill_in_backup(None)
        self.server.tool("disk", "throttle")  # it is served when the last client has been seen off
        assert self.server.is_tidy()

    def kill_server(self):
        self._kill_in_backup(self.server)
        if self.rng.random() < 0.3:
            self.manager.stop_unit()
        self._start()

    def restart(self):
        assert self.server.stop() == 0
        if self.rng.randrange(2):
            self.manager.stop_unit()
        self._start()

    def foreign_write(self):
        self.rng.choice([Process.kill, Process.stop])(self.server)
        self.manager.stop_unit()
        at, value = self.rng.randrange(0, len(self.model), SECTOR), self.rng.randrange(256)
        run("-f", self.name[1], "-c", f"write -P {value} {at} {SECTOR}", self.name[0],
            program="qemu-io")
        self.model[at:at + SECTOR] = bytes([value]) * SECTOR
        self._start()

    def _start_copy(self, command):
        fmt = self.rng.choice(["raw", "qcow2"])
        path = add_image(self.qmp, "copy", self._new_path(), fmt, len(self.model))
        start_job(self.qmp, command, device=self._top, target="copy", sync="full", speed=1)
        return path, fmt

    def _check_copy(self, target, data):
        self.qmp("blockdev-del", {"node-name": "copy"})
        assert content(*target) == data

    def backup_job(self):
        moment, target = bytes(self.model), self._start_copy("blockdev-backup")
        self.write()
        finish_job(self.qmp)
        self._check_copy(target, moment)

    def mirror_job(self):
        target = self._start_copy("blockdev-mirror")
        self.write()
        self.qmp("block-job-set-speed", device="job", speed=0)
        self.qmp.wait_event("BLOCK_JOB_READY")
        self.write()
        self.qmp("block-job-cancel", device="job")
        assert job_error(self.qmp) is None
        self._check_copy(target, self.model)

    def _leave_image(self, name):
        if self.rng.randrange(2):
            self.name[0].unlink()
        self.name = name

    def move(self):
        fmt = self.rng.choice(["raw", "qcow2"])
        path = self._new_path(f".{fmt}")
        self.server.tool("disk", "move", path)
        self._leave_image((path, fmt))
        self.below = []

    def snapshot(self):
        self.below.append(self.name)
        self.name = self._new_path(), "qcow2"
        self.server.tool("disk", "snapshot", self.name[0])

    def commit(self):
        if not self.below:
            self.snapshot()
        self.write()
        if self.rng.randrange(2):
            self.server.tool("disk", "commit")
        else:
            start_job(self.qmp, "block-commit", device=self._top, base=str(self.below[-1][0]))
            self.write()
            complete_job(self.qmp)
        self._leave_image(self.below.pop())

    def stream(self):
        if not self.below:
            self.snapshot()
        start_job(self.qmp, "block-stream", device=self._top)
        self.write()
        assert job_error(self.qmp) is None
        self.below = []


@pytest.mark.parametrize("seed", [*range(3), *(
    pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 60))])
def test_days(tmp_path, seed):
    with Operator(tmp_path, seed) as operator:
        steps = [name for name, count in STEPS.items() for _ in range(2 * count)]
        operator.rng.shuffle(steps)
        for step in steps:
            print(step, end=" ")
            getattr(operator, step)()
            operator.check()
        operator.check_backups()
    print(dict(operator.tally))
    assert operator.tally["increment"] and operator.tally["full copy"]
