# SPDX-License-Identifier: GPL-2.0-or-later
"""Seeds for cdrom.c."""

import guest
from guest import mmio, pci_config, poke, step
from lib import ahci, cdrom, pci, scsi

BAR, LIST, RECEIVED, TABLE, DATA = 0xc000_0000, 0x1000, 0x2000, 0x3000, 0xff000
SLOT_1 = 1 << 3
READ = cdrom.read_10(1, 2)
CDBS = [
    scsi.TEST_UNIT_READY, cdrom.REQUEST_SENSE, scsi.inquiry(), scsi.inquiry(0x83), READ,
    scsi.cdb12(scsi.READ_12, 0, 1), cdrom.GET_EVENT, cdrom.LOCK, cdrom.EJECT, cdrom.LOAD,
    *map(bytes.fromhex, ["25", "2b", "1a003f00ff00", "5a002a0000000000ff00", "43020000000000010000",
                         "43000200000000010000", "46000000000000010000", "51000000000000010000",
                         "52010000000100010000", "ad0000000000000001000000",
                         "bd0000000000000000080000", "be0000000000000001100000"]),
]
CHANGE = b"".join(step("T", "BB", action, 1) for action in range(4))


def register(offset, value):
    return mmio(BAR + ahci.port_registers(0) + offset, 4, value)


RESTART = register(ahci.CMD, 0) + register(ahci.CMD, ahci.FIS_RECEIVE | ahci.START)
START_SATA = b"".join([
    pci_config(SLOT_1, pci.BAR0 + 20, BAR),
    pci_config(SLOT_1, pci.COMMAND, pci.COMMAND_MEMORY | pci.COMMAND_MASTER),
    mmio(BAR + ahci.GHC, 4, ahci.GHC_IRQ), register(ahci.CLB, LIST), register(ahci.FB, RECEIVED),
    register(ahci.PORT_IE, 0xffffffff), RESTART])


def issue(fis, cdb=b""):
    prds = [(DATA, 100), (DATA + 0x800, 8192)]
    return (poke(TABLE, ahci.command_table(fis, cdb, prds))
            + poke(LIST, ahci.command_header(TABLE, len(prds))) + register(ahci.CI, 1))


def packet(cdb, dma=1):
    return issue(ahci.command_fis(ahci.PACKET, dma), cdb)


def scsi_command(cdb, **options):
    return guest.scsi_command(cdb, read=4096, **options)


def seeds():
    start_scsi = guest.start(guest.SPLIT) + scsi_command(scsi.TEST_UNIT_READY)
    for number, cdb in enumerate(CDBS):
        yield 0, START_SATA, guest.LOG, packet(cdb, number % 2), guest.WAIT, guest.SAVE_AND_LOAD
        yield 3, start_scsi, guest.LOG, scsi_command(cdb), guest.SAVE_AND_LOAD
    for fis in (ahci.command_fis(ahci.IDENTIFY_PACKET), ahci.command_fis(ahci.IDENTIFY),
                ahci.command_fis(ahci.SET_FEATURES, 3, 0x45), ahci.control_fis(4),
                ahci.control_fis(0)):
        yield 0, START_SATA, issue(fis), mmio(BAR + ahci.port_registers(0) + ahci.TFD, 4)
    events = [CHANGE, guest.SAVE_AND_LOAD, guest.RESET, guest.resize(0, 9),
              guest.unplug(0) + guest.RESET, guest.unplug(1), guest.plug(0)]
    link_reset = register(ahci.SCTL, 1) + register(ahci.SCTL, 0)
    for behaviour in guest.DELAYS, guest.DELAYS | guest.FAILS:
        for number, event in enumerate([*events, RESTART, link_reset]):
            yield (number % 3, START_SATA, guest.storage(behaviour), packet(READ), event,
                   packet(READ), guest.WAIT, RESTART, packet(cdrom.GET_EVENT))
        for number, event in enumerate(events):
            yield (3 + number % 2, start_scsi, guest.storage(behaviour),
                   scsi_command(READ, flags=guest.NO_WAIT), event, 2 * scsi_command(READ))


guest.write_seeds(seeds())
