# SPDX-License-Identifier: GPL-2.0-or-later
"""The block driver rbd, against a real Ceph cluster."""

import base64
import json
import os

import pytest

from lib import blk
from lib.backup import ToolServer
from lib.blk import SECTOR, Blk, pattern
from lib.blk_export import BlkServer
from lib.blk_machine import BlkMachine
from lib.blk_model import Model
from lib.ceph import POOL, USER, Ceph
from lib.explain import domain
from lib.luks import Encrypted, is_plain, telltale
from lib.memory import KIB, MIB
from lib.process import refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.qtest import Machine
from lib.storage import new_image
from lib.virtio import virtio_pci

pytestmark = pytest.mark.full
DATA = pattern("data", 4 * KIB)


@pytest.fixture(scope="module")
def ceph(tmp_path_factory):
    with Ceph(tmp_path_factory.mktemp("ceph")) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def no_other_cluster(tmp_path, monkeypatch):
    """Without conf=, librados would read the host's own files."""
    (tmp_path / "empty.conf").write_text(f"[global]\nkeyring = {tmp_path}/absent\n")
    monkeypatch.setenv("CEPH_CONF", str(tmp_path / "empty.conf"))


@pytest.fixture
def image(ceph, request):
    name = request.function.__name__
    ceph.rbd("create", "--size", "1M", "--object-size", "64K", f"{POOL}/{name}")
    return name


def run_model(server):
    with server.disk() as disk:
        model = Model(disk.start(queues=4, size=64), seed=2)
        model.run(30)
    return model.content


