# Host storage in the states that tests need.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Image files, a file system that can fill up, and a look at the page cache."""

import contextlib
import ctypes
import fcntl
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from lib.memory import MIB, PAGE
from lib.process import Process, wait_until

_SYS_CACHESTAT = 451  # the same on every architecture


def new_image(path, size=4 * MIB, data=b""):
    """Create a sparse raw image that starts with `data`, and return its path."""
    with open(path, "wb") as image:
        image.write(data)
        image.truncate(size)
    return Path(path)


def allocated_bytes(path):
    return os.stat(path).st_blocks * 512


def _cachestat(path):
    whole_file = (ctypes.c_uint64 * 2)()
    counts = (ctypes.c_uint64 * 5)()
    libc = ctypes.CDLL(None, use_errno=True)
    with open(path, "rb") as file:
        if libc.syscall(_SYS_CACHESTAT, file.fileno(), whole_file, counts, 0):
            pytest.skip(f"cachestat() needs Linux 6.5: {os.strerror(ctypes.get_errno())}")
    return counts


def cached_pages(path):
    return _cachestat(path)[0]


def unsynced_pages(path):
    """The number of the file's pages that have yet to reach storage."""
    _, dirty, under_writeback, _, _ = _cachestat(path)
    return dirty + under_writeback


def is_locked(path):
    """Whether any process holds an image lock on the file."""
    query = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    with open(path, "rb") as file:
        return struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, query))[0] \
            != fcntl.F_UNLCK


def need_visible_syncs(directory):
    """Skip the test unless unsynced_pages() can tell a synced file there from a written one."""
    probe = new_image(directory / "probe", PAGE, bytes(PAGE))
    if not unsynced_pages(probe):
        pytest.skip(f"the file system of {directory} shows no dirty pages")


class SmallFs:
    """A small tmpfs at `path`, in a mount namespace of its own, that vanishes with the test."""

    def __init__(self, size=MIB):
        with contextlib.ExitStack() as stack:
            mount_point = stack.enter_context(tempfile.TemporaryDirectory())
            script = f'mount -t tmpfs -o size={size} small "$0" && echo mounted && exec cat'
            holder = stack.enter_context(Process(
                *(["--map-root-user"] if os.getuid() else []), "--mount",
                "sh", "-c", script, mount_point, program="unshare", stdin=subprocess.PIPE))
            stack.callback(holder.popen.stdin.close)
            wait_until(lambda: holder.stdout or not holder.running, "the mount")
            if not holder.stdout:
                pytest.skip(f"cannot mount a tmpfs: {holder.stderr.strip()}")
            self.path = Path(f"/proc/{holder.pid}/root{mount_point}")
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def fill(self):
        with open(self.path / "ballast", "wb", buffering=0) as ballast:
            with contextlib.suppress(OSError):
                while True:
                    ballast.write(bytes(PAGE))
        assert os.statvfs(self.path).f_bavail == 0

    def make_room(self):
        (self.path / "ballast").unlink()
