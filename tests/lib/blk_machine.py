# The machine that most virtio-blk tests need.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A qtest machine with one virtio-blk-pci disk, and its driver."""

import pytest

from lib.blk import Blk
from lib.blk_export import slow_node
from lib.qtest import Machine
from lib.virtio import virtio_pci

both_layouts = pytest.mark.parametrize("packed", [False, True], ids=["split", "packed"])


def null_node(name, latency_ms=0):
    return ["-blockdev", f"{slow_node(latency_ms)},node-name={name}"]


class BlkMachine(Machine):
    """Has the drive "d0" on `image`, or else on a node that `args` define.

    `drive` and `device` are more options for these. `disk` is yet to be started.
    """

    def __init__(self, image=None, *args, drive="", device="", **options):
        if image:
            args += ("-drive", f"if=none,id=d0,format=raw,file={image},{drive}".rstrip(","))
        device = f"virtio-blk-pci,id=disk,addr=4,drive=d0,packed=on,{device}".rstrip(",")
        super().__init__("-smp", "4", "-device", device, *args, **options)
        try:
            self.device = virtio_pci(self)
        except BaseException:
            self.close()
            raise
        self.disk = Blk(self.device)
