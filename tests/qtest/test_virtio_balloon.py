# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-balloon: its target, its statistics, and the memory that the host gets back."""

import os
import time

import pytest

from lib import migration, services, virtio
from lib.memory import MIB, PAGE
from lib.process import refused, wait_until
from lib.qtest import Machine
from lib.ring import Buffer
from lib.services import (ACTUAL, F_POISON, F_REPORTING, F_STATS, INFLATE, POISON, STATS, WANTED,
                          Balloon, refusal_of_forgery, resident)

RAM_MIB = 32
BALLOON = ["-device", "virtio-balloon,id=b,free-page-reporting=on,packed=on"]
PATH = "/machine/peripheral/b"
INTERVAL = "guest-stats-polling-interval"
FREE, TOTAL = 4, 5
AREA, SIZE = 16 * MIB, 8 * MIB


def machine(*args):
    return Machine(*BALLOON, *args, ram_mib=RAM_MIB)


def backend(kind):
    return ["-object", f"memory-backend-{kind},id=ram,size={RAM_MIB}M", "-M", "memory-backend=ram"]


def fill(vm):
    vm.memory.fill(AREA - PAGE, SIZE + 2 * PAGE, 1)
    vm.qtest.sync()


def edges(vm):
    """The bytes on both sides of the area's start and of its end."""
    return vm.memory.read(AREA - 1, 2) + vm.memory.read(AREA + SIZE - 1, 2)


def stats(vm):
    return vm.qmp("qom-get", path=PATH, property="guest-stats")


def test_identity():
    with Machine("-device", "virtio-balloon-pci,deflate-on-oom=on") as vm:
        device = virtio.virtio_pci(vm)
        assert (device.function.device, device.num_queues) == (0x1002, 3)
        assert device.offered_features() & 0xffffff == \
            services.F_MUST_TELL_HOST | F_STATS | services.F_DEFLATE_ON_OOM | F_POISON


@pytest.mark.parametrize("legacy", [False, True])
def test_the_target_and_the_actual_size(legacy):
    with machine() as vm:
        balloon = Balloon(vm, legacy=legacy)
        vm.qmp("balloon", value=24 * MIB)
        balloon.device.wait_config_interrupt()
        assert balloon.device.config(WANTED, "I") == 2048
        assert vm.qmp("query-balloon") == {"actual": 32 * MIB}
        for pages, actual in [(2048, 24 * MIB), (2 ** 32 - 1, 0)]:
            balloon.set(ACTUAL, pages)
            assert vm.qmp.wait_event("BALLOON_CHANGE") == vm.qmp("query-balloon") == \
                {"actual": actual}
        balloon = Balloon(vm, legacy=legacy)
        assert vm.qmp.wait_event("BALLOON_CHANGE") == {"actual": 32 * MIB}
        assert balloon.device.config(WANTED, "I") == 2048
        vm.qmp("balloon", value=1 << 40)
        assert balloon.device.config(WANTED, "I") == 0
        assert "must be 1.." in vm.qmp.error("balloon", value=0).desc


@pytest.mark.parametrize("kind", ["ram", "memfd", "memfd,share=off"])
def test_the_host_gets_memory_back(kind):
    with machine(*backend(kind)) as vm:
        balloon = Balloon(vm, F_STATS | F_REPORTING)
        for give in (balloon.inflate, balloon.report):
            balloon.deflate(AREA, SIZE)
            fill(vm)
            before = resident(vm.process)
            give(AREA, SIZE)
            assert before - resident(vm.process) > SIZE - MIB
            assert edges(vm) == b"\1\0\0\1"


def test_a_shared_file_gets_a_hole(tmp_path):
    """That is what a vhost-user backend sees."""
    with machine(*backend(f"file,mem-path={tmp_path / 'ram'},share=on")) as vm, \
            open(tmp_path / "ram", "rb") as ram:
        fill(vm)
        Balloon(vm).inflate(AREA, SIZE)
        assert os.lseek(ram.fileno(), AREA, os.SEEK_DATA) == AREA + SIZE


