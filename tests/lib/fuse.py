# A file system that lives in the test.
# SPDX-License-Identifier: GPL-2.0-or-later
"""One directory over the kernel's FUSE protocol, past the page cache, for lib.faulty_storage.

It is mounted in a namespace of its own, so it vanishes with the test. Only processes that were
started with `prefix=mount.prefix` see it; the test itself uses the Medium objects.
"""

import contextlib
import errno
import heapq
import itertools
import os
import socket
import stat
import struct
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from lib.memory import KIB, PAGE
from lib.process import Process, wait_until
from lib.wait import readable

_ROOT = 1
_MAX_WRITE = 128 * KIB
_BIG_WRITES, _ASYNC_DIO = 1 << 5, 1 << 15
_DIRECT_IO, _PARALLEL_WRITES = 1 << 0, 1 << 6
_SET_SIZE = 1 << 3
_FOREVER = 1 << 30
_IN, _OUT = struct.Struct("<IIQQ8xI4x"), struct.Struct("<IiQ")
_UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET
_OPERATIONS = {1: "lookup", 3: "getattr", 4: "setattr", 10: "unlink", 14: "open", 15: "read",
               16: "write", 17: "statfs", 18: "release", 20: "fsync", 21: "setxattr",
               22: "getxattr", 24: "removexattr", 26: "init", 27: "opendir", 29: "releasedir",
               35: "create", 43: "fallocate"}

# The device has to be opened in the user namespace that mounts it.
_HOLDER = """ls /dev/fuse >/dev/null && exec 3<>/dev/fuse &&
    mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=$(id -g) test "$0" &&
    exec "$1" -Sc 'import socket
test = socket.socket(fileno=0)
socket.send_fds(test, [b"."], [3])
test.recv(1)'
"""


def _fail(code):
    raise OSError(code, os.strerror(code))


def _name(data):
    return data.partition(b"\0")[0].decode()


