# The guest's AHCI driver.
# SPDX-License-Identifier: GPL-2.0-or-later
"""ATA and ATAPI commands on the ports of a qtest machine's SATA controller.

    port = Ahci(vm).port(2).start()
    assert port.packet(inquiry(length=36), read=36).wait().data[0] == 5
"""

import struct

from lib.process import wait_until

CAP, GHC, IS, PI, VERSION = range(0, 0x14, 4)
GHC_RESET, GHC_IRQ, GHC_AHCI = 1, 2, 1 << 31
(CLB, CLBU, FB, FBU, PORT_IS, PORT_IE, CMD, _, TFD, SIG, SSTS, SCTL, SERR, SACT,
 CI) = range(0, 0x3c, 4)
START, FIS_RECEIVE, LIST_RUNNING = 1, 1 << 4, 1 << 15
D2H_FIS, PIO_FIS, OVERFLOW = 1, 2, 1 << 24
INTERFACE_FATAL, HOST_BUS_FATAL, TASK_FILE_ERROR = 1 << 27, 1 << 29, 1 << 30
FATAL = INTERFACE_FATAL | HOST_BUS_FATAL | TASK_FILE_ERROR
RECEIVED_PIO, RECEIVED_D2H = 0x20, 0x40

PACKET, IDENTIFY_PACKET, IDENTIFY, SET_FEATURES = 0xa0, 0xa1, 0xec, 0xef
ERROR, READY, BUSY = 0x01, 0x40, 0x80
ATAPI_SIGNATURE = 0xeb140101


def port_registers(number):
    return 0x100 + 0x80 * number


def command_fis(code, features=0, count=0):
    return struct.pack("<BBBBBHxxxxxB7x", 0x27, 0x80, code, features, 0, 0xfffe, count)


def control_fis(control):
    return struct.pack("<B14xB4x", 0x27, control)


def command_table(fis, cdb, prds):
    """`prds` are pairs of an address and a size."""
    return (fis.ljust(64, b"\0") + cdb.ljust(64, b"\0")
            + b"".join(struct.pack("<Q4xI", addr, size - 1) for addr, size in prds))


def command_header(table, prds, atapi=True):
    return struct.pack("<HHIQ16x", 5 | atapi << 5, prds, 0, table)


class Command:
    """A command in a slot. After wait() it has `fatal`, `status`, `error` and `data`."""

    def __init__(self, port, fis, cdb=b"", read=0, slot=0, prds=None, issue=True):
        self.port, self.slot, memory = port, slot, port.memory
        self.prds = prds or ([(memory.alloc(read), read)] if read else [])
        self.header = port.list + 32 * slot
        self.table = memory.put(command_table(fis, cdb, self.prds), align=128)
        memory.write(self.header, command_header(self.table, len(self.prds), bool(cdb)))
        if issue:
            port.write(CI, 1 << slot)

    @property
    def done(self):
        return not self.port.read(CI) >> self.slot & 1 or self.port.read(PORT_IS) & FATAL

    def wait(self):
        """After an error, it starts the port again."""
        port = self.port
        wait_until(lambda: self.done, "an ATA command")
        self.error, self.status = divmod(port.read(TFD), 256)
        self.interrupts = port.read(PORT_IS)
        self.fatal = self.interrupts & FATAL
        port.write(PORT_IS, self.interrupts)
        size, = port.memory.unpack("<4xI", self.header)
        self.data = b"" if self.fatal else b"".join(
            port.memory.read(*prd) for prd in self.prds)[:size]
        if self.fatal:
            port.restart()
        return self


class Port:
    def __init__(self, hba, number):
        self.memory = hba.memory
        self._registers = hba.registers.part(port_registers(number), 0x80)
        self.list, self.received = self.memory.alloc(1024, 1024), self.memory.alloc(256, 256)

    def read(self, register):
        return self._registers.read(register, 4)

    def write(self, register, value):
        self._registers.write(register, 4, value)

    def start(self):
        self.write(CLB, self.list)
        self.write(FB, self.received)
        self.restart()
        self.write(PORT_IS, 0xffffffff)
        return self

    def restart(self):
        self.write(CMD, FIS_RECEIVE)
        assert not self.read(CMD) & LIST_RUNNING
        self.write(CMD, FIS_RECEIVE | START)

    def ata(self, code, features=0, count=0, **options):
        return Command(self, command_fis(code, features, count), **options)

    def packet(self, cdb, dma=True, **options):
        return Command(self, command_fis(PACKET, dma), cdb, **options)


class Ahci:
    def __init__(self, vm):
        self.function = next(f for f in vm.pci.functions if f.device == 0x2922)
        self.memory, self.registers = vm.memory, self.function.bars[5]

    def read(self, register):
        return self.registers.read(register, 4)

    def write(self, register, value):
        self.registers.write(register, 4, value)

    def port(self, number):
        return Port(self, number)
