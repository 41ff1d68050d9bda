# A real Ceph cluster for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""One monitor and one OSD that stores in memory, on loopback, with all their files in one place."""

import contextlib
import shutil
import socket
import uuid

import pytest

from lib.process import Process, run

POOL = "disks"
USER = "guest"
_SLOW = 120  # seconds

_CONF = """[global]
fsid = {fsid}
mon host = v2:127.0.0.1:{port}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind msgr1 = false
run dir = {directory}
crash dir = {directory}
keyring = {directory}/keyring
admin socket =
log file = {directory}/$name.log
mon cluster log file = {directory}/cluster.log
mon data = {directory}/mon
mon data avail crit = 0
paxos propose interval = 0.01
osd data = {directory}/osd
osd objectstore = memstore
osd class update on start = false
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default pg autoscale mode = off
"""


class Ceph:
    """Has the pool POOL, which USER may use with `key`. `conf` also leads to the keyring."""

    def __init__(self, directory):
        if not shutil.which("ceph-osd"):
            pytest.skip("Ceph is not installed; scripts/check --full installs it")
        self.directory = directory
        self.conf = directory / "ceph.conf"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        with contextlib.ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return self._stack.__exit__(*error)

    def tool(self, program, *args):
        return run("-c", self.conf, *args, program=program, timeout=_SLOW).stdout

    def rbd(self, *args):
        return self.tool("rbd", *args)

    def node(self, image, options=""):
        """For --blockdev."""
        return f"rbd,conf={self.conf},pool={POOL},image={image},{options}".rstrip(",")

    def content(self, image):
        path = self.directory / "exported"
        path.unlink(missing_ok=True)
        self.rbd("export", f"{POOL}/{image}", path)
        return path.read_bytes()

    def _add_key(self, name, **caps):
        keyring = self.directory / "keyring"
        run(keyring, *([] if keyring.exists() else ["-C"]), "--gen-key", "-n", name,
            *(word for cap in caps.items() for word in ("--cap", *cap)), program="ceph-authtool")
        return run(keyring, "-p", "-n", name, program="ceph-authtool").stdout.strip()

    def _daemon(self, stack, program, name, *mkfs):
        self.tool(program, "-i", name, "--mkfs", *mkfs)
        daemon = stack.enter_context(Process("-c", self.conf, "-f", "-i", name, program=program))
        stack.callback(daemon.kill)  # there is nothing to save

    def _start(self, stack):
        fsid, osd, monmap = uuid.uuid4(), uuid.uuid4(), self.directory / "monmap"
        self.conf.write_text(_CONF.format(fsid=fsid, port=self.port, directory=self.directory))
        self._add_key("mon.", mon="allow *")
        self._add_key("client.admin", mon="allow *", osd="allow *")
        self._add_key("osd.0", mon="allow profile osd", osd="allow *")
        self.key = self._add_key(f"client.{USER}", mon="profile rbd", osd="profile rbd")
        run("--create", "--fsid", fsid, "--addv", "a", f"[v2:127.0.0.1:{self.port}]", monmap,
            program="monmaptool")
        self._daemon(stack, "ceph-mon", "a", "--monmap", monmap)
        self.tool("ceph", "osd", "create", osd)
        (self.directory / "osd").mkdir()
        self._daemon(stack, "ceph-osd", "0", "--osd-uuid", osd)
        self.tool("ceph", "osd", "pool", "create", POOL, 1)
        self.rbd("pool", "init", POOL)
