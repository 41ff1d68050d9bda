# SPDX-License-Identifier: GPL-2.0-or-later
"""How an export gets its socket, who may use it, and what it needs from the host."""

import grp
import os
import pwd
import re
import resource
import socket
import stat

import pytest

from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk, export_option, slow_node
from lib.process import VIRTLANE, Process, refused

NODE = ["--blockdev", f"{slow_node(0)},node-name=disk"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "disk.sock"


def check_serves(path, queues=1):
    with connected_disk(path) as disk:
        assert disk.start(queues, size=16).read(0, SECTOR, queue=queues - 1) == bytes(SECTOR)


@pytest.mark.parametrize("options, mode", [("", 0o600), ("mode=0660", 0o660), ("mode=666", 0o666)])
def test_mode(tmp_path, options, mode):
    with BlkServer(tmp_path, slow_node(0), export=options, umask=0o022 if options else 0) as server:
        assert stat.S_IMODE(server.socket.stat().st_mode) == mode


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("by_name", [True, False])
def test_owner_and_group(tmp_path, by_name):
    user = pwd.getpwnam("nobody")
    group = grp.getgrgid(user.pw_gid)
    options = (f"owner={user.pw_name},group={group.gr_name}" if by_name
               else f"owner={user.pw_uid},group={group.gr_gid}")
    with BlkServer(tmp_path, slow_node(0), export=options) as server:
        info = server.socket.stat()
        assert (info.st_uid, info.st_gid) == (user.pw_uid, group.gr_gid)


@pytest.mark.parametrize("option, words", [
    ("owner=no-such-user", ["owner", "no-such-user"]), ("group=no-such-group", ["group"]),
    ("mode=rw", ["mode"]), ("mode=0999", ["mode"]), ("num-queues=0", ["num-queues"]),
    ("num-queues=257", ["num-queues", "256"]), ("num-queue=4", ["num-queues"]),
    ("logical-block-size=1000", ["block"]),
    ("werror=panic", ["werror"]), ("iothread=missing", ["missing"]),
    ("node-name=missing", ["missing"]), ("addr.type=inet", ["addr", "path"]),
])
def test_bad_options(path, option, words):
    message = refused(*NODE, *export_option("disk", path, option))
    cause = message.partition(option)[2] or message  # it may first quote the whole option
    assert all(word in cause for word in words), message
    assert not path.exists()


def test_a_stale_socket_is_replaced(path):
    socket.create_server(str(path), family=socket.AF_UNIX).close()
    with Process(*NODE, *export_option("disk", path)) as server:
        server.wait_for_socket(path)
        check_serves(path)


def test_a_live_socket_is_refused(tmp_path):
    with BlkServer(tmp_path, slow_node(0)) as server, server.disk() as disk:
        disk.start()
        assert str(server.socket) in refused(*NODE, *export_option("disk", server.socket))
        assert disk.read(0, SECTOR) == bytes(SECTOR)
        disk.transport.close()
        check_serves(server.socket)


def test_another_kind_of_file_is_left_alone(path):
    path.write_text("precious")
    assert str(path) in refused(*NODE, *export_option("disk", path))
    assert path.read_text() == "precious"


def inherited(name):
    return ["--export", f"vhost-user-blk,id=disk,node-name=disk,addr.type=fd,addr.str={name}"]


def test_an_inherited_socket(path):
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        fd = listener.fileno()
        for _ in range(2):  # it stays its owner's, and serves the next process too
            with Process(*NODE, *inherited(fd), pass_fds=[fd]):
                check_serves(path)


@pytest.mark.parametrize("name", ["3", "disk.socket"])
def test_systemd_socket_activation(path, name):
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=disk.socket exec "$@" 3<&0 </dev/null'
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        with Process("-c", script, "sh", VIRTLANE, *NODE, *inherited(name), program="sh",
                     stdin=listener):
            check_serves(path)


@pytest.mark.parametrize("name", ["0", "77", "unnamed"])
def test_a_descriptor_that_is_no_listening_socket(name):
    assert name in refused(*NODE, *inherited(name)).splitlines()[0].rpartition("addr.str")[2]


def file_limit(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def test_the_soft_file_limit_is_raised(tmp_path):
    with BlkServer(tmp_path, slow_node(0), **file_limit(64, 1024)) as server:
        check_serves(server.socket, queues=64)


def largest_number(text):
    return max(int(word) for word in re.findall(r"(?<![\w/=.-])\d+\b", text))


def test_too_few_descriptors_for_the_queues_that_are_asked_for(path):
    args = [*NODE, *export_option("disk", path, "num-queues=256")]
    needed = largest_number(refused(*args, **file_limit(200, 200)))
    with Process(*args, **file_limit(needed, needed)) as server:
        server.wait_for_socket(path)
        check_serves(path, queues=256)


def test_too_few_descriptors_for_a_frontend(tmp_path):
    with BlkServer(tmp_path, slow_node(0), **file_limit(300, 300)) as server, server.surviving():
        with pytest.raises((ConnectionError, AssertionError)):
            check_serves(server.socket, queues=256)
        assert largest_number(server.wait_for_log(".*descriptors(.|\n)*")[0]) > 300
