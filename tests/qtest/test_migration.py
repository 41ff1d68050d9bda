# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration between two machines: what arrives, what is refused, and who holds the images."""

import contextlib
import re
import resource
import signal
import stat
from pathlib import Path

import pytest

from lib import blk, virtio
from lib.blk import SECTOR, Blk, pattern
from lib.blk_machine import both_layouts
from lib.memory import MIB, PAGE
from lib.migration import (expect_completed, migrate, move_drivers, outcome, run_state, save,
                           start_slowly, wait_for_status)
from lib.mmio import Mmio
from lib.process import refused
from lib.qtest import Machine
from lib.scsi import Scsi
from lib.storage import SmallFs, new_image
from lib.vhost_backend import shared_ram

DEFER = ("-incoming", "defer")
DATA = pattern(0, PAGE)


class Hosts(contextlib.ExitStack):
    """Starts machines that share `image` as the drive "d0", and stops them after the test."""

    def __init__(self, directory):
        super().__init__()
        self.image = new_image(directory / "disk.raw")
        self.uri = f"unix:{directory / 'migration'}"

    def machine(self, *args, device="virtio-blk-pci,id=disk,drive=d0", drive="", ram_mib=8,
                **options):
        return self.enter_context(Machine(
            "-smp", "4", "-drive", f"if=none,id=d0,format=raw,file={self.image},{drive}",
            "-device", device, *args, ram_mib=ram_mib, **options))

    def pair(self, *args, **options):
        return self.machine(*args, **options), self.machine(*args, *DEFER, **options)

    def migrate(self, source, destination):
        return migrate(source, destination, self.uri)

    def refusal(self, source, destination):
        """Migrate in vain. Both sides have to give the same cause, which is returned."""
        destination.qmp("migrate-incoming", uri=self.uri)
        source.qmp("migrate", uri=self.uri)
        info = outcome(source)
        assert (info["status"], run_state(source)) == ("failed", "running")
        assert destination.process.wait() == 1
        cause = info["error-desc"].removeprefix("the destination refused: ")
        assert cause in destination.process.stderr
        return cause, info


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as started:
        yield started


def start_disk(vm, queues=4, **options):
    return Blk(virtio.virtio_pci(vm)).start(queues, **options)


@pytest.mark.parametrize("legacy, msix, packed, queues", [
    (False, True, False, 4), (False, True, True, 4), (False, True, False, 2),
    (True, True, False, 4), (True, False, False, 4),
], ids=["split", "packed", "two-of-four", "legacy", "legacy-intx"])
@pytest.mark.field
def test_blk_there_and_back_then_reset(hosts, legacy, msix, packed, queues):
    options = {"device": "virtio-blk-pci,drive=d0,packed=on,queue-size=16"}
    here = hosts.machine(**options)
    disk = Blk(virtio.virtio_pci(here, legacy=legacy, msix=msix)).start(queues, packed=packed)
    disk.set_writeback(False)
    for trip in range(3):
        disk.check_io(trip)
        unkicked = disk.submit(blk.T_OUT, 800, pattern(trip, PAGE), queue=1, kick=False)
        there = hosts.machine(*DEFER, **options)
        hosts.migrate(here, there)
        assert (run_state(here), run_state(there)) == ("postmigrate", "running")
        unkicked.result()
        assert disk.read(800, PAGE) == pattern(trip, PAGE)
        assert (disk.config("num_queues"), disk.config("writeback")) == (4, 0)
        disk.transport.take_interrupt(1)
        disk.flush(queue=1)
        disk.transport.wait_interrupt(1)
        here = there
    here.qmp("system_reset")
    start_disk(here).check_io()


def test_mmio_and_its_pending_interrupt(hosts):
    source, destination = hosts.pair(device="virtio-blk-device,drive=d0")
    disk = Blk(Mmio(source)).start()
    disk.write(0, DATA)
    destination.qtest.intercept_irqs()
    hosts.migrate(source, destination)
    assert destination.qtest.raised_irqs() == {disk.transport.gsi}
    assert disk.read(0, PAGE) == DATA


@both_layouts
def test_scsi_behind_a_root_port(hosts, packed):
    source, destination = hosts.pair(
        "-device", "virtio-scsi-pci,bus=port,packed=on", "-device", "scsi-hd,drive=d0",
        device="pcie-root-port,id=port,chassis=1")
    unit = Scsi(virtio.virtio_pci(source)).start(4, packed=packed).unit().settle()
    unit.check_io(1)
    hosts.migrate(source, destination)
    assert unit.attentions() == []
    unit.check_io(2)


