# The guest's virtio core, and its two PCI transports.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Device initialization as the virtio specification orders it. Features are bit masks."""

import functools
import struct

from lib import pci
from lib.memory import PAGE
from lib.process import wait_until
from lib.ring import PackedRing, SplitRing

ID_BLOCK = 2

ACKNOWLEDGE, DRIVER, DRIVER_OK, FEATURES_OK, NEEDS_RESET, FAILED = 1, 2, 4, 8, 0x40, 0x80

F_NOTIFY_ON_EMPTY = 1 << 24
F_ANY_LAYOUT = 1 << 27
F_INDIRECT_DESC = 1 << 28
F_EVENT_IDX = 1 << 29
F_VERSION_1 = 1 << 32
F_ACCESS_PLATFORM = 1 << 33
F_RING_PACKED = 1 << 34
F_RING_RESET = 1 << 40

PCI_VENDOR = 0x1af4
NO_VECTOR = 0xffff
ISR_QUEUE, ISR_CONFIG = 1, 2


class Transport:
    """A virtio device. `rings` maps the numbers of the enabled queues to their rings.

    A subclass supplies the property `status`, and offered_features(), write_features(features),
    max_queue_size(index), enable_queue(index, ring), notify(index), read_config(offset, size)
    and write_config(offset, data).
    """

    legacy = False

    def __init__(self, memory):
        self.memory = memory
        self.features = 0
        self.rings = {}

    def reset(self):
        self.status = 0
        wait_until(lambda: self.status == 0, "the end of the reset")
        self.rings = {}

    def negotiate(self, features=0):
        """Reset, and accept these features, which must be on offer. VERSION_1 is implied."""
        self.reset()
        self.status = ACKNOWLEDGE
        self.status = ACKNOWLEDGE | DRIVER
        offered = self.offered_features()
        self.features = features | (0 if self.legacy else F_VERSION_1)
        assert not self.features & ~offered, f"{self.features & ~offered:#x} is not on offer"
        self.write_features(self.features)
        if not self.legacy:
            self.status = ACKNOWLEDGE | DRIVER | FEATURES_OK
            assert self.status & FEATURES_OK

    def new_ring(self, index, /, size=None, **options):
        """Lay out a ring for a queue, without telling the device."""
        layout = PackedRing if self.features & F_RING_PACKED else SplitRing
        ring = layout(self.memory, size or self.max_queue_size(index),
                      bool(self.features & F_EVENT_IDX), **options)
        ring.notify = functools.partial(self.notify, index)
        self.rings[index] = ring
        return ring

    def add_queue(self, index, size=None):
        ring = self.new_ring(index, size)
        self.enable_queue(index, ring)
        return ring

    def driver_ok(self):
        self.status |= DRIVER_OK

    def start(self, features=0, queues=1, size=None):
        """The whole initialization. `queues` is a count, or the numbers of those to enable."""
        self.negotiate(features)
        for index in range(queues) if isinstance(queues, int) else queues:
            self.add_queue(index, size)
        self.driver_ok()
        return self

    def config(self, offset, layout):
        """One little-endian field of the device configuration, by its struct letter."""
        return struct.unpack("<" + layout, self.read_config(offset, struct.calcsize(layout)))[0]

    def wait_needs_reset(self):
        wait_until(lambda: self.status & NEEDS_RESET, "DEVICE_NEEDS_RESET")


class Register:
    """An attribute that reads and writes a register in its owner's window `common`."""

    def __init__(self, offset, size):
        self.offset = offset
        self.size = size

    def __get__(self, device, _):
        if self.size == 8:
            return device.common.read(self.offset, 4) | device.common.read(self.offset + 4, 4) << 32
        return device.common.read(self.offset, self.size)

    def __set__(self, device, value):
        if self.size == 8:
            device.common.write(self.offset, 4, value & 0xffffffff)
            device.common.write(self.offset + 4, 4, value >> 32)
        else:
            device.common.write(self.offset, self.size, value)


class PciTransport(Transport):
    """With MSI-X, vector 0 is the configuration's; the queues take the others in turn."""

    def __init__(self, function, msix=True):
        super().__init__(function.root.memory)
        self.function = function
        self.msix = pci.Msix(function) if msix and function.capabilities(pci.CAP_MSIX) else None
        if self.msix:
            self.msix.enable()

    def vector_of(self, index):
        return 1 + index % (self.msix.count - 1) if self.msix.count > 1 else 0

    def negotiate(self, features=0):
        super().negotiate(features)
        if self.msix:
            self.msix.route(0)
            self.config_vector = 0

    def max_queue_size(self, index):
        self.queue_select = index
        return self.queue_size

    def select_and_route(self, index):
        self.queue_select = index
        if self.msix:
            self.msix.route(self.vector_of(index))
            self.queue_vector = self.vector_of(index)

    def read_config(self, offset, size):
        step = next(step for step in (4, 2, 1) if size % step == offset % step == 0)
        return b"".join(self.device_config.read(at, step).to_bytes(step, "little")
                        for at in range(offset, offset + size, step))

    def write_config(self, offset, data):
        self.device_config.write(offset, len(data), int.from_bytes(data, "little"))

    def take_interrupt(self, index):
        """Whether the queue has interrupted since the last call."""
        if self.msix:
            return self.msix.take(self.vector_of(index))
        return bool(self.read_isr() & ISR_QUEUE)

    def wait_interrupt(self, index):
        wait_until(lambda: self.take_interrupt(index), f"the interrupt of queue {index}")

    def wait_config_interrupt(self):
        wait_until(lambda: self.msix.take(0) if self.msix else self.read_isr() & ISR_CONFIG,
                   "the configuration interrupt")


