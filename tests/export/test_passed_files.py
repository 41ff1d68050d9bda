# Descriptors that are passed over the monitor or on the command line.
# SPDX-License-Identifier: GPL-2.0-or-later
"""getfd, add-fd and /dev/fdset/N, also in a server that can open nothing itself."""

import contextlib
import fcntl
import json
import os
import socket

import nbd
import pytest

from lib.process import Process, refused, run
from lib.qcow2 import qemu_img
from lib.qmp import Qmp, QmpError
from lib.sandbox import need_host
from lib.storage import MIB, is_locked, new_image

CONFINED = {"open": [], "no-dirs": ["-sandbox", "dirs="], "nobody": ["-run-with", "user=nobody"]}
everywhere = pytest.mark.parametrize("server", CONFINED, indirect=True)
confined = pytest.mark.parametrize("server", ["no-dirs", "nobody"], indirect=True)


@contextlib.contextmanager
def serving(directory, kind, *more, **popen):
    if kind == "no-dirs":
        need_host("landlock")
    if kind == "nobody" and os.geteuid():
        pytest.skip("only root can become another user")
    directory.mkdir()
    with Process("--nbd-server", f"addr.type=unix,addr.path={directory}/nbd",
                 "--qmp", f"unix:{directory}/one,server=on,wait=off",
                 "--qmp", f"unix:{directory}/two,server=on,wait=off",
                 *CONFINED[kind], *more, **popen) as process:
        process.monitor = lambda name="two": Qmp(process.connect(directory / name))
        process.uri = f"nbd+unix:///%s?socket={directory}/nbd"
        with process.monitor("one") as process.qmp:
            yield process


@pytest.fixture
def server(request, tmp_path):
    with serving(tmp_path / "server", getattr(request, "param", "open")) as process:
        yield process


@pytest.fixture
def image(tmp_path):
    path = new_image(tmp_path / "disk.raw", MIB, b"first")
    path.chmod(0o600)
    return path


def pass_fd(qmp, command, file, arguments=None):
    qmp.send(command, arguments, [file.fileno()])
    reply = qmp.reply()
    if "error" in reply:
        raise QmpError(reply["error"])
    return reply["return"]


def add_file(qmp, path, mode="r+b", number=1):
    with open(path, mode) as file:
        return pass_fd(qmp, "add-fd", file, {"fdset-id": number})


def node(name="disk", number=1, **more):
    return {"driver": "file", "node-name": name, "filename": f"/dev/fdset/{number}", **more}


def export(server, name="disk", writable=True):
    server.qmp("block-export-add",
               {"type": "nbd", "id": name, "node-name": name, "writable": writable})


def read(server, size, name="disk"):
    handle = nbd.NBD()
    handle.connect_uri(server.uri % name)
    data = handle.pread(512, 0)[:size]
    handle.shutdown()
    return data


def remove(server, name="disk"):
    server.qmp("block-export-del", id=name, mode="hard")
    server.qmp.wait_event("BLOCK_EXPORT_DELETED")
    server.qmp("blockdev-del", {"node-name": name})


def times_open(server, path):
    def target(entry):
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(entry)
    return [target(entry) for entry in os.scandir(f"/proc/{server.pid}/fd")].count(str(path))


def test_sets_are_numbered_listed_and_removed(server, image):
    qmp = server.qmp
    with open(image, "rb") as file:
        added = [pass_fd(qmp, "add-fd", file, arguments)
                 for arguments in ({"fdset-id": 1}, {"opaque": "note"}, {}, {"fdset-id": 1})]
        for wrong in (-1, -2):
            with pytest.raises(QmpError, match="fdset-id"):
                pass_fd(qmp, "add-fd", file, {"fdset-id": wrong})
    assert [info["fdset-id"] for info in added] == [1, 0, 2, 1]
    fds = [{"fd": info["fd"]} for info in added]
    assert qmp("query-fdsets") == [
        {"fdset-id": 0, "fds": [{**fds[1], "opaque": "note"}]},
        {"fdset-id": 1, "fds": [fds[0], fds[3]]}, {"fdset-id": 2, "fds": [fds[2]]}]
    assert qmp.error("remove-fd", {"fdset-id": 7}).desc == \
        "File descriptor named 'fdset-id:7' not found"
    assert f"'fdset-id:0, fd:{added[0]['fd']}'" in \
        qmp.error("remove-fd", {"fdset-id": 0, **fds[0]}).desc
    qmp.error("remove-fd", {"fdset-id": 0, "fd": -1})
    qmp("remove-fd", {"fdset-id": 1, **fds[0]})
    qmp("remove-fd", {"fdset-id": 0})
    assert qmp("query-fdsets") == [{"fdset-id": 1, "fds": [fds[3]]},
                                   {"fdset-id": 2, "fds": [fds[2]]}]
    assert times_open(server, image) == 2


