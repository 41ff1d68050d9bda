# SPDX-License-Identifier: GPL-2.0-or-later
"""What an image's header, its name or its marker can make a server open, and as what."""

import os
import shlex
import socket
import stat

import pytest

from lib.backup import MARKER, SIZE, Image, ToolServer, read_all, refusal, served
from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk, export_option
from lib.memory import MIB
from lib.process import Process, refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.sandbox import need_host
from lib.storage import new_image


def make(path, kind):
    if kind == "qcow2":
        Qcow2(path)
    elif kind == "file system":
        path.write_bytes(bytes(MIB // 2))
        run("-q", path, program="/sbin/mke2fs")
    elif kind == "partitions":
        entry = bytes([0, 0, 0, 0, 0x83, 0, 0, 0, 1, 0, 0, 0, 8, 0, 0, 0])
        path.write_bytes((bytes(446) + entry + bytes(48) + b"\x55\xaa").ljust(64 * SECTOR, b"\0"))
    else:
        path.write_bytes(b"k" * {"key": 2 * SECTOR, "blank": MIB, "document": MIB + 1}[kind])
    return path


def overlay_on(directory, name, kind="raw"):
    directory.mkdir(exist_ok=True)
    return Qcow2(directory / "top", "-u", "-F", "qcow2" if kind == "qcow2" else "raw", "-b", name)


@pytest.mark.parametrize("name, kind, modes, follows", [
    *[("base", kind, (0o700, 0o600), True) for kind in ("qcow2", "file system", "blank")],
    *[("base", kind, (0o755, 0o644), False) for kind in ("key", "document")],
    *[("../other/base", kind, (0o755, 0o644), True)
      for kind in ("qcow2", "file system", "partitions")],
    ("../other/base", "blank", (0o755, 0o644), False),
    ("../other/base", "qcow2", (0o755, 0o640), False),
    ("../other/base", "qcow2", (0o711, 0o644), False),
    ("link", "qcow2", (0o700, 0o600), False)])
def test_which_backing_files_are_followed(tmp_path, name, kind, modes, follows):
    top = overlay_on(tmp_path / "images", name, kind)
    (tmp_path / "other").mkdir()
    (tmp_path / "images/link").symlink_to("../other/base")
    base = make((tmp_path / "images" / name).resolve(), kind)
    for path, mode in zip((base.parent, base), modes):
        path.chmod(mode)
    word = ""
    if not follows:
        word, = [word for word in shlex.split(refusal(tmp_path, top.node()).split("hint:")[1]
                                              .partition(" to the")[0]) if "=" in word]
    with BlkServer(tmp_path, top.node(word)) as server:
        assert "has the backing file" in server.stderr


@pytest.mark.parametrize("name", ["/dev/zero", "/proc/self/environ", "fifo", "/dev/fdset/1", "."])
def test_a_header_leads_to_nothing_special(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    assert "its header names" in refusal(tmp_path, overlay_on(tmp_path, name).node())


def test_dirs_binds_even_what_is_allowed(tmp_path):
    need_host("landlock")
    base = make(tmp_path / "base", "qcow2")
    node = overlay_on(tmp_path / "images", base, "qcow2").node(f"allow-backing={tmp_path}")
    assert "outside" in refused("--blockdev", f"{node},node-name=disk",
                                "-sandbox", f"dirs={tmp_path}/images")
    assert not any(served(tmp_path, node))


@pytest.mark.parametrize("name", ["disk.raw", "DISK.ISO", "disk.img"])
@pytest.mark.parametrize("header", [b"QFI\xfb\0\0\0\3", b"LUKS\xba\xbe\0\1"])
def test_no_write_of_the_guest_changes_how_its_disk_opens(tmp_path, name, header):
    image, path = new_image(tmp_path / name), tmp_path / "s"
    sector = header.ljust(SECTOR, b"\0")
    for expected in bytes(SECTOR), sector:
        with Process("serve", "--socket", path, image) as server:
            server.wait_for_socket(path)
            with connected_disk(path) as disk:
                assert disk.start().read(0, SECTOR) == expected
                disk.write(0, sector)
    with Process("-accel", "qtest", "-drive", f"if=none,file={image}",
                 "-qmp", f"unix:{path},server=on,wait=off") as machine:
        machine.wait_for_socket(path)


def test_a_name_settles_qcow2(tmp_path):
    image, path = Qcow2(tmp_path / "disk.qcow2").io("write -P 7 0 512").path, tmp_path / "s"
    with Process("serve", "--socket", path, image) as server:
        server.wait_for_socket(path)
        with connected_disk(path) as disk:
            assert disk.start().read(0, SECTOR) == b"\7" * SECTOR


def test_every_socket_is_private(tmp_path):
    sockets = [tmp_path / name for name in ("serial", "migration", "nbd", "qtest", "qmp")]
    serial, migration, nbd, qtest, qmp = sockets
    with Process("-accel", "qtest", "-serial", f"unix:{serial},server=on,wait=off",
                 "-qtest", f"unix:{qtest},server=on,wait=off", "-incoming", f"unix:{migration}",
                 "--nbd-server", f"addr.type=unix,addr.path={nbd}",
                 "-qmp", f"unix:{qmp},server=on,wait=off", umask=0) as machine:
        machine.wait_until(lambda: all(path.exists() for path in sockets))
        machine.connect(qmp).recv(1, socket.MSG_PEEK)
        assert {stat.S_IMODE(path.stat().st_mode) for path in sockets} == {0o600}


@pytest.mark.parametrize("options", [
    ["-accel", "qtest", "-incoming", "tcp::0"],
    ["--nbd-server", "addr.type=inet,addr.host=,addr.port=0"]])
def test_no_empty_host_listens_everywhere(options):
    assert "host" in refused(*options)


@pytest.mark.parametrize("verb", ["move", "snapshot"])
@pytest.mark.parametrize("options", ["", "active=off"])
def test_a_confined_server_keeps_its_own_files_and_gets_no_other(tmp_path, confined, verb, options):
    image, new = Image(tmp_path), tmp_path / "new.qcow2"
    with ToolServer(tmp_path, image.node(options), *confined) as server:
        server.tool("disk", verb, new)
        assert "only its own" in server.qmp.error("blockdev-add", {
            "driver": "file", "node-name": "x", "filename": str(tmp_path / "seed")}).desc
    assert os.getxattr(image.path, MARKER)
    with ToolServer(tmp_path, image.node(options), *confined) as server, server.disk() as disk:
        assert read_all(disk.start()) == image.data
    new.unlink()
    run("disk", "forget", image.path)
    with ToolServer(tmp_path, image.node(options), *confined) as server, server.disk() as disk:
        server.tool("disk", "move", tmp_path / "last.raw")


@pytest.mark.parametrize("forged", ["header", "marker"])
def test_what_a_confined_server_could_have_written_leads_nowhere(tmp_path, confined, forged):
    (tmp_path / "base").write_bytes(bytes(SIZE))
    top, neighbour = overlay_on(tmp_path, "base"), Qcow2(tmp_path / "neighbour").path
    with BlkServer(tmp_path, top.node(), *confined):
        pass
    if forged == "header":
        qemu_img("rebase", "-u", "-F", "qcow2", "-b", neighbour, top.path)
    else:
        os.setxattr(top.path, MARKER, (f"1 frozen qcow2 {top.path.stat().st_ino} "
                                       f"{neighbour.stat().st_ino} {neighbour}").encode())
    message = refused("--blockdev", top.node("node-name=disk"), *confined,
                      *export_option("disk", tmp_path / "s"))
    assert "has not had before" in message or "not among this server's files" in message


@pytest.mark.emulated_host
def test_a_confined_server_marks_a_volume(tmp_path, confined):
    image = Image(tmp_path)
    run("loop", program="/sbin/modprobe")
    device = run("--find", "--show", image.path, program="/sbin/losetup").stdout.strip()
    node = f"host_device,filename={device}"
    try:
        with ToolServer(tmp_path, node, *confined) as server:
            server.tool("disk", "snapshot", tmp_path / "top.qcow2")
        with ToolServer(tmp_path, node, *confined) as server:
            assert "has the overlay" in server.stderr
            server.tool("disk", "commit")
        with BlkServer(tmp_path, node, *confined) as server, server.disk() as disk:
            assert read_all(disk.start()) == image.data and "overlay" not in server.stderr
    finally:
        run("--detach", device, program="/sbin/losetup")