class ModernPci(PciTransport):
    """The virtio 1 interface. `structures` maps each cfg_type to its capability's offset."""

    COMMON, NOTIFY, ISR, DEVICE, PCI_CFG = 1, 2, 3, 4, 5

    device_feature_select = Register(0, 4)
    device_feature = Register(4, 4)
    driver_feature_select = Register(8, 4)
    driver_feature = Register(12, 4)
    config_vector = Register(16, 2)
    num_queues = Register(18, 2)
    status = Register(20, 1)
    config_generation = Register(21, 1)
    queue_select = Register(22, 2)
    queue_size = Register(24, 2)
    queue_vector = Register(26, 2)
    queue_enable = Register(28, 2)
    queue_notify_off = Register(30, 2)
    queue_desc = Register(32, 8)
    queue_driver = Register(40, 8)
    queue_device = Register(48, 8)
    queue_reset = Register(58, 2)

    def __init__(self, function, msix=True):
        super().__init__(function, msix)
        self.structures = {function.read(offset + 3, 1): offset
                           for offset in reversed(function.capabilities(pci.CAP_VENDOR))}
        self.common = self._window(self.COMMON)
        self.doorbells = self._window(self.NOTIFY)
        self.isr = self._window(self.ISR)
        self.device_config = self._window(self.DEVICE)
        self.notify_multiplier = function.read(self.structures[self.NOTIFY] + 16, 4)
        self._doorbell_offsets = {}

    def _window(self, kind):
        read, at = self.function.read, self.structures[kind]
        return self.function.bars[read(at + 4, 1)].part(read(at + 8, 4), read(at + 12, 4))

    def offered_features(self):
        features = 0
        for word in range(2):
            self.device_feature_select = word
            features |= self.device_feature << 32 * word
        return features

    def write_features(self, features):
        for word in range(2):
            self.driver_feature_select = word
            self.driver_feature = features >> 32 * word & 0xffffffff

    def enable_queue(self, index, ring):
        self.select_and_route(index)
        self.queue_size = ring.size
        self.queue_desc = ring.desc
        self.queue_driver = ring.driver
        self.queue_device = ring.device
        self.queue_enable = 1

    def reset_queue(self, index):
        self.queue_select = index
        self.queue_reset = 1
        wait_until(lambda: not self.queue_reset, f"the reset of queue {index}")
        del self.rings[index]

    def notify(self, index):
        if index not in self._doorbell_offsets:
            self.queue_select = index
            self._doorbell_offsets[index] = self.queue_notify_off * self.notify_multiplier
        self.doorbells.write(self._doorbell_offsets[index], 2, index)

    def read_isr(self):
        return self.isr.read(0, 1)


class LegacyPci(PciTransport):
    """The interface in the I/O BAR. The device dictates the size of a ring."""

    legacy = True

    device_feature = Register(0, 4)
    driver_feature = Register(4, 4)
    queue_pfn = Register(8, 4)
    queue_size = Register(12, 2)
    queue_select = Register(14, 2)
    queue_notify = Register(16, 2)
    status = Register(18, 1)
    isr = Register(19, 1)
    config_vector = Register(20, 2)
    queue_vector = Register(22, 2)

    def __init__(self, function, msix=True):
        super().__init__(function, msix)
        self.common = function.bars[0]
        start = 24 if self.msix else 20
        self.device_config = self.common.part(start, self.common.size - start)

    def offered_features(self):
        return self.device_feature

    def write_features(self, features):
        self.driver_feature = features

    def enable_queue(self, index, ring):
        self.select_and_route(index)
        self.queue_pfn = ring.desc // PAGE

    def notify(self, index):
        self.queue_notify = index

    def read_isr(self):
        return self.isr


def virtio_functions(machine):
    return [function for function in machine.pci.functions if function.vendor == PCI_VENDOR]


def virtio_pci(machine, nth=0, legacy=False, msix=True):
    """A transport for the machine's nth virtio function, in bus order."""
    return (LegacyPci if legacy else ModernPci)(virtio_functions(machine)[nth], msix)
