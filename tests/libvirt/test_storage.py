# SPDX-License-Identifier: GPL-2.0-or-later
"""virsh's operations on disks. The guest has no CPU: the test writes to its disks over qtest.

The quick run gives each libvirt half of the days, and --full the other half.
"""

import shutil

import pytest

from lib import libvirt_storage as steps
from lib.guest.apt import HAS_BACKPORTS
from lib.libvirt_disks import QtestTenant
from lib.libvirt_host import both_libvirts, libvirt_host


def quick_on(recent):
    if not HAS_BACKPORTS:
        return pytest.mark.parametrize("recent", [False], ids=["installed"])
    return pytest.mark.parametrize("recent", [
        pytest.param(each, id=name, marks=[] if each == recent else pytest.mark.full)
        for each, name in ((False, "installed"), (True, "recent"))])


@pytest.fixture
def host(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        yield host


@quick_on(recent=False)
def test_statistics_commits_and_pulled_backups(host):
    with QtestTenant(host) as vm:
        steps.start_checkpoint(vm)
        for step in (steps.statistics, steps.thresholds, steps.limits, steps.commits,
                     steps.pulled_backups, steps.saves, steps.restart, steps.check_checkpoint,
                     steps.resize):
            step(vm)


@quick_on(recent=True)
def test_copies_reverts_and_migrations(host, recent):
    with (libvirt_host(host.home, "b", recent=recent, kvm=False, beside=host) as other,
          QtestTenant(host) as vm):
        steps.start_checkpoint(vm)
        steps.copies(vm)
        steps.memory_snapshots(vm)
        steps.migrations(vm, other)


@pytest.mark.skipif(not HAS_BACKPORTS, reason="libvirt 9.0 cannot revert to an external snapshot")
@pytest.mark.parametrize("recent", [True], ids=["recent"])
def test_a_revert_after_a_merged_checkpoint(host):
    with QtestTenant(host) as vm:
        steps.revert_after_a_merged_checkpoint(vm)


@pytest.mark.full
@both_libvirts
def test_bad_days(host, recent):
    with libvirt_host(host.home, "b", recent=recent, kvm=False, beside=host) as other:
        small = steps.SmallDirectory(host, other)
        with QtestTenant(host) as vm:
            steps.start_checkpoint(vm)
            steps.bad_days(vm, other, small)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("virtnbdbackup"), reason="virtnbdbackup is not installed")
@both_libvirts
def test_virtnbdbackup(host):
    with QtestTenant(host) as vm:
        steps.virtnbdbackup(vm)