def test_board_registers(hosts):
    source, destination = hosts.pair("-serial", "null")
    scratch, events = 0x3ff, 0x600
    source.qtest.port_out(scratch, 1, 0x77)
    source.qmp("system_powerdown")
    hosts.migrate(source, destination)
    assert destination.qtest.port_in(scratch, 1) == 0x77
    assert destination.qtest.port_in(events, 4) == 1


@pytest.mark.parametrize("backend", [[], shared_ram(2056)], ids=["private", "shared"])
def test_ram_above_the_hole_arrives_and_unused_ram_costs_nothing(hosts, backend):
    source, destination = hosts.pair(*backend, ram_mib=2056)
    pages = [2048 * MIB - PAGE, 4096 * MIB, 4104 * MIB - PAGE]
    for addr in pages:
        source.memory.write(addr, pattern(addr, PAGE))
    destination.memory.write(4097 * MIB, DATA)
    destination.qtest.sync()
    hosts.migrate(source, destination)
    assert [destination.memory.read(addr, PAGE) for addr in pages + [4097 * MIB]] == [
        *(pattern(addr, PAGE) for addr in pages), bytes(PAGE)]
    for vm in (source, destination):
        status = Path(f"/proc/{vm.process.pid}/status").read_text()
        assert int(re.search(r"VmRSS:\s*(\d+)", status)[1]) < 512 * 1024


@both_layouts
def test_what_the_device_writes_after_the_first_pass(hosts, packed):
    source, destination = hosts.pair(device="virtio-blk-pci,drive=d0,packed=on")
    disk = start_disk(source, packed=packed)
    data = pattern(1, 16 * PAGE)
    disk.write(0, data)
    disk.transport.take_interrupt(0)
    # Prepared before, so that only the device dirties the buffer, the ring and the MSI's word.
    request = disk.submit(blk.T_IN, read=len(data), queue=2, kick=False)
    start_slowly(source, destination, hosts.uri)
    request.ring.kick()
    source.process.wait_until(lambda: request.done)
    source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
    expect_completed(source)
    move_drivers(source, destination)
    assert request.result() == data
    assert disk.transport.take_interrupt(2)
    disk.check_io()


@both_layouts
def test_held_requests_are_retried_on_the_destination(hosts, packed):
    full = hosts.enter_context(SmallFs())
    hosts.image = new_image(full.path / "disk.raw")
    source, destination = hosts.pair(device="virtio-blk-pci,drive=d0,packed=on")
    disk = start_disk(source, packed=packed)
    full.fill()
    requests = [disk.submit(blk.T_OUT, 8 * n, pattern(n, PAGE), queue=n % 4, kick=False)
                for n in range(8)]
    for ring in disk.transport.rings.values():
        ring.kick()
    source.qmp.wait_event("STOP")
    hosts.migrate(source, destination)
    assert run_state(destination) == "io-error"
    full.make_room()
    assert not any(request.done for request in requests)
    destination.qmp("cont")
    for request in requests:
        request.result()
    assert disk.read(0, 8 * PAGE) == b"".join(pattern(n, PAGE) for n in range(8))


def test_pinned_machine_type_keeps_one_queue(hosts):
    source, destination = hosts.pair("-M", "pc-q35-5.1")
    disk = start_disk(source, 1)
    assert disk.transport.num_queues == 1
    hosts.migrate(source, destination)
    assert disk.transport.num_queues == 1
    disk.check_io()


@pytest.mark.field
def test_automatic_count_is_adopted(hosts):
    source = hosts.machine()
    destination = hosts.machine(*DEFER, "-global", "virtio-blk-pci.max-auto-queues=2")
    disk = start_disk(source)
    hosts.migrate(source, destination)
    assert destination.qmp("qom-get", path="disk", property="num-queues") == 4
    disk.check_io()
    destination.qmp("system_reset")
    start_disk(destination).check_io()
    # It is no precedent for a disk that is added later.
    destination.qmp("blockdev-add", {"driver": "null-co", "node-name": "new"})
    destination.qmp("device_add", driver="virtio-blk-pci", id="added", drive="new")
    assert destination.qmp("qom-get", path="added", property="num-queues") == 2


