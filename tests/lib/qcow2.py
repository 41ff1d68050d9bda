# qcow2 images for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Make images with qemu-img, and read or damage their metadata."""

import json
import os

from lib.process import run

CLUSTER = 65536
COPIED = 1 << 63
OFFSET_MASK = 0x00fffffffffffe00
CHECK_LEAKS = 3  # the exit status of qemu-img check

# The header's fields: offset and size.
FIELDS = {
    "magic": (0, 4), "version": (4, 4), "backing_offset": (8, 8), "backing_length": (16, 4),
    "cluster_bits": (20, 4), "size": (24, 8), "crypt_method": (32, 4), "l1_size": (36, 4),
    "l1": (40, 8), "reftable": (48, 8), "reftable_clusters": (56, 4), "snapshots": (60, 4),
    "snapshot_table": (64, 8), "incompatible": (72, 8), "autoclear": (88, 8),
    "refcount_order": (96, 4), "header_length": (100, 4), "compression": (104, 1),
}


def qemu_img(*args, **options):
    return run(*args, program="qemu-img", **options)


def check_image(*args, leaks=False):
    """qemu-img check finds no fault, or with `leaks` none but leaked clusters."""
    done = qemu_img("check", *args, status=None)
    assert done.returncode in (0, CHECK_LEAKS * leaks), done.stdout + done.stderr[-2000:]


class Qcow2:
    """A new image. Header fields are items: image["l1_size"] = 0."""

    def __init__(self, path, *options, size="4M"):
        self.path = path
        qemu_img("create", "-f", "qcow2", *options, path, *[size] * bool(size))

    def node(self, options=""):
        """For --blockdev."""
        return f"qcow2,file.driver=file,file.filename={self.path},{options}".rstrip(",")

    def io(self, *commands):
        run(*(word for command in commands for word in ("-c", command)), self.path,
            program="qemu-io")
        return self

    def info(self):
        return json.loads(qemu_img("info", "-U", "--output=json", self.path).stdout)

    def check(self, leaks=False):
        check_image(self.path, leaks=leaks)

    def read(self, offset, size):
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def write(self, offset, data):
        with open(self.path, "r+b") as file:
            os.pwrite(file.fileno(), data, offset)

    def get(self, offset, size=8):
        return int.from_bytes(self.read(offset, size), "big")

    def set(self, offset, value, size=8):
        self.write(offset, value.to_bytes(size, "big"))

    def __getitem__(self, field):
        return self.get(*FIELDS[field])

    def __setitem__(self, field, value):
        self.set(FIELDS[field][0], value, FIELDS[field][1])

    @property
    def l2(self):
        """The offset of the first L2 table."""
        return self.get(self["l1"]) & OFFSET_MASK
