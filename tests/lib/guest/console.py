# Talk to a guest's serial console.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Expect and send, on the standard input and output of an emulator."""

import os
import re
import time

from lib.wait import readable

_READ_SIZE = 65536


class ConsoleError(AssertionError):
    """The guest did not print what was expected."""


class Console:
    """`log` has all that the guest has printed; expect() moves forward through it."""

    def __init__(self, popen):
        self._popen = popen
        self._position = 0
        self.log = ""

    def send(self, text):
        os.write(self._popen.stdin.fileno(), text.encode())

    def _read(self, timeout):
        """Add to the log. Returns why there was nothing to add, or None."""
        source = self._popen.stdout.fileno()
        if not readable([source], max(timeout, 0)):
            return "timed out"
        data = os.read(source, _READ_SIZE)
        self.log += data.decode(errors="replace").replace("\r", "")
        return None if data else "the console closed"

    def expect(self, pattern, timeout):
        """Wait for a regular expression. Returns the text before it, and the match."""
        deadline = time.monotonic() + timeout
        wanted = re.compile(f"{pattern}|(?P<panic>Kernel panic.*\n)")
        while not (match := wanted.search(self.log, self._position)):
            if reason := self._read(deadline - time.monotonic()):
                raise ConsoleError(f"{reason} while waiting for {pattern!r}")
        if match["panic"]:
            raise ConsoleError(f"{match['panic'].strip()}, while waiting for {pattern!r}")
        before = self.log[self._position:match.start()]
        self._position = match.end()
        return before, match

    def tail(self, lines=100):
        """The end of the log, with what has not been read yet."""
        while not self._read(0):
            pass
        # Printed in the emulated host, a marker would pass for that host's own.
        return "\n".join(self.log.splitlines()[-lines:]).replace("@@", "@ ")