def test_names_are_replaced_closed_and_private(server, image):
    qmp = server.qmp
    with open(image, "rb") as file:
        pass_fd(qmp, "getfd", file, {"fdname": "a"})
        pass_fd(qmp, "getfd", file, {"fdname": "a"})
        with pytest.raises(QmpError, match="not starting with a digit"):
            pass_fd(qmp, "getfd", file, {"fdname": "1a"})
    with server.monitor() as other:
        assert other.error("closefd", fdname="a").desc == "File descriptor named 'a' not found"
    qmp("query-version")
    assert times_open(server, image) == 1
    qmp("closefd", fdname="a")
    assert times_open(server, image) == 0


def test_a_descriptor_belongs_to_the_command_that_it_came_with(server, image):
    qmp, add = server.qmp, b'{"execute": "add-fd"}\n'
    with open(image, "rb") as file:
        fds = [file.fileno()]
        pass_fd(qmp, "query-version", file)
        assert "No file descriptor supplied" in qmp.error("add-fd").desc
        socket.send_fds(qmp.sock, [b"]\n"], fds)
        assert "error" in qmp.reply()
        assert "No file descriptor supplied" in qmp.error("getfd", fdname="a").desc
        assert times_open(server, image) == 0
        for with_fd, rest in [(add[:5], add[5:]), (b" ", add), (add, b"")]:
            socket.send_fds(qmp.sock, [with_fd], fds * 20)
            qmp.sock.sendall(rest)
            assert "fd" in qmp.reply()["return"]
        socket.send_fds(qmp.sock, [b'{"execute": "query-version"}' + add + add], fds)
        assert [list(qmp.reply()) for _ in range(3)] == [["return"], ["return"], ["error"]]
    assert times_open(server, image) == 4


@pytest.mark.tsan
def test_descriptors_go_with_their_client_but_a_node_goes_on(server, image, tmp_path):
    spare = new_image(tmp_path / "spare.raw")
    with server.monitor() as other, open(spare, "rb") as file:
        add_file(other, image)
        other("blockdev-add", node())
        pass_fd(other, "add-fd", file)
        pass_fd(other, "getfd", file, {"fdname": "a"})
        socket.send_fds(other.sock, [b'{"exec'], [file.fileno()])
    with server.monitor():
        assert times_open(server, spare) == 0
    export(server)
    assert read(server, 5) == b"first"
    remove(server)
    assert server.qmp("query-fdsets") == [] and times_open(server, image) == 0


def test_their_number_is_bounded(server, image):
    with open(image, "rb") as file:
        with pytest.raises(QmpError, match="1024 passed descriptors|descriptors are needed"):
            for _ in range(1025):
                pass_fd(server.qmp, "add-fd", file, {"fdset-id": 1})
        server.qmp("remove-fd", {"fdset-id": 1})
        pass_fd(server.qmp, "getfd", file, {"fdname": "a"})


@everywhere
def test_an_image_is_served_locked_and_left_as_it_came(server, image):
    with open(image, "r+b") as file:
        flags = fcntl.fcntl(file, fcntl.F_GETFL)
        pass_fd(server.qmp, "add-fd", file, {"fdset-id": 1})
        server.qmp("blockdev-add", node(cache={"direct": True}))
        server.qmp("remove-fd", {"fdset-id": 1})
        assert server.qmp("query-fdsets") == [{"fdset-id": 1, "fds": []}]
        export(server)
        run("-f", "raw", "-c", "write -P 120 0 4k", server.uri % "disk", program="qemu-io")
        assert "lock" in refused("-f", "raw", "-c", "write 0 4k", image, program="qemu-io")
        remove(server)
        assert os.pread(file.fileno(), 4096, 0) == b"x" * 4096
        assert fcntl.fcntl(file, fcntl.F_GETFL) == flags
        with open(image, "r+b") as other:
            fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


@everywhere
@pytest.mark.parametrize("where", ["same-set", "other-set", "other-server"])
def test_one_descriptor_makes_no_two_writers(request, server, image, tmp_path, where):
    with contextlib.ExitStack() as stack:
        file, second = stack.enter_context(open(image, "r+b")), server
        if where == "other-server":
            second = stack.enter_context(
                serving(tmp_path / "second", request.node.callspec.params["server"]))
        pass_fd(server.qmp, "add-fd", file, {"fdset-id": 1})
        pass_fd(second.qmp, "add-fd", file, {"fdset-id": 2})
        server.qmp("blockdev-add", node())
        server.qmp("block-export-add", {"type": "vhost-user-blk", "id": "e", "node-name": "disk",
                                        "writable": True, "addr": listener(server, tmp_path, "a")})
        with pytest.raises(QmpError, match="in use"):
            second.qmp("blockdev-add", node("again", 1 if where == "same-set" else 2))
            second.qmp("block-export-add",
                       {"type": "vhost-user-blk", "id": "f", "node-name": "again",
                        "writable": True, "addr": listener(second, tmp_path, "b")})
        assert is_locked(image)


