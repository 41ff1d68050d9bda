# SPDX-License-Identifier: GPL-2.0-or-later
"""What has to hold for blk and SCSI alike, in the machine, behind its frontend and in an export."""

import time

import pytest

from lib import scsi
from lib.blk import SECTOR, pattern
from lib.blk_export import file_node
from lib.deployment import Deployment, deployments
from lib.host_devices import grow_loop_device, loop_device
from lib.memory import KIB, MIB, PAGE
from lib.migration import migrate, run_state
from lib.failing_calls import forbid_io_uring
from lib.process import refused
from lib.scsi import cdb10
from lib.storage import allocated_bytes, new_image
from lib.vhost_backend import shared_ram, vhost_user_device

pytestmark = pytest.mark.field

DATA = pattern(0, PAGE)
MACHINES = ("machine", "frontend")


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw")


def queues_option(name):
    return "num_queues" if "scsi" in name else "num-queues"


# ---- Queues ----

@deployments(["frontend"])
def test_the_backend_limits_the_queues(tmp_path, image, name):
    option = queues_option(name)
    with Deployment(name, tmp_path, file_node(image), export="num-queues=1") as d:
        assert d.vm.qmp("qom-get", path="disk", property=option) == 1
        assert f"disk: {option} is 1, all that the backend offers" in d.vm.process.stderr
        d.start(queues=1).unit.check_io()
    with Deployment(name, tmp_path, file_node(image), export="num-queues=2") as d:
        d.vm.process.stop()
        assert f"{option} is 4, but the backend offers only 2" in refused(
            "-accel", "qtest", *shared_ram(),
            *vhost_user_device(d.socket, f"vhost-user-{d.kind}-pci,{option}=4"))


@deployments()
def test_each_driver_picks_its_queues_and_their_size(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image)) as d:
        for seed, (queues, size) in enumerate([(1, 16), (2, 128), (4, 64)]):
            d.start(queues, size)
            for lap in range(4):  # which wraps the smallest ring
                d.unit.check_io((seed, lap))
                d.pause_and_resume()


@deployments()
def test_a_kick_before_its_ring_is_enabled(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image)) as d:
        transport, early = d.start().transport, d.fixed
        transport.negotiate(transport.features)
        for index in range(early):
            transport.add_queue(index)
        ring = transport.new_ring(early) if d.vm else transport.add_queue(early)
        request = d.submit(0, read=SECTOR)
        if d.vm:
            transport.enable_queue(early, ring)
            assert not request.done
            transport.driver_ok()
        else:
            transport.prepare()
            transport.enable_ring(early, False)
            transport.start_ring(early, enable=False)
            assert not request.done
            transport.enable_ring(early, True)
        request.wait()  # SCSI may answer with the unit attention of the reset
        transport.wait_interrupt(early)


@deployments(MACHINES)
def test_64_queues_share_one_vector(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image),
                    pci=f"vectors=2,{queues_option(name)}=64") as d:
        msix = d.start(queues=64, size=16).transport.msix
        assert msix.count == 2
        for queue in range(64):
            msix.take(1)
            d.submit(queue, DATA[:SECTOR], queue=queue).result()
            msix.wait(1)
        assert not msix.take(0)


@deployments(MACHINES, rings=("split", "packed", "legacy"))
def test_a_migrated_guest_keeps_its_queues_and_reboots(tmp_path, image, name):
    """It uses two of its four queues, and the destination would give it one."""
    standby = "active=off" * name.startswith("frontend")
    with Deployment(name, tmp_path / "a", file_node(image)) as d, \
            Deployment(name, tmp_path / "b", file_node(image, standby), pci="max-auto-queues=1",
                       machine=["-incoming", "defer"]) as there:
        d.start(queues=2).unit.check_io(1)
        d.unit.write(100, DATA)
        config = d.transport.read_config(0, 36)
        migrate(d.vm, there.vm, f"unix:{tmp_path}/m")
        assert d.transport.read_config(0, 36) == config
        assert d.driver.config("num_queues") == 4
        assert d.unit.read(100, PAGE, queue=1) == DATA
        d.unit.check_io(2)

        there.vm.qmp("system_reset")
        there.probe()
        there.start(queues=4).unit.check_io(3)
        assert there.transport.read_config(0, 36) == config


