# SPDX-License-Identifier: GPL-2.0-or-later
"""Record saved state in today's format, for every later release to load:

    /usr/bin/python3 tests/record_state.py [x86|s390|pc]... > tests/qtest/saved-state/NAME.json

Each machine is saved with a read waiting on every queue. The record also says what those reads
then did to RAM, so loading it needs no driver."""

import base64
import json
import sys
import tempfile
import textwrap
import zlib
from pathlib import Path

from lib import blk, pc, scsi, virtio
from lib.blk import SECTOR, Blk
from lib.ccw import Ccw
from lib.cdrom import IdeDrive, ScsiDrive
from lib.memory import MIB
from lib.migration import save
from lib.mmio import Mmio
from lib.net import Net
from lib.saved_state import IMAGE_START, RAM_MIB, machine_in
from lib.vhost_backend import shared_ram, vhost_user_device

QUEUES, RING_SIZE = 2, 8


def drives(count):
    return [word for n in range(count) for word in
            ("-blockdev", f"file,node-name=d{n},filename=image,read-only=on")]


def devices(*specs):
    return [word for spec in specs for word in ("-device", spec)]


def blk_reads(disk):
    disk.read(0, SECTOR)  # so that no ring is at its start
    return [disk.submit(blk.T_IN, 1 + queue, read=SECTOR, queue=queue, kick=False)
            for queue in disk.transport.rings]


def scsi_reads(transport):
    unit = scsi.Scsi(transport).start(QUEUES, RING_SIZE).unit().settle()
    return [unit.submit(scsi.cdb10(scsi.READ_10, 4 + queue, 1), read=SECTOR, queue=queue,
                        kick=False) for queue in range(QUEUES)]


def drive_x86(vm):
    """Returns the requests, and qtest commands whose replies have to survive."""
    packed = Blk(virtio.virtio_pci(vm, 0)).start(QUEUES, RING_SIZE, packed=True)
    requests = [*blk_reads(packed),
                *blk_reads(Blk(virtio.virtio_pci(vm, 1, legacy=True)).start(QUEUES)),
                *scsi_reads(virtio.virtio_pci(vm, 2)),
                *blk_reads(Blk(virtio.virtio_pci(vm, 3)).start(QUEUES, RING_SIZE)),
                *blk_reads(Blk(Mmio(vm)).start(1, RING_SIZE))]
    vm.qtest.port_out(0x3ff, 1, 0x5a)
    vm.qmp("system_powerdown")
    # Fail the reads of one queue, so that they are held.
    vm.qmp("blockdev-set-active", {"node-name": "d0", "active": False})
    requests[0].ring.kick()
    vm.qmp.wait_event("STOP")
    vm.qmp("blockdev-set-active", {"node-name": "d0", "active": True})
    return requests, ["inb 0x3ff", "inl 0x600", f"readl {Mmio(vm).common.base + 0x70:#x}"]


def drive_s390(vm):
    disk = Blk(Ccw(vm, 0, adapter=True)).start(QUEUES, RING_SIZE)
    controller = Ccw(vm, 1)
    requests = [*blk_reads(disk), *scsi_reads(controller)]
    return requests, []


def drive_pc(vm):
    requests = blk_reads(Blk(virtio.virtio_pci(vm, 1)).start(QUEUES, RING_SIZE))
    ScsiDrive(vm)
    drive = IdeDrive(vm, 2)
    drive.read(0, 1)
    Net(virtio.virtio_pci(vm, 2)).start()
    pc.cmos(vm, 0x40, 0x5a)
    vm.qtest.port_out(pc.FW_CFG, 2, pc.KEY_CPUS)
    return requests, [f"inb {pc.RTC + 1:#x}", f"inb {pc.FW_CFG_DATA:#x}", "readl 0xffc00000"]


MACHINES = [
    (drive_x86, ["-M", "virtlane-1.0", "-smp", "2", "-serial", "null", *shared_ram(RAM_MIB),
                 *drives(4), *devices(
                     "pcie-root-port,id=port,chassis=1", "pci-bridge,id=bridge,chassis_nr=2",
                     "virtio-blk-pci,drive=d0,bus=port,packed=on,rerror=stop",
                     "virtio-blk-pci,drive=d1,bus=bridge,addr=1,queue-size=8",
                     "virtio-scsi-pci", "scsi-hd,drive=d2", "virtio-blk-device,drive=d3"),
                 *vhost_user_device("backend")]),
    (drive_s390, ["-M", "s390-ccw-virtio", "-smp", "2", *drives(2),
                  *devices("virtio-blk-ccw,drive=d0", "virtio-scsi-ccw", "scsi-hd,drive=d1")]),
    (drive_pc, ["-M", "pc-q35-virtlane-1.1,pflash0=d3,pflash1=vars", "-smp", "2", *drives(4),
                "-blockdev", "null-co,node-name=vars,size=4194304,read-zeroes=on",
                "-netdev", "user,id=net,restrict=on", "-chardev", "null,id=a",
                "-chardev", "null,id=b", *devices(
                    "virtio-scsi-pci", "scsi-cd,drive=d1", "virtio-blk-pci,drive=d0",
                    "ide-cd,drive=d2,bus=ide.2", "virtio-net-pci,netdev=net",
                    "virtio-serial-pci", "virtserialport,name=a,chardev=a", "virtconsole,chardev=b",
                    "virtio-balloon-pci", "virtio-rng-pci", "pvpanic")]),
]


def packed_text(data):
    return textwrap.wrap(base64.b64encode(zlib.compress(data, 9)).decode(), 92)


def record(drive, args):
    with tempfile.TemporaryDirectory() as name, machine_in(Path(name), args) as vm:
        requests, probes = drive(vm)
        vm.qtest.sync()
        stream = save(vm, Path(name) / "state")
        vm.qmp("cont")
        for request in requests:
            # Not wait(): the driver must write nothing more to RAM.
            request.ring.rearm = False
            vm.process.wait_until(lambda: request.done)
        vm.qmp("stop")
        ram = vm.memory.read(0, RAM_MIB * MIB)
        assert all(request.result() in IMAGE_START for request in requests)
        return {"args": " ".join(args), "stream": packed_text(stream),
                "ram-afterwards": packed_text(ram),
                "replies": {probe: vm.qtest.command(probe) for probe in probes}}


if __name__ == "__main__":
    json.dump([record(drive, args) for drive, args in MACHINES
               if drive.__name__.removeprefix("drive_") in sys.argv[1:] or not sys.argv[1:]],
              sys.stdout, indent=1)
    print()
