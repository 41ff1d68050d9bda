# The guest's side of s390x channel I/O.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A subchannel, and a virtio transport that sends the channel programs that Linux sends."""

import collections
import struct

from lib import virtio
from lib.process import wait_until

NOOP, BASIC_SENSE, TIC, SENSE_ID = 0x03, 0x04, 0x08, 0xe4
WRITE_FEAT, READ_FEAT, SET_VQ, WRITE_CONF, READ_CONF = 0x11, 0x12, 0x13, 0x21, 0x22
WRITE_STATUS, READ_VQ_CONF, VDEV_RESET, SET_IND, SET_CONF_IND = 0x31, 0x32, 0x33, 0x43, 0x53
READ_STATUS, SET_IND_ADAPTER, SET_VIRTIO_REV = 0x72, 0x73, 0x83
CHAIN, SLI, IDA = 0x40, 0x20, 0x04

ISC = 3
ENDED, UNIT_CHECK = 0x0c, 0x02
INCORRECT_LENGTH, PROGRAM_CHECK = 0x40, 0x20
COMMAND_REJECT = 0x80
ALERT_PENDING = 0x11
ADAPTER_INTERRUPTION = 1 << 31

Irb = collections.namedtuple("Irb", "control ccw device subchannel residual sense")


def schid(number, ssid=0):
    return ssid << 17 | 1 << 16 | number


def ccw(code, addr=0, count=0, flags=0):
    return struct.pack(">BBHI", code, flags, count, addr)


class Subchannel:
    def __init__(self, machine, identifier):
        self.qtest, self.memory, self.id = machine.qtest, machine.memory, identifier
        self._block = self.memory.alloc(128)

    def execute(self, *words):
        """Run an instruction, and return its condition code."""
        return int(self.qtest.command(" ".join(map(str, words)))[0])

    def devno(self):
        """None if the subchannel does not exist."""
        if self.execute("stsch", self.id, self._block) == 0:
            return self.memory.unpack(">H", self._block + 6)[0]

    def enable(self, on=True):
        assert self.devno() is not None
        self.memory.write(self._block + 4, struct.pack(">H", ISC << 11 | on << 7 | 1))
        self.memory.write(self._block + 24, struct.pack(">I", 1))  # concurrent sense
        assert self.execute("msch", self.id, self._block) == 0
        return self

    def interruption(self):
        """The next one: subchannel, parameter and identification word. None if there is none."""
        if self.execute("tpi", self._block):
            return self.memory.unpack(">III", self._block)

    def channel_report(self):
        if self.execute("stcrw", self._block) == 0:
            return self.memory.unpack(">I", self._block)[0]

    def take_status(self):
        if self.execute("tsch", self.id, self._block) == 0:
            return Irb(*self.memory.unpack(">2xHIBBH20xB", self._block))

    def start(self, addr, intparm=0, format_1=True):
        self.memory.write(self._block, struct.pack(">IHBxI", intparm, 0xc2 * format_1, 0x80, addr))
        return self.execute("ssch", self.id, self._block)

    def run(self, program, **options):
        """Run a channel program, after taking unsolicited status, and return its Irb."""
        addr = self.memory.put(program)
        while (code := self.start(addr, **options)) == 1:
            self.take_status()
        assert code == 0
        self.memory.free(addr)
        return self.take_status()

    def attempt(self, code, data=b"", flags=0):
        """One command on a copy of `data`. Returns the Irb, and the data afterwards."""
        addr = self.memory.put(data) if data else 0
        irb = self.run(ccw(code, addr, len(data), flags))
        return irb, self.memory.read(addr, len(data))

    def rejects(self, *command):
        irb = self.attempt(*command)[0]
        return bool(irb.device & UNIT_CHECK and irb.sense == COMMAND_REJECT)

    def command(self, *command):
        irb, data = self.attempt(*command)
        assert (irb.device, irb.subchannel) == (ENDED, 0), irb
        return data


