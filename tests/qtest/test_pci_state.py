# SPDX-License-Identifier: GPL-2.0-or-later
"""What a saved machine keeps of its transports: interrupts on their way, and hotplug half done."""

import contextlib

from lib import pci, virtio
from lib.blk import Blk
from lib.blk_machine import null_node
from lib.mmio import Mmio
from lib.process import wait_until
from lib.qtest import Machine
from lib.virtio import virtio_pci
from lib.x86 import ACPI_EJECT, ACPI_REMOVING, ACPI_SELECT

ARGS = ["-smp", "2", "-device", "pcie-root-port,id=port,addr=1",
        "-device", "pci-bridge,id=bridge,addr=2",
        *null_node("d0"), "-device", "virtio-blk-pci,id=express,drive=d0,bus=port",
        *null_node("d1"), "-device", "virtio-blk-pci,id=bridged,drive=d1,bus=bridge,addr=1",
        *null_node("d2"), "-device", "virtio-blk-device,drive=d2"]
BRIDGED_GSI = 23
SLOT_CONTROL, SLOT_STATUS, BUTTON_AND_PRESENT, SLOT_OFF = 0x18, 0x1a, 0x41, 0x700


@contextlib.contextmanager
def restored(source, path):
    """A copy of the machine, to which the source's drivers talk meanwhile."""
    source.qtest.sync()
    source.qmp("migrate", uri=f"file:{path}")
    wait_until(lambda: source.qmp("query-migrate")["status"] == "completed")
    with Machine(*ARGS, "-incoming", "defer") as copy:
        assert "command line" in str(copy.qmp.error("device_add", driver="virtio-scsi-pci"))
        copy.qtest.intercept_irqs()
        copy.qmp("migrate-incoming", uri=f"file:{path}")
        wait_until(lambda: copy.qmp("query-status")["status"] != "inmigrate")
        copy.qmp("cont")
        own, source.qtest.__dict__ = source.qtest.__dict__, copy.qtest.__dict__
        try:
            yield copy
        finally:
            source.qtest.__dict__ = own


def test_interrupts_on_their_way_arrive(tmp_path):
    with Machine(*ARGS) as vm:
        masked, legacy, mmio = virtio_pci(vm), virtio_pci(vm, 1, legacy=True, msix=False), Mmio(vm)
        disks = [Blk(device).start(without=virtio.F_EVENT_IDX) for device in (masked, legacy, mmio)]
        masked.msix.mask(1, True)
        for disk in disks:
            disk.flush()
        with restored(vm, tmp_path / "state"):
            assert vm.qtest.raised_irqs() == {BRIDGED_GSI, mmio.gsi}
            assert legacy.read_isr() == mmio.interrupt_status == virtio.ISR_QUEUE
            assert masked.msix.pending(1) and not masked.msix.take(1)
            masked.msix.mask(1, False)
            assert masked.msix.take(1)
            for disk in disks:
                assert disk.read(0, 512) == bytes(512)
            masked.wait_interrupt(0)


def test_removals_go_on_where_they_were(tmp_path):
    with Machine(*ARGS) as vm:
        port = vm.pci.at(0, 1)
        express, = port.capabilities(pci.CAP_EXPRESS)
        for name in ("express", "bridged"):
            vm.qmp("device_del", id=name)
        with restored(vm, tmp_path / "state") as copy:
            assert port.read(express + SLOT_STATUS, 2) == BUTTON_AND_PRESENT
            port.write(express + SLOT_CONTROL, 2, SLOT_OFF)
            copy.qmp.wait_event("DEVICE_DELETED", {"device": "express"})
            vm.qtest.port_out(ACPI_SELECT, 4, 1)
            assert vm.qtest.port_in(ACPI_REMOVING, 4) == 1 << 1
            vm.qtest.port_out(ACPI_EJECT, 4, 32 + 1)
            copy.qmp.wait_event("DEVICE_DELETED", {"device": "bridged"})