@pytest.mark.parametrize("kind", ["blk", "scsi"])
@pytest.mark.parametrize("place, vqs", [("machine", False), ("machine", True), ("export", False)])
def test_every_iothread_of_a_disk_does_io(tmp_path, image, place, kind, vqs):
    name = f"{place}-{kind}-split"
    threads = [word for thread in "abc" for word in ("--object", f"iothread,id={thread}")]
    pci = [f"iothread-vq-mapping.{n}.iothread={thread}" for n, thread in enumerate("abc")]
    pci += ["iothread-vq-mapping.{}.vqs.{}={}".format(*place)
            for place in [(0, 0, 3), (1, 0, 1), (1, 1, 2), (2, 0, 0)] if vqs]
    with Deployment(name, tmp_path, file_node(image), *threads, pci=",".join(pci),
                    export="iothread.0=a,iothread.1=b,iothread.2=c") as d:
        d.start().unit.check_io()
        device, = d.qmp("query-queues")["devices"]
        assert "".join(queue["iothread"] for queue in device["queues"] if queue["bytes"]) \
            == ("cbba" if vqs else "abca")


# ---- Requests ----

@deployments()
def test_chains_longer_than_seg_max(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image)) as d:
        d.start(queues=1, size=128)
        for segments in 129, 1024:
            data, pieces = pattern(segments, segments * SECTOR), [SECTOR] * segments
            d.submit(0, data, pieces=pieces, indirect=True).result()
            assert d.submit(0, read=len(data), pieces=pieces, indirect=True).result() == data
        too_long = d.submit(0, bytes(2000 * SECTOR), pieces=[SECTOR] * 2000, indirect=True)
        neighbour = d.submit(0, read=PAGE)
        assert d.failed(too_long) and neighbour.result() == data[:PAGE]
        assert image.read_bytes().startswith(data)


def check_any_alignment(d, image):
    assert d.start().geometry() == (4 * MIB // SECTOR, SECTOR)
    expected = bytearray(64 * KIB)
    for sector, pieces in [(1, [512]), (7, [1, 1023]), (16, [4095, 3, 4094]), (13, [777, 4343])]:
        data = pattern(sector, sum(pieces))
        expected[sector * SECTOR:sector * SECTOR + len(data)] = data
        d.submit(sector, data, pieces=pieces).result()
        assert d.submit(sector, read=len(data), pieces=pieces[::-1]).result() == data
    assert d.unit.read(0, len(expected)) == expected
    d.flush()
    assert image.read_bytes().startswith(expected)


@deployments()
def test_direct_io_takes_any_buffer(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image, "cache.direct=on")) as d:
        check_any_alignment(d, image)


@pytest.mark.full
@pytest.mark.emulated_host
@pytest.mark.parametrize("name", ["machine-scsi-split", "frontend-blk-packed",
                                  "export-scsi-packed"])
