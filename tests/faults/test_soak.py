# SPDX-License-Identifier: GPL-2.0-or-later
"""One process serves a disk on each front, under every fault and event, and must not grow.

VIRTLANE_SOAK_SECONDS sets the duration. The nodes of every second disk stay open throughout.
"""

import collections
import contextlib
import os
import random
import re
import statistics
import time
from pathlib import Path

import pytest

from lib.backup import verified_load
from lib.blk_export import export_option
from lib.fault_run import MACHINE_OPTIONS, STACKS, FaultRun
from lib.faulty_storage import FaultyStorage
from lib.fronts import FRONTS
from lib.process import is_sanitized
from lib.qcow2 import Qcow2
from lib.qtest import Machine

SECONDS = int(os.environ.get("VIRTLANE_SOAK_SECONDS", 60))
DISKS = [("blk", "qcow2-io_uring"), ("scsi", "raw-native"), ("export-blk", "overlay-native"),
         ("export-scsi", "throttled-overlay-threads"), ("export-nbd", "raw-io_uring"),
         ("blk", "qcow2-nbd")]
PARTS = 5  # of the run; the first is a warm-up
LAP_SECONDS = 0.25  # at least, for a round on each disk
OVERLAY_DESCRIPTORS = 2  # its file, and the record of its waiting entries
# How far the last part may lie above the second. Workers come and go, each with a stack.
SLACK = {"memory (KiB)": 1536, "descriptors": 0, "threads": 32, "mappings": 64}


def sample(pid, runs):
    proc = Path(f"/proc/{pid}")
    status = (proc / "status").read_text()
    overlays = sum(bool(run.overlay) for run in runs)
    return {"memory (KiB)": int(re.search(r"RssAnon:\s*(\d+)", status)[1]),
            "descriptors": len(os.listdir(proc / "fd")) - overlays * OVERLAY_DESCRIPTORS,
            "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
            "mappings": (proc / "maps").read_text().count("\n")}


def soak(vm, runs, seconds):
    """Return the median of each figure."""
    samples = []
    end = time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        for run in runs:
            run.start_round()
        for run in runs:
            run.finish_round()
        samples.append(sample(vm.process.pid, runs))
        time.sleep(max(0, started + LAP_SECONDS - time.monotonic()))
    return {name: statistics.median_low(figures[name] for figures in samples) for name in SLACK}


def bystander(directory):
    """The options for a healthy disk that is never touched, and serves a steady load."""
    image = Qcow2(directory / "bystander.qcow2", size="8M")
    return ["-object", "throttle-group,id=steady,limits.iops-total=2000",
            "-blockdev", image.node("node-name=image"),
            "-blockdev", "throttle,node-name=bystander,throttle-group=steady,file=image",
            *export_option("bystander", directory / "bystander")]


@pytest.mark.full
def test_nothing_grows(tmp_path):
    with contextlib.ExitStack() as stack:
        storages = []
        for number in range(len(DISKS)):
            storages.append(stack.enter_context(
                FaultyStorage(number, storages[-1].prefix if storages else ())))
        vm = stack.enter_context(Machine(*MACHINE_OPTIONS, *bystander(tmp_path),
                                         prefix=storages[-1].prefix))
        runs = [stack.enter_context(FaultRun(
            FRONTS[front](vm, number, tmp_path, random.Random(number)), storages[number],
            STACKS[nodes], tmp_path, lasting=number % 2))
            for number, (front, nodes) in enumerate(DISKS)]
        with verified_load(tmp_path / "bystander") as load:
            parts = []
            for _ in range(PARTS):
                parts.append(soak(vm, runs, SECONDS / PARTS))
                print(parts[-1], flush=True)
    tally = sum((run.tally + run.storage.injected for run in runs), collections.Counter())
    print(dict(sorted(tally.items())), load.stdout, sep="\n")
    grown = {name for name, slack in SLACK.items() if parts[-1][name] > parts[1][name] + slack}
    # A sanitizer holds freed memory back, and looks for leaks itself.
    assert not grown - ({"memory (KiB)", "mappings"} if is_sanitized() else set())
