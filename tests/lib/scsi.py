# The guest's virtio-scsi driver.
# SPDX-License-Identifier: GPL-2.0-or-later
"""SCSI commands, task management and events over any lib.virtio.Transport.

    unit = Scsi(transport).start(queues=4).unit(target=0, lun=0).settle()
    unit.write(8, data, queue=3)                      # queues count from the first request queue
    assert unit.sense(cdb10(READ_10, 1 << 30, 1), read=512) == LBA_OUT_OF_RANGE
"""

import itertools
import struct

from lib import virtio
from lib.blk import SECTOR, Request, pattern
from lib.qtest import Machine
from lib.ring import Buffer

CONTROL_QUEUE, EVENT_QUEUE, FIXED_QUEUES = 0, 1, 2
CDB_SIZE, SENSE_SIZE, EVENT_SIZE = 32, 96, 16
F_HOTPLUG, F_CHANGE = 1 << 1, 1 << 2
USUAL_FEATURES = F_HOTPLUG | F_CHANGE | virtio.F_INDIRECT_DESC | virtio.F_EVENT_IDX

S_OK, S_OVERRUN, S_ABORTED, S_BAD_TARGET, S_RESET = range(5)
S_FAILURE, S_SUCCEEDED, S_REJECTED, S_INCORRECT_LUN = range(9, 13)
(ABORT_TASK, ABORT_TASK_SET, CLEAR_ACA, CLEAR_TASK_SET, NEXUS_RESET, LUN_RESET, QUERY_TASK,
 QUERY_TASK_SET) = range(8)
NO_EVENT, TRANSPORT_RESET, PARAM_CHANGE, EVENTS_MISSED = 0, 1, 3, 1 << 31
RESCAN, REMOVED = 1, 2

GOOD, CHECK_CONDITION = 0, 2
TEST_UNIT_READY = bytes(6)
READ_6, READ_10, READ_12, READ_16 = 0x08, 0x28, 0xa8, 0x88
WRITE_6, WRITE_10, WRITE_12, WRITE_16 = 0x0a, 0x2a, 0xaa, 0x8a
VERIFY_10, SYNCHRONIZE_CACHE, WRITE_SAME_10, WRITE_SAME_16, UNMAP = 0x2f, 0x35, 0x41, 0x93, 0x42
FUA = 0x08

PARAMETER_LIST_LENGTH, INVALID_OPCODE, LBA_OUT_OF_RANGE = 0x051a00, 0x052000, 0x052100
INVALID_FIELD, LUN_NOT_SUPPORTED, INVALID_PARAMETER = 0x052400, 0x052500, 0x052600
POWER_ON, LUN_WAS_RESET, NEXUS_LOSS = 0x062900, 0x062903, 0x062907
CAPACITY_CHANGED, LUNS_CHANGED = 0x062a09, 0x063f0e
WRITE_PROTECTED, NO_SPACE, MISCOMPARE = 0x072700, 0x072707, 0x0e1d00
UNIT_ATTENTION = 6

CONFIG = {
    "num_queues": (0, "I"), "seg_max": (4, "I"), "max_sectors": (8, "I"), "cmd_per_lun": (12, "I"),
    "sense_size": (20, "I"), "cdb_size": (24, "I"), "max_target": (30, "H"), "max_lun": (32, "I"),
}

_tags = itertools.count(1)


def cdb6(opcode, lba=0, count=0):
    return struct.pack(">IBx", opcode << 24 | lba, count)


def cdb10(opcode, lba=0, count=0, flags=0):
    return struct.pack(">BBIxHx", opcode, flags, lba, count)


def cdb12(opcode, lba=0, count=0, flags=0):
    return struct.pack(">BBII2x", opcode, flags, lba, count)


def cdb16(opcode, lba=0, count=0, flags=0):
    return struct.pack(">BBQI2x", opcode, flags, lba, count)


