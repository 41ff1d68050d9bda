# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-serial, its ports, and their peers."""

import random
import socket
import struct
import threading

import pytest

from lib import virtio
from lib.memory import KIB
from lib.migration import migrate
from lib.process import refused, wait_until
from lib.qtest import Machine
from lib.ring import Buffer
from lib.services import chardevs, open_pty, refusal_of_forgery
from lib.wait import assert_idle, read_exactly

F_MULTIPORT, F_EMERG_WRITE = 2, 4
DEVICE_READY, ADD, REMOVE, READY, CONSOLE, _, OPEN, NAME = range(8)
CONTROL_IN, CONTROL_OUT = 2, 3
FORMS = {"split": {"features": virtio.F_EVENT_IDX}, "packed": {"features": virtio.F_RING_PACKED},
         "legacy": {"legacy": True}}
CONTROLLER = ["-device", "virtio-serial,id=ser,max_ports=3,packed=on"]
MUCH = random.Random(0).randbytes(600 * KIB)  # more than a socket and the device hold


class Serial:
    def __init__(self, vm, features=0, legacy=False):
        self.memory = vm.memory
        self.device = virtio.virtio_pci(vm, legacy=legacy).start(F_MULTIPORT | features, queues=8)
        self.tell(0, DEVICE_READY)

    def post(self, queue, addr, size):
        ring = self.device.rings[queue]
        head = ring.add([Buffer(addr, size, writable=queue % 2 == 0)])
        ring.kick()
        return ring, head, addr

    def take(self, posted):
        ring, head, addr = posted
        data = self.memory.read(addr, ring.wait(head))
        self.memory.free(addr)
        return data

    def tell(self, nr, event, value=1):
        self.take(self.post(CONTROL_OUT, self.memory.put(struct.pack("<IHH", nr, event, value)), 8))

    def hear(self):
        """There is never more than this one buffer, so messages have to wait for it."""
        data = self.take(self.post(CONTROL_IN, self.memory.alloc(512), 512))
        return (*struct.unpack_from("<IHH", data), *([data[8:]] if data[8:] else []))

    def accept(self, nr, *expected):
        assert self.hear() == (nr, ADD, 1)
        self.tell(nr, READY)
        assert [self.hear() for _ in expected] == [(nr, *message) for message in expected]
        return self

    def write(self, nr, data):
        return self.post(2 * nr + 3 if nr else 1, self.memory.put(data), len(data))

    def offer(self, nr, size=4096):
        return self.post(2 * nr + 2 if nr else 0, self.memory.alloc(size), size)

    def read(self, nr, size):
        data = b""
        while len(data) < size:
            data += self.take(self.offer(nr, min(size - len(data), 4096)))
        return data


def port_options(path, driver="virtserialport"):
    return [*CONTROLLER, "-chardev", f"socket,id=c,path={path},server=on,wait=off",
            "-device", f"{driver},id=port,bus=ser.0,chardev=c,name=org.test"]


def open_port(vm, path, **form):
    serial = Serial(vm, **form).accept(1, (NAME, 1, b"org.test\0"))
    serial.tell(1, OPEN)
    peer = vm.process.connect(path)
    assert serial.hear() == (1, OPEN, 1)
    return serial, peer


def is_pending(posted):
    ring, head, _ = posted
    return head not in ring.poll()


@pytest.fixture
def vm(tmp_path):
    with Machine(*port_options(tmp_path / "s"), ram_mib=16) as machine:
        yield machine


def test_identity():
    with Machine("-device", "virtio-serial-pci") as vm:
        device = virtio.virtio_pci(vm)
        assert (device.function.device, device.function.read(8, 4) >> 8) == (0x1003, 0x078000)
        assert device.offered_features() & 0xffffff == F_MULTIPORT | F_EMERG_WRITE
        assert (device.config(4, "I"), device.num_queues, device.msix.count) == (31, 64, 2)
        assert [device.max_queue_size(index) for index in range(5)] == [128, 128, 32, 32, 128]


def test_the_guest_opens_and_closes_its_end(vm, tmp_path):
    serial = Serial(vm).accept(1, (NAME, 1, b"org.test\0"))
    assert chardevs(vm)["c"]["filename"].endswith(f"unix:{tmp_path / 's'},server=on")
    assert not chardevs(vm)["c"]["frontend-open"]
    for end in (lambda: serial.tell(1, OPEN, 0), serial.device.reset):
        serial.tell(1, OPEN)
        assert vm.qmp.wait_event("VSERPORT_CHANGE") == {"id": "port", "open": True}
        assert chardevs(vm)["c"]["frontend-open"]
        end()
        assert vm.qmp.wait_event("VSERPORT_CHANGE") == {"id": "port", "open": False}
        assert not chardevs(vm)["c"]["frontend-open"]


