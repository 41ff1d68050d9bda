# SPDX-License-Identifier: GPL-2.0-or-later
"""Encrypted images behind an export: what other programs make of them, kills, and keys."""

import base64
import os
import random
import re
import resource
import signal
from pathlib import Path

import pytest

from lib import blk
from lib.backup import inserted, read_all
from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk, export_option
from lib.kill_run import survive_kills
from lib.luks import (ENCRYPTION, HEADER, KINDS, PASSPHRASE, QUICK, SIZE, UUID, Encrypted, is_plain,
                      key_file, qemu_options, secret, telltale)
from lib.memory import KIB, MIB
from lib.process import Process, is_sanitized, refused, run
from lib.qcow2 import check_image, qemu_img
from lib.qtest import Machine
from lib.storage import allocated_bytes, new_image
from lib.virtio import virtio_pci


def scribble(disk, model, seed, count=40):
    """Writes and zeroes of any sectors, some in scattered buffers, on both queues."""
    rng = random.Random(seed)
    for _ in range(count):
        sectors = rng.randrange(1, rng.choice([9, 300, 1500]))
        sector, queue = rng.randrange(len(model) // SECTOR - sectors), rng.randrange(2)
        size = sectors * SECTOR
        data = telltale(rng.random(), size) if rng.randrange(4) else bytes(size)
        cut = rng.randrange(1, len(data))
        if any(data):
            disk.write(sector, data, queue=queue,
                       layout=([blk.HEADER_SIZE, cut, len(data) - cut], [1]))
        else:
            disk.write_zeroes(sector, sectors, rng.choice([0, blk.UNMAP]), queue=queue)
        model[sector * SECTOR:(sector + sectors) * SECTOR] = data
        assert disk.read(sector, len(data), queue=1 - queue,
                         layout=([blk.HEADER_SIZE], [cut, len(data) - cut, 1])) == data


def check_qcow2(image, leaks=False):
    check_image(*image.secret, "--image-opts", qemu_options(image.path, "qcow2"), leaks=leaks)


def agree_on(directory, image, options="discard=unmap", backed=()):
    """Others read what virtlane reads, before it has written and afterwards."""
    model = bytearray(image.content(backed))
    with BlkServer(directory, image.node(options), *image.secret) as server, server.disk() as disk:
        assert read_all(disk.start(queues=2), len(model)) == model
        assert disk.config("capacity") * SECTOR == len(model)
        scribble(disk, model, image.kind)
        assert read_all(disk, len(model)) == model
        assert inserted(server.qmp)["encrypted"]
    assert image.content(backed) == model
    assert not is_plain(image.path)


@pytest.mark.tsan
@pytest.mark.parametrize("kind", [
    pytest.param(kind, marks=[pytest.mark.full] * (kind == "luks2")) for kind in KINDS])
def test_others_read_what_we_write(tmp_path, kind):
    image = Encrypted(tmp_path, kind)
    agree_on(tmp_path, image)
    if image.fmt == "qcow2":
        check_qcow2(image)


@pytest.mark.parametrize("options", ["file.aio=threads", "cache.direct=on,detect-zeroes=on"])
def test_every_engine_takes_the_buffers(tmp_path, options):
    agree_on(tmp_path, Encrypted(tmp_path), options)


def test_discarded_clusters_that_stay_allocated(tmp_path):
    agree_on(tmp_path, Encrypted(tmp_path, "qcow2"), "discard=unmap,discard-no-unref=on")


@pytest.mark.parametrize("base_kind", ["luks1", "qcow2", "raw"])
def test_an_overlay_copies_from_its_base(tmp_path, base_kind):
    """The base's header is another, and gets the overlay's passphrase."""
    if base_kind == "raw":
        path, fmt = new_image(tmp_path / "base.raw", SIZE, telltale("base", SIZE // 2)), "raw"
    else:
        base = Encrypted(tmp_path, base_kind, name="base")
        path, fmt = base.path, base.fmt
        run(*base.secret, "-c", "write -P 7 100k 2M", "--image-opts", qemu_options(path, fmt),
            program="qemu-io")
    top = Encrypted(tmp_path, "qcow2", options={"backing-file": path.name, "backing-fmt": fmt})
    agree_on(tmp_path, top, backed=[fmt] * (fmt != "raw"))


@pytest.mark.full
@pytest.mark.parametrize("kind, options", [
    ("luks1", "key-secret=key,iter-time=10"),
    ("qcow2", "encrypt.format=luks,encrypt.key-secret=key,encrypt.iter-time=10"),
])
def test_images_from_qemu_img(tmp_path, kind, options):
    """It takes seconds to time its hash, and gives up if the clock is too coarse."""
    image, data = Encrypted(tmp_path, kind), telltale("qemu", SIZE // 2)
    source = new_image(tmp_path / "source", SIZE, data)
    while (done := qemu_img("convert", *image.secret, "-f", "raw", "-O", image.fmt, "-o", options,
                            source, image.path, status=None)).returncode:
        assert "accurate CPU usage" in done.stderr
    assert image.content() == source.read_bytes()
    agree_on(tmp_path, image)


def test_small_writes_to_one_sector_spare_each_other(tmp_path):
    image, data = Encrypted(tmp_path, "luks2-4k"), telltale("small", 64 * SECTOR)
    with BlkServer(tmp_path, image.node(), *image.secret) as server, server.disk() as disk:
        disk.start(queues=4)
        for request in [disk.submit(blk.T_OUT, n, data[n * SECTOR:][:SECTOR], queue=n % 4)
                        for n in range(64)]:
            request.result()
        assert disk.read(0, len(data)) == data


def test_requests_beyond_the_buffers_wait(tmp_path):
    image = Encrypted(tmp_path, size=64 * MIB)
    with BlkServer(tmp_path, image.node("file.aio=threads"), *image.secret) as server:
        run("bench", "--rw", "randrw", "--overwrite", "--verify", "--bs", "3M", "--queues", 1,
            "--depth", 16, "--warmup", 0, "--seconds", 0.2, server.socket)


@pytest.mark.parametrize("kind", ["luks2-4k", "qcow2"])
@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.full)])
def test_kills_lose_no_completed_write(tmp_path, kind, kills):
    size = kills * 8 * MIB
    image = Encrypted(tmp_path, kind, size, {"cluster-size": 8 * KIB} if kind == "qcow2" else ())
    survive_kills(tmp_path, image.node(), kills, "--span", size, server_args=image.secret)
    if image.fmt == "qcow2":
        check_qcow2(image)


def test_over_nbd(tmp_path):
    image, socket = Encrypted(tmp_path), tmp_path / "nbd.sock"
    model = bytearray(image.content())
    with Process("-t", "-f", "raw", "-k", socket, image.path, program="qemu-nbd") as nbd:
        nbd.wait_for_socket(socket)
        node = ("luks,key-secret=key,file.driver=nbd,file.server.type=unix,"
                f"file.server.path={socket}")
        with BlkServer(tmp_path, node, *image.secret) as server, server.disk() as disk:
            scribble(disk.start(queues=2), model, "nbd")
    assert image.content() == model


def test_a_hole_is_data_and_only_a_discard_makes_one(tmp_path):
    image, socket = Encrypted(tmp_path), tmp_path / "nbd.sock"
    nbd = ["--nbd-server", f"addr.type=unix,addr.path={socket}"]
    with (BlkServer(tmp_path, image.node("discard=unmap"), *image.secret, *nbd) as server,
          server.disk() as disk):
        disk.start().write_zeroes(0, SIZE // SECTOR, blk.UNMAP)
        full = allocated_bytes(image.path)
        assert full >= SIZE
        disk.discard(MIB // SECTOR, MIB // SECTOR)
        assert allocated_bytes(image.path) <= full - MIB // 2
        assert disk.read(MIB // SECTOR - 1, SECTOR) == disk.read(2 * MIB // SECTOR, SECTOR) \
            == bytes(SECTOR)
    with Process(*image.secret, *nbd, "--blockdev", image.node("node-name=d"),
                 "--export", "nbd,id=d,node-name=d") as server:
        server.wait_for_socket(socket)
        extents = run("--map", f"nbd+unix:///d?socket={socket}", program="nbdinfo").stdout
        assert extents.split() == ["0", str(SIZE), "0", "data"]


@pytest.mark.parametrize("kind", ["luks2-4k", "qcow2"])
def test_sizes_are_the_guests(tmp_path, kind):
    image, data = Encrypted(tmp_path, kind), telltale("end", 4 * KIB)
    with BlkServer(tmp_path, image.node(), *image.secret) as server:
        if image.fmt == "luks":
            assert "multiple of 4096" in server.qmp.error(
                "block_resize", {"node-name": "disk", "size": SIZE + SECTOR}).desc
        server.qmp("block_resize", {"node-name": "disk", "size": 2 * SIZE})
        with server.disk() as disk:
            disk.start().write((2 * SIZE - len(data)) // SECTOR, data)
            assert disk.config("capacity") * SECTOR == 2 * SIZE
            assert disk.read((2 * SIZE - len(data)) // SECTOR, len(data)) == data
    assert image.fmt == "qcow2" or image.path.stat().st_size == HEADER + 2 * SIZE


@pytest.mark.field
def test_a_size_that_leaves_no_room_for_the_header(tmp_path):
    image = Encrypted(tmp_path)
    node = (f"luks,key-secret=key,file.driver=raw,file.size={HEADER + SIZE},"
            f"file.file.driver=file,file.file.filename={image.path}")
    with BlkServer(tmp_path, node, *image.secret) as server:
        error = server.qmp.error("block_resize", {"node-name": "disk", "size": HEADER + SIZE})
    assert f"the largest size that fits is {SIZE}" in error.desc


# ---- Keys ----


def serve(directory, image, *options):
    server = Process("serve", "--key-file", image.key, "--socket", directory / "s", *options,
                     image.path)
    server.wait_until(lambda: "Ctrl-C" in server.stdout, "the advice")
    return server


@pytest.mark.parametrize("kind", ["luks1", "qcow2"])
@pytest.mark.parametrize("options", [[], ["--standby"]], ids=["active", "standby"])
def test_a_restored_image_has_another_key(tmp_path, kind, options):
    """The server has no monitor, so its sandbox is at its tightest."""
    image, backup = Encrypted(tmp_path, kind), Encrypted(tmp_path, kind, name="backup")
    model = bytearray(backup.content())
    with serve(tmp_path, image, *options):
        with connected_disk(tmp_path / "s") as disk:
            disk.start().check_io()
            disk.write(0, bytes([1]) * MIB)
            written = allocated_bytes(image.path)
            disk.discard(0, MIB // SECTOR)
            disk.flush()
            assert (allocated_bytes(image.path) < written) == (kind == "qcow2")
            disk.transport.pause()
        backup.path.rename(image.path)
        run("bench", "--warmup", 0, "--seconds", 0.01, tmp_path / "s")  # another guest
        with connected_disk(tmp_path / "s") as disk:
            assert read_all(disk.start(queues=2)) == model
            scribble(disk, model, "restored", 5)
    assert image.content() == model


def test_a_header_that_changes_while_the_node_is_inactive(tmp_path):
    image, other = Encrypted(tmp_path), key_file(tmp_path, "another", "other")
    wake = "blockdev-set-active", {"node-name": "disk", "active": True}
    with BlkServer(tmp_path, image.node("active=off"), *image.secret) as server:
        image.cryptsetup("luksFormat", *KINDS["luks1"], "--offset", HEADER // SECTOR)
        server.qmp(*wake)
        with server.disk() as disk:
            first = disk.start().read(0, SECTOR)
            disk.transport.pause()
        server.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
        assert image.content()[:SECTOR] == first
        image.key = other
        image.format(image.path)
        assert "passphrase is wrong" in server.qmp.error(*wake).desc


@pytest.mark.parametrize("kind", ["luks1", "luks2"])
def test_a_new_passphrase_leaves_the_key_in_use(tmp_path, kind):
    image, other = Encrypted(tmp_path, kind), key_file(tmp_path, "another", "other")
    model = bytearray(image.content())
    with BlkServer(tmp_path, image.node("active=off"), *image.secret) as server:
        image.cryptsetup("luksChangeKey", *QUICK, image.path, path=other)
        server.qmp("blockdev-set-active", {"node-name": "disk", "active": True})
        with server.disk() as disk:
            scribble(disk.start(queues=2), model, "changed", 5)
    image.key = other
    assert image.content() == model


def test_an_image_that_comes_late(tmp_path):
    """No library is loaded before the sandbox closes."""
    image = Encrypted(tmp_path, "luks2")
    late = tmp_path / "late"
    with Process(*image.secret, "--keep-going", "--blockdev", image.node("node-name=d", late),
                 *export_option("d", tmp_path / "s")) as server:
        server.wait_for_log("No such file")
        assert not re.search("libcrypt[so]", Path(f"/proc/{server.pid}/maps").read_text())
        image.path.rename(late)
        server.wait_for_socket(tmp_path / "s")
        with connected_disk(tmp_path / "s") as disk:
            disk.start().check_io()


def test_hotplug_with_a_secret_as_libvirt_passes_it(tmp_path):
    image, master, iv = Encrypted(tmp_path, "luks2"), os.urandom(32), os.urandom(16)
    (tmp_path / "master").write_bytes(master)
    sealed = run("enc", "-aes-256-cbc", "-a", "-K", master.hex(), "-iv", iv.hex(), "-in", image.key,
                 program="openssl").stdout
    with BlkServer(tmp_path, "null-co", "--object", f"secret,id=master,file={tmp_path}/master",
                   "--sandbox", f"dirs={tmp_path}") as server:
        server.qmp("object-add", {"qom-type": "secret", "id": "s", "data": sealed,
                                  "format": "base64", "keyid": "master",
                                  "iv": base64.b64encode(iv).decode()})
        server.qmp("blockdev-add", {"driver": "luks", "node-name": "new", "key-secret": "s",
                                    "file": {"driver": "file", "filename": str(image.path)}})
        nodes = {node["node-name"]: node for node in server.qmp("query-named-block-nodes")}
        assert nodes["new"]["encryption"] == \
            {"format": "luks", "version": 2, "sector-size": 512, "key-secret": "s"}
        assert PASSPHRASE not in str(nodes) + server.stderr


def test_a_later_key_slot(tmp_path):
    image, second = Encrypted(tmp_path), key_file(tmp_path, "second\n", "second")
    image.cryptsetup("luksAddKey", "--key-slot", 5, *QUICK, image.path, path=second)
    content = image.content()
    with BlkServer(tmp_path, image.node(), *secret(second)) as server, server.disk() as disk:
        assert read_all(disk.start()) == content


def find_in_memory(pid, needle):
    """The flags of each writable mapping that has it."""
    found = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, flags in re.findall(r"^(\w+)-(\w+) rw-p.*?^VmFlags: ([^\n]*)",
                                            Path(f"/proc/{pid}/smaps").read_text(), re.M | re.S):
            size = int(end, 16) - int(start, 16)
            if size <= 64 * MIB and needle in os.pread(memory.fileno(), size, int(start, 16)):
                found.append(set(flags.split()))
    return found


def test_keys_are_neither_swapped_nor_dumped(tmp_path):
    if os.geteuid() or is_sanitized():
        pytest.skip("only root can read such a process's memory, and a sanitizer locks none")
    volume_key = os.urandom(64)
    (tmp_path / "volume").write_bytes(volume_key)
    image = Encrypted(tmp_path, options=["--master-key-file", tmp_path / "volume"])
    cores = resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2
    with BlkServer(tmp_path, image.node(), *image.secret, cwd=tmp_path,
                   preexec_fn=lambda: resource.setrlimit(*cores)) as server:
        server.check_disk_works()
        for needle in PASSPHRASE.encode(), volume_key[:16], volume_key[32:48]:
            places = find_in_memory(server.pid, needle)
            assert places and all({"lo", "dd"} <= flags for flags in places)
        server.send_signal(signal.SIGABRT)
        assert os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT).si_code == os.CLD_KILLED


# ---- The machine ----


@pytest.mark.parametrize("kind", ["luks1", "qcow2"])
def test_a_temporary_overlay_is_encrypted(tmp_path, kind):
    if os.geteuid():
        pytest.skip("only root can look into a process that has a key")
    image = Encrypted(tmp_path, kind)
    before, model = image.path.read_bytes(), bytearray(image.content())
    drive = f"if=virtio,format={image.fmt},file={image.path},{image.secret_option}"
    with Machine(*image.secret, "-snapshot", "-smp", 2, "-drive", drive,
                 env={**os.environ, "TMPDIR": str(tmp_path)}) as vm:
        disk = blk.Blk(virtio_pci(vm)).start(queues=2)
        scribble(disk, model, "temporary", 5)
        overlay, = [fd for fd in Path(f"/proc/{vm.process.pid}/fd").iterdir()
                    if os.readlink(fd).startswith(f"{tmp_path}/virtlane.")]
        assert not is_plain(overlay)
    assert image.path.read_bytes() == before


def test_a_domain_with_an_encrypted_chain(tmp_path):
    base = Encrypted(tmp_path, name="base")
    top = Encrypted(tmp_path, "qcow2")
    (tmp_path / "vm.xml").write_text(
        "<domain type='qemu'><name>vm</name><memory>131072</memory><os><type machine='virtlane'/>"
        f"</os><devices><disk><driver type='qcow2'/><source file='{top.path}'/>{ENCRYPTION}"
        f"<backingStore><format type='raw'/><source file='{base.path}'>{ENCRYPTION}</source>"
        "</backingStore><target dev='vda'/></disk></devices></domain>")
    domain = "-skip-unsupported", "-domain", tmp_path / "vm.xml"
    assert f"-object secret,id={UUID}" in refused("-accel", "qtest", *domain)
    with Machine(*domain, "-object", f"secret,id={UUID},file={top.key}") as vm:
        assert blk.Blk(virtio_pci(vm)).start().read(0, SECTOR) == base.content()[:SECTOR]


@pytest.mark.parametrize("kind, option", [("luks1", "format=luks,key-secret"),
                                          ("qcow2", "format=qcow2,encrypt.key-secret")])
def test_run(tmp_path, kind, option):
    image = Encrypted(tmp_path, kind)
    printed = run("run", "--print", "--key-file", image.key, image.path).stdout
    assert f"secret,id=key-file,file={image.key}" in printed and f"{option}=key-file" in printed
    assert "luks and qcow2" in refused("run", "--key-file", image.key, "--format", "raw",
                                       image.path)
