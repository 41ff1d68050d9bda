# A client for the QEMU guest agent.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Commands for the agent behind a virtserialport:

    with VirtlaneGuest(*agent_channel(path)) as guest, Agent(guest.process.connect(path)) as agent:
        agent("guest-ping")
"""

import json
import random

from lib.process import TIMEOUT
from lib.qmp import QmpError

CHANNEL = "org.qemu.guest_agent.0"
# No JSON has this byte. It resets the agent's parser, and precedes the reply to a sync.
DELIMITER = b"\xff"


def agent_channel(path):
    """The options for a controller, and for the agent's port on the socket `path`."""
    return ["-device", "virtio-serial-pci,id=serial",
            "-chardev", f"socket,id=agent,path={path},server=on,wait=off",
            "-device", f"virtserialport,id=agent-port,bus=serial.0,chardev=agent,name={CHANNEL}"]


class Agent:
    """Takes a connected socket, and waits until the agent answers on it."""

    def __init__(self, sock, timeout=TIMEOUT):
        sock.settimeout(timeout)
        self.sock = sock
        self._lines = sock.makefile("rb")
        self._sync()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._lines.close()
        self.sock.close()

    def _line(self):
        line = self._lines.readline()
        if not line:
            raise ConnectionError("the agent's socket was closed")
        return line

    def _sync(self):
        """Skip whatever an earlier client has left unread."""
        token = random.getrandbits(31)
        self.sock.sendall(DELIMITER)
        self.send("guest-sync-delimited", id=token)
        while True:
            _, delimiter, reply = self._line().rpartition(DELIMITER)
            if delimiter and json.loads(reply).get("return") == token:
                return

    def send(self, name, /, **arguments):
        """For a command that has no reply, such as guest-shutdown."""
        self.sock.sendall(json.dumps({"execute": name, "arguments": arguments}).encode() + b"\n")

    def __call__(self, name, /, **arguments):
        """Run a command and return its result, or raise QmpError."""
        self.send(name, **arguments)
        reply = json.loads(self._line())
        if "error" in reply:
            raise QmpError(reply["error"])
        return reply["return"]