class Ccw(virtio.Transport):
    """With `adapter`, the queues' bits start at FIRST_BIT of an area that devices could share."""

    FIRST_BIT = 13

    def __init__(self, machine, number=0, adapter=False, revision=2):
        super().__init__(machine.memory)
        self.sch = Subchannel(machine, schid(number)).enable()
        self.adapter, self.revision = adapter, revision
        self.indicators = self.memory.alloc(256)
        self.summary = self.memory.alloc(1)
        self.config_indicators = self.memory.alloc(8)
        self._status = 0
        self.sch.command(SET_VIRTIO_REV, struct.pack(">HH", revision, 0))

    @property
    def status(self):
        return self.sch.command(READ_STATUS, b"\0")[0] if self.revision >= 2 else self._status

    @status.setter
    def status(self, value):
        self.sch.command(*((WRITE_STATUS, bytes([value])) if value else (VDEV_RESET,)))
        self._status = value

    def offered_features(self):
        return sum(struct.unpack("<Ix", self.sch.command(READ_FEAT, struct.pack("<IB", 0, word)))[0]
                   << 32 * word for word in range(2))

    def write_features(self, features):
        for word in range(2):
            bits = features >> 32 * word & 0xffffffff
            self.sch.command(WRITE_FEAT, struct.pack("<IB", bits, word))

    def max_queue_size(self, index):
        return struct.unpack(">2xH", self.sch.command(READ_VQ_CONF, struct.pack(">H2x", index)))[0]

    def enable_queue(self, index, ring):
        self.sch.command(SET_VQ, struct.pack(">Q4xHHQQ", ring.desc, index, ring.size, ring.driver,
                                             ring.device))

    def adapter_area(self, indicators):
        return struct.pack(">QQQB", self.summary, indicators, self.FIRST_BIT, ISC)

    def driver_ok(self):
        if self.adapter:
            self.sch.command(SET_IND_ADAPTER, self.adapter_area(self.indicators), SLI)
        else:
            self.sch.command(SET_IND, struct.pack(">Q", self.indicators))
        self.sch.command(SET_CONF_IND, struct.pack(">Q", self.config_indicators))
        super().driver_ok()

    def remove_queues(self):
        """What Linux does when its driver lets go."""
        if self.adapter:
            self.sch.command(SET_IND_ADAPTER, self.adapter_area(0))
        else:
            self.sch.command(SET_IND, bytes(8))
        for index in self.rings:
            self.sch.command(SET_VQ, struct.pack(">12xH18x", index))

    def notify(self, index):
        assert self.sch.execute("diag500", 3, self.sch.id, index) == 0

    def read_config(self, offset, size):
        return self.sch.command(READ_CONF, bytes(offset + size))[offset:]

    def write_config(self, offset, data):
        self.sch.command(WRITE_CONF, self.read_config(0, offset) + data)

    def _wait_classic(self, addr):
        assert wait_until(self.sch.interruption, "an interruption")[::2] == (self.sch.id, ISC << 27)
        assert self.sch.take_status().control == ALERT_PENDING
        bits = self.memory.unpack(">Q", addr)[0]
        self.memory.fill(addr, 8, 0)
        return [bit for bit in range(64) if bits >> bit & 1]

    def wait_queue_interrupt(self):
        """Take one interruption, and return the queues that it stands for."""
        if not self.adapter:
            return self._wait_classic(self.indicators)
        code = wait_until(self.sch.interruption, "an adapter interruption")
        assert code == (0, 0, ADAPTER_INTERRUPTION | ISC << 27)
        assert self.memory.read(self.summary, 1) != b"\0"
        bits = "".join(f"{byte:08b}" for byte in self.memory.read(self.indicators, 256))
        self.memory.fill(self.indicators, 256, 0)
        self.memory.fill(self.summary, 1, 0)
        return [n - self.FIRST_BIT for n, bit in enumerate(bits) if bit == "1"]

    def wait_config_interrupt(self):
        assert self._wait_classic(self.config_indicators) == [0]
