# SPDX-License-Identifier: GPL-2.0-or-later
"""The vhost-user frontend against a mock: bad options, and backends that misbehave."""

import json
import os
import socket
import struct
import time

import pytest

from lib import blk, virtio
from lib import vhost_user as vu
from lib.blk import Blk
from lib.process import Process, refused, run, wait_until
from lib.qmp import Qmp
from lib.vhost_backend import MockBackend, VhostMachine, shared_ram, vhost_user_device
from lib.vhost_user import Msg

IMPATIENT = "vhost-user-blk-pci,backend-timeout-ms=300"
QTEST = ["-accel", "qtest"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s"


def answer(request, payload, flags=vu.VERSION | vu.REPLY, size=None):
    head = vu.HEADER.pack(request, flags, len(payload) if size is None else size)
    return lambda sock: sock.sendall(head + payload)


def silence(sock):
    pass


def hang_up(sock):
    sock.close()


def out_of_band(sock):
    """The last byte counts as queued, but no ordinary read returns it."""
    try:
        sock.sendall(vu.HEADER.pack(Msg.GET_FEATURES, vu.VERSION | vu.REPLY, 8) + bytes(8),
                     socket.MSG_OOB)
    except OSError:
        pass  # the kernel has no such data on Unix sockets, which leaves silence


def drip(sock):
    sock.sendall(vu.HEADER.pack(Msg.GET_FEATURES, vu.VERSION | vu.REPLY, 200))
    while True:
        sock.sendall(b"x")
        time.sleep(0.05)


@pytest.mark.parametrize("request_, fault, text", [
    (Msg.GET_FEATURES, silence, "did not answer within 300 ms"),
    (Msg.GET_FEATURES, drip, "did not answer within 300 ms"),
    (Msg.GET_FEATURES, out_of_band, "did not answer within 300 ms"),
    (Msg.GET_FEATURES, hang_up, "hung up"),
    (Msg.GET_FEATURES, lambda sock: sock.sendall(b"HTTP/1.1 400 Bad Request\r\n"), "version"),
    (Msg.GET_FEATURES, answer(Msg.GET_FEATURES, b"", size=1 << 30), "1073741824"),
    (Msg.GET_FEATURES, answer(Msg.GET_FEATURES, b"\0"), "malformed"),
    (Msg.GET_FEATURES, answer(Msg.GET_CONFIG, vu.u64(0)), "malformed"),
    (Msg.GET_FEATURES, answer(Msg.GET_FEATURES, vu.u64(0), vu.VERSION), "malformed"),
    (Msg.GET_FEATURES, answer(Msg.GET_FEATURES, vu.u64(0)), "no configuration space"),
    (Msg.GET_FEATURES, answer(Msg.GET_FEATURES, vu.u64(vu.F_PROTOCOL_FEATURES)), "VERSION_1"),
    (Msg.GET_QUEUE_NUM, answer(Msg.GET_QUEUE_NUM, vu.u64(0)), "no queue"),
    (Msg.SET_OWNER, answer(Msg.SET_OWNER, vu.u64(1)), "refused request 3"),
    (Msg.GET_CONFIG, answer(Msg.GET_CONFIG, b""), "malformed"),
])
def test_nonsense_at_the_first_start(path, request_, fault, text):
    with MockBackend(path, {request_: fault}):
        error = refused(*QTEST, *shared_ram(), *vhost_user_device(path, IMPATIENT))
    assert text in error and "chardev 'disk-chr'" in error


@pytest.mark.parametrize("chardev, text", [
    ("", "start the backend first"),
    ("reconnect=1", "start the backend first"),
    ("server=on,wait=off", "no backend connected"),
])
def test_a_missing_backend(path, chardev, text):
    assert text in refused(*QTEST, *shared_ram(), *vhost_user_device(path, IMPATIENT, chardev))


@pytest.mark.parametrize("args, text", [
    (["-device", "vhost-user-blk-pci"], "chardev is required"),
    (["-device", "vhost-user-scsi-pci,chardev=c"], "-chardev"),
    (["-chardev", "null,id=c", "-device", "vhost-user-blk-pci,chardev=c"], "must be a socket"),
    (["-device", "vhost-scsi-pci"], "wwpn is required"),
    (["-device", f"vhost-scsi-pci,wwpn={'n' * 224}"], "223 characters"),
    (["-device", "vhost-scsi-pci,wwpn=naa.1,vhostfd=99"], "inherited no descriptor"),
    (["-device", "vhost-scsi-pci,wwpn=naa.1,vhostfd=0"], "no vhost-scsi device"),
    (["-device", "vhost-scsi-pci,wwpn=naa.1,migratable=on"], "migratable"),
])
def test_bad_options(args, text):
    assert text in refused(*QTEST, *shared_ram(), *args)


def test_ram_that_is_not_shared(path):
    error = refused(*QTEST, "-m", "256", *vhost_user_device(path))
    assert "memory-backend-memfd,id=mem,size=256M,share=on -machine memory-backend=mem" in error


@pytest.mark.parametrize("machine, queues", [("virtlane", 4), ("pc-q35-5.1", 1)])
def test_explain_asks_no_backend(path, machine, queues):
    plan = run("explain", "--json", "-M", machine, "-smp", "4", *shared_ram(),
               *vhost_user_device(path), *vhost_user_device(path, "vhost-user-scsi-pci", name="b"),
               "-device", "vhost-scsi-pci,wwpn=naa.1")
    assert [(device["num-queues"], device["vectors"])
            for device in json.loads(plan.stdout)["devices"]] == \
        [(queues, queues + 1), (queues, queues + 3), (queues, queues + 3)]


@pytest.mark.parametrize("option, text", [("num-queues=257", "1..256"),
                                          ("queue-size=100", "power of 2")])
def test_limits(path, option, text):
    assert text in refused("explain", *vhost_user_device(path, f"vhost-user-blk-pci,{option}"))


@pytest.mark.parametrize("request_, fault", [
    (Msg.SET_MEM_TABLE, silence),
    (Msg.SET_VRING_KICK, hang_up),
    (Msg.SET_VRING_ADDR, answer(Msg.SET_VRING_ADDR, vu.u64(1))),
    (Msg.GET_VRING_BASE, silence),
    (Msg.GET_VRING_BASE, answer(Msg.GET_VRING_BASE, vu.vring_state(9, 0))),
])
def test_nonsense_under_a_guest(path, request_, fault):
    with MockBackend(path, {request_: fault}) as mock, VhostMachine(path, device=IMPATIENT) as vm:
        disk = Blk(vm.device).start()
        disk.transport.reset()
        vm.process.wait_for_log("lost its backend")
        mock.faults.clear()
        vm.process.wait_for_log("the backend is back")
        mock.seen.clear()
        disk.start(queues=2)
        mock.wait_for(Msg.SET_VRING_ENABLE, 2)


@pytest.mark.parametrize("victim", [Msg.SET_VRING_KICK, Msg.SET_VRING_CALL, Msg.SET_VRING_ERR])
@pytest.mark.parametrize("full", [False, True])
def test_a_blocking_eventfd_does_not_hold_the_machine(path, victim, full):
    with MockBackend(path) as mock, VhostMachine(path) as vm:
        disk = Blk(vm.device).start()
        vm.qtest.sync()
        vm.qmp("stop")
        if full:
            vu.fill_up(mock.fds[victim])
        os.set_blocking(mock.fds[victim], True)
        vm.qmp("cont")
        disk.transport.notify(0)
        disk.transport.reset()
        mock.seen.clear()
        disk.start()
        mock.wait_for(Msg.SET_VRING_ENABLE)


def test_a_silent_successor_is_not_waited_for(path):
    with MockBackend(path) as mock, \
            VhostMachine(path, device="vhost-user-blk-pci,backend-timeout-ms=3600000") as vm:
        disk = Blk(vm.device).start()
        mock.faults[Msg.GET_FEATURES] = silence
        mock.hang_up()
        mock.wait_for(Msg.GET_FEATURES, 2)
        disk.start()
        vm.qmp("system_reset")
        assert vm.qmp("quit") == {} and vm.process.wait() == 0


def test_without_reconnect_io_stops_for_good(path):
    with MockBackend(path) as mock, VhostMachine(path, chardev="") as vm:
        mock.hang_up()
        vm.process.wait_for_log("no reconnect-ms=")
        Blk(vm.device).start()
        assert len(mock.payloads(Msg.GET_FEATURES)) == 1


def test_a_successor_must_be_the_same_device(path):
    with MockBackend(path) as mock, VhostMachine(path) as vm:
        mock.features &= ~blk.F_FLUSH
        mock.hang_up()
        mock.wait_for(Msg.GET_FEATURES, 5)
        assert vm.process.stderr.count("lacks the features 0x200") == 1
        mock.config[blk.CONFIG["blk_size"][0] + 1] = 16
        mock.features |= blk.F_FLUSH
        vm.process.wait_for_log("configuration differs at offset 20")


def test_packed_rings_need_an_inflight_record(path):
    with MockBackend(path) as mock, VhostMachine(path, device="vhost-user-blk-pci,packed=on") as vm:
        disk = Blk(vm.device).start(packed=True)
        vm.qtest.sync()
        mock.hang_up()
        disk.transport.wait_needs_reset()


def test_the_write_cache_survives_a_restart(path):
    at = blk.CONFIG["writeback"][0]
    with MockBackend(path) as mock, VhostMachine(path) as vm:
        disk = Blk(vm.device).start()
        disk.set_writeback(True)
        assert (disk.config("writeback"), mock.config[at]) == (1, 1)
        mock.config[at] = 0
        mock.hang_up()
        vm.process.wait_for_log("the backend is back")
        assert (disk.config("writeback"), mock.config[at]) == (1, 1)


def test_the_backend_channel(path):
    with MockBackend(path) as mock, VhostMachine(path) as vm, mock.channel() as channel:
        disk = Blk(vm.device).start()
        channel.send(99, flags=vu.VERSION | vu.NEED_REPLY)
        assert channel.reply(99)[0] == vu.u64(1)

        def announce_first(sock):
            del mock.faults[Msg.GET_VRING_BASE]
            channel.acks = True
            channel.set(vu.BACKEND_CONFIG_CHANGE)
            answer(Msg.GET_VRING_BASE, vu.vring_state(0, 0))(sock)

        struct.pack_into("<Q", mock.config, 0, 1234)
        mock.faults[Msg.GET_VRING_BASE] = announce_first
        vm.qmp("stop")
        wait_until(lambda: disk.config("capacity") == 1234, "the new size")
        assert not vm.process.stderr

        channel.sock.sendall(b"\xff" * 12)
        vm.process.wait_for_log("lost its backend")


def test_features_that_stay_in_the_frontend(path):
    with MockBackend(path) as mock, \
            VhostMachine(path, device="vhost-user-blk-pci,iommu_platform=on,config-wce=off") as vm:
        disk = Blk(vm.device).start()
        shown = virtio.F_VERSION_1 | blk.F_MQ | blk.F_FLUSH
        assert disk.transport.offered_features() == shown | virtio.F_ACCESS_PLATFORM
        assert mock.payloads(Msg.SET_FEATURES) == [vu.u64(shown | vu.F_PROTOCOL_FEATURES)]


def test_a_ring_outside_ram_never_reaches_the_backend(path):
    with MockBackend(path) as mock, VhostMachine(path) as vm:
        device = vm.device
        device.negotiate()
        ring = device.new_ring(0)
        ring.device = vm.ram_size - 16
        device.enable_queue(0, ring)
        device.driver_ok()
        device.wait_needs_reset()
        assert not mock.payloads(Msg.SET_VRING_ADDR)


def test_a_backend_that_is_the_client(path, tmp_path):
    with Process(*QTEST, *shared_ram(), *vhost_user_device(path, chardev="server=on"),
                 "-qmp", f"unix:{tmp_path}/qmp,server=on,wait=off") as process:
        process.wait_for_socket(path)
        with MockBackend(path, connect=True), Qmp(process.connect(tmp_path / "qmp")) as qmp:
            assert qmp("query-status")["running"]
        with MockBackend(path, connect=True):
            process.wait_for_log("the backend is back")
