# Boot through SeaBIOS and OVMF.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The distribution's firmware, and what it needs of the emulated host."""

import contextlib
import shutil
from pathlib import Path

from lib.guest.machine import inside_emulated_host

OVMF_CODE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")
OVMF_VARS = Path("/usr/share/OVMF/OVMF_VARS_4M.fd")
# In a guest.
MOUNT_VARIABLES = "mount -t efivarfs - /sys/firmware/efi/efivars"
TEST_VARIABLE = "/sys/firmware/efi/efivars/Test-6f0c5b1e-8a4d-4c57-9d1b-3e2a7c90f4d8"

_MIN_TIMER_PERIOD = Path("/sys/module/kvm/parameters/min_timer_period_us")


def ovmf_options(variables):
    """The options for OVMF, with its variables in that file, which is made if need be."""
    if not variables.exists():
        shutil.copy(OVMF_VARS, variables)
    return ["-drive", f"if=pflash,format=raw,readonly=on,file={OVMF_CODE}",
            "-drive", f"if=pflash,format=raw,file={variables}"]


@contextlib.contextmanager
def slow_periodic_timers(wanted=True):
    """QEMU aborts if a nested guest writes CR8 while an interrupt waits, as OVMF's timer handler
    does when the next tick is due already. So in the emulated host, ticks have to be rare."""
    if not (wanted and inside_emulated_host()):
        yield
        return
    before = _MIN_TIMER_PERIOD.read_text()
    _MIN_TIMER_PERIOD.write_text("250000")
    try:
        yield
    finally:
        _MIN_TIMER_PERIOD.write_text(before)
