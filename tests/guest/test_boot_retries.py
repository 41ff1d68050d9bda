# The rule by which the harness retries a boot.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A retry must never hide a fault. A shell script plays the emulator here."""

import pytest

from lib.guest.machine import RETRY_NOTICE, VirtlaneGuest

BOOTS = "echo @@init; echo @@ready; exec cat"
OOPS = "trap '' TERM; echo 'Oops: int3: 0000 [#1] PREEMPT SMP'"

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def emulated_host(monkeypatch):
    monkeypatch.setenv("VIRTLANE_EMULATED_HOST", "1")


def boot(tmp_path, first, later=BOOTS):
    """`first` is what the emulator does on its first start."""
    class Scripted(VirtlaneGuest):
        program = "sh"

        def _machine_options(self, memory_mib):
            return ["-c", f"if mkdir {tmp_path}/started; then {first}; else {later}; fi"]

    with Scripted(boot=None, timeout=2):
        pass


def test_a_lost_boot_is_retried_aloud(tmp_path, capsys):
    boot(tmp_path, f"{OOPS}; echo 'Kernel panic'")
    assert capsys.readouterr().out.count(RETRY_NOTICE) == 1


@pytest.mark.parametrize("first", [
    f"{OOPS}; exit 1",
    f"{OOPS}; kill -SEGV $$",
    f"{OOPS}; echo 'ERROR: AddressSanitizer' >&2",
    f"echo @@init; {OOPS}",
    "trap '' TERM; echo 'Kernel panic'",
    "trap 'exit 0' TERM; while sleep 0.1; do :; done",
], ids=["failed", "crashed", "sanitizer", "after-the-marker", "another-panic", "hang"])
def test_a_fault_is_not_retried(tmp_path, capsys, first):
    with pytest.raises(AssertionError):
        boot(tmp_path, first)
    assert RETRY_NOTICE not in capsys.readouterr().out


def test_retries_are_bounded(tmp_path, capsys):
    with pytest.raises(AssertionError, match="@@init"):
        boot(tmp_path, OOPS, OOPS)
    assert capsys.readouterr().out.count(RETRY_NOTICE) == 2


def test_nothing_is_retried_on_a_real_host(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTLANE_EMULATED_HOST")
    with pytest.raises(AssertionError, match="@@init"):
        boot(tmp_path, OOPS)