def test_requests_match_the_model(tmp_path, ceph, image):
    with BlkServer(tmp_path, ceph.node(image, "discard=unmap")) as server:
        assert run_model(server) == ceph.content(image)
        server.qmp("block_resize", {"node-name": "disk", "size": 2 * MIB})
        with server.disk() as disk:
            disk.start().discard(0, MIB // SECTOR)
        assert ceph.content(image) == bytes(2 * MIB)
        result = json.loads(run("bench", "--json", "--rw", "randrw", "--overwrite", "--verify",
                                "--seconds", 1, server.socket).stdout)
        assert result["verified"]


def test_a_confined_server_serves_it_and_marks_it(tmp_path, ceph, image, confined):
    confined = [*confined, "--object", f"secret,id=key,format=base64,data={ceph.key}"]
    node = ceph.node(image, f"user={USER},key-secret=key")
    with ToolServer(tmp_path, f"{node},discard=unmap", *confined) as server:
        content = run_model(server)
        assert content == ceph.content(image)
        server.tool("disk", "move", tmp_path / "local.raw")
    with BlkServer(tmp_path, node, *confined) as server:
        assert "has moved" in server.stderr
    assert (tmp_path / "local.raw").read_bytes() == content


def test_a_completed_write_survives_a_kill(tmp_path, ceph, image):
    conf = tmp_path / "cached.conf"
    conf.write_text(f"{ceph.conf.read_text()}rbd cache = true\nrbd cache policy = writeback\n"
                    "rbd cache writethrough until flush = false\nrbd cache max dirty age = 60\n")
    with BlkServer(tmp_path, ceph.node(image, f"conf={conf}")) as server, server.disk() as disk:
        disk.start().write(0, DATA)
        server.kill()
    assert ceph.content(image).startswith(DATA)


def test_an_image_that_asks_for_a_cache_is_refused(ceph, image):
    ceph.rbd("config", "image", "set", f"{POOL}/{image}", "rbd_cache", "true")
    assert "sets rbd_cache" in refused("--blockdev", ceph.node(image, "node-name=d"))


def test_qcow2_on_top_grows_the_image(tmp_path, ceph):
    image = Qcow2(tmp_path / "disk.qcow2", size="1M")
    image.write(256 * KIB - 1, b"\0")
    ceph.rbd("import", image.path, f"{POOL}/qcow2")
    with BlkServer(tmp_path, f"qcow2,file.driver=rbd,file.conf={ceph.conf},file.pool={POOL},"
                             "file.image=qcow2") as server:
        content = run_model(server)
    image.path.write_bytes(ceph.content("qcow2"))
    image.check()
    qemu_img("compare", "-F", "raw", image.path, new_image(tmp_path / "model", MIB, content))


@pytest.mark.parametrize("kind", ["luks1", "luks2", "qcow2"])
def test_an_encrypted_image_on_top(tmp_path, ceph, kind):
    image = Encrypted(tmp_path, kind, size=MIB)
    ceph.rbd("import", image.path, f"{POOL}/encrypted-{kind}")
    with BlkServer(tmp_path, f"{image.fmt},{image.secret_option},file.driver=rbd,"
                             f"file.conf={ceph.conf},file.pool={POOL},file.image=encrypted-{kind}",
                   *image.secret) as server, server.disk() as disk:
        content = telltale(kind, MIB)
        disk.start()
        for offset in range(0, MIB, 64 * KIB):
            disk.write(offset // SECTOR, content[offset:offset + 64 * KIB])
        assert disk.read(1, 8 * KIB) == content[SECTOR:SECTOR + 8 * KIB]
    image.path.write_bytes(ceph.content(f"encrypted-{kind}"))
    assert image.content() == content and not is_plain(image.path)


def test_what_lies_beyond_the_image_reads_as_zeroes(tmp_path, ceph):
    image = Qcow2(tmp_path / "disk.qcow2", size="1M").io("write -P 1 0 4k")
    os.truncate(image.path, image.path.stat().st_size - 60 * KIB)  # QEMU too may leave it so
    ceph.rbd("import", image.path, f"{POOL}/short")
    with BlkMachine(None, "-drive", "if=none,id=d0,format=qcow2,readonly=on,"
                                    f"file=rbd:{POOL}/short:conf={ceph.conf}") as vm:
        assert vm.disk.start().read(0, 8 * KIB) == b"\1" * 4 * KIB + bytes(4 * KIB)
        assert vm.disk.read(32, SECTOR) == bytes(SECTOR)


def test_an_inactive_node_sees_what_another_did(tmp_path, ceph, image):
    with BlkServer(tmp_path / "a", ceph.node(image)) as first, first.disk() as disk, \
            BlkServer(tmp_path / "b", ceph.node(image, "active=off")) as second:
        first.qmp("block_resize", {"node-name": "disk", "size": 2 * MIB})
        disk.start().write(MIB // SECTOR, DATA)
        first.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
        second.qmp("blockdev-set-active", {"node-name": "disk", "active": True})
        with second.disk() as moved:
            assert moved.start().read(MIB // SECTOR, len(DATA)) == DATA
            moved.check_io()


def test_namespace_snapshot_and_key_in_a_file_name(tmp_path, ceph):
    ceph.rbd("namespace", "create", f"{POOL}/space")
    ceph.rbd("import", new_image(tmp_path / "disk.raw", MIB, DATA), f"{POOL}/space/a")
    ceph.rbd("snap", "create", f"{POOL}/space/a@old")
    settings = f"id={USER}:key={ceph.key}:mon_host=127.0.0.1\\:{ceph.port}"
    with BlkMachine(None, "-drive", f"if=none,id=d0,file=rbd:{POOL}/space/a:{settings}") as vm:
        vm.disk.start().write_zeroes(0, 8)
    snapshot = f"if=none,id=d0,file=rbd:{POOL}/space/a@old:{settings}"
    stderr = refused("-accel", "qtest", "-drive", snapshot)
    assert "read-only=on" in stderr and ceph.key not in stderr
    with BlkMachine(None, "-drive", f"{snapshot},readonly=on") as vm:
        assert vm.disk.start().read(0, len(DATA)) == DATA
        assert vm.device.offered_features() & blk.F_RO
        nodes = vm.qmp("query-named-block-nodes")
        assert nodes[0]["file"] == f"rbd:{POOL}/space/a@old" and ceph.key not in str(nodes)


def test_secrets_and_errors(tmp_path, ceph, image):
    node = {"driver": "rbd", "node-name": "d", "pool": POOL, "image": image, "user": USER,
            "server": [{"host": "127.0.0.1", "port": str(ceph.port)}],
            "auth-client-required": ["cephx"], "key-secret": "key"}
    key = base64.b64decode(ceph.key)
    (tmp_path / "key").write_bytes(key)
    wrong = base64.b64encode(key[:-4] + bytes(4)).decode()
    stderr = refused("-accel", "qtest", "-object", f"secret,id=key,format=base64,data={wrong}",
                     "-drive", f"if=virtio,file.password-secret=key,file=rbd:{POOL}/{image}:"
                     f"id={USER}:mon_host=127.0.0.1\\:{ceph.port}:client_mount_timeout=1")
    assert "cannot connect" in stderr and wrong not in stderr
    with BlkServer(tmp_path, "null-co") as server:
        def refusal(**changes):
            return str(server.qmp.error("blockdev-add", {**node, **changes}))

        assert "no secret 'key'" in refusal()
        server.qmp("object-add", {"qom-type": "secret", "id": "key", "file": f"{tmp_path}/key"})
        assert "cannot open the pool" in refusal(pool="absent")
        assert "cannot open the image" in refusal(image="absent")
        assert "/absent" in refusal(conf="/absent")
        server.qmp("blockdev-add", node)
        server.qmp("blockdev-del", {"node-name": "d"})
        assert ceph.key not in server.stderr


def test_a_domain_takes_its_key_from_the_command_line(tmp_path, ceph, image):
    uuid = "2a5b08e4-3dca-4ff9-9f1e-6a1c2b3d4e5f"
    (tmp_path / "key").write_text(f"{ceph.key}\n")
    (tmp_path / "vm.xml").write_text(domain(
        f"""<disk type='network'><driver type='raw' cache='writeback'/>
            <auth username='{USER}'><secret type='ceph' uuid='{uuid}'/></auth>
            <source protocol='rbd' name='{POOL}/{image}'>
            <host name='127.0.0.1' port='{ceph.port}'/></source><target dev='vda'/>
            <address type='pci' bus='0' slot='4'/></disk>""", boot=""))
    assert f"-object secret,id={uuid}" in refused("-accel", "qtest", "-skip-unsupported",
                                                  "-domain", tmp_path / "vm.xml")
    with Machine("-skip-unsupported", "-domain", tmp_path / "vm.xml",
                 "-object", f"secret,id={uuid},format=base64,file={tmp_path}/key") as vm:
        Blk(virtio_pci(vm)).start().write(0, DATA)
    assert ceph.content(image).startswith(DATA)


def test_an_image_cannot_be_removed_under_its_reader(tmp_path, ceph, image):
    with BlkServer(tmp_path, ceph.node(image, "read-only=on"), export="writable=off"):
        assert "watchers" in run("-c", ceph.conf, "rm", f"{POOL}/{image}", program="rbd",
                                 status=None).stderr
        assert image in ceph.rbd("ls", POOL)
