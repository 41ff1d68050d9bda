# SCSI disks inside a guest.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux names SCSI disks in the order in which they answer, so tests go by their addresses."""

MODULES = ["virtio_scsi", "sd_mod", "sg"]


def scsi_node(guest, target, lun=0, kind="block"):
    """Wait for a logical unit on any controller. Its name of a `kind` such as "scsi_generic"."""
    path = f"/sys/bus/scsi/devices/*:0:{target}:{lun}/{kind}"
    return guest.run(f"until ls {path} 2>/dev/null | grep .; do sleep 0.1; done").split()[-1]


def scsi_disk(guest, target, lun=0):
    return guest.disk(scsi_node(guest, target, lun))