@pytest.mark.parametrize("args, options, cause", [
    (["-global", "virtio-blk-pci.num-queues=2"], {},
     "disk: num-queues is 4 on the source, but 2 on the destination"),
    (["-global", "virtio-blk-pci.event_idx=off"], {}, "disk: event_idx is on on the source"),
    (["-global", "virtio-blk-pci.addr=9"], {}, "disk: addr is"),
    (["-global", "virtio-blk-pci.serial=x"], {}, "disk: serial is"),
    ([], {"drive": "readonly=on"}, "disk: read-only is off on the source, but on"),
    (["-M", "pc-q35-7.2"], {}, "machine: type is virtlane-1.1 on the source, but pc-q35-7.2"),
    (["-smp", "8"], {}, "machine: cpus is 4 on the source, but 8"),
    ([], {"ram_mib": 16}, "machine: memory is 8388608 on the source, but 16777216"),
    (["-serial", "null"], {}, "machine: serial is off on the source, but on"),
    (["-device", "virtio-scsi-pci,id=more"], {}, "more: driver is absent on the source"),
    ([], {"device": "virtio-scsi-pci,id=disk"}, "disk: driver is virtio-blk-pci on the source"),
])
def test_differences_are_refused_before_any_ram(hosts, args, options, cause):
    source = hosts.machine()
    disk = start_disk(source)
    text, info = hosts.refusal(source, hosts.machine(*DEFER, *args, **options))
    assert cause in text
    assert info["ram"]["normal"] == info["ram"]["duplicate"] == 0
    assert "STOP" not in source.qmp.event_names()
    disk.check_io()


def test_refusal_at_the_very_end_resumes_the_source(hosts, tmp_path):
    source = hosts.machine()
    disk = start_disk(source)
    hosts.image = new_image(tmp_path / "smaller.raw", MIB)
    text, _ = hosts.refusal(source, hosts.machine(*DEFER))
    assert "section 'device': disk: the guest's disk has 8192 sectors" in text
    assert source.qmp.event_names() == ["STOP", "RESUME"]
    disk.check_io()


def test_only_one_side_holds_the_image(hosts):
    source, destination = hosts.machine(), hosts.machine(*DEFER, "-S")
    disk = start_disk(source)
    assert run_state(destination) == "inmigrate"
    disk.write(0, DATA)
    hosts.migrate(source, destination)
    assert run_state(destination) == "paused"
    assert "lock" in source.qmp.error("cont").desc
    assert "handed over" in source.qmp.error("migrate", uri=hosts.uri).desc
    assert run_state(source) == "postmigrate"

    destination.process.kill()
    move_drivers(source, destination)
    source.qmp("cont")
    assert disk.read(0, PAGE) == DATA
    disk.check_io()


def active_nodes(vm):
    return [node["node-name"] for node in vm.qmp("query-named-block-nodes") if node["active"]]


@pytest.mark.parametrize("locking", [("on", "off"), ("off", "on")])
def test_a_cont_that_is_refused_takes_no_image(hosts, tmp_path, locking):
    """The disk with no locks stands for one on the network, which nothing else would guard."""
    second = new_image(tmp_path / "second.raw")
    source, destination = hosts.pair(
        "-drive", f"if=none,id=d1,format=raw,file={second},file.locking={locking[1]}",
        "-device", "virtio-blk-pci,drive=d1", drive=f"file.locking={locking[0]}")
    hosts.migrate(source, destination)
    assert "lock" in source.qmp.error("cont").desc
    assert active_nodes(source) == []


def test_a_node_that_is_added_to_a_destination_waits_for_go(hosts):
    def add(name):
        destination.qmp("blockdev-add", {"driver": "null-co", "node-name": name})

    source, destination = hosts.pair()
    add("early")
    assert active_nodes(destination) == []
    hosts.migrate(source, destination)
    add("late")
    assert {"early", "late"} <= set(active_nodes(destination))


def test_paused_guest_arrives_paused(hosts):
    source, destination = hosts.pair()
    disk = start_disk(source)
    source.qmp("stop")
    hosts.migrate(source, destination)
    assert run_state(destination) == "paused"
    destination.qmp("cont")
    disk.check_io()


@pytest.mark.parametrize("how, status", [("cancel", "cancelled"), ("kill", "failed")])
def test_interrupted_migration_can_be_tried_again(hosts, how, status):
    source, destination = hosts.pair()
    disk = start_disk(source)
    start_slowly(source, destination, hosts.uri)
    assert "under way" in source.qmp.error("migrate", uri=hosts.uri).desc
    assert "migration" in source.qmp.error("device_del", id="disk").desc
    if how == "cancel":
        source.qmp("migrate_cancel")
        assert destination.process.wait() == 1
    else:
        destination.process.kill()
        source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
    assert (outcome(source)["status"], run_state(source)) == (status, "running")
    disk.check_io(1)
    source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
    hosts.migrate(source, hosts.machine(*DEFER))
    disk.check_io(2)


@pytest.mark.parametrize("side", [0, 1], ids=["source", "destination"])
def test_quit_during_a_migration(hosts, side):
    pair = hosts.pair()
    start_slowly(*pair, hosts.uri)
    pair[side].qmp("quit")
    assert pair[side].process.wait() == 0