def test_a_4k_block_device_that_grows(tmp_path, image, name):
    with loop_device(image) as device, \
            Deployment(name, tmp_path, f"host_device,filename={device},cache.direct=on") as d:
        check_any_alignment(d, image)
        before = image.read_bytes()
        grow_loop_device(device, image, 8 * MIB)
        d.resize(0)
        assert d.geometry() == (8 * MIB // SECTOR, SECTOR)
        assert image.read_bytes() == before + bytes(4 * MIB)


@deployments()
def test_the_guest_sees_a_new_size(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image)) as d:
        d.start().resize(8 * MIB)
        assert d.geometry() == (8 * MIB // SECTOR, SECTOR)
        d.unit.write((8 * MIB - PAGE) // SECTOR, DATA)
        assert image.read_bytes()[-PAGE:] == DATA


@pytest.mark.parametrize("direct, engine", [("off", "threads"), ("on", "native")])
@deployments(["machine", "export"])
def test_every_feature_works_without_io_uring(tmp_path, image, name, direct, engine):
    node, count = file_node(image, f"discard=unmap,cache.direct={direct}"), 256
    data = pattern(1, 2 * count * SECTOR)
    with Deployment(name, tmp_path, node, preexec_fn=forbid_io_uring) as d:
        assert d.qmp("query-named-block-nodes")[0]["aio"] == engine
        d.start().unit.write(0, data)
        assert d.unit.read(0, len(data)) == data
        if d.is_scsi:
            d.unit.good(cdb10(scsi.WRITE_SAME_10, 0, count), bytes(SECTOR))
            d.unit.good(*scsi.unmap((count, count)))
            d.unit.good(cdb10(scsi.WRITE_10, 0, 8, scsi.FUA), DATA)
        else:
            d.unit.write_zeroes(0, count)
            d.unit.discard(count, count)
            d.unit.write(0, DATA)
        d.flush()
        assert d.unit.read(0, len(data)) == DATA + bytes(len(data) - PAGE)
        assert allocated_bytes(image) < len(data)


@pytest.mark.parametrize("kind, words", [("blk", "its first 20 bytes"), ("scsi", "at most 36")])
@pytest.mark.parametrize("place", ["machine", "export"])
def test_a_long_serial_number_meets_its_limit_by_name(tmp_path, place, kind, words):
    serial = "serial=" + "s" * 37
    if kind == "blk":
        with Deployment(f"{place}-blk-split", tmp_path, "null-co", disk=serial) as d:
            assert words in d.server.stderr and d.start().unit.serial() == "s" * 20
    elif place == "machine":
        assert words in refused("-accel", "qtest", "-blockdev", "null-co,node-name=n", "-device",
                                "virtio-scsi", "-device", f"scsi-hd,drive=n,{serial}")
    else:
        assert words in refused("--blockdev", "null-co,node-name=n",
                                *scsi.scsi_export(tmp_path / "s", f"node-name=n,{serial}"))


# ---- Storage and backends that fail ----

@pytest.mark.parametrize("policy", ["stop", "enospc", "report", "ignore"])
@deployments()
def test_error_policies(tmp_path, full_fs, name, policy):
    holds = policy in ("stop", "enospc")
    with Deployment(name, tmp_path, file_node(full_fs.image), disk=f"werror={policy}") as d:
        request = d.start().submit(8, DATA)
        assert d.qmp.wait_event("BLOCK_IO_ERROR")["action"] == ("stop" if holds else policy)
        if holds:
            if d.place == "machine":
                d.qmp.wait_event("STOP")
                assert run_state(d.vm) == "io-error"
            assert not request.done
            full_fs.make_room()
            if d.place == "machine":
                d.qmp("cont")
        assert d.failed(request) == (policy == "report")
        assert d.unit.read(8, PAGE) == (DATA if holds else bytes(PAGE))


@deployments(["frontend"])
def test_a_full_disk_behind_an_export_does_not_hold_the_machine(tmp_path, full_fs, name):
    """The machine would wait for longer than this test does."""
    with Deployment(name, tmp_path, file_node(full_fs.image), pci="backend-timeout-ms=60000") as d:
        d.start().submit(0, DATA)
        d.qmp.wait_event("BLOCK_IO_ERROR")
        d.pause_and_resume()
        d.vm.qmp("system_reset")
        d.probe()
        kept = d.start().submit(8, DATA)
        d.pause_and_resume()
        assert not kept.done
        full_fs.make_room()
        kept.result()
        assert d.unit.read(0, 2 * PAGE) == bytes(PAGE) + DATA


@deployments(["frontend", "export"])
def test_each_request_completes_once_across_kills(tmp_path, image, name):
    with Deployment(name, tmp_path, file_node(image)) as d:
        d.start(size=128)
        for kill in range(3):
            data = [pattern(f"{kill}/{n}", PAGE) for n in range(32)]
            writes = [d.submit(8 * n, data[n], queue=n % 4, kick=False) for n in range(32)]
            for ring in d.transport.rings.values():
                ring.kick()
            d.server.kill()
            d.start_server()
            if not d.vm:
                d.transport.reconnect(d.socket)
            assert not any(d.failed(write) for write in writes)
            assert d.unit.read(0, 32 * PAGE) == b"".join(data)
        d.pause_and_resume()
        assert not d.stray_completions()


def lose_backend(d):
    losses = d.vm.process.stderr.count("lost its backend")
    d.server.kill()
    d.vm.process.wait_until(lambda: d.vm.process.stderr.count("lost its backend") > losses)


@pytest.mark.parametrize("end", ["unplug", "quit"])
@deployments(["frontend"])
def test_the_machine_works_while_its_backend_is_away(tmp_path, image, name, end):
    with Deployment(name, tmp_path, file_node(image)) as d:
        d.start()
        lose_backend(d)
        d.submit(0, DATA)
        d.driver.start(2, packed=d.rings == "packed")
        request = d.submit(8, DATA)
        d.pause_and_resume()
        assert not request.done
        d.start_server()
        request.result()
        assert d.unit.read(0, 2 * PAGE) == bytes(PAGE) + DATA

        lose_backend(d)
        d.submit(0, DATA)
        if end == "unplug":
            d.eject()
        d.vm.qmp("quit")
        assert d.vm.process.wait() == 0


@pytest.mark.full
def test_backends_that_stay_away_for_minutes(tmp_path):
    with Deployment("frontend-blk-packed", tmp_path / "a", file_node(new_image(tmp_path / "1"))) \
            as one, Deployment("frontend-scsi-split", tmp_path / "b",
                               file_node(new_image(tmp_path / "2"))) as other:
        requests = {}
        for d in one, other:
            lose_backend(d.start())
            requests[d] = d.submit(0, DATA)
        time.sleep(125)
        for d, request in requests.items():
            assert not request.done and d.vm.process.stderr.count("\n") == 1
            d.start_server()
            request.result()
            assert d.unit.read(0, PAGE) == DATA