def inquiry(page=None, length=255):
    return struct.pack(">BBBHx", 0x12, page is not None, page or 0, length)


def unmap(*extents):
    """The CDB and the parameter list for pairs of (first block, count)."""
    body = b"".join(struct.pack(">QI4x", *extent) for extent in extents)
    return cdb10(UNMAP, count=8 + len(body)), struct.pack(">HH4x", 6 + len(body), len(body)) + body


class Exchange(Request):
    """A chain of `out` and `size` writable bytes. After wait(), those are `reply`."""

    def __init__(self, ring, out, size, layout=None, indirect=False):
        super().__init__(ring, out, size - 1, layout or ([len(out)], [size]), indirect)

    @property
    def reply(self):
        return self.wait().data + bytes([self.status])


class Command:
    """A command in flight.

    After wait() it has `response`, `status`, `residual`, `data` (all the room for it),
    `sense_data`, and `sense`: key, code and qualifier as one number, or None.
    """

    def __init__(self, unit, cdb, out=b"", read=0, queue=0, layout=None, indirect=False):
        host = unit.host
        self.tag = next(_tags)
        header = struct.pack(f"<8sQ3x{host.cdb_size}s", unit.address, self.tag, cdb)
        self._skip = 12 + host.sense_size
        self.ring = host.transport.rings[FIXED_QUEUES + queue]
        layout = layout or ([n for n in (len(header), len(out)) if n],
                            [n for n in (self._skip, read) if n])
        self.exchange = Exchange(self.ring, header + out, self._skip + read, layout, indirect)

    @property
    def done(self):
        return self.exchange.done

    def wait(self):
        reply = self.exchange.reply
        size, self.residual, self.status, self.response = struct.unpack_from("<II2xBB", reply)
        self.sense_data = raw = reply[12:12 + size]
        self.sense = (raw[2] & 0xf) << 16 | raw[12] << 8 | raw[13] if size >= 14 else None
        self.data = reply[self._skip:]
        return self

    def result(self):
        """Wait, expect success, and return the data that was transferred."""
        self.wait()
        assert (self.response, self.status) == (S_OK, GOOD), \
            f"response {self.response}, status {self.status}, sense {self.sense_data.hex()}"
        return self.data[:len(self.data) - self.residual]