def test_a_flood_of_changes_is_thinned_but_keeps_its_last(vm):
    serial = Serial(vm).accept(1)
    for value in [1, 0] * 20 + [1]:
        serial.tell(1, OPEN, value)
    assert [vm.qmp.wait_event("VSERPORT_CHANGE")["open"] for _ in range(10)] == [True, False] * 5
    vm.qmp.wait_event("VSERPORT_CHANGE", {"open": True})
    assert len(vm.qmp.event_names()) < 10


def test_one_peer_after_another(vm, tmp_path):
    serial, peer = open_port(vm, tmp_path / "s")
    for text in (b"first", b"second"):
        with peer:
            serial.take(serial.write(1, text))
            assert read_exactly(peer, len(text)) == text
            peer.sendall(text)
        assert serial.read(1, len(text)) == text
        assert serial.hear() == (1, OPEN, 0)
        serial.take(serial.write(1, b"for nobody"))
        peer = vm.process.connect(tmp_path / "s")
        assert serial.hear() == (1, OPEN, 1)
    peer.close()


def test_input_waits_for_the_guest_and_outlives_its_sender(vm, tmp_path):
    serial = Serial(vm).accept(1, (NAME, 1, b"org.test\0"))
    early = serial.offer(1, 10)
    with vm.process.connect(tmp_path / "s") as peer:
        peer.sendall(MUCH[:20000])
    assert serial.hear() == (1, OPEN, 1)
    serial.take(serial.write(1, b"this write fails"))
    assert_idle(vm.process)
    assert is_pending(early)
    serial.tell(1, OPEN)
    assert serial.take(early) + serial.read(1, 19990) == MUCH[:20000]
    assert serial.hear() == (1, OPEN, 0)


@pytest.mark.tsan
def test_flow_control_in_both_directions(vm, tmp_path):
    serial, peer = open_port(vm, tmp_path / "s")
    with peer:
        sender = threading.Thread(target=peer.sendall, args=(MUCH,))
        sender.start()
        writes = [serial.write(1, MUCH[at:at + 100 * KIB]) for at in range(0, len(MUCH), 100 * KIB)]
        serial.take(writes.pop(0))
        assert_idle(vm.process)
        assert is_pending(writes[-1]) and sender.is_alive()
        vm.qmp("stop")
        vm.qmp("cont")
        assert read_exactly(peer, len(MUCH)) == MUCH
        assert serial.read(1, len(MUCH)) == MUCH
        sender.join()
        assert [serial.take(write) for write in writes] == [b""] * 5


def test_a_client_connects_again(tmp_path):
    with Machine(*CONTROLLER, "-chardev", f"socket,id=c,path={tmp_path / 's'},reconnect-ms=10",
                 "-device", "virtserialport,chardev=c") as vm:
        serial = Serial(vm).accept(1)
        for _ in range(2):
            with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as server:
                assert serial.hear() == (1, OPEN, 1)
                (tmp_path / "s").unlink()
                with server.accept()[0] as peer:
                    serial.write(1, b"hello")
                    assert read_exactly(peer, 5) == b"hello"
            assert serial.hear() == (1, OPEN, 0)


@pytest.mark.tsan
@pytest.mark.parametrize("form", FORMS)
def test_migration_in_the_middle_of_a_buffer(vm, tmp_path, form):
    serial, peer = open_port(vm, tmp_path / "s", **FORMS[form])
    with peer, Machine(*port_options(tmp_path / "d"), "-incoming", "defer", "-S",
                       ram_mib=16) as destination:
        waiting, write = serial.offer(1), serial.write(1, MUCH)
        data = read_exactly(peer, 1)
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        assert chardevs(destination)["c"]["frontend-open"]
        vm.qmp("quit")
        while piece := peer.recv(len(MUCH)):
            data += piece
        assert len(data) < len(MUCH)
        with destination.process.connect(tmp_path / "d") as successor:
            successor.sendall(b"moved")
            destination.qmp("cont")
            assert serial.take(waiting) == b"moved"
            assert data + read_exactly(successor, len(MUCH) - len(data)) == MUCH
            serial.take(write)
        assert serial.hear() == (1, OPEN, 0)


def test_a_forged_port_is_refused(vm, tmp_path):
    assert "no stage 9" in refusal_of_forgery(vm, port_options(tmp_path / "d"), tmp_path / "saved",
                                              "port", lambda data: data[:-3] + b"\x09\0\0")


