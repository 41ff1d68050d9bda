# SPDX-License-Identifier: GPL-2.0-or-later
"""The sandbox: what it denies each thread, and what has to go on working in it."""

import contextlib
import errno
import os
import pwd
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from lib.backup import Image, ToolServer, commit, snapshot
from lib.blk import S_IOERR, SECTOR, T_IN, pattern
from lib.blk_export import BlkServer, connected_disk, export_option, file_node
from lib.blk_machine import BlkMachine
from lib.nbd_mock import NbdMock
from lib.process import TIMEOUT, VIRTLANE, Process, refused, run, wait_until
from lib.qmp import Qmp
from lib.sandbox import (CALLS_DENIED, FILES_DENIED, FREE, MANAGING_DENIED, Probe, need_host,
                         thread_status)
from lib.storage import new_image

DATA = pattern("data", SECTOR)
SERVER_THREADS = ["virtlane", "export disk", "IO #pool0"]
NOBODY = pwd.getpwnam("nobody")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture(autouse=True, scope="module")
def host():
    need_host("seccomp")
    need_host("landlock")


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw")


@pytest.fixture
def probe(tmp_path):
    """Its files are the neighbours of the image and of the socket."""
    return Probe(tmp_path)


@pytest.fixture
def public():
    """A directory that another user can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


class Unattended(Process):
    """An export with no monitor."""

    def __init__(self, directory, node, *args, **popen):
        self.socket = directory / "unattended.sock"
        super().__init__("--blockdev", f"{node},node-name=disk",
                         *export_option("disk", self.socket), *args, **popen)
        self.wait_for_socket(self.socket)

    def disk(self):
        return connected_disk(self.socket)


def work_armed(server, probe):
    with server.disk() as disk:
        disk.start(queues=2).read(0, SECTOR)
        probe.arm()
        disk.check_io("confined")
        disk.flush()


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_without_a_monitor_no_thread_reaches_anything(tmp_path, image, probe):
    with Unattended(tmp_path, file_node(image, "aio=threads"), env=probe.env) as server:
        work_armed(server, probe)
        assert thread_status(server.pid, "Seccomp") == {"2"}
        assert thread_status(server.pid, "NoNewPrivs") == {"1"}
    probe.check(server, CALLS_DENIED | MANAGING_DENIED | FILES_DENIED,
                [*SERVER_THREADS, "block-worker"])


def test_off_denies_nothing(tmp_path, image, probe):
    with Unattended(tmp_path, file_node(image), "-sandbox", "off", env=probe.env) as server:
        work_armed(server, probe)
    probe.check(server, FREE, SERVER_THREADS)


def test_a_monitor_reaches_all_files_until_dirs_are_named(tmp_path, image, probe):
    with BlkServer(tmp_path, file_node(image), env=probe.env) as server:
        work_armed(server, probe)
    probe.check(server, FREE | CALLS_DENIED, SERVER_THREADS)


def test_dirs_bind_every_thread_of_a_machine(tmp_path, image, probe):
    with BlkMachine(image, "-sandbox", "dirs=", env=probe.env) as machine:
        probe.arm()
        machine.disk.start().check_io()
    probe.check(machine.process, FREE | CALLS_DENIED | FILES_DENIED, ["virtlane", "IO #pool0"])


def test_network_storage_comes_back_to_a_confined_thread(tmp_path, probe):
    with NbdMock(tmp_path / "nbd.sock") as storage, \
            Unattended(tmp_path, storage.node("reconnect-delay=30"), env=probe.env) as server:
        work_armed(server, probe)
        storage.crash()
        storage.down = False
        with server.disk() as disk:
            disk.start().check_io("again")
    probe.check(server, CALLS_DENIED | FILES_DENIED | {"socket": 0, "chmod": errno.ENOSYS},
                [*SERVER_THREADS, "nbd-client"])


def test_the_name_of_a_port_is_looked_up_again(tmp_path, image):
    with socket.socket() as unused:
        unused.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            unused.bind(("127.0.0.1", socket.getservbyname("nbd")))
        except OSError as error:
            pytest.skip(f"cannot have the port 'nbd': {error}")
    storage = ["--blockdev", f"{file_node(image)},node-name=d", "--nbd-server",
               "addr.type=inet,addr.host=127.0.0.1,addr.port=nbd",
               "--export", "nbd,id=e,node-name=d,writable=on"]
    node = ("nbd,server.type=inet,server.host=127.0.0.1,server.port=nbd,export=d,"
            "open-timeout=30,reconnect-delay=10")
    with Process(*storage) as first, Unattended(tmp_path, node) as server:
        first.kill()
        with Process(*storage), server.disk() as disk:
            disk.start().check_io()


def test_an_address_may_name_its_interface():
    """lo has no such address, so the look-up is all that can succeed."""
    args = ["--nbd-server", "addr.type=inet,addr.host=fe80::1%lo,addr.port=0"]
    assert refused(*args) == refused(*args, "-sandbox", "off")


def test_ceph_gets_as_far_as_its_monitor(tmp_path):
    """librados aborts if a call is denied. test_rbd.py has a whole cluster, but is slow."""
    (tmp_path / "ceph.conf").write_text("[global]\nauth_client_required = none\n")
    with socket.create_server(("127.0.0.1", 0)) as monitor:
        monitor.settimeout(TIMEOUT)
        with Process("--blockdev", f"rbd,node-name=d,pool=p,image=i,conf={tmp_path}/ceph.conf,"
                     f"server.0.host=127.0.0.1,server.0.port={monitor.getsockname()[1]}") as server:
            with monitor.accept()[0] as peer:
                peer.settimeout(TIMEOUT)
                assert peer.recv(6, socket.MSG_WAITALL) == b"ceph v"
            server.kill()


def test_a_ring_does_only_what_is_in_use(tmp_path, image, probe):
    need_host("io_uring")
    with Unattended(tmp_path, file_node(image, "aio=io_uring"), env=probe.env) as server, \
            server.disk() as disk:
        disk.start().write(0, DATA)
        (tmp_path / "swap").touch()
        assert disk.status_of(T_IN, read=SECTOR) == S_IOERR
        (tmp_path / "swap").unlink()
        assert disk.read(0, SECTOR) == DATA


@pytest.mark.parametrize("form", ["dirs={0}/a:{0}/b", "on,dirs.0={0}/a,dirs.1={0}/b"])
def test_hotplug_reaches_the_dirs_and_no_further(tmp_path, image, form):
    need_host("io_uring")
    for name in "ab":
        (tmp_path / name).mkdir()
    inside, socket = new_image(tmp_path / "a" / "new.raw"), tmp_path / "b" / "new.sock"
    (tmp_path / "a" / "link").symlink_to(image)

    def node(path):
        return {"driver": "file", "node-name": "new", "filename": str(path), "aio": "io_uring"}

    def export(path):
        return {"type": "vhost-user-blk", "id": "new", "node-name": "new", "writable": True,
                "group": str(os.getegid()), "addr": {"type": "unix", "path": str(path)}}

    # With no export at the start, no thread of the pool has started either.
    with Process("-sandbox", form.format(tmp_path),
                 "-qmp", f"unix:{tmp_path}/qmp,server=on,wait=off") as server, \
            Qmp(server.connect(tmp_path / "qmp")) as qmp:
        for outside in image, tmp_path / "a" / "link", tmp_path / "a" / ".." / "disk.raw":
            assert "-sandbox dirs=" in qmp.error("blockdev-add", node(outside)).desc
        qmp("blockdev-add", node(inside))
        assert "-sandbox dirs=" in qmp.error("block-export-add", export(tmp_path / "no")).desc
        qmp("block-export-add", export(socket))
        with connected_disk(socket) as disk:
            disk.start(queues=2).check_io()
    assert not socket.exists() and not (tmp_path / "qmp").exists()


def test_a_backup_needs_only_the_place_of_its_overlay(tmp_path):
    image, place = Image(tmp_path, "qcow2"), tmp_path / "overlays"
    place.mkdir()
    with BlkServer(tmp_path, image.node(), "-sandbox", f"dirs={place}") as server:
        snapshot(server.qmp, place / "overlay")
        with server.disk() as disk:
            disk.start().write(0, DATA)
        commit(server.qmp)
    assert image.content() == DATA + image.data[SECTOR:]


def test_state_is_saved_only_in_the_dirs(tmp_path, image):
    (tmp_path / "states").mkdir()
    with BlkMachine(image, "-sandbox", f"dirs={tmp_path}/states") as machine:
        for path, end in (tmp_path / "state", "failed"), (tmp_path / "states" / "a", "completed"):
            machine.qmp("migrate", uri=f"file:{path}")
            wait_until(lambda: machine.qmp("query-migrate")["status"] == end, end)
            assert path.exists() == (end == "completed")


@contextlib.contextmanager
def overlay_made_elsewhere(tmp_path, overlay):
    """A standby server with no monitor, whose image has got an overlay since it started."""
    (tmp_path / "images").mkdir()
    image = Image(tmp_path / "images")
    with Unattended(tmp_path, image.node("active=off")) as standby:
        with BlkServer(tmp_path / "source", image.node()) as source, source.disk() as disk:
            snapshot(source.qmp, overlay)
            disk.start().write(0, DATA)
        yield standby, image


def test_a_standby_server_follows_an_overlay_beside_its_image(tmp_path):
    with overlay_made_elsewhere(tmp_path, tmp_path / "images" / "overlay") as (standby, _), \
            standby.disk() as disk:
        assert disk.start().read(0, SECTOR) == DATA


def test_an_overlay_out_of_reach_never_leads_to_the_stale_base(tmp_path):
    with overlay_made_elsewhere(tmp_path, tmp_path / "overlay") as (standby, image), \
            standby.disk() as disk:
        request = disk.start().submit(T_IN, read=SECTOR)
        standby.wait_for_log("-sandbox dirs=")
        assert not request.done
    with Unattended(tmp_path, image.node("active=off")) as restarted, restarted.disk() as disk:
        assert disk.start().read(0, SECTOR) == DATA


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_the_keeper_removes_our_files_and_ends_with_us(tmp_path, image, end):
    pidfile = tmp_path / "pid"
    with Unattended(tmp_path, file_node(image), "--pidfile", pidfile,
                    start_new_session=True) as server:
        with server.disk() as disk:
            disk.start().read(0, SECTOR)
        [keeper] = children(server.pid)
        assert thread_status(keeper, "Seccomp") == {"2"}
        os.kill(keeper, signal.SIGINT)  # as a terminal does, to the whole group
        server.send_signal(end)
        server.wait()

    def gone():
        with contextlib.suppress(OSError):
            return thread_status(keeper, "State") <= {"Z (zombie)"}
    wait_until(gone, "the keeper's end")
    assert server.socket.exists() == pidfile.exists() == (end == signal.SIGKILL)


@as_root
@pytest.mark.parametrize("user", ["nobody", f"{NOBODY.pw_uid}:{NOBODY.pw_gid}"])
def test_root_is_given_up(tmp_path, image, user):
    with Unattended(tmp_path, file_node(image), "-run-with", f"user={user}",
                    extra_groups=[0]) as server, server.disk() as disk:
        disk.start(queues=2).check_io()
        assert thread_status(server.pid, "Uid") == {" ".join([str(NOBODY.pw_uid)] * 4)}
        assert thread_status(server.pid, "Gid") == {" ".join([str(NOBODY.pw_gid)] * 4)}
        assert thread_status(server.pid, "Groups") <= {"", str(NOBODY.pw_gid)}
        assert thread_status(server.pid, "CapPrm") == {"0" * 16}
    assert not server.socket.exists()


@as_root
def test_an_ordinary_user_can_serve(public):
    image = new_image(public / "disk.raw")
    for path in public, image:
        os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)
    with open(VIRTLANE, "rb") as program:  # its directory may be closed to others
        as_nobody = {"program": f"/proc/self/fd/{program.fileno()}", "pass_fds": [program.fileno()],
                     "user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
        with Unattended(public, file_node(image), **as_nobody) as server, server.disk() as disk:
            disk.start(queues=2).check_io()
            assert thread_status(server.pid, "Seccomp") == {"2"}
        assert "start virtlane as root" in refused("-run-with", "user=root", **as_nobody)


@as_root
def test_serve_takes_the_same_options(tmp_path, image):
    with Process("serve", "--sandbox", f"dirs={tmp_path}/disk.raw", "--user", "nobody", "--qmp",
                 tmp_path / "qmp", image, cwd=tmp_path) as server, \
            Qmp(server.connect(tmp_path / "qmp")) as qmp:
        assert thread_status(server.pid, "Uid") == {" ".join([str(NOBODY.pw_uid)] * 4)}
        node = {"driver": "file", "node-name": "n", "filename": "/bin/sh", "read-only": True}
        assert "-sandbox dirs=" in qmp.error("blockdev-add", node).desc


def test_libvirts_spelling_is_taken():
    run("explain", "-sandbox",
        "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")


@pytest.mark.parametrize("args, message", [
    (["-sandbox", "off,dirs=/"], "dirs needs the sandbox on"),
    (["-sandbox", "dirs=/absent/directory"], "cannot find '/absent/directory'"),
    (["-sandbox", "dirs=/tmp::/srv"], "dirs must be paths"),
    (["-sandbox", "on,spawn=allow"], "no program can be run"),
    (["-run-with", "user=no such user"], "there is no user 'no such user'"),
    (["-run-with", "user=1:"], "there is no user '1:'"),
    (["-run-with", "chroot=/"], "use -sandbox dirs="),
    (["-runas", "nobody", "--export", "ublk,id=e,node-name=n"], "ublk needs root to the end"),
])
def test_refusals(args, message):
    assert message in refused(*args)


@pytest.mark.emulated_host
def test_ordinary_work_leaves_nothing_in_the_kernels_log(tmp_path, probe, image):
    def denials(server):
        return f" pid={server.pid} " in run(program="dmesg").stdout

    with ToolServer(tmp_path, file_node(image), "-sandbox", "dirs=") as quiet:
        quiet.check_disk_works()
        quiet.tool("backup", tmp_path / "copy")
    with BlkServer(tmp_path, file_node(image), env=probe.env) as loud:
        probe.arm()
        loud.check_disk_works()
    wait_until(lambda: denials(loud))
    assert not denials(quiet)
