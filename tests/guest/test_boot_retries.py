# The rule by which the harness retries a boot.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A retry must never hide a fault. A shell script plays the emulator here."""

import pytest

from lib.guest.machine import RETRY_NOTICE, Guest

BOOTS = "echo @@init; echo @@ready; exec cat"


def boot(tmp_path, first, later=BOOTS):
    """`first` is what the emulator does on its first start."""
    class Scripted(Guest):
        program = "sh"
        may_lose_boots = True

        def _machine_options(self, memory_mib):
            return ["-c", f"if mkdir {tmp_path}/started; then {first}; else {later}; fi"]

    with Scripted(boot=None):
        pass


def test_a_lost_boot_is_retried_aloud(tmp_path, capsys):
    boot(tmp_path, "trap '' TERM; echo 'Kernel panic'")
    assert capsys.readouterr().out.count(RETRY_NOTICE) == 1


@pytest.mark.parametrize("first", [
    "trap '' TERM; exit 1",
    "trap '' TERM; kill -SEGV $$",
    "trap '' TERM; echo 'ERROR: AddressSanitizer' >&2",
    "echo @@init",
], ids=["failed", "crashed", "sanitizer", "after-the-marker"])
def test_a_fault_is_not_retried(tmp_path, capsys, first):
    with pytest.raises(AssertionError):
        boot(tmp_path, first)
    assert RETRY_NOTICE not in capsys.readouterr().out


def test_retries_are_bounded(tmp_path, capsys):
    with pytest.raises(AssertionError, match="@@init"):
        boot(tmp_path, "trap '' TERM", "trap '' TERM")
    assert capsys.readouterr().out.count(RETRY_NOTICE) == 2
