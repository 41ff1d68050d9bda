# Check an image against what verify-io reported.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The host's side of verified I/O."""

import re
from dataclasses import dataclass

from lib.guest.cache import static_program
from lib.process import run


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
        run(*self.options, "--check", path, *self.requests, program=static_program("verify-io"))
