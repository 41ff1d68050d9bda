# Connect a QemuGuest to a vhost-user-blk export.
# SPDX-License-Identifier: GPL-2.0-or-later
"""An export with no tuning option, and the QEMU options that use it."""

import functools
import re

from lib.blk_export import export_option, file_node
from lib.guest.machine import QEMU
from lib.process import Process, run


@functools.cache
def qemu_version():
    version = re.search(r"version (\d+)\.(\d+)", run("--version", program=QEMU).stdout)
    return int(version[1]), int(version[2])


def reconnect_option():
    """QEMU 9.2 renamed it, and newer ones refuse the old name."""
    return "reconnect-ms=1000" if qemu_version() >= (9, 2) else "reconnect=1"


class ExportedDisk:
    """A virtlane that serves one raw image; use it in a `with` block.

    `node` adds options to the block node, or with no image is the whole of it.
    """

    def __init__(self, image, socket, node=""):
        self.image = image
        self.socket = socket
        self._args = ["--blockdev", f"{file_node(image, node) if image else node},node-name=disk",
                      *export_option("disk", socket)]
        self.start()

    def start(self):
        self.process = Process(*self._args)
        self.process.wait_for_socket(self.socket)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        self.process.__exit__(error_type, error, traceback)
        assert error_type or self.process.popen.returncode == 0, self.process.stderr

    def qemu_options(self, device=""):
        """`device` adds options to QEMU's vhost-user-blk-pci."""
        name = self.socket.stem
        return ["-chardev", f"socket,id={name},path={self.socket},{reconnect_option()}",
                "-device", f"vhost-user-blk-pci,chardev={name},{device}"]
