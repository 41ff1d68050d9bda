# SPDX-License-Identifier: GPL-2.0-or-later
"""What KVM makes of -cpu, and what a migration compares. tests/libvirt has the guests that boot."""

import pytest

from lib import migration
from lib.guest import VirtlaneGuest
from lib.process import refused

PAUSED = ["-M", "q35", "-m", "16M", "-nodefaults", "-S"]


def saved(path, cpu):
    with VirtlaneGuest(*PAUSED, "-cpu", cpu, smp=1, boot=None, wait=False) as guest:
        migration.save(guest, path)
    return ["-incoming", f"file:{path}"]


@pytest.mark.full
@pytest.mark.kvm(rich_cpu=True)
def test_a_migration_names_what_differs(tmp_path):
    incoming = saved(tmp_path / "host", "host")
    assert "has ssse3 on the source" in refused(*PAUSED, "-cpu", "host,-ssse3", *incoming)

    incoming = saved(tmp_path / "model", "x86-64-v2")
    for cpu, text in [("x86-64-v2,+aes", "has aes on the destination"),
                      ("x86-64-v2,vendor=CentaurHauls", "CentaurHauls on the destination"),
                      ("x86-64-v2,phys-bits=36", "cpu.phys-bits is 39 on the source")]:
        assert text in refused(*PAUSED, "-cpu", cpu, *incoming)
    with VirtlaneGuest(*PAUSED, "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt", *incoming, smp=1,
                       boot=None, wait=False) as guest:
        migration.expect_completed(guest)
