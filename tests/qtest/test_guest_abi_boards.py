# SPDX-License-Identifier: GPL-2.0-or-later
"""What the PC boards show their guests has to stay as guest-abi-boards.txt has it."""

from pathlib import Path

import pytest

from lib import pc, virtio
from lib.guest_abi import (VCPUS, describe, device_options, digest, expect_unchanged, label,
                           observe_function, short)
from lib.memory import MIB
from lib.qtest import Machine
from lib.x86 import acpi_tables, pvh_elf

TYPES = ["pc-q35-virtlane-1.1", "pc-i440fx-virtlane-1.1", "pc-q35-2.7", "pc-i440fx-2.7"]
DISKS = ["virtio-blk-pci", "virtio-scsi-pci"]


def observe_board(machine_type, directory):
    (directory / "kernel").write_bytes(pvh_elf(entry=16 * MIB, paddr=16 * MIB))
    options = ["-M", machine_type, "-smp", VCPUS, "-serial", "null"]
    with Machine(*options, "-kernel", directory / "kernel") as vm:
        facts = label("direct-boot", ((name, digest(table))
                                      for name, table in acpi_tables(vm.memory).items()))
    with Machine(*options, *pc.bios(directory)) as vm:
        cfg = pc.FwCfg(vm)
        facts |= label("fw_cfg", ((name, digest(cfg.file(name))) for name in cfg.directory()))
        return facts | label("pci", (("{1:02x}.{2}".format(*function.address),
                                      short(function.config_space()))
                                     for function in vm.pci.functions))


def test_no_board_has_changed(tmp_path):
    expect_unchanged(Path(__file__).with_name("guest-abi-boards.txt"),
                     describe({name: observe_board(name, tmp_path) for name in TYPES}), tmp_path)


@pytest.mark.parametrize("machine_type", [*TYPES, "pc-q35-5.1", "pc-i440fx-7.2"])
def test_disks_are_the_same_on_either_board(machine_type):
    def disks(board):
        with Machine("-M", machine_type + board, "-smp", VCPUS,
                     *(word for driver in DISKS for word in device_options(driver))) as vm:
            return [list(observe_function(vm, function, driver, has_ecam=False))
                    for driver, function in zip(DISKS, virtio.virtio_functions(vm), strict=True)]

    assert disks("") == disks(",board=small")
