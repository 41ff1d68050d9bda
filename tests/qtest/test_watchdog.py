# SPDX-License-Identifier: GPL-2.0-or-later
"""The TCO watchdog of q35, and the actions that follow when it expires."""

import contextlib
import struct

import pytest

from lib import migration
from lib.migration import run_state
from lib.pc import (GCS, GCS_NO_REBOOT, PM, RCRB, TCO_CONTROL, TCO_HALT, TCO_INITIAL, TCO_RELOAD,
                    TCO_STATUS1, TCO_STATUS2)
from lib.process import refused, wait_until
from lib.qtest import Machine

WATCHDOG = ["-global", "ICH9-LPC.noreboot=off"]
LPC, RCBA = 0x1f, 0xf0
TIMEOUT, SECOND_TIMEOUT_AND_BOOT, POWER_BUTTON = 8, 6, 0x100
SHORTEST, LONGEST, TICK_NS = 2, 0x3ff, 600_000_000


def machine(*args):
    return Machine("-M", "q35", *args, ram_mib=8)


def read(vm, port):
    return vm.qtest.port_in(port, 2)


def start(vm, ticks):
    for port, value in (TCO_INITIAL, ticks), (TCO_RELOAD, 1), (TCO_CONTROL, 0):
        vm.qtest.port_out(port, 2, value)
    vm.qtest.sync()


def is_watchdog(section):
    return section.type == migration.DEVICE and b"board/ich9-tco" in section.data


def saved_watchdog(vm, path):
    [section] = filter(is_watchdog, migration.split_stream(migration.save(vm, path)))
    return section.data


def with_time_left(path, nanoseconds):
    """Change a saved machine: its watchdog has timed out once, and is about to again."""
    path.write_bytes(migration.join_stream(
        section._replace(data=section.data[:-9] + struct.pack("<BQ", 1, nanoseconds))
        if is_watchdog(section) else section
        for section in migration.split_stream(path.read_bytes())))
    return f"file:{path}"


@pytest.mark.parametrize("options", [[], ["-global", "ICH9-LPC.noreboot=on"]])
def test_there_is_none_by_default(options):
    with machine(*options) as vm:
        assert read(vm, TCO_INITIAL) == 0xffff
        assert vm.qtest.load(RCRB + GCS, 4) == 0xffffffff
        assert vm.pci.at(0, LPC).config_space()[RCBA:RCBA + 4] == bytes(4)


def test_registers():
    with machine(*WATCHDOG) as vm:
        assert (read(vm, TCO_CONTROL), read(vm, TCO_INITIAL)) == (TCO_HALT, 4)
        vm.qtest.port_out(TCO_INITIAL, 2, 0xff00)
        vm.qtest.port_out(TCO_INITIAL, 2, 1)
        vm.qtest.port_out(TCO_INITIAL, 1, 0x21)
        assert (read(vm, TCO_INITIAL), read(vm, TCO_RELOAD)) == (0x321, 4)
        vm.qtest.port_out(TCO_RELOAD, 1, 0)
        vm.qtest.port_out(TCO_CONTROL, 1, 0)
        assert (read(vm, TCO_RELOAD), read(vm, TCO_CONTROL)) == (0x321, TCO_HALT)
        vm.qtest.store(RCRB + GCS, 4, 0xffffffff)
        assert vm.qtest.load(RCRB + GCS, 4) == GCS_NO_REBOOT

        start(vm, LONGEST)
        vm.qmp("system_reset")
        assert (read(vm, TCO_CONTROL), read(vm, TCO_RELOAD)) == (TCO_HALT, 4)
        assert vm.qtest.load(RCRB + GCS, 4) == 0


def test_actions(tmp_path):
    """The machines count down side by side."""
    options = {"reset": [], "shutdown": ["-watchdog-action", "shutdown"], "pause": [], "none": [],
               "poweroff": ["-no-shutdown", "-action", "watchdog=poweroff"], "no-reboot": []}
    with contextlib.ExitStack() as stack:
        vms = {name: stack.enter_context(machine(*WATCHDOG, *more))
               for name, more in options.items()}
        vms["pause"].qmp("watchdog-set-action", action="pause")
        vms["none"].qmp("set-action", watchdog="none")
        vms["no-reboot"].qtest.store(RCRB + GCS, 4, GCS_NO_REBOOT)
        for vm in vms.values():
            start(vm, SHORTEST)

        vm = vms.pop("no-reboot")
        wait_until(lambda: read(vm, TCO_STATUS2))
        assert vm.qmp.event_names() == []
        for name, vm in vms.items():
            assert vm.qmp.wait_event("WATCHDOG") == {"action": name}

        vms["reset"].qmp.wait_event("RESET", {"guest": True})
        assert read(vms["reset"], TCO_STATUS2) == SECOND_TIMEOUT_AND_BOOT
        assert read(vms["reset"], TCO_CONTROL) == TCO_HALT
        vms["shutdown"].qmp.wait_event("POWERDOWN")
        assert read(vms["shutdown"], PM) == POWER_BUTTON
        assert vms["poweroff"].process.wait() == 0
        assert "watchdog has expired" in vms["poweroff"].process.stderr
        assert run_state(vms["none"]) == "running"

        vm = vms["pause"]
        vm.qmp.wait_event("STOP")
        assert (run_state(vm), read(vm, TCO_STATUS1)) == ("watchdog", TIMEOUT)
        vm.qtest.port_out(TCO_STATUS1, 4, 0xffffffff)
        assert vm.qtest.port_in(TCO_STATUS1, 4) == 0
        start(vm, LONGEST)
        with machine(*WATCHDOG, "-incoming", "defer") as destination:
            migration.migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
            assert run_state(destination) == "watchdog"
            destination.qmp("cont")
            assert run_state(destination) == "running"


def test_it_stands_still_in_a_pause_and_migrates(tmp_path):
    saved = tmp_path / "saved"
    with machine(*WATCHDOG) as vm, machine(*WATCHDOG, "-incoming", "defer", "-S") as copy:
        start(vm, LONGEST)
        state = saved_watchdog(vm, saved)
        assert 0 < int.from_bytes(state[-8:], "little") < LONGEST * TICK_NS
        copy.qmp("migrate-incoming", uri=f"file:{saved}")
        migration.expect_completed(copy)
        assert (read(copy, TCO_INITIAL), read(copy, TCO_CONTROL)) == (LONGEST, 0)
        assert saved_watchdog(copy, tmp_path / "again") == state

    with machine(*WATCHDOG, "-incoming", "defer") as copy:
        copy.qmp("migrate-incoming", uri=with_time_left(saved, 1))
        migration.expect_completed(copy)
        copy.qmp("cont")
        assert copy.qmp.wait_event("WATCHDOG") == {"action": "reset"}

    options = ["-M", "q35", "-accel", "qtest", "-m", "8M", "-nodefaults", "-incoming"]
    assert "ich9-tco.watchdog is on on the source" in refused(*options, f"file:{saved}")
    assert "out of range" in refused(*WATCHDOG, *options, with_time_left(saved, 1 << 63))


@pytest.mark.parametrize("action", ["debug", "inject-nmi"])
def test_other_actions_are_refused(action):
    assert action in refused("-watchdog-action", action)
    with machine(*WATCHDOG) as vm:
        assert action in vm.qmp.error("watchdog-set-action", action=action).desc
