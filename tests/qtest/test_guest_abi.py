# SPDX-License-Identifier: GPL-2.0-or-later
"""What each machine type shows its guest has to stay as guest-abi.txt has it.

That is on the small board. test_guest_abi_boards.py has what the others add."""

import contextlib
import re
import struct
from pathlib import Path

from lib import scsi
from lib.blk_machine import null_node
from lib.ccw import SENSE_ID, SLI, Ccw
from lib.cdrom import IdeDrive, ScsiDrive, cd_options
from lib.guest_abi import (BRIDGES, VCPUS, describe, device_options, digest, expect_unchanged,
                           label, observe_function, observe_virtio, short)
from lib.memory import MIB
from lib.mmio import Mmio
from lib.process import run
from lib.qtest import Machine
from lib.vhost_backend import MockBackend, shared_ram, vhost_user_device
from lib.x86 import acpi_tables, pvh_elf

RECORD = Path(__file__).with_name("guest-abi.txt")
FORMS = ["", "-transitional", "-non-transitional"]
BRIDGE_OPTIONS = {"pcie-root-port": ",chassis=1,id=port", "pci-bridge": ",chassis_nr=2"}
OWN_PCI = [name + form for name in ("virtio-blk-pci", "virtio-scsi-pci") for form in FORMS]
VHOST_USER = [name + form for name in ("vhost-user-blk-pci", "vhost-user-scsi-pci")
              for form in FORMS]
MMIO, CCW = ["virtio-blk-device", "virtio-scsi-device"], ["virtio-blk-ccw", "virtio-scsi-ccw"]
# They need a target in the host's kernel, and share their transport with those above.
UNOBSERVED = ["vhost-scsi-pci" + form for form in FORMS]
# Devices that are not disks have a record of their own.
LATER_PCI = [f"virtio-{name}-pci{form}" for name in ("rng", "net", "serial", "balloon")
             for form in FORMS]
PLAIN_PCI = ["ich9-ahci", "pvpanic-pci"]
CDROMS = ["scsi-cd", "ide-cd"]
# All that a guest sees of these is what their properties say.
BY_PROPERTIES = {"pvpanic": ["ioport", "events"], "virtserialport": ["nr"], "virtconsole": ["nr"]}
CD_QUESTIONS = {"inquiry": scsi.inquiry(), "configuration": scsi.cdb10(0x46, 0, 255),
                "mode-pages": struct.pack(">BxB4xHx", 0x5a, 0x3f, 255)}
IDENTIFY_PACKET_DEVICE = 0xa1
SCSI_QUESTIONS = {
    "inquiry": scsi.inquiry(), "mode-pages": struct.pack(">BBBxBx", 0x1a, 0, 0x3f, 255),
    "capacity": scsi.cdb16(0x9e, 0, 32, 0x10),
}


def observe_scsi_disk(transport):
    unit = scsi.Scsi(transport).start(1, 16).unit().settle()
    for name, cdb in SCSI_QUESTIONS.items():
        yield name, short(unit.good(cdb, read=255))
    for page in unit.vpd(0):
        yield f"vpd-{page:02x}", short(unit.vpd(page))
    yield "opcodes", digest(unit.good(scsi.cdb12(0xa3, count=4096, flags=0x0c), read=4096))


def backend_socket(directory, driver):
    """A socket's path has 107 bytes at most."""
    return directory / driver.removeprefix("vhost-user-").replace("transitional", "t")


def observe_x86(machine_type, directory):
    drivers = BRIDGES + OWN_PCI + VHOST_USER
    args = [*shared_ram(32), "-kernel", directory / "kernel", "-serial", "null"]
    for driver in MMIO + BRIDGES + OWN_PCI:
        args += device_options(driver, BRIDGE_OPTIONS.get(driver, ""))
    for driver in VHOST_USER:
        args += vhost_user_device(backend_socket(directory, driver), driver, name=driver)
    args += [*null_node("hd"), "-device", "scsi-hd,drive=hd",
             *device_options("virtio-blk-pci", ",bus=port")]
    with Machine("-M", f"{machine_type},board=small", "-smp", VCPUS, *args, ram_mib=32) as vm:
        facts = label("acpi", ((name, digest(table))
                               for name, table in acpi_tables(vm.memory).items()))
        host, *functions = [function for function in vm.pci.functions if not function.address[0]]
        facts["host-bridge identity"] = f"{host.vendor:04x}:{host.device:04x}"
        for driver, function in zip(drivers, functions, strict=True):
            facts |= label(driver, observe_function(vm, function, driver))
        facts |= label("virtio-blk-pci-behind-a-root-port",
                       observe_function(vm, vm.pci.at(1, 0), "virtio-blk-pci"))
        for slot, driver in enumerate(MMIO):
            facts |= label(driver, observe_virtio(Mmio(vm, slot)))
        return facts | label("scsi-hd", observe_scsi_disk(Mmio(vm, 1)))


