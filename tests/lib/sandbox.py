# See the sandbox from the inside.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Runs sandbox-probe.c in every thread of the program under test."""

import errno
import os
import re
from pathlib import Path

import pytest

from lib.guest.cache import compiled
from lib.process import run

# What the probe's tries give where nothing is denied.
FREE = {"execve": errno.ENOENT, "kill": 0, "tgkill": 0, "tiocsti": errno.EBADF, "socket": 0,
        "chmod": errno.ENOENT, "read": 0, "create": 0, "unlink": errno.EISDIR}
CALLS_DENIED = dict.fromkeys(["execve", "kill", "tgkill", "tiocsti", "ring", "register"],
                             errno.ENOSYS)
MANAGING_DENIED = dict.fromkeys(["socket", "chmod"], errno.ENOSYS)
FILES_DENIED = dict.fromkeys(["read", "create", "unlink"], errno.EACCES)


def need_host(feature):
    """Skip the test unless `virtlane doctor` finds the feature."""
    if not re.search(rf"^yes +{feature} ", run("doctor").stdout, re.MULTILINE):
        pytest.skip(f"this kernel has no {feature}")


def thread_status(pid, key):
    """The set of values that the threads have for a line of their status."""
    return {" ".join(re.search(rf"^{key}:(.*)", task.read_text(), re.MULTILINE)[1].split())
            for task in Path(f"/proc/{pid}/task").glob("*/status")}


class Probe:
    """Give `env` to the process; arm(), make its threads work, stop it, and check()."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "subdirectory").mkdir()
        (directory / "secret").write_text("of another guest")
        library = compiled(Path(__file__).with_name("sandbox-probe.c"), "-shared", "-fPIC")
        self.env = {**os.environ, "LD_PRELOAD": str(library), "PROBE_DIR": str(directory),
                    "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def arm(self):
        (self.directory / "armed").touch()

    def check(self, process, expected, threads):
        """Every thread that reported met `expected`, and those named in `threads` did report."""
        found = re.findall(r"^probe <(.*)> (.*)$", process.stderr, re.MULTILINE)
        assert {name for name, _ in found} >= set(threads)
        for name, tries in found:
            results = {key: int(code) for key, code in (item.split("=") for item in tries.split())}
            assert {key: results[key] for key in expected} == expected, name
