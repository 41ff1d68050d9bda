# Block devices that an export gives the emulated host.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Attach a VDUSE or an NBD export to the running kernel, for a while."""

import contextlib
from pathlib import Path

from lib.process import run, wait_until

SLOW = 120


def sh(program, *args):
    return run(*args, program=program, timeout=SLOW).stdout


@contextlib.contextmanager
def vdpa_device(name):
    sh("vdpa", "dev", "add", "name", name, "mgmtdev", "vduse")
    bus = Path("/sys/bus/vdpa/devices", name)
    yield "/dev/" + wait_until(lambda: list(bus.glob("virtio*/block/*")), "the disk")[0].name
    sh("vdpa", "dev", "del", name)


@contextlib.contextmanager
def nbd_device(path, name, connections):
    sh("nbd-client", "-unix", path, "/dev/nbd0", "-name", name, "-connections", connections)
    yield "/dev/nbd0"
    sh("nbd-client", "-d", "/dev/nbd0")