def observe_s390(machine_type, directory):
    args = [option for driver in CCW for option in device_options(driver)]
    with Machine("-M", machine_type, "-smp", VCPUS, *args, *null_node("hd"),
                 "-device", "scsi-hd,drive=hd") as vm:
        facts = {}
        for number, driver in enumerate(CCW):
            device = Ccw(vm, number)
            facts[f"{driver} identity"] = short(device.sch.command(SENSE_ID, bytes(40), SLI))
            facts |= label(driver, observe_virtio(device))
        return facts | label("scsi-hd", observe_scsi_disk(device))


def without_repeats(facts):
    def plain(key):
        return re.sub("(-non)?-transitional|-behind-a-root-port", "", key)
    return {key: value for key, value in facts.items()
            if plain(key) == key or facts.get(plain(key)) != value}


@contextlib.contextmanager
def generous_backends(directory):
    """They offer all there is, so that the guest sees what the frontend lets through."""
    with contextlib.ExitStack() as stack:
        for driver in VHOST_USER:
            path = backend_socket(directory, driver)
            backend = stack.enter_context(MockBackend(path, queues=256))
            backend.features = 2 ** 64 - 1
        yield


def test_every_device_type_is_observed():
    types = re.findall(r'^name "([^"]+)"', run("-device", "help").stdout, re.MULTILINE)
    assert sorted(types) == sorted(
        BRIDGES + OWN_PCI + VHOST_USER + MMIO + CCW + UNOBSERVED + LATER_PCI + PLAIN_PCI + CDROMS
        + [*BY_PROPERTIES, "scsi-hd"])


def test_no_machine_type_has_changed(tmp_path):
    recorded = RECORD.read_text()
    types = re.findall(r"^(\S+) +\S+ board", run("-machine", "help").stdout, re.MULTILINE)
    # New types go to the end, so that they add lines and change none.
    known = [name for name in re.findall(r"^\[(.*)\]", recorded, re.MULTILINE) if name in types]
    (tmp_path / "kernel").write_bytes(pvh_elf(entry=16 * MIB, paddr=16 * MIB))
    with generous_backends(tmp_path):
        now = describe({
            name: without_repeats((observe_s390 if "s390" in name else observe_x86)(name, tmp_path))
            for name in dict.fromkeys(known + types)})
    expect_unchanged(RECORD, now, tmp_path)


def later_options(driver):
    if "-net-" in driver:
        return ["-netdev", f"user,id={driver},restrict=on", "-device", f"{driver},netdev={driver}"]
    return ["-device", driver]


def observe_later(machine_type):
    facts, machine = {}, ["-M", f"{machine_type},board=small", "-smp", VCPUS]
    for driver in LATER_PCI + PLAIN_PCI:
        with Machine(*machine, *later_options(driver)) as vm:
            facts |= label(driver, observe_function(vm, vm.pci.functions[1], driver))
    for name, properties in BY_PROPERTIES.items():
        chardev = ",chardev=c" if name.startswith("virt") else ""
        with Machine(*machine, "-chardev", "null,id=c", "-device", "virtio-serial-pci",
                     "-device", f"{name},id=it{chardev}") as vm:
            facts |= label(name, (
                (key, vm.qmp("qom-get", path="/machine/peripheral/it", property=key))
                for key in properties))
    for name, kind in zip(CDROMS, (ScsiDrive, IdeDrive)):
        with Machine(*machine, *cd_options(name.removesuffix("-cd"), null_node("d0"))) as vm:
            drive = kind(vm)
            facts |= label(name, ((key, short(drive.good(cdb, 255)))
                                  for key, cdb in CD_QUESTIONS.items()))
            if kind is IdeDrive:
                identity = drive.port.ata(IDENTIFY_PACKET_DEVICE, read=512).wait().data
                facts["ide-cd identify"] = digest(identity)
    return facts


def test_no_later_device_has_changed(tmp_path):
    types = ["virtlane-1.1", "pc-q35-7.1", "pc-i440fx-2.7"]
    expect_unchanged(RECORD.with_name("guest-abi-devices.txt"),
                     describe({name: without_repeats(observe_later(name)) for name in types}),
                     tmp_path)
