# A QMP client for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""QMP commands and events over a Unix socket."""

import json
import os
import socket

from lib import schema
from lib.process import TIMEOUT


class QmpError(Exception):
    """An error reply; `kind` is its class and `desc` its text."""

    def __init__(self, error):
        super().__init__(f"{error['class']}: {error['desc']}")
        self.kind = error["class"]
        self.desc = error["desc"]


class Qmp:
    """A monitor connection, from a connected socket (see Process.connect) or a path.

        qmp("query-status")["running"]
        qmp("blockdev-del", {"node-name": "d0"})
        qmp("block_resize", device="d0", size=1 << 20)
        qmp.wait_event("STOP")
    """

    def __init__(self, peer, negotiate=True):
        if isinstance(peer, (str, os.PathLike)):
            path, peer = peer, socket.socket(socket.AF_UNIX)
            peer.connect(str(path))
        peer.settimeout(TIMEOUT)
        self.sock = peer
        self._lines = peer.makefile("rb")
        self.events = []  # received, and not yet taken by wait_event
        self.checked = False
        self.greeting = self.receive()["QMP"]
        self.checked = self.greeting["version"]["package"].startswith("virtlane")
        if negotiate:
            self("qmp_capabilities")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._lines.close()
        self.sock.close()

    def receive(self):
        """Return the next message, whatever it is."""
        line = self._lines.readline()
        if not line:
            raise ConnectionError("the monitor closed the connection")
        message = json.loads(line)
        if self.checked and "event" in message:
            schema.check_event(message)
        return message

    def reply(self):
        """Return the next message that is not an event."""
        while "event" in (message := self.receive()):
            self.events.append(message)
        return message

    def send(self, name, arguments=None, fds=()):
        """Send a command without waiting for its reply."""
        message = {"execute": name, **({"arguments": arguments} if arguments else {})}
        data = json.dumps(message).encode() + b"\n"
        if fds:
            data = data[socket.send_fds(self.sock, [data], list(fds)):]
        if data:
            self.sock.sendall(data)

    def command(self, name, arguments=None, /, **more):
        """Run a command and return its result, or raise QmpError. Keys go out as written."""
        self.send(name, {**(arguments or {}), **more})
        reply = self.reply()
        if "error" in reply:
            raise QmpError(reply["error"])
        if self.checked:
            schema.check_reply(name, reply["return"])
        return reply["return"]

    __call__ = command

    def error(self, name, arguments=None, /, **more):
        """Run a command that has to fail, and return its QmpError."""
        try:
            result = self.command(name, arguments, **more)
        except QmpError as error:
            return error
        raise AssertionError(f"{name} was to fail, but returned {result}")

    def wait_event(self, name, match=None):
        """Take the oldest event of this name whose data include `match`, and return its data."""
        seen = 0
        while True:
            if seen == len(self.events):
                self.events.append(self.receive())
            event = self.events[seen]
            data = event.get("data", {})
            if event.get("event") == name and (match or {}).items() <= data.items():
                del self.events[seen]
                return data
            seen += 1

    def event_names(self):
        """The names of the events sent so far and not yet taken."""
        self("query-version")
        return [event["event"] for event in self.events]