def test_progress_and_events_over_tcp(hosts):
    source, destination = hosts.machine(), hosts.machine("-incoming", "tcp:127.0.0.1:0")
    assert source.qmp("query-migrate") == {}
    address, = destination.qmp("query-migrate")["socket-address"]
    for vm in (source, destination):
        vm.qmp("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
    source.memory.fill(2 * MIB, 4 * MIB, 1)
    source.qtest.sync()
    source.qmp("migrate-set-parameters", {"max-bandwidth": 1, "downtime-limit": 50})
    source.qmp("migrate", uri=f"tcp:{address['host']}:{address['port']}")
    ram = wait_for_status(source, "active")["ram"]
    assert ram["total"] == 8 * MIB and ram["transferred"] < MIB and ram["remaining"] > 4 * MIB

    source.qmp("migrate-set-parameters", {"max-bandwidth": 0})
    parameters = source.qmp("query-migrate-parameters")
    assert (parameters["max-bandwidth"], parameters["downtime-limit"]) == (0, 50)
    info = expect_completed(source)
    ram = info["ram"]
    assert (ram["normal-bytes"], ram["duplicate"], ram["remaining"]) == (4 * MIB, 1024, 0)
    assert ram["transferred"] > 4 * MIB and 0 < info["downtime"] <= info["total-time"] + 1
    assert [source.qmp.wait_event("MIGRATION")["status"] for _ in range(3)] == [
        "setup", "active", "completed"]
    assert source.qmp.wait_event("MIGRATION_PASS") == {"pass": 1}
    destination.qmp.wait_event("RESUME")
    destination.qmp.wait_event("MIGRATION", {"status": "completed"})


def test_save_and_restore_end_paused(hosts, tmp_path):
    source = hosts.machine()
    disk = start_disk(source)
    disk.write(0, DATA)
    save(source, tmp_path / "state")
    assert run_state(source) == "postmigrate"
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o600

    first, second = [hosts.machine("-incoming", f"file:{tmp_path / 'state'}") for _ in range(2)]
    for restored in (first, second):
        expect_completed(restored)
        assert run_state(restored) == "paused"
    first.qmp("cont")
    assert all("lock" in vm.qmp.error("cont").desc for vm in (source, second))
    move_drivers(source, first)
    assert disk.read(0, SECTOR) == DATA[:SECTOR]


def test_failed_save_spares_the_earlier_one(hosts, tmp_path):
    directory = tmp_path / "saves"
    directory.mkdir()
    (directory / "state").write_bytes(b"VIRTLANE earlier")
    source = hosts.machine(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    source.memory.fill(2 * MIB, 4 * MIB, 1)
    source.qtest.sync()
    resource.prlimit(source.process.pid, resource.RLIMIT_FSIZE, (MIB, resource.RLIM_INFINITY))
    for uri, cause in [(f"file:{directory / 'state'}", "File too large"),
                       (f"file:{directory}", "not a regular file"), (hosts.uri, "No such file")]:
        source.qmp("migrate", uri=uri)
        assert cause in outcome(source)["error-desc"]
    assert run_state(source) == "running"
    assert [path.read_bytes() for path in directory.iterdir()] == [b"VIRTLANE earlier"]


def test_bad_arguments(hosts):
    source, destination = hosts.pair()
    for uri, cause in [("exec:cat", "not a supported"), ("unix:", "not a supported"),
                       ("tcp:localhost", "port"), ("tcp:localhost:65536", "port"),
                       ("file:x,offset=4096", "offset=")]:
        assert cause in source.qmp.error("migrate", uri=uri).desc
        assert cause in destination.qmp.error("migrate-incoming", uri=uri).desc
        assert cause in refused("-accel", "qtest", "-incoming", uri)
    assert "-incoming defer" in source.qmp.error("migrate-incoming", uri=hosts.uri).desc
    assert "not arrived" in destination.qmp.error("migrate", uri=hosts.uri).desc
    assert "blk" in source.qmp.error("migrate", uri=hosts.uri, blk=True).desc
    for parameters in ({"downtime-limit": 1, "max-bandwidth": -1}, {"downtime-limit": 2000001},
                       {"multifd-channels": 2}):
        assert list(parameters)[-1] in source.qmp.error("migrate-set-parameters", parameters).desc
    for capabilities in ([{"capability": "postcopy-ram", "state": True}], [1], "events"):
        assert "capabilit" in source.qmp.error("migrate-set-capabilities",
                                               capabilities=capabilities).desc
    assert source.qmp("query-migrate-parameters")["downtime-limit"] == 300
    assert "num-queues" in refused("-accel", "qtest", *DEFER, "-blockdev", "null-co,node-name=d",
                                   "-device", "virtio-blk-pci,drive=d,num-queues=2000")
    hosts.migrate(source, destination)
