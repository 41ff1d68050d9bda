# What users bring along: downloads, other formats, QEMU's tuning, and hosts that are short.
# SPDX-License-Identifier: GPL-2.0-or-later

import errno
import gzip
import lzma
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from lib.blk_export import BlkServer, connected_disk, export_option, file_node
from lib.failing_calls import IO_SETUP, IO_URING_SETUP, STATX, failing
from lib.memory import MIB
from lib.nbd_mock import NbdMock
from lib.process import Process, refused
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import new_image


def remedy(message):
    return re.search(r"(?:run|to unpack it|to convert it): (.*)", message)[1]


def pack(path, kind):
    packed = path.with_name(f"{path.name}.{kind}")
    if kind == "tar":
        with tarfile.open(packed, "w") as archive:
            archive.add(path, path.name)
    else:
        packed.write_bytes({"xz": lzma, "gz": gzip}[kind].compress(path.read_bytes()))
    path.unlink()
    return packed


@pytest.mark.parametrize("kind", ["xz", "gz", "tar"])
def test_a_packed_download_is_named_with_the_command_that_unpacks_it(tmp_path, kind):
    image = Qcow2(tmp_path / "it's a $disk.qcow2")
    packed = pack(image.path, kind)
    assert "not a qcow2 image, but" in refused("serve", "--format", "qcow2", packed, cwd=tmp_path)
    with Process("serve", "--read-only", packed, cwd=tmp_path) as server:
        server.wait_for_log("is packed with")
    subprocess.run(remedy(server.stderr), shell=True, check=True, cwd=tmp_path)
    image.check()


@pytest.mark.parametrize("kind", ["vmdk", "vdi", "vhdx", "vpc"])
def test_another_format_is_refused_with_the_command_that_converts_it(tmp_path, kind):
    path = tmp_path / "it's a $disk"
    qemu_img("create", "-f", kind, path, "8M")
    assert f"convert -f {kind}" in refused("serve", "--format", kind, path, cwd=tmp_path)
    subprocess.run(remedy(refused("serve", path, cwd=tmp_path)), shell=True, check=True)
    qemu_img("check", "-f", "qcow2", f"{path}.qcow2")


def test_a_fixed_vhd_gets_a_warning(tmp_path):
    qemu_img("create", "-f", "vpc", "-o", "subformat=fixed", tmp_path / "disk.vhd", "8M")
    with Process("serve", "disk.vhd", cwd=tmp_path) as server:
        server.wait_for_log("is a VHD.*qemu-img convert -f vpc")


def test_images_of_one_name_get_a_socket_each(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        new_image(tmp_path / name / "disk.img", MIB, name.encode())
    with Process("serve", "a/disk.img", "b/disk.img", cwd=tmp_path) as server:
        for name, path in zip("ab", ["disk.img.sock", "disk.img.sock.1"]):
            server.wait_for_socket(tmp_path / path)
            with connected_disk(tmp_path / path) as disk:
                assert disk.start().read(0, 512)[:1] == name.encode()


def test_an_option_that_only_tunes_qemu_gets_one_note(tmp_path):
    node = Qcow2(tmp_path / "disk.qcow2").node(
        "cache-clean-interval=900,lazy-refcounts=off,overlap-check.template=none")
    with BlkServer(tmp_path, node, "--object", "iothread,id=t,thread-pool-max=8") as server:
        server.check_disk_works()
    assert sorted(re.findall(r"(\S+) has no effect", server.stderr)) == [
        "cache-clean-interval", "overlap-check", "thread-pool-max"]


NO_RING = failing({IO_URING_SETUP: errno.ENOMEM}, unless_first=1)  # but the probe's
NO_CONTEXT = failing({IO_URING_SETUP: errno.EPERM, IO_SETUP: errno.EAGAIN})


@pytest.mark.parametrize("host, direct, engine, cause", [
    (NO_RING, "off", "threads", "ulimit -l"), (NO_RING, "on", "native", "ulimit -l"),
    (NO_CONTEXT, "on", "threads", "fs.aio-max-nr")])
def test_an_engine_that_the_host_has_no_room_for_gives_way(tmp_path, host, direct, engine, cause):
    node = file_node(new_image(tmp_path / "disk.raw"), f"cache.direct={direct}")
    with BlkServer(tmp_path, node, preexec_fn=host) as server:
        server.check_disk_works()
        assert server.qmp("query-block")[0]["inserted"]["aio"] == engine
        server.wait_for_log(f"uses aio={engine}: .*{cause}")


def test_an_engine_that_was_named_does_not(tmp_path):
    node = file_node(new_image(tmp_path / "disk.raw"), "node-name=d,aio=io_uring")
    assert "ulimit -l" in refused("--blockdev", node, *export_option("d", tmp_path / "s"),
                                  preexec_fn=NO_RING)


def test_no_ring_is_made_where_none_is_needed(tmp_path):
    node = file_node(new_image(tmp_path / "disk.raw"), "node-name=d,aio=threads")
    with Process("--blockdev", node, *export_option("d", tmp_path / "s")) as server:
        server.wait_for_socket(tmp_path / "s")
        with connected_disk(tmp_path / "s") as disk:
            disk.start(queues=2).check_io()
        assert "io_uring" not in Path(f"/proc/{server.pid}/maps").read_text()


@pytest.mark.parametrize("data", [b"x" * MIB, b""], ids=["written", "empty"])
def test_an_alignment_that_the_kernel_does_not_report_is_probed(tmp_path, data):
    """An empty file cannot show it, so nothing may rely on sectors there."""
    node = file_node(new_image(tmp_path / "disk.raw", data=data), "cache.direct=on")
    host = {"preexec_fn": failing({STATX: errno.ENOSYS})}
    with BlkServer(tmp_path, node, export="share-rw=on" * bool(data), **host) as server:
        if not data:
            assert "cannot be shared" in refused(
                "--blockdev", f"{file_node(new_image(tmp_path / 'other'), 'cache.direct=on')},"
                "node-name=d", *export_option("d", tmp_path / "s", "share-rw=on"), **host)
        server.check_disk_works()


def test_sharing_needs_writes_of_whole_blocks(tmp_path):
    with NbdMock(tmp_path / "nbd", align=4096) as mock:
        for node, options, hint in [
                (mock.node(), "", "logical block size of 4096"),
                ("raw,offset=512,file.driver=nbd,file.server.type=unix,"
                 f"file.server.path={mock.path}", ",logical-block-size=4096", "give an offset")]:
            assert hint in refused("--blockdev", f"{node},node-name=d",
                                   *export_option("d", tmp_path / "s", f"share-rw=on{options}"))
        export = "share-rw=on,logical-block-size=4096"
        with BlkServer(tmp_path, mock.node(), export=export) as server, server.disk() as disk:
            disk.start().write(8, bytes(4096))
