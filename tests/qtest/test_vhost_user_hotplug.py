# SPDX-License-Identifier: GPL-2.0-or-later
"""Adding and removing vhost-user devices and their chardevs."""

import contextlib

import pytest

from lib.blk import Blk
from lib.process import wait_until
from lib.qtest import Machine
from lib.storage import new_image
from lib.vhost_backend import Daemon, shared_ram
from lib.virtio import ModernPci
from lib.x86 import ACPI_EJECT

SLOT = 7


def unix_socket(path, **data):
    return {"type": "socket",
            "data": {"addr": {"type": "unix", "data": {"path": str(path)}}, **data}}


def add_disk(vm):
    vm.qmp("device_add", {"driver": "vhost-user-blk-pci", "id": "disk", "chardev": "c",
                          "addr": str(SLOT), "backend-timeout-ms": 500})


@pytest.fixture
def vm():
    with Machine("-smp", "4", *shared_ram()) as machine:
        yield machine


@pytest.mark.parametrize("backend", ["alive", "dead", "stalled"])
@pytest.mark.field
def test_a_round_trip_leaks_nothing(vm, tmp_path, backend):
    with Daemon(tmp_path / "s", new_image(tmp_path / "disk.raw")) as daemon:
        vm.pci.enumerate()
        before = vm.process.fd_count()
        vm.qmp("chardev-add", id="c", backend=unix_socket(daemon.path, server=False, reconnect=1))
        add_disk(vm)
        Blk(ModernPci(vm.pci.probe(0, SLOT))).start(queues=4).check_io()
        assert "in use by disk" in vm.qmp.error("chardev-remove", id="c").desc
        if backend == "dead":
            daemon.process.kill()
        with daemon.frozen() if backend == "stalled" else contextlib.nullcontext():
            vm.qmp("device_del", id="disk")
            vm.qtest.port_out(ACPI_EJECT, 4, SLOT)
            vm.qmp.wait_event("DEVICE_DELETED", {"device": "disk"})
        vm.qmp("chardev-remove", id="c")
        wait_until(lambda: vm.process.fd_count() == before, "the old count of descriptors")


def test_a_failed_device_add_can_be_repeated(vm, tmp_path):
    vm.qmp("chardev-add", id="c", backend=unix_socket(tmp_path / "s", server=False))
    assert "cannot connect" in vm.qmp.error("device_add", driver="vhost-user-blk-pci",
                                            chardev="c").desc
    with Daemon(tmp_path / "s", new_image(tmp_path / "disk.raw")):
        add_disk(vm)
        assert vm.qmp("qom-get", path="disk", property="num-queues") == 4


def test_chardev_add_and_remove(vm, tmp_path):
    path = tmp_path / "s"
    for backend, text in [({"type": "vc", "data": {}}, "must be one of socket"),
                          ([], "must be an object"),
                          (unix_socket(path, wait=True), "'wait' must be false"),
                          (unix_socket(path, telnet=True), "telnet")]:
        assert text in vm.qmp.error("chardev-add", id="c", backend=backend).desc
    vm.qmp("chardev-add", id="c", backend=unix_socket(path))
    assert "already" in vm.qmp.error("chardev-add", id="c", backend=unix_socket(path)).desc
    assert path.is_socket()
    vm.qmp("chardev-remove", id="c")
    assert not path.exists()
    assert "no chardev 'c'" in vm.qmp.error("chardev-remove", id="c").desc
