# SPDX-License-Identifier: GPL-2.0-or-later
"""No acknowledged write is lost, no request hangs, and no flush is good after a failed one."""

import errno
import itertools
import os
import random
import resource

import pytest

from lib.backup import job_error, snapshot, start_commit
from lib.blk import HEADER_SIZE, S_IOERR, SECTOR, T_OUT, pattern
from lib.blk_export import BlkServer, file_node
from lib.fault_run import MACHINE_OPTIONS, STACKS, FaultRun
from lib.faulty_storage import FaultyStorage
from lib.fronts import FRONTS
from lib.memory import MIB, PAGE
from lib.qcow2 import Qcow2
from lib.qtest import Machine
from lib.storage import new_image


def run_rounds(directory, front, stack, seed, rounds, policy="report"):
    with FaultyStorage(seed) as storage, Machine(*MACHINE_OPTIONS, prefix=storage.prefix) as vm:
        rng = random.Random(f"{front} {stack} {seed}")
        with FaultRun(FRONTS[front](vm, 0, directory, rng, policy), storage, STACKS[stack],
                      directory) as run:
            for _ in range(rounds):
                run.start_round()
                run.finish_round()
    print(dict(run.tally + storage.injected))
    assert run.tally["read"] and run.tally["write"] and storage.errors
    return run


@pytest.mark.parametrize("stack, front", [
    pytest.param(stack, front, marks=[pytest.mark.tsan] * ("overlay" in stack))
    for stack, front in zip(STACKS, itertools.cycle(FRONTS))])
def test_each_stack(tmp_path, stack, front):
    run_rounds(tmp_path, front, stack, 0, 60)


@pytest.mark.parametrize("front", ["blk", "scsi"])
def test_a_machine_that_stops_for_errors_shows_none(tmp_path, front):
    assert run_rounds(tmp_path, front, "qcow2-io_uring", 0, 40, "stop").front.stops


@pytest.mark.full
@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("stack", STACKS)
def test_each_stack_behind_each_front(tmp_path, stack, front):
    run_rounds(tmp_path, front, stack, os.environ.get("VIRTLANE_FAULT_SEED", 1), 300)


@pytest.mark.parametrize("engine", ["io_uring", "native,cache.direct=on", "threads"])
def test_a_write_that_the_kernel_cuts_short_is_not_good(tmp_path, engine):
    image = new_image(tmp_path / "disk.raw", MIB, pattern("old", MIB))
    data = pattern("new", 4 * PAGE)
    with BlkServer(tmp_path, file_node(image, f"aio={engine}")) as server, server.disk() as disk:
        disk.start().flush()
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (MIB // 2 + PAGE, limits[1]))
        assert disk.status_of(T_OUT, MIB // 2 // SECTOR, data) == S_IOERR
        assert disk.read(MIB // 2 // SECTOR, PAGE) == data[:PAGE]
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        disk.write(MIB // 2 // SECTOR, data)
    assert data in image.read_bytes()


def test_a_short_write_goes_on_in_whole_sectors(tmp_path):
    data, offsets = pattern("new", 4 * SECTOR), []
    first = 2 * SECTOR + 100  # the guest's first segment ends inside a sector
    with FaultyStorage(0) as storage:
        node = file_node(storage.add("image", bytes(PAGE)), "aio=threads")
        with BlkServer(tmp_path, node, prefix=storage.prefix) as server, server.disk() as disk:
            disk.start()
            storage.maybe_shorten = lambda call, size, unit: min(size, SECTOR)
            storage.maybe_fail = lambda call, offset=None: offsets.append((call, offset))
            disk.write(0, data, layout=([HEADER_SIZE + first, len(data) - first], [1]))
        assert storage.files["image"].content[:len(data)] == data
    assert [offset for call, offset in offsets if call == "write"] == [0, 512, 1024, 1536]


def fail_writes(call, offset=None):
    if call == "write":
        raise OSError(errno.EIO, "injected")


def test_a_failed_write_of_the_last_block_does_not_grow_the_file(tmp_path):
    with FaultyStorage(0) as storage:
        node = file_node(storage.add("image", bytes(PAGE + SECTOR)), "cache.direct=on")
        storage.maybe_fail = fail_writes
        with BlkServer(tmp_path, node, prefix=storage.prefix) as server, server.disk() as disk:
            disk.start()
            for _ in range(8):  # each leaves some of its sectors behind
                assert disk.status_of(T_OUT, PAGE // SECTOR, pattern(0, SECTOR)) == S_IOERR
                assert len(storage.files["image"].content) == PAGE + SECTOR


def test_an_image_goes_on_after_a_failed_write_of_its_header(tmp_path):
    with FaultyStorage(0) as storage:
        path = storage.add("image", Qcow2(tmp_path / "new").path.read_bytes())
        with BlkServer(tmp_path, f"qcow2,file.driver=file,file.filename={path}",
                       prefix=storage.prefix) as server, server.disk() as disk:
            disk.start().write(0, pattern(0, PAGE))
            storage.maybe_fail = fail_writes
            assert server.qmp.error("block_resize", {"node-name": "disk", "size": 8 * MIB})
            del storage.maybe_fail
            disk.write(2048, bytes(PAGE))
            assert disk.read(0, PAGE) == pattern(0, PAGE)


def test_a_commit_does_not_carry_a_lost_cluster_into_the_base(tmp_path):
    """Linux may evict the pages of a failed write-back long before a sync reports it."""
    old = pattern("old", MIB)
    with FaultyStorage(0) as storage:
        node = file_node(storage.add("image", old))
        with BlkServer(tmp_path, node, prefix=storage.prefix) as server, server.disk() as disk:
            snapshot(server.qmp, storage.path / "overlay")
            start_commit(server.qmp)
            server.qmp.wait_event("BLOCK_JOB_READY")
            server.qmp("job-pause", id="job")
            disk.start().write(0, pattern("new", SECTOR))
            with storage.lock:
                overlay = storage.files["overlay"]
                at = overlay.content.index(old[SECTOR:PAGE]) - SECTOR
                overlay.content[at:at + PAGE] = bytes(PAGE)
                storage.rates = {"sync": 1}
            server.qmp("job-resume", id="job")
            assert job_error(server.qmp)
            assert storage.files["image"].content[SECTOR:] == old[SECTOR:]
            server.kill()