def test_only_whole_pages_of_ram_are_discarded():
    with machine() as vm:
        balloon = Balloon(vm, F_STATS | F_REPORTING)
        fill(vm)
        balloon.deflate(AREA, SIZE)
        last = RAM_MIB * MIB // PAGE - 1
        balloon.request(INFLATE, balloon.listing([2 ** 32 - 1, last, last, last + 1, 0xfec00]))
        balloon.request(INFLATE, Buffer(balloon.listing([AREA // PAGE]).addr, 3))
        assert edges(vm) == b"\1\1\1\1"
        balloon.report(AREA - 1, SIZE + 2)
        assert edges(vm) == b"\1\0\0\1"


@pytest.mark.parametrize("private_file, poison, kept", [
    (False, 0xaaaaaaaa, True), (False, 0, False), (True, 0, True)])
def test_free_pages_keep_their_poison(tmp_path, private_file, poison, kept):
    with machine(*backend(f"file,mem-path={tmp_path}" if private_file else "ram")) as vm:
        balloon = Balloon(vm, F_STATS | F_REPORTING | F_POISON)
        balloon.set(POISON, poison)
        vm.memory.fill(AREA, PAGE, 1)
        balloon.report(AREA, PAGE)
        assert vm.memory.read(AREA, 1)[0] == kept


def test_statistics():
    with machine() as vm:
        balloon = Balloon(vm, F_STATS | virtio.F_EVENT_IDX)
        assert stats(vm)["last-update"] == 0
        first = balloon.post_stats({FREE: 1, TOTAL: 2, 999: 3})
        wait_until(lambda: stats(vm)["last-update"])
        assert abs(stats(vm)["last-update"] - time.time()) < 60
        assert {name: value for name, value in stats(vm)["stats"].items() if value != -1} == \
            {"stat-free-memory": 1, "stat-total-memory": 2}
        assert not balloon.device.rings[STATS].poll()

        vm.qmp("qom-set", path=PATH, property=INTERVAL, value=1)
        assert vm.qmp("qom-get", path=PATH, property=INTERVAL) == 1
        balloon.device.rings[STATS].wait(first)
        balloon.device.rings[STATS].wait(balloon.post_stats({FREE: 5}))
        assert [stats(vm)["stats"][f"stat-{name}-memory"] for name in ("free", "total")] == [5, -1]
        assert "0 or more" in vm.qmp.error("qom-set", path=PATH, property=INTERVAL, value=-1).desc


@pytest.mark.tsan
def test_pages_that_go_during_a_migration_go_on_both_sides(tmp_path):
    with machine() as vm, machine("-incoming", "defer") as destination:
        balloon = Balloon(vm, F_STATS | F_REPORTING | virtio.F_RING_PACKED)
        sent = vm.memory.alloc(2 * PAGE, PAGE)
        vm.memory.fill(sent, 2 * PAGE, 1)
        vm.qmp("balloon", value=24 * MIB)
        balloon.set(ACTUAL, 1024)
        held = balloon.post_stats({FREE: 7})
        migration.start_slowly(vm, destination, f"unix:{tmp_path / 'migration'}")
        balloon.inflate(sent, PAGE)
        balloon.report(sent + PAGE, PAGE)
        vm.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        migration.expect_completed(vm)
        migration.expect_completed(destination)
        migration.move_drivers(vm, destination)

        assert destination.memory.read(sent, 2 * PAGE) == bytes(2 * PAGE)
        assert destination.qmp("query-balloon") == {"actual": 28 * MIB}
        assert balloon.device.config(WANTED, "I") == 2048
        assert stats(destination) == stats(vm) and stats(vm)["stats"]["stat-free-memory"] == 7
        destination.qmp("qom-set", path=PATH, property=INTERVAL, value=100)
        balloon.device.rings[STATS].wait(held)


def test_an_endless_request_delays_no_pause_and_migrates(tmp_path):
    with machine() as vm, machine("-incoming", "defer") as destination:
        balloon = Balloon(vm)
        vm.memory.fill(AREA, SIZE, 0)  # page 0, again and again
        head = balloon.post(INFLATE, *[Buffer(AREA, SIZE)] * 100)
        migration.migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        destination.memory.fill(0, 1, 1)
        wait_until(lambda: destination.memory.read(0, 1) == b"\0", "the request to go on")
        assert head not in balloon.device.rings[INFLATE].poll()
        balloon.device.reset()


def test_a_forged_target_is_refused(tmp_path):
    def forge(data):
        return data.replace((0x1234).to_bytes(4, "little"), b"\xff" * 4)

    with machine() as vm:
        vm.qmp("balloon", value=RAM_MIB * MIB - 0x1234 * PAGE)
        assert "larger than RAM" in refusal_of_forgery(vm, BALLOON, tmp_path / "saved", "b", forge)


def test_hotplug():
    with Machine("-device", "pvpanic,id=other") as vm:
        for _ in range(2):
            assert vm.qmp.error("query-balloon").kind == "DeviceNotActive"
            vm.qmp("device_add", {"driver": "virtio-balloon-pci", "id": "b", INTERVAL: 1})
            assert "one balloon" in vm.qmp.error("device_add", driver="virtio-balloon").desc
            assert "not a balloon" in vm.qmp.error("qom-set", path="other", property=INTERVAL,
                                                   value=1).desc
            vm.pci.enumerate()
            Balloon(vm).inflate(AREA, PAGE)
            vm.qmp("device_del", id="b")
            vm.qmp("system_reset")
            vm.qmp.wait_event("DEVICE_DELETED")


def test_free_page_hints_are_refused():
    assert "use free-page-rep" in refused("explain", "-device", "virtio-balloon,free-page-hint=on")
