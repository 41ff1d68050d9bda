# The guest's CD-ROM driver, on either bus.
# SPDX-License-Identifier: GPL-2.0-or-later
"""MMC commands to a scsi-cd or an ide-cd.

    with CdMachine("ide", medium(image)) as vm:
        assert vm.cd.read(16, 1)[1:6] == b"CD001"
"""

import struct

from lib import scsi, virtio
from lib.ahci import Ahci
from lib.blk import pattern
from lib.qtest import Machine
from lib.scsi import cdb10

BLOCK = 2048
BUSES = ["scsi", "ide"]
NO_MEDIUM, TRAY_OPEN, MEDIUM_CHANGED, REMOVAL_PREVENTED = 0x023a01, 0x023a02, 0x062800, 0x055302
NO_EVENT, EJECT_REQUEST, NEW_MEDIUM, MEDIUM_REMOVED = range(4)
IS_OPEN, IS_PRESENT = 1, 2

REQUEST_SENSE = scsi.cdb6(0x03, count=18)
EJECT, LOAD = scsi.cdb6(0x1b, count=2), scsi.cdb6(0x1b, count=3)
LOCK, UNLOCK = scsi.cdb6(0x1e, count=1), scsi.cdb6(0x1e, count=0)
GET_EVENT = bytes.fromhex("4a010000100000000800")


def read_10(lba, count):
    return cdb10(scsi.READ_10, lba, count)


def new_disc(path, blocks=32):
    """An image whose blocks all differ, also from those of any other."""
    path.write_bytes(b"".join(pattern(f"{path.name}/{n}", 16) * (BLOCK // 16)
                              for n in range(blocks)))
    return path


def medium(image, options=""):
    return ["-drive", f"if=none,id=d0,media=cdrom,file={image},{options}".rstrip(",")]


class Drive:
    """Subclasses supply submit(), and finish(), which returns the sense or None, and the data."""

    def run(self, cdb, read=0):
        return self.finish(self.submit(cdb, read))

    def good(self, cdb, read=0):
        sense, data = self.run(cdb, read)
        assert not sense, hex(sense)
        return data

    def sense(self, cdb=scsi.TEST_UNIT_READY, read=0):
        return self.run(cdb, read)[0]

    def requested_sense(self):
        data = self.good(REQUEST_SENSE, 18)
        return data[2] << 16 | data[12] << 8 | data[13]

    def read(self, lba, count):
        return self.good(read_10(lba, count), count * BLOCK)

    def blocks(self):
        last, size = struct.unpack(">II", self.good(cdb10(0x25), 8))
        assert size == BLOCK
        return last + 1

    def event(self):
        """The next media event, and the state of the tray."""
        return tuple(self.good(GET_EVENT, 8)[4:6])


class ScsiDrive(Drive):
    def __init__(self, vm, target=0):
        self.unit = scsi.Scsi(virtio.virtio_pci(vm)).start().unit(target)
        assert self.sense() == scsi.POWER_ON

    def submit(self, cdb, read=0):
        return self.unit.submit(cdb, read=read)

    def finish(self, command):
        return (command.sense, None) if command.wait().sense else (None, command.result())


class IdeDrive(Drive):
    def __init__(self, vm, port=0):
        self.hba = Ahci(vm)
        self.port = self.hba.port(port).start()

    def submit(self, cdb, read=0):
        return self.port.packet(cdb, read=read)

    def finish(self, command):
        if not command.wait().fatal:
            return None, command.data
        sense = self.requested_sense()
        assert sense >> 16 == command.error >> 4
        return sense, None


def cd_options(bus, storage=(), device=""):
    """The drive has the id "cd", and "d0" as its medium if there is any `storage`."""
    controller = {"scsi": "virtio-scsi-pci", "ide": "ich9-ahci"}[bus]
    device = [f"{bus}-cd,id=cd,bus=hba.0", "drive=d0" if storage else "", device]
    return [*storage, "-device", f"{controller},id=hba", "-device", ",".join(filter(None, device))]


class CdMachine(Machine):
    """A qtest machine with those options. `cd` drives it; `options` are for a destination."""

    def __init__(self, bus, storage=(), device=""):
        self.options = cd_options(bus, storage, device)
        super().__init__(*self.options, ram_mib=16)
        try:
            self.cd = {"scsi": ScsiDrive, "ide": IdeDrive}[bus](self)
        except BaseException:
            self.close()
            raise

    def info(self):
        entry, = (entry for entry in self.qmp("query-block") if entry.get("qdev") == "cd")
        return entry
