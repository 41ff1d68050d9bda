# SPDX-License-Identifier: GPL-2.0-or-later
"""pvpanic, and the actions that follow a panic, a reboot and a power-off."""

import pytest

from lib import migration
from lib.migration import run_state
from lib.process import refused, wait_until
from lib.qtest import Machine

PORT, PANICKED, CRASH_LOADED = 0x505, 1, 2
KEYBOARD, PULSE_RESET = 0x64, 0xfe


def machine(*args):
    return Machine("-device", "pvpanic", *args, ram_mib=8)


def panic(vm):
    """The reply may never come."""
    vm.qtest.sock.sendall(f"outb {PORT} {PANICKED}\n".encode())
    return vm.qmp.wait_event("GUEST_PANICKED")["action"]


@pytest.mark.parametrize("options, status", [
    ("", 1), ("-no-reboot", 1), ("-action panic=shutdown", 0),
    ("-no-shutdown -action shutdown=poweroff,panic=exit-failure", 1)])
def test_a_panic_ends_the_process(options, status):
    with machine(*options.split()) as vm:
        assert panic(vm) == "poweroff"
        assert vm.qmp.wait_event("SHUTDOWN") == {"guest": True, "reason": "guest-panic"}
        assert vm.process.wait() == status
        assert "the guest has panicked" in vm.process.stderr


@pytest.mark.parametrize("options", [
    "-no-shutdown", "-action shutdown=pause", "-action panic=pause -action reboot=reset",
    "-action shutdown=poweroff,panic=shutdown -no-shutdown"])
def test_a_panic_pauses(options):
    with machine(*options.split()) as vm:
        assert panic(vm) == "pause"
        vm.qmp.wait_event("STOP")
        assert run_state(vm) == "guest-panicked"
        vm.qmp("system_reset")
        vm.qmp("cont")
        assert run_state(vm) == "running"


def test_a_reboot_after_a_panic_waits_and_is_saved(tmp_path):
    with machine("-no-shutdown") as vm, machine("-incoming", "defer") as copy:
        vm.qtest.port_out(PORT, 1, PANICKED)
        vm.qtest.port_out(KEYBOARD, 1, PULSE_RESET)
        vm.qmp.wait_event("STOP")
        assert run_state(vm) == "guest-panicked"
        migration.save(vm, tmp_path / "saved")
        copy.qmp("migrate-incoming", uri=f"file:{tmp_path / 'saved'}")
        wait_until(lambda: run_state(copy) == "guest-panicked")
        assert "RESET" not in vm.qmp.event_names() + copy.qmp.event_names()
        copy.qmp("cont")
        assert copy.qmp.wait_event("RESET")["reason"] == "guest-reset"


def test_a_panic_at_the_handover_reaches_the_destination(tmp_path):
    with machine() as vm, machine("-incoming", "defer", "-no-shutdown") as copy:
        *sections, end = migration.split_stream(migration.save(vm, tmp_path / "saved"))
        (tmp_path / "saved").write_bytes(
            migration.join_stream([*sections, end._replace(data=end.data + b"\1")]))
        copy.qmp("migrate-incoming", uri=f"file:{tmp_path / 'saved'}")
        migration.expect_completed(copy)
        copy.qmp("cont")
        assert copy.qmp.wait_event("GUEST_PANICKED") == {"action": "pause"}


def test_set_action_changes_only_what_it_names():
    with machine() as vm:
        vm.qmp("set-action", panic="none", watchdog="reset")
        vm.qmp("set-action", reboot="shutdown", shutdown="pause")
        assert "one of" in vm.qmp.error("set-action", reboot="reset", panic="later").desc
        vm.qtest.port_out(PORT, 1, PANICKED)
        assert vm.qmp.wait_event("GUEST_PANICKED") == {"action": "run"}
        vm.qtest.port_out(KEYBOARD, 1, PULSE_RESET)
        assert vm.qmp.wait_event("SHUTDOWN")["reason"] == "guest-reset"
        wait_until(lambda: run_state(vm) == "shutdown")


def test_the_register_on_a_port_and_on_pci(tmp_path):
    options = ["-device", "pvpanic,ioport=0x510,events=2", "-device", "pvpanic-pci,id=p,addr=3"]
    with Machine(*options, ram_mib=8) as vm, \
            Machine(*options, "-incoming", "defer", "-no-shutdown", ram_mib=8) as destination:
        function = vm.pci.at(0, 3)
        assert (function.vendor, function.device) == (0x1b36, 0x11)
        assert (vm.qtest.port_in(0x510, 1), function.bars[0].read(0, 1)) == (2, 3)
        function.bars[0].write(1, 1, PANICKED)
        vm.qtest.port_out(0x510, 1, 0xff)
        assert vm.qmp.wait_event("GUEST_CRASHLOADED") == {"action": "run"}
        migration.migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        function.bars[0].write(0, 1, PANICKED | CRASH_LOADED)
        assert destination.qmp.wait_event("GUEST_PANICKED") == {"action": "pause"}

        destination.qmp("device_del", id="p")
        destination.qmp("system_reset")
        destination.qmp.wait_event("DEVICE_DELETED")
        destination.qmp("device_add", driver="pvpanic-pci")


@pytest.mark.parametrize("options, text", [
    ("-action panic=later", "one of exit-failure"),
    ("-action crash=pause", "crash"),
    ("-device pvpanic -device pvpanic,ioport=1", "one pvpanic"),
    ("-M s390-ccw-virtio -device pvpanic", "I/O port"),
])
def test_bad_options(options, text):
    assert text in refused("explain", *options.split())
