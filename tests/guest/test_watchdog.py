# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux's own driver on the TCO watchdog."""

import pytest

from lib.guest import Initramfs, VirtlaneGuest
from lib.guest.kernel import get_kernel


@pytest.mark.kvm
@pytest.mark.full
def test_linux_starts_the_watchdog_and_lets_it_expire():
    initramfs = Initramfs(kernel=get_kernel("host"), modules=["lpc_ich", "iTCO_wdt"])
    with VirtlaneGuest("-M", "q35", "-bios", "bios-256k.bin", "-global", "ICH9-LPC.noreboot=off",
                       "-global", "kvm-pit.lost_tick_policy=discard", "-watchdog-action", "pause",
                       smp=1, boot="bzimage", initramfs=initramfs) as guest:
        assert guest.run("cd /sys/class/watchdog/watchdog0; cat identity state").split() == [
            "iTCO_wdt", "inactive"]
        assert guest.qmp.event_names() == []
        guest.qmp.sock.settimeout(guest.timeout)
        guest.send("watchdog -F -T 3 -t 1000 /dev/watchdog")
        assert guest.qmp.wait_event("WATCHDOG") == {"action": "pause"}
        guest.qmp.wait_event("STOP")
