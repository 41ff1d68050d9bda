# SPDX-License-Identifier: GPL-2.0-or-later
"""The vhost-user-scsi export behind stock QEMU, and libiscsi's conformance suite."""

import collections
import re

import pytest

from lib.guest import Initramfs, QemuGuest
from lib.guest.scsi import MODULES, scsi_disk, scsi_node
from lib.memory import MIB
from lib.process import Process
from lib.scsi import scsi_export, scsi_hd
from lib.storage import new_image


def server(socket, images, options):
    nodes = [arg for n, image in enumerate(images)
             for arg in ("--blockdev", f"file,node-name=d{n},filename={image},discard=unmap")]
    process = Process(*nodes, *scsi_export(socket, f"writable=on,{options}"))
    process.wait_for_socket(socket)
    return process


def frontend(socket):
    return ["-chardev", f"socket,id=c,path={socket}", "-device", "vhost-user-scsi-pci,chardev=c"]


@pytest.mark.asan
def test_stock_qemu_gets_a_queue_per_vcpu_and_every_disk(tmp_path):
    socket, images = tmp_path / "s", [new_image(tmp_path / name) for name in "ab"]
    luns = "luns.0.node-name=d0,luns.1.node-name=d1,luns.1.scsi-id=5,luns.1.lun=2"
    with server(socket, images, luns) as backend, \
            QemuGuest(*frontend(socket), initramfs=Initramfs(modules=MODULES)) as guest:
        scsi_disk(guest, 0).verify_queue_per_vcpu().check_image(images[0])
        disk = scsi_disk(guest, 5, 2)
        disk.start_load()
        guest.qmp.command("stop")
        guest.qmp.command("cont")
        disk.wait_for_progress()
        disk.stop_load().check_image(images[1])
        guest.power_off()
        assert backend.stderr == ""


def conformance(guest, target):
    """{"Suite.Test": "passed", "skipped" or "failed"}. The suite calls a skipped test passed."""
    device = scsi_node(guest, target, kind="scsi_generic")
    log = guest.run(f"iscsi-test-cu -d -t SCSI /dev/{device} 2>&1 "
                    r"| grep -E 'Suite: |Test: |SKIPPED|(passed|FAILED)($|  )' | uniq", timeout=600)
    results = {}
    for suite in log.split("Suite: ")[1:]:
        for test in suite.split("Test: ")[1:]:
            before, verdict = re.split(r"(passed|(?<!\[)FAILED)", test)[:2]
            results[f"{suite.split()[0]}.{test.split()[0]}"] = \
                "failed" if verdict == "FAILED" else "skipped" if "SKIPPED" in before else "passed"
    return results


@pytest.mark.full
def test_libiscsi_finds_no_fault_and_passes_all_that_qemu_does(tmp_path):
    socket = tmp_path / "s"
    ours, theirs = (new_image(tmp_path / name, 256 * MIB) for name in "ab")
    initramfs = Initramfs(modules=MODULES, programs=["iscsi-test-cu"])
    with server(socket, [ours], "node-name=d0,serial=S"), \
            QemuGuest(*frontend(socket), "-device", "virtio-scsi-pci",
                      *scsi_hd(theirs, "scsi-id=1,serial=S", "discard=unmap"),
                      initramfs=initramfs, smp=1) as guest:
        virtlane, qemu = conformance(guest, 0), conformance(guest, 1)
    for name, results in ("virtlane", virtlane), ("QEMU", qemu):
        print(name, dict(collections.Counter(results.values())))
    assert virtlane.keys() == qemu.keys() and "passed" in qemu.values()
    assert {name: result for name, result in virtlane.items()
            if result == "failed" or qemu[name] == "passed" != result} == {}
