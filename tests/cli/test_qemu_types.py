# The audit against what a guest reads from stock QEMU, on each of its machine types.
# SPDX-License-Identifier: GPL-2.0-or-later

import itertools
import re
import shlex
import shutil

import pytest

from lib import pci
from lib.explain import explain
from lib.guest.machine import QEMU
from lib.process import run
from lib.qtest import Machine
from lib.virtio import LegacyPci, ModernPci, virtio_functions

pytestmark = [pytest.mark.full,
              pytest.mark.skipif(not shutil.which(QEMU), reason="needs qemu-system-x86")]

# In the order of their PCI addresses.
DEVICES = ["virtio-blk-pci,addr=4", "virtio-blk-pci,addr=5,num-queues=3", "virtio-scsi-pci,addr=6",
           "virtio-scsi-pci,addr=7,num_queues=2", "virtio-blk-pci-transitional,addr=8,num-queues=2",
           "virtio-blk-pci-non-transitional,addr=9", "virtio-blk-pci,addr=a,disable-modern=off",
           "virtio-blk-pci,bus=rp"]
SCSI_FIXED_QUEUES = 2


def options(devices):
    words = ["-smp", "4"]
    for number, device in enumerate(devices):
        if "blk" in device:
            words += ["-blockdev", f"null-co,node-name=n{number}"]
            device += f",drive=n{number}"
        words += ["-device", f"{device},id=d{number}"]
    return words


def observe(function, device):
    modern = bool(function.capabilities(pci.CAP_VENDOR))
    legacy = 0 in function.bars and function.bars[0].is_io
    transport = (ModernPci if modern else LegacyPci)(function)
    rings = list(itertools.takewhile(bool, map(transport.max_queue_size, itertools.count())))
    return {"num-queues": len(rings) - SCSI_FIXED_QUEUES * ("scsi" in device),
            "queue-size": rings[-1], "vectors": transport.msix.count,
            "mode": "transitional" if modern and legacy else "modern" if modern else "legacy"}


def audit(words, keys):
    version = re.search(r"version (\d+\.\d+)", run("--version", program=QEMU).stdout)[1]
    report = explain("--qemu", version, "-", input=shlex.join(["qemu-system-x86_64", *words]))
    assert not {"missing-machine", "unknown-machine"} & {w["kind"] for w in report["warnings"]}
    return [{key: device[key] for key in keys} for device in report["devices"]]


def machine_names():
    return re.findall(r"^(\S+)  ", run("-M", "help", program=QEMU).stdout, re.MULTILINE)


def test_every_pc_type():
    names = [name for name in machine_names() if name.startswith(("pc", "q35"))]
    assert {"pc", "q35"} < set(names)
    for name in names:
        words = ["-M", name, "-device", "pcie-root-port,id=rp,addr=0x10", *options(DEVICES)]
        if re.search(r"-(1\.\d|2\.[0-4])$", name):  # else QEMU refuses the modern interface
            words += ["-global", "virtio-blk-device.scsi=off"]
        with Machine(*words, program=QEMU) as vm:
            functions = sorted(virtio_functions(vm), key=lambda function: function.address)
            seen = list(map(observe, functions, DEVICES))
        assert audit(words, seen[0]) == seen, name


def test_microvm():
    """It has no ports for PCI's configuration space, so the monitor tells."""
    words = ["-M", "microvm,pcie=on", *options(["virtio-blk-device", "virtio-blk-pci"])]
    with Machine(*words, program=QEMU) as vm:
        counts = [vm.qmp("qom-get", path=name, property="num-queues") for name in ("d0", "d1")]
        vectors = [0, vm.qmp("qom-get", path="d1", property="vectors")]
    assert audit(words, ["num-queues", "vectors"]) == [
        {"num-queues": n, "vectors": v} for n, v in zip(counts, vectors)]


@pytest.mark.parametrize("name", ["isapc", "none", "x-remote"])
def test_the_types_without_disks_are_known(name):
    assert audit(["-M", name], []) == []