def _is_asynchronous(thread):
    """Whether it is an iothread, or works for one in the kernel."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{thread}/comm").read_text().startswith(("IO ", "iou-"))
    return True


class Mount:
    """`files` maps the names in the directory `path` to media, which `new_medium(name)` makes.

    `delay()` gives the seconds that the next read, write or sync waits before it is carried out.
    With the `prefix` of another Mount, those who see this one see that too.
    """

    def __init__(self, new_medium, delay, prefix=()):
        self.files = {}
        self.lock = threading.Lock()  # over every operation
        self._new_medium, self._delay = new_medium, delay
        self._inodes, self._numbers = {}, itertools.count(_ROOT + 1)
        self._handles = set()
        with contextlib.ExitStack() as stack:
            self.path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._mount(stack, prefix)
            self._stack = stack.pop_all()

    def _mount(self, stack, prefix):
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        with theirs:
            holder = stack.enter_context(Process(
                *["--map-root-user"] * bool(os.getuid() and not prefix), "--mount", "sh", "-c",
                _HOLDER, self.path, sys.executable, program="unshare", prefix=prefix, stdin=theirs))
        fds = socket.recv_fds(ours, 1, 1)[1]
        if not fds:
            holder.wait()
            pytest.skip(f"cannot mount a FUSE file system: {holder.stderr.strip()}")
        self._fd, = fds
        stack.callback(os.close, self._fd)
        os.set_inheritable(self._fd, False)
        os.set_blocking(self._fd, False)
        self.prefix = ["nsenter", f"--target={holder.pid}", "--mount", "--root", "--wd",
                       *["--user", "--preserve-credentials"] * bool(os.getuid())]
        server = threading.Thread(target=self._serve, args=[ours], daemon=True)
        server.start()
        stack.callback(server.join)
        stack.callback(ours.shutdown, socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def wait_closed(self):
        """Wait until nobody has a file open."""
        wait_until(lambda: not self._handles, "the files to be closed")

    # The server

    def _serve(self, stop):
        late = []
        while True:
            timeout = max(0, late[0][0] - time.monotonic()) if late else None
            if stop in readable([self._fd, stop], timeout):
                return
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                message = os.read(self._fd, _MAX_WRITE + PAGE)
                slow = _OPERATIONS.get(_IN.unpack_from(message)[1]) in ("read", "write", "fsync")
                heapq.heappush(late, (time.monotonic() + (self._delay() if slow else 0), message))
            while late and late[0][0] <= time.monotonic():
                self._answer(heapq.heappop(late)[1])

    def _answer(self, message):
        _, opcode, unique, inode, self._caller = _IN.unpack_from(message)
        if opcode in _UNANSWERED:
            return
        try:
            if opcode not in _OPERATIONS:
                _fail(errno.ENOSYS)
            with self.lock:
                code, reply = 0, getattr(self, "_" + _OPERATIONS[opcode])(inode, message[_IN.size:])
        except OSError as error:
            code, reply = error.errno, None
        reply = reply or b""
        with contextlib.suppress(FileNotFoundError):  # the caller has been killed
            os.write(self._fd, _OUT.pack(_OUT.size + len(reply), -code, unique) + reply)

    def _medium(self, inode):
        return self.files.get(self._inodes.get(inode)) or _fail(errno.ENOENT)

    def _attributes(self, inode):
        size = 0 if inode == _ROOT else len(self._medium(inode).content)
        mode = stat.S_IFDIR | 0o700 if inode == _ROOT else stat.S_IFREG | 0o600
        return struct.pack("<3Q36x2I12xI4x", inode, size, size // 512, mode, 1, PAGE)

    # The operations, each with an inode and the rest of the request

    def _init(self, *_):
        return struct.pack("<4I4xI40x", 7, 31, 0, _BIG_WRITES | _ASYNC_DIO, _MAX_WRITE)

    def _lookup(self, _, data):
        name = _name(data)
        if name not in self.files:
            _fail(errno.ENOENT)
        inode = next((number for number, known in self._inodes.items() if known == name), None) \
            or next(self._numbers)
        self._inodes[inode] = name
        return struct.pack("<Q32x", inode) + self._attributes(inode)

    def _getattr(self, inode, _):
        return bytes(16) + self._attributes(inode)

    def _setattr(self, inode, data):
        fields, size = struct.unpack_from("<I12xQ", data)
        if fields & _SET_SIZE:
            self._medium(inode).truncate(size)
        return self._getattr(inode, data)

    def _statfs(self, *_):
        return struct.pack("<5Q3I28x", *[_FOREVER] * 5, PAGE, 255, PAGE)

    def _open(self, inode, _):
        handle = next(self._numbers)
        self._handles.add(handle)
        return struct.pack("<QI4x", handle, _DIRECT_IO | _PARALLEL_WRITES)

    def _release(self, _, data):
        self._handles.remove(struct.unpack_from("<Q", data)[0])

    def _opendir(self, *_):
        return bytes(16)

    def _releasedir(self, *_):
        pass

    def _create(self, parent, data):
        name = _name(data[16:])
        self.files[name] = self._new_medium(name)
        entry = self._lookup(parent, data[16:])
        return entry + self._open(struct.unpack_from("<Q", entry)[0], data)

    def _unlink(self, _, data):
        del self.files[_name(data)]
        self._inodes = {inode: name for inode, name in self._inodes.items() if name in self.files}

    def _read(self, inode, data):
        return self._medium(inode).read(*struct.unpack_from("<8xQI", data))

    def _write(self, inode, data):
        offset, = struct.unpack_from("<8xQ", data)
        # The kernel turns a short answer to io_uring or Linux AIO into EIO.
        whole = _is_asynchronous(self._caller)
        return struct.pack("<I4x", self._medium(inode).write(offset, data[40:], whole))

    def _fallocate(self, inode, data):
        offset, size, mode = struct.unpack_from("<8xQQI", data)
        if not mode:
            _fail(errno.EINVAL)
        self._medium(inode).zero(offset, size)

    def _fsync(self, inode, _):
        self._medium(inode).sync()

    def _setxattr(self, inode, data):
        name, _, value = data[8:].partition(b"\0")
        self._medium(inode).set_attribute(name.decode(), value)

    def _getxattr(self, inode, data):
        value = self._medium(inode).attributes.get(_name(data[8:])) or _fail(errno.ENODATA)
        return value if struct.unpack_from("<I", data)[0] else struct.pack("<I4x", len(value))

    def _removexattr(self, inode, data):
        if not self._medium(inode).attributes.pop(_name(data), None):
            _fail(errno.ENODATA)
