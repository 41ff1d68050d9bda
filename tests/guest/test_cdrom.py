# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux reads, locks and changes the discs of a scsi-cd and an ide-cd, and migrates with them."""

import hashlib
import os
import shutil

import pytest

from lib.blk import pattern
from lib.guest import Initramfs, VirtlaneGuest
from lib.guest.kernel import get_kernel
from lib.iso import make_iso
from lib.memory import KIB
from lib.migration import expect_completed

pytestmark = pytest.mark.kvm

DRIVES = {"sr0": "scsi", "sr1": "sata"}  # in the order of the modules
CDROM_ID = shutil.which("cdrom_id", path=f"{os.environ['PATH']}:/lib/udev")
SIZE = 600 * KIB


def new_disc(directory, label):
    return make_iso(directory / f"{label}.iso", {"data": pattern(label, SIZE)}, label)


def digest(label):
    return hashlib.md5(pattern(label, SIZE)).hexdigest()


def options(scsi, sata):
    """The second SATA controller is empty, as q35's usually is."""
    return ["-drive", f"if=none,id=a,media=cdrom,file={scsi}",
            "-drive", f"if=none,id=b,media=cdrom,file={sata}",
            "-device", "virtio-scsi-pci", "-device", "scsi-cd,id=scsi,drive=a",
            "-device", "ich9-ahci", "-device", "ide-cd,id=sata,bus=ide.2,drive=b",
            "-device", "ich9-ahci,id=empty"]


def mount_and_check(guest, name, label):
    guest.run(f"mkdir -p /mnt/{name}; mount -t iso9660 -o ro /dev/{name} /mnt/{name}")
    assert guest.run(f"md5sum /mnt/{name}/data").split()[0] == digest(label)


def locks(guest):
    return [entry["locked"] for entry in guest.qmp("query-block")]


def test_mount_change_and_migrate(tmp_path):
    discs = {label: new_disc(tmp_path, label) for label in ("OLD0", "OLD1", "NEW0", "NEW1")}
    initramfs = Initramfs(modules=["virtio_scsi", "sr_mod", "isofs", "ahci"],
                          programs=filter(None, ["sg_start", CDROM_ID]),
                          kernel=get_kernel("host"))
    machine = {"smp": 1, "initramfs": initramfs}
    with VirtlaneGuest(*options(discs["OLD0"], discs["OLD1"]), **machine) as guest:
        for n, (name, device) in enumerate(DRIVES.items()):
            guest.disk(name)
            if CDROM_ID:
                assert {"ID_CDROM_MEDIA_CD=1", "ID_CDROM_DVD=1", "ID_CDROM_MEDIA_SESSION_COUNT=1",
                        "ID_CDROM_MEDIA_TRACK_COUNT_DATA=1"} <= set(
                            guest.run(f"cdrom_id /dev/{name}").split())
            mount_and_check(guest, name, f"OLD{n}")
            assert "is locked" in guest.qmp.error("eject", id=device).desc
            guest.run(f"umount /mnt/{name}; sg_start --readonly --eject /dev/{name}")
            guest.qmp.wait_event("DEVICE_TRAY_MOVED", {"id": device, "tray-open": True})
            guest.qmp("blockdev-change-medium", id=device, filename=str(discs[f"NEW{n}"]))
            mount_and_check(guest, name, f"NEW{n}")
        guest.run("(while [ ! -e /stop ]; do echo 3 >/proc/sys/vm/drop_caches;"
                  " md5sum /mnt/sr?/data; done >/sums 2>&1) &")

        uri = f"unix:{tmp_path / 'migration'}"
        with VirtlaneGuest(*options(discs["NEW0"], discs["NEW1"]), **machine,
                           incoming=uri) as destination:
            assert destination.qmp("query-status")["status"] == "inmigrate"
            guest.qmp("migrate", uri=uri)
            expect_completed(guest)
            sums = destination.run("sleep 1; touch /stop; wait; sort -u /sums")
            assert set(sums.split()[::2]) == {digest("NEW0"), digest("NEW1")}
            assert locks(destination) == [True, True]
            assert all(entry["stats"]["rd_bytes"] for entry in destination.qmp("query-blockstats"))

            log = destination.run("dmesg | grep -E 'ata[0-9]|ahci|sr[0-9]'")
            print(log)
            assert "configured for UDMA/100" in log and log.count("SATA link") == 1
            assert not any(word in log for word in ("exception", "failed", "error"))
            destination.power_off()