def test_a_queue_reset_forgets_a_half_sent_buffer(vm, tmp_path):
    serial, peer = open_port(vm, tmp_path / "s", features=virtio.F_RING_RESET)
    with peer:
        serial.write(1, bytes(len(MUCH)))
        read_exactly(peer, 1)
        serial.device.reset_queue(5)
        serial.device.add_queue(5)
        serial.write(1, b"whole")
        data = b""
        while not data.endswith(b"whole"):
            data += peer.recv(len(MUCH))


def test_ports_come_and_go(vm, tmp_path):
    serial, peer = open_port(vm, tmp_path / "s")
    with peer:
        stuck = serial.write(1, MUCH)
        vm.qmp("device_del", id="port")
        vm.qmp.wait_event("DEVICE_DELETED", {"device": "port"})
        serial.take(stuck)
    vm.qmp("chardev-remove", id="c")
    log, out = tmp_path / "log", tmp_path / "out"
    vm.qmp("chardev-add", id="c",
           backend={"type": "file", "data": {"out": str(out), "logfile": str(log)}})
    vm.qmp("device_add", driver="virtserialport", id="port", chardev="c", name="next")
    assert serial.hear() == (1, REMOVE, 1)
    serial.accept(1, (NAME, 1, b"next\0"), (OPEN, 1)).write(1, MUCH)
    wait_until(lambda: out.read_bytes() == log.read_bytes() == MUCH)

    assert "in use" in vm.qmp.error("device_add", driver="virtserialport", chardev="c").desc
    vm.qmp("device_del", id="ser")
    vm.qmp("system_reset")
    assert [vm.qmp.wait_event("DEVICE_DELETED")["device"] for _ in range(2)] == ["port", "ser"]
    vm.qmp("device_add", driver="virtio-serial-pci")
    vm.qmp("device_add", driver="virtconsole", chardev="c", bus="virtio-serial-bus.0")


def test_a_console_without_control_queues(tmp_path):
    with Machine(*CONTROLLER, "-chardev", "pty,id=c", "-device", "virtconsole,chardev=c") as vm, \
            open_pty(vm, "c") as terminal:
        serial = Serial(vm).accept(0, (CONSOLE, 1))
        serial.device.start(queues=2)
        serial.device.write_config(8, b"!\0\0\0")
        serial.write(0, b"out\n")
        assert read_exactly(terminal, 5) == b"!out\n"
        terminal.write(b"in\r")
        assert serial.read(0, 3) == b"in\r"


def test_a_stalled_peer_does_not_hold_a_console_up(tmp_path):
    with Machine(*port_options(tmp_path / "s", "virtconsole")) as vm, \
            vm.process.connect(tmp_path / "s") as peer:
        serial = Serial(vm).accept(0, (CONSOLE, 1), (NAME, 1, b"org.test\0"), (OPEN, 1))
        serial.take(serial.write(0, MUCH))
        assert read_exactly(peer, 64 * KIB) == MUCH[:64 * KIB]


def test_bad_messages_and_buffers_harm_only_the_device(vm, tmp_path):
    serial, peer = open_port(vm, tmp_path / "s")
    with peer:
        for message in [(3, OPEN), (2 ** 32 - 1, READY), (2, OPEN), (1, 99), (1, READY, 0)]:
            serial.tell(*message)
        serial.take(serial.write(2, b"there is no such port"))
        vm.process.wait_for_log("port: the guest has failed to add")
        serial.post(CONTROL_OUT, serial.memory.alloc(8), 7)
        serial.device.wait_needs_reset()

        serial = Serial(vm)
        serial.device.rings[CONTROL_IN].add([Buffer(serial.memory.alloc(8), 8)])
        serial.device.rings[CONTROL_IN].kick()
        serial.device.wait_needs_reset()
        Serial(vm).accept(1).write(1, b"again")
        assert read_exactly(peer, 5) == b"again"


@pytest.mark.parametrize("devices, text", [
    ("virtconsole,chardev=a", "put the controller"),
    ("virtio-serial virtconsole", "chardev is required"),
    ("virtio-serial virtconsole,chardev=x", "named 'x'"),
    ("virtio-serial virtserialport,chardev=a,nr=0", "taken by the first virtconsole"),
    ("virtio-serial virtconsole,chardev=a,id=p virtconsole,chardev=b,nr=0", "taken by p"),
    ("virtio-serial,max_ports=1 virtserialport,chardev=a", "max_ports"),
    ("virtio-serial,max_ports=512", "1..511"),
    ("virtio-serial virtconsole,chardev=a,name=n virtserialport,chardev=b,name=n", "already"),
    (f"virtio-serial virtconsole,chardev=a,name={'n' * 256}", "1 to 255"),
], ids=range(9))
def test_bad_options(devices, text):
    assert text in refused("explain", "-chardev", "null,id=a", "-chardev", "null,id=b",
                           *(word for device in devices.split() for word in ("-device", device)))
