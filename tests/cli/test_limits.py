# SPDX-License-Identifier: GPL-2.0-or-later
"""Input past a limit of docs/security.md is refused by name, under a cap on memory and CPU time.

The limits of images, rings and peers are tested beside their other faults, under the same cap.
"""

import json
import os
import socket
import struct

import pytest

from lib import migration, x86
from lib.blk_export import BlkServer
from lib.explain import BLK, NULL, disk, domain, explain, queues
from lib.memory import MIB
from lib.process import TIMEOUT, Process, capped, is_sanitized, refused
from lib.qtest import Machine

MESSAGE_MAX = 4096
LUNS_PER_TARGET = 16384
PT_LOAD, PT_NOTE = 1, 4


def refusal(*args, **options):
    message = refused(*args, **options, **capped())
    assert len(message) < MESSAGE_MAX
    return message


def repeat(pattern, count):
    return "".join(pattern.format(n, n + 1) for n in range(count))


def command(text):
    return f"qemu-system-x86_64 {' '.join(BLK)} {text}"


def metadata(text):
    return domain(disk(), more=f"<metadata>{text}</metadata>")


def luns(count):
    return " ".join(["qemu-system-x86_64", *NULL, "-device virtio-scsi", *(
        f"-device scsi-hd,drive=d0,scsi-id={n // LUNS_PER_TARGET}" for n in range(count))])


def bridges(count):
    return "-device pci-bridge,id=b0,chassis_nr=1" + repeat(
        " -device pci-bridge,id=b{1},bus=b{0},addr=1,chassis_nr=1", count - 1)


def buses(count):
    return " ".join(f"-device pci-bridge,chassis_nr=1,addr={(n + 32) // 8:x}.{n % 8},"
                    f"multifunction=on,id=b{n}" if n < 128 else
                    f"-device pci-bridge,chassis_nr=1,bus=b{n - 128}" for n in range(count - 1))


def controllers(count):
    """Counts the bridges too, each of which carries 31 slots of 8 functions."""
    words = []
    for n in range(count):
        bridge, place = divmod(n, 249)
        slot, function = divmod(place + 7, 8)
        words.append(f"virtio-scsi,bus=b{bridge},addr={slot:x}.{function},multifunction=on"
                     if place else f"pci-bridge,id=b{bridge},chassis_nr={bridge + 1}")
    return " -device ".join(["qemu-system-x86_64", *words])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


# Each makes an input of a given size, which is accepted up to the limit.
@pytest.mark.parametrize("option, make, limit, cause", [
    ("-cmdline", lambda n: command("-append " + "x" * n), 128 << 10, "over 128 KiB"),
    ("-cmdline", lambda n: command("-global virtio-blk-pci.num-queues=1 " * n), 1024,
     "1024 -global options"),
    ("-cmdline", lambda n: command(buses(n)), 256, "256 PCI buses"),
    slow("-cmdline", controllers, 4096, "4096 virtio devices and bridges"),
    slow("-cmdline", luns, 65536, "65536 SCSI disks"),
    ("-domain", lambda n: metadata("<a" + repeat(" a{}=''", n) + "/>"), 256, "256 attributes"),
    ("-domain", lambda n: metadata("<a" + repeat(" xmlns:a{}='u'", n) + "/>"), 256, "namespaces"),
    ("-domain", lambda n: domain(disk(more=f"<alias name='{'ua-'.ljust(n, 'x')}'/>")), 1024,
     "alias is over 1024 bytes"),
    ("-domain", lambda n: domain(disk(), more=f"<iothreads>{n}</iothreads>"), 1024, "1024"),
    ("-domain", lambda n: domain(disk(), more="<iothreadids>%s</iothreadids>"
                                 % repeat("<iothread id='{1}'/>", n)), 1024, "1024 iothreads"),
    ("-domain", lambda n: domain(f"<controller type='scsi' model='virtio-scsi' index='{n - 1}'/>"),
     1024, "1023"),
    ("-domain", lambda n: domain(disk(), vcpu=f"<vcpu>{n}</vcpu>"), 8192, "8192"),
])
def test_at_the_limit_and_past_it(option, make, limit, cause):
    assert queues(explain(option, "-", input=make(limit), **capped()))
    assert cause in refusal("explain", option, "-", input=make(limit + 1))


