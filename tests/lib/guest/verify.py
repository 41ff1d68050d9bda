# Build verify-io, and check an image against what it reported.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The host's side of verified I/O."""

import functools
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from lib.guest.cache import cached
from lib.process import run

_SOURCE = Path(__file__).with_name("verify-io.c")


@functools.cache
def verify_io_program():
    """The path of the static program, which runs in guests and on the host alike."""
    def build(directory):
        run("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-static", "-s", "-pthread",
            "-o", directory / "verify-io", _SOURCE, program="gcc")

    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]
    return cached(f"verify-io-{digest}", build) / "verify-io"


@dataclass
class VerifiedIo:
    """A run of verify-io in which every read returned the right data."""

    options: list  # with `requests`, all that it takes to work out each block's last write
    requests: list  # how many each thread completed

    @classmethod
    def parse(cls, output):
        match = re.search(r"^verified: (.*) requests ([\d ]+)$", output, re.MULTILINE)
        assert match, f"verify-io found a fault:\n{output}"
        return cls(match[1].split(), [int(count) for count in match[2].split()])

    def check_image(self, path):
        """Fail unless each block of the raw image holds the guest's last write to it."""
        run(*self.options, "--check", path, *self.requests, program=verify_io_program())
