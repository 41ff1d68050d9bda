# The server that most tests of the vhost-user-blk export need.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A process with one export under test, a bystander export, and a monitor."""

import contextlib
import os
from pathlib import Path

from lib.blk import SECTOR, Blk
from lib.process import Process
from lib.qmp import Qmp
from lib.vhost_user import Frontend


def file_node(image, options=""):
    return f"file,filename={image},{options}".rstrip(",")


def slow_node(latency_ms):
    return f"null-co,size=16777216,read-zeroes=on,latency-ns={latency_ms * 1000000}"


def export_option(name, path, options=""):
    """The export `name` of the node `name`."""
    return ["--export", f"vhost-user-blk,id={name},node-name={name},writable=on,"
                        f"addr.type=unix,addr.path={path},{options}".rstrip(",")]


def forget_guests():
    """To the next server, this process is a guest that starts and not one that has waited."""
    for record in Path(os.environ["VIRTLANE_STATE_DIR"]).glob("*.virtlane-guest"):
        record.unlink()


@contextlib.contextmanager
def connected_disk(path, **frontend_options):
    """A Blk on a new connection; it is yet to be started."""
    with Frontend(path, **frontend_options) as frontend:
        yield Blk(frontend)


class BlkServer(Process):
    """Serves `node` as "disk" at `socket`, and a null node as "other" at `other_socket`."""

    def __init__(self, directory, node, *args, export="", other="", **popen):
        directory.mkdir(exist_ok=True)
        self.socket = directory / "disk.sock"
        self.other_socket = directory / "other.sock"
        monitor = directory / "qmp.sock"
        super().__init__(
            *args, "--blockdev", f"{node},node-name=disk",
            "--blockdev", f"{slow_node(0)},node-name=other",
            *export_option("disk", self.socket, export),
            *export_option("other", self.other_socket, other),
            "--chardev", f"socket,id=monitor,path={monitor},server=on,wait=off",
            "--monitor", "chardev=monitor", **popen)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(super().__exit__)
            self.qmp = Qmp(self.connect(monitor))
            on_failure.pop_all()

    def __exit__(self, *error):
        with self.qmp:
            return super().__exit__(*error)

    def disk(self, **frontend_options):
        return connected_disk(self.socket, **frontend_options)

    def check_disk_works(self):
        with self.disk() as disk:
            disk.start(queues=2).check_io("works")

    @contextlib.contextmanager
    def surviving(self):
        """Expect what the block does to the export to leak nothing and to harm nobody else."""
        with connected_disk(self.other_socket) as other:
            other.start().read(0, SECTOR)
            baseline = self._settle()
            yield
            assert other.read(0, SECTOR) == bytes(SECTOR)
            self.wait_until(lambda: self._resources() == baseline, "all to be given back")
            assert self._settle() == baseline
            other.transport.pause()

    def _resources(self):
        with open(f"/proc/{self.pid}/maps") as maps:
            return self.fd_count(), sum("/memfd:" in line for line in maps)

    def _settle(self):
        """Serve a whole session, and return what the process holds after it."""
        with self.disk() as disk:
            disk.start().read(0, SECTOR)
            disk.transport.pause()
            disk.transport.conn.hang_up()  # the export closes the socket last of all
        self.qmp("query-version")
        return self._resources()
