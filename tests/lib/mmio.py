# The guest's virtio MMIO transport.
# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-mmio, version 2, at the addresses of virtlane's x86 board."""

from lib.pci import Window
from lib.virtio import ModernPci, Register, Transport

BASE, SLOT_SIZE, FIRST_GSI, SLOTS = 0xfeb00000, 0x200, 6, 14
CONFIG = 0x100


class Mmio(Transport):
    magic = Register(0x00, 4)
    version = Register(0x04, 4)
    device_id = Register(0x08, 4)
    device_feature = Register(0x10, 4)
    device_feature_select = Register(0x14, 4)
    driver_feature = Register(0x20, 4)
    driver_feature_select = Register(0x24, 4)
    queue_select = Register(0x30, 4)
    queue_max_size = Register(0x34, 4)
    queue_size = Register(0x38, 4)
    queue_ready = Register(0x44, 4)
    queue_notify = Register(0x50, 4)
    interrupt_status = Register(0x60, 4)
    interrupt_ack = Register(0x64, 4)
    status = Register(0x70, 4)
    queue_desc = Register(0x80, 8)
    queue_driver = Register(0x90, 8)
    queue_device = Register(0xa0, 8)
    queue_reset = Register(0xc0, 4)
    config_generation = Register(0xfc, 4)

    def __init__(self, machine, slot=0):
        super().__init__(machine.memory)
        self.common = Window(machine.qtest, BASE + slot * SLOT_SIZE, SLOT_SIZE)
        self.gsi = FIRST_GSI + slot

    offered_features = ModernPci.offered_features
    write_features = ModernPci.write_features

    def max_queue_size(self, index):
        self.queue_select = index
        return self.queue_max_size

    def enable_queue(self, index, ring):
        self.queue_select = index
        self.queue_size = ring.size
        self.queue_desc, self.queue_driver, self.queue_device = ring.desc, ring.driver, ring.device
        self.queue_ready = 1

    def notify(self, index):
        self.queue_notify = index

    def read_config(self, offset, size):
        return self.common.read(CONFIG + offset, size).to_bytes(size, "little")

    def write_config(self, offset, data):
        self.common.write(CONFIG + offset, len(data), int.from_bytes(data, "little"))