def listener(server, directory, name):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(directory / name))
        sock.listen()
        pass_fd(server.qmp, "getfd", sock, {"fdname": name})
    return {"type": "fd", "str": name}


@confined
def test_each_reader_takes_a_descriptor_of_its_own(server, image):
    for name in "ab":
        add_file(server.qmp, image, "rb")
        server.qmp("blockdev-add", node(name, **{"read-only": True}))
        export(server, name, writable=False)
    remove(server, "a")
    assert is_locked(image) and read(server, 5, "b") == b"first"


def test_a_killed_server_leaves_no_lock_with_the_sender(server, image):
    with open(image, "r+b") as file:
        pass_fd(server.qmp, "add-fd", file, {"fdset-id": 1})
        server.qmp("blockdev-add", node())
        export(server)
        server.kill()
        server.wait_until(lambda: not is_locked(image))


@everywhere
def test_a_descriptor_for_reading_gives_no_more(server, image):
    add_file(server.qmp, image, "rb")
    assert "no descriptor for reading and writing" in server.qmp.error("blockdev-add", node()).desc
    server.qmp("blockdev-add", node(**{"auto-read-only": True}))
    assert server.qmp("query-named-block-nodes")[0]["ro"]
    assert "no such set" in server.qmp.error("blockdev-add", node("x", 2)).desc
    assert "number of a set" in server.qmp.error("blockdev-add", node("x", "1x")).desc


def test_a_node_knows_its_path_and_finds_its_backing_file(server, image, tmp_path):
    top = tmp_path / "top.qcow2"
    qemu_img("create", "-f", "qcow2", "-F", "raw", "-b", image.name, top)
    add_file(server.qmp, top)
    server.qmp("blockdev-add", {"driver": "qcow2", "node-name": "disk", "file": node("f")})
    export(server)
    assert read(server, 5) == b"first"

    def name():
        return next(info["file"] for info in server.qmp("query-named-block-nodes")
                    if info["node-name"] == "disk")
    assert name() == str(top)
    top = top.rename(tmp_path / "odd (deleted)")
    assert name() == str(top)
    top.unlink()
    assert name() == "/dev/fdset/1"


def test_a_chardev_writes_to_a_passed_file(image, tmp_path):
    for append, size in [("on", MIB), ("off", 0)]:
        with open(image, "ab") as file, serving(
                tmp_path / append, "open", "--add-fd", f"fd={file.fileno()},set=1", "--chardev",
                f"file,id=log,path=/dev/fdset/1,append={append}", pass_fds=[file.fileno()]):
            assert image.stat().st_size == size


def test_a_name_from_getfd_is_an_address_once(server, image, tmp_path):
    server.qmp("blockdev-add", {**node(), "filename": str(image)})
    export(server)
    client = {"driver": "nbd", "export": "disk", "server": {"type": "fd", "str": "peer"}}
    with serving(tmp_path / "second", "open") as second, \
            server.connect(tmp_path / "server/nbd") as sock:
        pass_fd(second.qmp, "getfd", sock, {"fdname": "peer"})
        second.qmp("blockdev-add", {**client, "node-name": "disk"})
        export(second)
        assert read(second, 5) == b"first"
        assert "'peer'" in second.qmp.error("blockdev-add", {**client, "node-name": "b"}).desc


def test_the_command_line_adds_descriptors_that_stay(image, tmp_path):
    with open(image, "r+b") as file:
        fd = file.fileno()
        with serving(tmp_path / "server", "open", "--add-fd", f"fd={fd},set=1,opaque=rw",
                     "--add-fd", f"fd={fd},set=5", "--blockdev", json.dumps(node()),
                     pass_fds=[fd]) as server:
            server.monitor().close()
            with server.monitor() as qmp:
                assert [info["fdset-id"] for info in qmp("query-fdsets")] == [1, 5]
            export(server)
            assert read(server, 5) == b"first"
            server.qmp("remove-fd", {"fdset-id": 1})
            server.qmp("remove-fd", {"fdset-id": 5})
            remove(server)
            assert times_open(server, image) == 0


@pytest.mark.parametrize("option, message", [
    ("fd=1,set=1", "standard stream"), ("fd=99,set=1", "inherited no descriptor '99'"),
    ("fd=99", "'set' is missing"), ("fd=99,set=-1", "set")])
def test_bad_options(option, message):
    assert message in refused("--add-fd", option)


def test_a_passed_image_is_not_taken_for_raw(tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "disk", "1M")
    with open(tmp_path / "disk", "r+b") as file:
        assert "looks like a qcow2 image" in refused(
            "-accel", "qtest", "-add-fd", f"fd={file.fileno()},set=0",
            "-drive", "file=/dev/fdset/0,if=virtio", pass_fds=[file.fileno()])