def test_bridges_nest_only_so_deep():
    assert queues(explain(*BLK, *bridges(32).split(), **capped()))
    assert "nest at most 32 deep" in refusal("explain", *bridges(33).split())


FAR_PAST = {
    "words": ("-cmdline", lambda: command("a " * (7 * MIB)), "more than 1000000 words"),
    "nuls": ("-cmdline", lambda: "qemu-kvm" + "\0" * (15 * MIB), "more than 1000000 words"),
    "line-ends": ("-cmdline", lambda: command("\r\n" * (7 * MIB)), "more than 1000000 words"),
    "tags": ("-domain", lambda: metadata("<a/>" * (3 * MIB)), "more than 500000 tags"),
    "attributes": ("-domain", lambda: metadata("<a" + repeat(" a{}=''", 400000) + "/>"),
                   "256 attributes"),
    "namespaces": ("-domain", lambda: metadata("<a" + repeat(" xmlns:a{}='u'", 400000) + "/>"),
                   "namespaces"),
    "nesting": ("-domain", lambda: metadata("<a>" * 100000), "depth"),
    "entity": ("-domain", lambda: "<!DOCTYPE domain [<!ENTITY a 'a'>]>" + domain(), "ENTITY"),
    "defaults": ("-domain", lambda: "<!DOCTYPE domain [<!ATTLIST a b CDATA 'c'>]>" + domain(),
                 "ATTLIST"),
}


@pytest.mark.parametrize("name", FAR_PAST)
def test_far_past_the_limit(name):
    option, make, cause = FAR_PAST[name]
    assert cause in refusal("explain", option, "-", input=make())


@pytest.mark.parametrize("argument, cause", [
    ("a." * 60000 + "a=1", "more than 1024 parts"), ('{"a":' * 20000, "depth"),
], ids=["key", "json"])
def test_an_option_that_is_nested_too_deeply(argument, cause):
    assert cause in refused("-blockdev", argument, **capped())


@pytest.mark.parametrize("option", ["-cmdline", "-domain"])
def test_a_file_without_end(option):
    assert "over 16 MiB" in refusal("explain", option, "/dev/zero")


def test_the_cap_on_memory_holds():
    if is_sanitized():
        pytest.skip("a sanitizer's memory cannot be capped")
    with pytest.raises(AssertionError, match="died of signal"):
        explain("-cmdline", "-", input="qemu-kvm" + " -smp 1" * 400000, **capped(mib=96))


def test_a_long_name_is_not_repeated_for_each_complaint():
    text = command(f"-device virtio-scsi,id={'x' * 60000}" + repeat(",p{}=1", 7000))
    assert len(queues(explain("-cmdline", "-", input=text, **capped(mib=128)))) == 2


def test_more_disks_than_one_server_takes(tmp_path):
    names = ("vd" + "".join(chr(ord("a") + int(digit)) for digit in f"{n:04}") for n in range(1025))
    assert "1024 virtio disks" in refusal("offload", "-", "--unit-dir", tmp_path, "--qemu-user",
                                          "daemon", input=domain(*map(disk, names)))


def test_nodes_that_are_stacked_by_name(tmp_path):
    stack = repeat(" --blockdev raw,node-name=n{1},file=n{0}", 1023).split()
    with BlkServer(tmp_path, "raw,file=n1022", "--blockdev", "null-co,node-name=n0,read-zeroes=on",
                   *stack, **capped()) as server, server.disk() as top:
        assert top.start().read(0, 512) == bytes(512)
        error = server.qmp.error("blockdev-add", {"node-name": "n"}, driver="raw", file="disk")
        assert "nested more than 1024 deep" in error.desc


