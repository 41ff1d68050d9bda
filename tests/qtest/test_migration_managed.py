# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration as a manager drives it: settings ahead of the stream, and a wait at the switchover."""

import os

import pytest

from lib import migration
from lib.memory import MIB
from lib.migration import expect_completed, outcome, run_state, turn_on, wait_for_status
from lib.qtest import Machine

DEFER = ("-incoming", "defer")
DEVICES = ("-blockdev", "null-co,node-name=d0", "-device", "virtio-blk-pci,id=disk,drive=d0",
           "-device", "virtio-balloon-pci,id=balloon", "-device", "pvpanic", "-smp", "4")
INTERVAL = {"path": "/machine/peripheral/balloon", "property": "guest-stats-polling-interval"}
PVPANIC_PORT, PANICKED = 0x505, 1
GENERATION_ID = 0xfeffb000
SLEEP_CONTROL, POWER_OFF = 0x604, 5 << 2 | 0x20


def machine(*args):
    return Machine(*DEVICES, "-no-shutdown", *args, ram_mib=8)


@pytest.fixture
def uri(tmp_path):
    return f"unix:{tmp_path / 'migration'}"


@pytest.mark.tsan
def test_a_destination_shows_its_devices_and_takes_settings_before_the_stream(uri):
    with machine() as source, machine(*DEFER, "-global", "virtio-pci.max-auto-queues=2") as vm:
        assert {"name": "disk", "type": "child<virtio-blk-pci>"} in vm.qmp(
            "qom-list", path="/machine/peripheral")
        assert vm.qmp("qom-get", path="disk", property="num-queues") == 2
        assert vm.qmp("query-balloon") == {"actual": 8 * MIB}
        vm.qmp("balloon", value=8 * MIB)
        vm.qmp("qom-set", INTERVAL, value=9)
        assert "no device 'other'" in vm.qmp.error("qom-set", INTERVAL, path="other", value=9).desc

        migration.migrate(source, vm, uri)
        assert vm.qmp("qom-get", path="disk", property="num-queues") == 4
        assert vm.qmp("qom-get", INTERVAL) == 9


def test_a_bad_early_setting_refuses_the_guest_and_the_destination_stays_to_say_so(uri):
    with machine() as source, machine(*DEFER) as vm:
        vm.qmp("qom-set", INTERVAL, value="often")
        vm.qmp("migrate-incoming", {"uri": uri, "exit-on-error": False})
        source.qmp("migrate", uri=uri)
        assert "refused: qom-set: " in outcome(source)["error-desc"]
        assert outcome(vm)["error-desc"].startswith("qom-set: ")
        vm.qmp("cont")
        assert (run_state(source), run_state(vm)) == ("running", "inmigrate")
        assert "only once" in vm.qmp.error("migrate-incoming", uri=uri).desc


@pytest.mark.tsan
@pytest.mark.parametrize("ending", ["migrate-continue", "migrate_cancel", "quit"])
def test_the_source_waits_before_the_switchover(uri, ending):
    with machine() as source, machine(*DEFER) as destination:
        assert "waits for nothing" in source.qmp.error("migrate-continue").desc
        turn_on(source, "pause-before-switchover", "return-path")
        destination.qmp("migrate-incoming", uri=uri)
        source.qmp("migrate", uri=uri)
        wait_for_status(source, "pre-switchover")
        assert run_state(source) == "finish-migrate"
        assert [node["active"] for node in source.qmp("query-named-block-nodes")] == [True]
        assert "being migrated" in source.qmp.error("cont").desc
        assert "under way" in source.qmp.error("migrate-set-capabilities", capabilities=[
            {"capability": "return-path", "state": False}]).desc

        source.qmp(ending)
        if ending == "migrate-continue":
            expect_completed(source)
            assert run_state(destination) == "running"
            return
        assert destination.process.wait() == 1
        if ending == "quit":
            assert source.process.wait() == 0
        else:
            assert (outcome(source)["status"], run_state(source)) == ("cancelled", "running")


def test_cont_right_after_a_cancel_runs_the_guest():
    reading, writing = os.pipe()
    with machine() as vm, open(reading, "rb"):
        vm.memory.fill(6 * MIB, MIB, 1)  # more than the pipe holds
        vm.qtest.sync()
        vm.qmp.send("getfd", {"fdname": "pipe"}, [writing])
        assert vm.qmp.reply() == {"return": {}}
        os.close(writing)
        vm.qmp("stop")
        vm.qmp("migrate", uri="fd:pipe")
        wait_for_status(vm, "active")
        vm.qmp.sock.sendall(b'{"execute": "migrate_cancel"}{"execute": "cont"}')
        assert [vm.qmp.reply(), vm.qmp.reply()] == [{"return": {}}] * 2
        assert run_state(vm) == "running"


def test_a_file_has_no_return_path(tmp_path):
    with machine() as vm:
        turn_on(vm, "return-path")
        assert "cannot answer" in vm.qmp.error("migrate", uri=f"file:{tmp_path / 'saved'}").desc


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_pipe_is_live_only_as_a_tunnel(tunnel):
    reading, writing = os.pipe()
    with machine("-M", "q35") as source, machine("-M", "q35", *DEFER) as destination:
        for vm, fd in (source, writing), (destination, reading):
            vm.qmp.send("getfd", {"fdname": "pipe"}, [fd])
            assert vm.qmp.reply() == {"return": {}}
            os.close(fd)
        turn_on(source, "events", *["pause-before-switchover"] * tunnel)
        destination.qmp("migrate-incoming", uri="fd:pipe")
        source.qmp("migrate", uri="fd:pipe")
        if tunnel:
            wait_for_status(source, "pre-switchover")
            source.qmp("migrate-continue", state="pre-switchover")
        expect_completed(source)
        expect_completed(destination)
        events = source.qmp.event_names()
        assert (events.index("MIGRATION_PASS") < events.index("STOP")) == tunnel
        before, after = (vm.qtest.load(GENERATION_ID, 8) for vm in (source, destination))
        assert (before == after) == tunnel


@pytest.mark.field
@pytest.mark.parametrize("keeper", ["source", "destination"])
def test_a_power_off_at_the_handover_is_reported_once_by_the_side_that_runs(uri, keeper):
    with machine() as source, machine(*DEFER, "-S") as destination:
        # The panic keeps the request waiting, as the pause of a handover does.
        source.qtest.port_out(PVPANIC_PORT, 1, PANICKED)
        source.qmp.wait_event("STOP")
        source.qtest.port_out(SLEEP_CONTROL, 1, POWER_OFF)
        migration.migrate(source, destination, uri)
        assert "SHUTDOWN" not in source.qmp.event_names() + destination.qmp.event_names()

        vm = source if keeper == "source" else destination
        vm.qmp("cont")
        assert vm.qmp.wait_event("SHUTDOWN")["reason"] == "guest-shutdown"
        assert run_state(vm) == "shutdown"
        assert "SHUTDOWN" not in source.qmp.event_names() + destination.qmp.event_names()
