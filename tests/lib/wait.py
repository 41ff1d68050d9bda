# Waiting for descriptors, and for a process to sleep.
# SPDX-License-Identifier: GPL-2.0-or-later

import os
import selectors
import time
from pathlib import Path

from lib.process import TIMEOUT, wait_until


def readable(files, timeout):
    """Those of `files` that can be read. Unlike select(), it takes descriptors above 1023."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]


def read_exactly(file, size, timeout=TIMEOUT):
    """From a socket, a pipe or a pty."""
    data = bytearray()
    while len(data) < size:
        assert readable([file], timeout), f"only {len(data)} of {size} bytes came"
        piece = os.read(file.fileno(), size - len(data))
        assert piece, f"the peer has gone after {len(data)} of {size} bytes"
        data += piece
    return bytes(data)


def assert_idle(process):
    """No thread spins: one that does can always run, however busy the host is."""
    def runnable():
        return any(stat.read_text().rpartition(")")[2].split()[0] == "R"
                   for stat in Path(f"/proc/{process.pid}/task").glob("*/stat"))

    def stays_asleep():
        return not any(time.sleep(0.005) or runnable() for _ in range(10))
    wait_until(stays_asleep, "every thread to sleep")
