# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration of a vhost-user device: the backend's log, the hand-over, and the refusals."""

import contextlib
import mmap

import pytest

from lib import blk, migration
from lib import vhost_user as vu
from lib.blk import Blk, pattern
from lib.memory import MIB, PAGE
from lib.ring import Buffer
from lib.storage import new_image
from lib.vhost_backend import Daemon, MockBackend, VhostMachine, every_backend_and_layout
from lib.vhost_user import Msg

DEVICE = "vhost-user-blk-pci,packed=on"
INCOMING = ["-incoming", "defer"]


@pytest.fixture
def uri(tmp_path):
    return f"unix:{tmp_path}/migration"


def start_slowly(source, destination, uri):
    """Begin a migration that goes on until finish(), past the buffers that drivers allocate."""
    source.memory.fill(16 * MIB, 64 * MIB, 1)
    source.qtest.sync()
    source.qmp("migrate-set-parameters", {"max-bandwidth": 8 * MIB})
    destination.qmp("migrate-incoming", uri=uri)
    source.qmp("migrate", uri=uri)
    source.process.wait_until(
        lambda: source.qmp("query-migrate").get("ram", {}).get("transferred", 0) > MIB)


def finish(source):
    source.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 40})
    return migration.outcome(source)


@contextlib.contextmanager
def two_sides(tmp_path, program=None):
    """Two machines with a backend each, on one image."""
    image = new_image(tmp_path / "disk.raw", data=pattern(0, MIB))
    inactive = f"file,filename={image}" + ("" if program else ",active=off")
    with Daemon(tmp_path / "a", image, "num-queues=4", program) as a, \
            Daemon(tmp_path / "b", inactive, "num-queues=4", program) as b, \
            VhostMachine(a.path, device=DEVICE) as source, \
            VhostMachine(b.path, *INCOMING, device=DEVICE) as destination:
        yield source, destination


@every_backend_and_layout
def test_what_the_backend_writes_meanwhile_arrives(tmp_path, uri, program, packed):
    with two_sides(tmp_path, program) as (source, destination):
        disk = Blk(source.device).start(queues=2, packed=packed)
        buffer = source.memory.alloc(16 * PAGE, PAGE)
        head, status = source.memory.alloc(blk.HEADER_SIZE), source.memory.alloc(1)
        source.memory.write(head, blk.header(blk.T_IN))
        start_slowly(source, destination, uri)
        # RAM's first pass is beyond the buffer now, and only the backend writes there.
        ring = disk.transport.rings[1]
        request = ring.add([Buffer(head, blk.HEADER_SIZE, False), Buffer(buffer, 16 * PAGE, True),
                            Buffer(status, 1, True)])
        ring.kick()
        ring.wait(request)
        assert finish(source)["status"] == "completed"
        migration.expect_completed(destination)
        migration.move_drivers(source, destination)
        assert destination.memory.read(buffer, 16 * PAGE) == pattern(0, MIB)[:16 * PAGE]
        disk.check_io()
        disk.start(queues=4).check_io()


@pytest.mark.parametrize("guest", ["paused", "without a driver"])
def test_the_image_is_handed_over_without_running_rings(tmp_path, uri, guest):
    with two_sides(tmp_path) as (source, destination):
        disk = Blk(source.device).start()
        disk.check_io()
        if guest == "paused":
            source.qmp("stop")
        else:
            disk.transport.reset()
        migration.migrate(source, destination, uri)
        destination.qmp("cont")
        disk.start().check_io(1)


def test_io_goes_on_after_a_cancel(tmp_path, uri):
    with two_sides(tmp_path) as (source, destination):
        disk = Blk(source.device).start(queues=4)
        start_slowly(source, destination, uri)
        disk.check_io()
        source.qmp("migrate_cancel")
        assert migration.outcome(source)["status"] == "cancelled"
        source.qmp("stop")
        source.qmp("cont")
        disk.check_io(1)


@contextlib.contextmanager
def two_mocks(tmp_path, device="vhost-user-blk-pci"):
    with MockBackend(tmp_path / "a") as a, MockBackend(tmp_path / "b") as b, \
            VhostMachine(a.path, device=device, chardev="") as source, \
            VhostMachine(b.path, *INCOMING) as destination:
        yield a, b, source, destination


def test_the_log_and_the_write_cache(tmp_path, uri):
    with two_mocks(tmp_path) as (a, b, source, destination):
        Blk(source.device).start().set_writeback(True)
        start_slowly(source, destination, uri)
        with mmap.mmap(a.fds[Msg.SET_LOG_BASE], 0) as log:
            with pytest.raises(PermissionError):
                log.resize(1)
            log[:] = b"\xff" * len(log)
        assert finish(source)["status"] == "completed"
        migration.expect_completed(destination)
        assert b.config[blk.CONFIG["writeback"][0]] == 1


def test_a_backend_that_differs_is_refused(tmp_path, uri):
    with MockBackend(tmp_path / "a") as a, MockBackend(tmp_path / "b") as b:
        b.features &= ~blk.F_FLUSH
        with VhostMachine(a.path) as source, VhostMachine(b.path, *INCOMING) as destination:
            destination.qmp("migrate-incoming", uri=uri)
            source.qmp("migrate", uri=uri)
            assert "disk: backend-features" in migration.outcome(source)["error-desc"]


@pytest.mark.parametrize("fault, text", [("dies", "went away"), ("holds", "still holds")])
def test_no_migration_that_could_lose_a_request(tmp_path, uri, fault, text):
    impatient = "vhost-user-blk-pci,backend-timeout-ms=500"
    with two_mocks(tmp_path, impatient) as (a, _, source, destination):
        Blk(source.device).start()
        start_slowly(source, destination, uri)
        if fault == "dies":
            a.hang_up()
        else:
            a.bases[0] = 1
        assert text in finish(source)["error-desc"]
        assert migration.run_state(source) == "running"


def test_no_migration_without_a_log(tmp_path, uri):
    with MockBackend(tmp_path / "a") as mock:
        mock.protocol &= ~vu.P_LOG_SHMFD
        with VhostMachine(mock.path, chardev="") as vm:
            assert "cannot log dirty pages" in vm.qmp.error("migrate", uri=uri).desc
            mock.hang_up()
            vm.process.wait_for_log("lost its backend")
            assert "backend is away" in vm.qmp.error("migrate", uri=uri).desc
