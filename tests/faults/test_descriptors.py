# SPDX-License-Identifier: GPL-2.0-or-later
"""Each step that opens descriptors is run with 0, 1, 2 … to spare, until it works.

A failure has to name its cause, give back what it took, and leave the other disks alone.
"""

import contextlib
import itertools
import os
import random
import re
import resource

import pytest

from lib import backup, migration
from lib.blk import Blk
from lib.blk_export import connected_disk
from lib.fronts import FRONTS
from lib.nbd_mock import NbdMock
from lib.qcow2 import Qcow2
from lib.qmp import Qmp, QmpError
from lib.qtest import Machine
from lib.storage import new_image
from lib.virtio import virtio_pci

CAUSE = "Too many open files|file descriptors"


@contextlib.contextmanager
def machine(directory, *args, incoming=False):
    """It inherits descriptors that it does not know of, so its own budget refuses nothing."""
    directory.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        ballast = [stack.enter_context(open(os.devnull)).fileno() for _ in range(200)]
        image = directory.parent / "bystander.raw"
        if not image.exists():
            new_image(image)
        with Machine("-smp", "4", "-device", "virtio-blk-pci,id=disk,drive=d0",
                     "-drive", f"if=none,id=d0,format=raw,file={image}",
                     *args, *["-incoming", "defer"] * incoming, pass_fds=ballast) as vm:
            stack.close()
            vm.directory = directory
            vm.disk = None if incoming else Blk(virtio_pci(vm))
            yield vm


@contextlib.contextmanager
def only_spare(process, count):
    used = set(map(int, os.listdir(f"/proc/{process.pid}/fd")))
    limit = next(itertools.islice((fd for fd in itertools.count() if fd not in used), count, None))
    old = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (limit, old[1]))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_NOFILE, old)


# Each step is a generator: it prepares, and yields what to try. That returns the error's text,
# or None. What follows the yield checks the success, and undoes it.

def command(call, *args):
    def attempt():
        try:
            call(*args)
        except QmpError as error:
            return error.desc
        return None
    return attempt


def native_node(vm, driver="raw", path=None):
    return {"driver": driver, "node-name": "node", "cache": {"direct": True},
            "file": {"driver": "file", "aio": "native",
                     "filename": str(path or new_image(vm.directory / "node.raw"))}}


def open_chain(vm):
    base = Qcow2(vm.directory / "base.qcow2")
    top = Qcow2(vm.directory / "top.qcow2", "-F", "qcow2", "-b", base.path)
    yield command(vm.qmp, "blockdev-add", native_node(vm, "qcow2", top.path))
    vm.qmp("blockdev-del", {"node-name": "node"})
    top.check()


def open_nbd(vm):
    with NbdMock(vm.directory / "nbd") as server:
        yield command(vm.qmp, "blockdev-add", {
            "driver": "nbd", "node-name": "node",
            "server": {"type": "unix", "path": str(server.path)}})
        vm.qmp("blockdev-del", {"node-name": "node"})


def plug(name):
    def step(vm):
        vm.qmp("blockdev-add", native_node(vm))
        front = FRONTS[name](vm, 0, vm.directory, random.Random(0))
        yield command(front.add, "node")
        front.connect()
        front.start()
        assert front.wait(front.submit("read", 0, 1)).outcome() == bytes(512)
        front.unplug()
        vm.qmp("blockdev-del", {"node-name": "node"})
    step.__name__ = f"plug-{name}"
    return step


def export(vm):
    vm.qmp("blockdev-add", native_node(vm))
    front = FRONTS["export-blk"](vm, 0, vm.directory, None)
    front.add("node")
    return front.socket


def connect_frontend(vm):
    path = export(vm)

    def attempt():
        seen = len(vm.process.stderr)
        try:
            with connected_disk(path) as disk:
                disk.start(queues=2).check_io()
                disk.transport.pause()
                disk.transport.conn.hang_up()
        except (ConnectionError, AssertionError):
            return vm.process.wait_until(lambda: vm.process.stderr[seen:], "the reason")
        return None
    attempt.least = 1  # test_a_client_waits_for_a_descriptor has the rest
    yield attempt


def snapshot(vm):
    yield command(vm.qmp, "blockdev-snapshot-sync",
                  {"device": "d0", "snapshot-file": str(vm.directory / "overlay.qcow2")})
    backup.commit(vm.qmp)


def commit(vm):
    base = new_image(vm.directory / "base.raw")
    top = Qcow2(vm.directory / "top.qcow2", "-F", "raw", "-b", base)
    vm.qmp("blockdev-add", native_node(vm, "qcow2", top.path))
    yield command(vm.qmp, "block-commit", {"device": "node", "job-id": "job"})
    backup.complete_job(vm.qmp)


def save(vm):
    start = command(vm.qmp, "migrate", {"uri": f"file:{vm.directory}/state"})
    yield lambda: start() or migration.outcome(vm).get("error-desc")
    vm.qmp("cont")


def sweep(directory, step, limited):
    """Return the number of failures, and that of the descriptors that are open at the end."""
    with machine(directory) as vm:
        vm.disk.start()
        steps = step(vm)
        attempt = next(steps)
        for failures, spare in enumerate(itertools.count(getattr(attempt, "least", 0))):
            with only_spare(vm.process, spare) if limited else contextlib.nullcontext():
                error = attempt()
                if not error:
                    break
                assert limited and re.search(CAUSE, error)
                vm.disk.check_io(spare)
        next(steps, None)
        vm.disk.check_io()
        return failures, vm.process.fd_count()


@pytest.mark.parametrize("step", [open_chain, open_nbd, *map(plug, FRONTS), connect_frontend,
                                  snapshot, commit, save], ids=lambda step: step.__name__)
def test_a_step_fails_cleanly_at_each_descriptor(tmp_path, step):
    failures, count = sweep(tmp_path / "a", step, limited=True)
    assert failures and count == sweep(tmp_path / "b", step, limited=False)[1]


def test_a_destination_without_descriptors_leaves_the_guest_where_it_is(tmp_path):
    with machine(tmp_path / "a") as source:
        source.disk.start()
        for spare in itertools.count():
            with machine(tmp_path / "b", incoming=True) as destination:
                uri = f"unix:{tmp_path}/{spare}"
                destination.qmp("migrate-incoming", uri=uri)
                with only_spare(destination.process, spare):
                    source.qmp("migrate", uri=uri)
                    if migration.outcome(source)["status"] == "completed":
                        migration.expect_completed(destination)
                        migration.move_drivers(source, destination)
                        source.disk.check_io()
                        break
                    destination.process.wait_for_log(CAUSE)
            source.disk.check_io(spare)
    assert spare


def test_a_client_waits_for_a_descriptor(tmp_path):
    monitor = tmp_path / "qmp"
    with machine(tmp_path / "a", "-qmp", f"unix:{monitor},server=on,wait=off") as vm:
        path = export(vm)
        nbd_front = FRONTS["export-nbd"](vm, 1, tmp_path, None)
        vm.qmp("blockdev-add", {"driver": "null-co", "node-name": "null"})
        nbd_front.add("null")
        with only_spare(vm.process, 0):
            peers = [vm.process.connect(at) for at in (path, nbd_front.socket, monitor)]
            vm.process.wait_for_log("cannot accept a frontend: Too many open files")
            vm.process.wait_for_log("cannot accept a client: Too many open files")
            vm.disk.start().check_io()
        with connected_disk(peers[0]) as disk, peers[1], Qmp(peers[2]) as qmp:
            disk.start().check_io()
            assert peers[1].recv(8) == b"NBDMAGIC"
            assert qmp("query-status")["running"]
