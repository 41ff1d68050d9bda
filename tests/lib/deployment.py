# A disk in each of the places where its device can run.
# SPDX-License-Identifier: GPL-2.0-or-later
"""One driver for virtio-blk and virtio-scsi, with the device in one of three places:

    machine     built into a qtest machine
    frontend    in an export, behind the vhost-user device of a qtest machine
    export      in an export, with Python as its frontend

A deployment is named PLACE-DEVICE-RINGS, such as "frontend-scsi-packed".
"""

import contextlib
import itertools

import pytest

from lib import blk, scsi, vhost_user, virtio
from lib.blk import SECTOR, Blk
from lib.process import Process
from lib.qmp import Qmp
from lib.qtest import Machine
from lib.scsi import Scsi, cdb10
from lib.vhost_backend import shared_ram, vhost_user_device
from lib.x86 import ACPI_EJECT

_SLOT = 7
_QUICK = {"machine-blk-split", "machine-scsi-packed", "machine-scsi-legacy", "frontend-blk-packed",
          "frontend-scsi-split", "export-blk-split", "export-scsi-packed"}


def deployments(places=("machine", "frontend", "export"), rings=("split", "packed")):
    """Parametrize `name`. The quick ones have each device in each place; the others are slow."""
    names = map("-".join, itertools.product(places, ("blk", "scsi"), rings))
    return pytest.mark.parametrize("name", [
        pytest.param(name, marks=[] if name in _QUICK else pytest.mark.full) for name in names])


class Deployment(contextlib.ExitStack):
    """Serves `node` as the node "d0", on a device with the id "disk", in a guest with 4 vCPUs.

    `disk` has options for the disk, `pci` for the PCI device, and `export` for the export; `args`
    and `popen` go to `server`, the process that has the node, and `machine` to the machine `vm`.
    `qmp` is the server's monitor, and `monitor()` connects to a second one.
    """

    def __init__(self, name, directory, node, *args, disk="", pci="", export="", machine=(),
                 **popen):
        super().__init__()
        directory.mkdir(exist_ok=True)
        self.place, self.kind, self.rings = name.split("-")
        self.is_scsi = self.kind == "scsi"
        self.fixed = scsi.FIXED_QUEUES * self.is_scsi
        self.socket, self._directory, self._popen = directory / "s", directory, popen
        self._args = ["--blockdev", f"{node},node-name=d0", *args,
                      "--qmp", f"unix:{directory}/second,server=on,wait=off"]
        self.vm = self.driver = self.unit = None
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            pci = _join(f"addr={_SLOT},packed=on", pci)
            if self.place == "machine":
                self._start_machine(*self._args, *self._devices(disk, pci), *machine, **popen)
                self.server, self.qmp = self.vm.process, self.vm.qmp
            else:
                self._args += ["--qmp", f"unix:{directory}/first,server=on,wait=off", "--export",
                               _join(f"vhost-user-{self.kind},id=disk,node-name=d0,writable=on,"
                                     f"addr.type=unix,addr.path={self.socket}", disk, export)]
                self.start_server()
            if self.place == "frontend":
                self._start_machine(*shared_ram(), *machine, *vhost_user_device(
                    self.socket, f"vhost-user-{self.kind}-pci,{pci}"))
            elif self.place == "export":
                protocol = vhost_user.USUAL_PROTOCOL & ~(vhost_user.P_CONFIG * self.is_scsi)
                self.transport = self.enter_context(
                    vhost_user.Frontend(self.socket, None, protocol))
            on_failure.pop_all()

    def _devices(self, disk, pci):
        if self.is_scsi:
            return ["-device", f"virtio-scsi-pci,id=disk,{pci}",
                    "-device", _join("scsi-hd,id=lun,drive=d0", disk)]
        return ["-device", _join("virtio-blk-pci,id=disk,drive=d0", pci, disk)]

    def _start_machine(self, *args, **popen):
        self.vm = self.enter_context(Machine("-smp", "4", *args, **popen))
        if "-incoming" not in args:
            self.probe()

    def start_server(self):
        """Of an export: the first, or a successor."""
        self.server = self.enter_context(Process(*self._args, **self._popen))
        self.qmp = self.enter_context(Qmp(self.server.connect(self._directory / "first")))

    def monitor(self):
        return self.enter_context(Qmp(self.server.connect(self._directory / "second")))

    def probe(self):
        """Find the PCI device, as after a system reset."""
        self.vm.pci.enumerate()
        self.transport = virtio.virtio_pci(self.vm, legacy=self.rings == "legacy")

    def eject(self):
        """Unplug the PCI device, as a guest would that has not reset it."""
        self.vm.qmp("device_del", id="disk")
        self.vm.qtest.port_out(ACPI_EJECT, 4, _SLOT)
        self.vm.qmp.wait_event("DEVICE_DELETED", {"device": "disk"})

    def start(self, queues=4, size=None):
        """Reset the device, and enable its first request queues."""
        self.driver = (Scsi if self.is_scsi else Blk)(self.transport)
        self.driver.start(queues, size, self.rings == "packed")
        self.unit = self.driver.unit().settle() if self.is_scsi else self.driver
        return self

    def pause_and_resume(self):
        if self.vm:
            self.vm.qmp("stop")
            self.vm.qmp("cont")
        else:
            self.transport.pause()
            self.transport.resume()

    def submit(self, sector, data=b"", read=0, pieces=None, **options):
        """Start a read or a write. `pieces` are the sizes of its data's descriptors."""
        if pieces:
            header, status = (19 + scsi.CDB_SIZE, 12 + scsi.SENSE_SIZE) if self.is_scsi else (16, 1)
            into = [status, *pieces] if self.is_scsi else [*pieces, status]
            options["layout"] = ([header], into) if read else ([header, *pieces], [status])
        if self.is_scsi:
            cdb = cdb10(scsi.READ_10 if read else scsi.WRITE_10, sector,
                        (read or len(data)) // SECTOR)
            return self.unit.submit(cdb, data, read=read, **options)
        return self.unit.submit(blk.T_IN if read else blk.T_OUT, sector, data, read, **options)

    def flush(self):
        if self.is_scsi:
            self.unit.good(cdb10(scsi.SYNCHRONIZE_CACHE))
        else:
            self.unit.flush()

    def failed(self, request):
        request.wait()
        return bool(request.status or self.is_scsi and request.response)

    def geometry(self):
        """The number of blocks, and their size."""
        if self.is_scsi:
            return self.unit.settle().capacity()
        return self.unit.config("capacity"), self.unit.config("blk_size")

    def resize(self, size):
        """block_resize, and the news of it in the guest."""
        if self.is_scsi:
            self.driver.offer_events()
        self.qmp("block_resize", {"node-name": "d0", "size": size})
        if self.is_scsi:
            assert self.driver.wait_event()[0] == scsi.PARAM_CHANGE
        else:
            self.transport.wait_config_interrupt()

    def stray_completions(self):
        """Those that nobody waits for. One for a request that is not in flight fails at once."""
        return [used for ring in self.transport.rings.values() if (used := ring.poll())]


def _join(*options):
    return ",".join(filter(None, options))