class Unit:
    """A logical unit. The keywords of Command work for every method that sends one."""

    def __init__(self, host, target, lun):
        self.host = host
        self.address = struct.pack(">BBH4x", 1, target, 0x4000 | lun)

    def submit(self, cdb, out=b"", kick=True, **options):
        command = Command(self, cdb, out, **options)
        if kick:
            command.ring.kick()
        return command

    def run(self, *args, **options):
        return self.submit(*args, **options).wait()

    def good(self, *args, **options):
        return self.submit(*args, **options).result()

    def sense(self, *args, **options):
        command = self.run(*args, **options)
        assert (command.response, command.status) == (S_OK, CHECK_CONDITION)
        return command.sense

    def attentions(self):
        """Take the pending unit attentions, and return them."""
        taken = []
        while sense := self.run(TEST_UNIT_READY).sense:
            assert sense >> 16 == UNIT_ATTENTION and sense not in taken, hex(sense)
            taken.append(sense)
        return taken

    def settle(self):
        self.attentions()
        return self

    def read(self, lba, size, **options):
        return self.good(cdb10(READ_10, lba, size // SECTOR), read=size, **options)

    def write(self, lba, data, **options):
        self.good(cdb10(WRITE_10, lba, len(data) // SECTOR), data, **options)

    def vpd(self, page):
        return self.good(inquiry(page, 512), read=512)[4:]

    def capacity(self):
        """The number of blocks, and their size."""
        last, size = struct.unpack(">QI", self.good(cdb16(0x9e, 0, 12, 0x10), read=12))
        return last + 1, size

    def luns(self):
        """What REPORT LUNS lists for the unit's target."""
        data = self.good(cdb12(0xa0, count=4096), read=4096)
        return [entry & 0x3fff for entry, in struct.iter_unpack(">H6x", data[8:])]

    def start_managing(self, function, tag=0):
        """Start a task management function, and return its Exchange."""
        return self.host.control(struct.pack("<II8sQ", 0, function, self.address, tag), 1)

    def manage(self, function, tag=0):
        return self.start_managing(function, tag).reply[0]

    def check_io(self, seed=0):
        """Write on every request queue, and read the data back on the next one."""
        count = len(self.host.transport.rings) - FIXED_QUEUES
        for queue in range(count):
            data = pattern(f"{seed}/{queue}", 8 * SECTOR)
            self.write(8 * queue, data, queue=queue)
            assert self.read(8 * queue, len(data), queue=(queue + 1) % count) == data


class Scsi:
    """A controller."""

    def __init__(self, transport):
        self.transport = transport
        self.cdb_size, self.sense_size = CDB_SIZE, SENSE_SIZE
        self._event_buffers = []

    def start(self, queues=1, size=None, packed=False, without=0):
        """Reset and initialize, with `queues` request queues."""
        features = self.transport.offered_features() & USUAL_FEATURES & ~without
        self.transport.start(features | (virtio.F_RING_PACKED if packed else 0),
                             FIXED_QUEUES + queues, size)
        self.cdb_size, self.sense_size = CDB_SIZE, SENSE_SIZE
        self._event_buffers = []
        return self

    def config(self, name):
        return self.transport.config(*CONFIG[name])

    def set_size(self, name, value):
        """Write "cdb_size" or "sense_size"."""
        self.transport.write_config(CONFIG[name][0], struct.pack("<I", value))
        setattr(self, name, value)

    def unit(self, target=0, lun=0):
        return Unit(self, target, lun)

    def control(self, request, reply_size):
        exchange = Exchange(self.transport.rings[CONTROL_QUEUE], request, reply_size)
        exchange.ring.kick()
        return exchange

    def offer_events(self, count=1, size=EVENT_SIZE):
        ring = self.transport.rings[EVENT_QUEUE]
        for _ in range(count):
            addr = ring.memory.alloc(size)
            self._event_buffers.append((ring.add([Buffer(addr, size, True)]), addr))
        ring.kick()

    def wait_event(self):
        """The next event: its type, the target, the two bytes of the LUN, and the reason."""
        ring = self.transport.rings[EVENT_QUEUE]
        head, addr = self._event_buffers.pop(0)
        assert ring.wait(head) == EVENT_SIZE
        kind, target, lun, reason = ring.memory.unpack("<IxB2s4xI", addr)
        return kind, target, int.from_bytes(lun, "big"), reason


class ScsiMachine(Machine):
    """A qtest machine with the controller "scsi0" and 4 vCPUs. `args` add the disks.

    `host` has all four request queues running.
    """

    def __init__(self, *args, controller="", packed=False, **options):
        controller = f"virtio-scsi-pci,id=scsi0,packed=on,{controller}".rstrip(",")
        super().__init__("-smp", "4", "-device", controller, *args, **options)
        try:
            self.device = virtio.virtio_pci(self)
            self.host = Scsi(self.device).start(4, 128, packed)
        except BaseException:
            self.close()
            raise


def scsi_hd(image, device="", drive="", name="d0"):
    """The options for a raw image as the drive `name`, on a disk with the id "NAME-hd"."""
    return ["-drive", f"if=none,id={name},format=raw,file={image},{drive}".rstrip(","),
            "-device", f"scsi-hd,id={name}-hd,drive={name},{device}".rstrip(",")]


def scsi_export(socket, options):
    """The option for the export "scsi"."""
    return ["--export",
            f"vhost-user-scsi,id=scsi,addr.type=unix,addr.path={socket},{options}".rstrip(",")]