def test_qmp_goes_on_after_input_past_its_limits(tmp_path):
    nested = '{"driver":"raw","file":' * 1024 + '{"driver":"null-co"}' + "}" * 1024
    os.mkfifo(tmp_path / "silent")
    with BlkServer(tmp_path, "null-co", **capped()) as server:
        for name, arguments, cause in [
                ("query-version", "[%s{}]" % ("{}," * MIB), "1048576 bytes at most"),
                ("query-version", "[" * 2048 + "]" * 2048, "depth"),
                ("blockdev-add", '{"node-name":"n",' + nested[1:], "nested more than 1024 deep"),
                ("blockdev-add", json.dumps({"driver": "null-co", "node-name": "n" * 128}),
                 "not a valid name"),
                ("object-add", json.dumps({"qom-type": "secret", "id": "s",
                                           "file": str(tmp_path / "silent")}), "timed out")]:
            server.qmp.sock.sendall(f'{{"execute":"{name}","arguments":{arguments}}}'.encode())
            assert cause in server.qmp.reply()["error"]["desc"]
        assert server.qmp("query-version")


@pytest.mark.full
def test_a_monitor_that_never_ends_its_message(tmp_path):
    path = tmp_path / "monitor"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener, \
            Process("top", "--once", path, **capped()) as top:
        listener.settimeout(TIMEOUT)
        with listener.accept()[0] as peer, pytest.raises(ConnectionError):
            peer.sendall(b'{"QMP": "' + b"x" * (80 * MIB))
        assert top.wait() == 1 and "over 64 MiB" in top.stderr


@pytest.mark.parametrize("kind, size, count, cause", [
    (PT_LOAD, 1, 17, "more than 16 segments"), (PT_NOTE, MIB + 1, 1, "1048577 bytes"),
])
def test_a_kernel(tmp_path, kind, size, count, cause):
    header = x86.pvh_elf()[:56] + struct.pack("<H6x", count)
    segments = b"".join(struct.pack("<2I6Q", kind, 5, 0, 0, (2 + n) * MIB, size, size, 4)
                        for n in range(count))
    (tmp_path / "kernel").write_bytes((header + segments).ljust(2 * MIB, b"\0"))
    assert cause in refusal("-accel", "qtest", "-nodefaults", "-kernel", tmp_path / "kernel")


def section_header(size):
    return struct.pack("<4I16x", migration.CONFIG, size, ~migration.CONFIG & 0xffffffff,
                       ~size & 0xffffffff)


@pytest.mark.parametrize("make, zeroes, cause", [
    (lambda: section_header(256 * MIB + 1), 0, "268435457 bytes, which is too many"),
    (lambda: section_header(64 * MIB + 1), 64 * MIB + 1, "over 64 MiB"),
    (lambda: migration.frame(migration.Section(migration.CONFIG, b"[" + b"{}," * (3 * MIB))), 0,
     "more than 2000000 values"),
    (lambda: migration.frame(migration.Section(
        migration.CONFIG, json.dumps({"machine": {"type": "x" * MIB}}).encode())), 0, "type"),
], ids=["section", "configuration", "values", "long-value"])
def test_saved_state(tmp_path, make, zeroes, cause):
    path = tmp_path / "state"
    path.write_bytes(migration.join_stream([]) + make())
    os.truncate(path, path.stat().st_size + zeroes)
    assert cause in refusal("-accel", "qtest", "-nodefaults", "-m", "2",
                            "-incoming", f"file:{path}")


def test_the_configuration_of_the_largest_machine_would_be_accepted(tmp_path):
    with Machine(*NULL, "-device", "virtio-scsi,id=hba", "-device", "scsi-hd,id=lun,drive=d0",
                 "-blockdev", "null-co,node-name=d1", "-device", "virtio-blk,id=blk,drive=d1",
                 ram_mib=2) as vm:
        config = json.loads(migration.split_stream(migration.save(vm, tmp_path / "state"))[0].data)
    lun, *others = (json.dumps(config["devices"][name]) for name in ("lun", "hba", "blk"))
    for cost, limit in (len, 64 * MIB), (lambda text: 2 + sum(map(text.count, ",[{")), 2000000):
        assert 65536 * cost(lun) + 4096 * max(map(cost, others)) < limit
