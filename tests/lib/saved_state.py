# The machines whose saved state is kept in the tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""What tests/record_state.py and the test that loads its records both need."""

import contextlib

from lib.qtest import Machine
from lib.storage import new_image
from lib.vhost_backend import Daemon

RAM_MIB = 2
IMAGE_START = b"".join(bytes([n + 1]) * 512 for n in range(16))


@contextlib.contextmanager
def machine_in(directory, args):
    """`args` may name the read-only "image", and "backend", a vhost-user export of it."""
    with Daemon(directory / "backend", new_image(directory / "exported", data=IMAGE_START)):
        new_image(directory / "image", data=IMAGE_START)
        with Machine(*args, ram_mib=RAM_MIB, cwd=directory) as vm:
            yield vm
