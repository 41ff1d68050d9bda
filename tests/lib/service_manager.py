# The part of systemd that keeps descriptors.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A descriptor store, as sd_notify(3) and sd_listen_fds(3) describe it."""

import contextlib
import fcntl
import os
import socket
import threading

from lib.wait import readable

_FIRST_PASSED, _OUT_OF_THE_WAY = 3, 200


class ServiceManager:
    """Start each server with **manager.options()."""

    def __init__(self, path):
        self._path, self._stored, self._told = path, [], {}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(str(path))
        self._lock, self._ended = threading.RLock(), False
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ended = True
        self._thread.join()
        self.stop_unit()
        self._socket.close()

    def _listen(self):
        while not self._ended:
            readable([self._socket], 0.05)
            self.names()

    def _drop(self, wanted):
        for name, fd in list(self._stored):
            if wanted(name):
                self._stored.remove((name, fd))
                os.close(fd)

    def _receive(self):
        text, fds, _, _ = socket.recv_fds(self._socket, 4096, 16)
        fields = dict(line.split("=", 1) for line in text.decode().splitlines())
        self._told |= fields
        for fd in fds:
            if fields.get("FDSTORE") == "1":
                self._stored.append(
                    (fields["FDNAME"], fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)))
            os.close(fd)
        if fields.get("FDSTOREREMOVE") == "1":
            self._drop(lambda name: name == fields["FDNAME"])

    def names(self):
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                while True:
                    self._receive()
            return [name for name, _ in self._stored]

    def state(self, name):
        """What the server has said last, as for "STATUS"."""
        self.names()
        return self._told.get(name)

    def stop_unit(self):
        with self._lock:
            self.names()
            self._drop(lambda name: True)

    def options(self):
        names, fds = self.names(), [fd for _, fd in self._stored]
        moves = " ".join(f"{to}<&{fd}-" for to, fd in enumerate(fds, _FIRST_PASSED))
        return {
            "prefix": ["bash", "-c", f'LISTEN_PID=$$ exec "$@" {moves}', "-"], "pass_fds": fds,
            "env": {**os.environ, "NOTIFY_SOCKET": str(self._path), "LISTEN_FDS": str(len(fds)),
                    "LISTEN_FDNAMES": ":".join(names)}}
