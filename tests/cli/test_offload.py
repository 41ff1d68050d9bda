# "virtlane offload": what stays in the domain, what goes to the server, and the way back.
# SPDX-License-Identifier: GPL-2.0-or-later

import base64
import json
import os
import re
import shlex
import socket
import stat
import xml.etree.ElementTree as ElementTree
from contextlib import closing, contextmanager
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pytest

from lib.backup import Image, ToolServer
from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk
from lib.luks import ENCRYPTION, PASSPHRASE, UUID, Encrypted
from lib.offload import Offloaded, canonical, undo
from lib.process import Process, refused, run
from lib.qcow2 import Qcow2
from lib.qmp import Qmp

ODD = "a, \"b\" 'c' %i $HOME ${x} \\n; <é>&"
ADDRESS = "<address type='pci' domain='0x0000' bus='0x04' slot='0x00' function='0x0'/>"


def disk(name="vda", driver="", more="", source="/images/a", bus="virtio", form="raw"):
    return (f"<disk type='file' device='disk'><driver name='qemu' type='{form}' {driver}/>"
            f"<source file={quoteattr(str(source))}/><target dev='{name}' bus='{bus}'/>{more}"
            "</disk>")


def ceph(name, secret):
    return (f"<disk type='network'><source protocol='rbd' name='pool/{name}'><auth username='u'>"
            f"<secret type='ceph' usage='{secret}'/></auth></source><target dev='{name}'/></disk>")


def domain(*devices, more="", machine="q35", name="vm"):
    return (f"<domain type='kvm'>\n  <name>{escape(name)}</name>\n  <memory>262144</memory>\n"
            f"  <vcpu>4</vcpu>{more}\n  <os><type machine='{machine}'>hvm</type></os>\n"
            f"  <!-- mine -->\n  <devices>{''.join(devices or [disk()])}</devices>\n</domain>\n")


def test_the_guests_side_stays_and_the_hosts_side_moves(tmp_path):
    text = domain(disk(
        driver="cache='directsync' io='native' discard='unmap' error_policy='report' iothread='2' "
               "queues='3' packed='on' ioeventfd='on'", form="qcow2",
        more="<backingStore type='block'><format type='raw'/><source dev='/dev/vg/base'/>"
             "</backingStore><serial>S1</serial><shareable/><boot order='2'/><alias name='ua-x'/>"
             f"<blockio logical_block_size='4096' physical_block_size='8192'/>{ADDRESS}"),
        more="<iothreads>2</iothreads>")
    result = Offloaded(tmp_path, text)
    new = result.disk("vda")
    assert new.attrib == {"type": "vhostuser", "device": "disk", "snapshot": "no"}
    assert [child.tag for child in new] == "driver source target boot alias address".split()
    assert new.find("driver").attrib == {"name": "qemu", "type": "raw", "queues": "3",
                                         "queue_size": "256", "packed": "on"}
    assert new.find("source/reconnect").get("enabled") == "yes"
    assert [new.find("source").get("path")] == result.sockets == [f"{tmp_path}/run/vda.sock"]
    assert result.options("--object") == [{"qom-type": "iothread", "id": "iothread2"}]
    assert result.options("--export") == [{
        "type": "vhost-user-blk", "id": "vda", "node-name": "vda", "writable": True,
        "addr": {"type": "fd", "str": f"{tmp_path}/run/vda.sock"},
        "announce": f"{tmp_path}/run/guest", "serial": "S1", "share-rw": True, "werror": "report",
        "rerror": "report", "logical-block-size": 4096, "physical-block-size": 8192,
        "writethrough": True, "iothread": ["iothread2"]}]
    node, = result.options("--blockdev")
    assert (node["driver"], node["discard"], node["active"]) == ("qcow2", "unmap", False)
    assert (node["file"]["aio"], node["file"]["cache"]["direct"]) == ("native", True)
    assert node["backing"]["file"]["filename"] == "/dev/vg/base"
    assert "SocketUser=daemon\n" in result.socket.read_text()
    for word in "cold start", "domblkstat", "blockresize", "blkdeviotune", "jobs", "snapshots":
        assert word in result.messages
    assert canonical(undo(result.text)) == canonical(text)


@pytest.mark.parametrize("machine, driver, size", [
    ("pc-q35-4.2", "", "128"), ("pc-q35-5.0", "", "256"), ("pc-q35-rhel9.2.0", "", "256"),
    ("pc-i440fx-4.2", "queue_size='1024'", "1024"),
])
def test_ring_size_is_kept(tmp_path, machine, driver, size):
    result = Offloaded(tmp_path, domain(disk(driver=driver), machine=machine))
    assert result.disk("vda").find("driver").get("queue_size") == size


@pytest.mark.parametrize("more, source", [
    ("", "memfd"),
    ("<memoryBacking><source type='anonymous'/><access mode='private'/></memoryBacking>", "memfd"),
    ("<memoryBacking><hugepages/></memoryBacking>", None),
    ("<memoryBacking><source type='file'/><access mode='shared'/></memoryBacking>", "file"),
    ("<cpu><numa><cell cpus='0-1' memory='1024'/><cell cpus='2-3' memory='1024' "
     "memAccess='private'/></numa></cpu><metadata><x:y xmlns:x='urn:x'/></metadata>", "memfd"),
])
def test_memory_becomes_shared_without_a_new_numa_node(tmp_path, more, source):
    text = domain(more=more)
    result = Offloaded(tmp_path, text)
    backing, = result.root.findall("memoryBacking")
    assert backing.find("access").get("mode") == "shared"
    assert [node.get("type") for node in backing.findall("source")] == [source] * bool(source)
    assert [cell.get("memAccess") for cell in result.root.findall("cpu/numa/cell")] == \
        ([None, "shared"] if "numa" in more else [])
    assert canonical(undo(result.text)) == canonical(text)


def nbd_with_tls(name):
    return (f"<disk type='network'><source protocol='nbd' name='{name}' tls='yes'>"
            f"<host name='a.example'/></source><target dev='{name}'/></disk>")


@pytest.mark.parametrize("other, reason", [
    (disk("sda", bus="scsi"), "no vhostuser disk on the scsi bus"),
    (disk("vdb").replace("device='disk'", "device='lun'"), "it is a lun"),
    (disk("vdb", form="vmdk"), "vmdk"),
    (disk("vdb", "copy_on_read='on'"), "copy on read"),
    (disk("vdb", "iommu='on'"), "IOMMU"),
    (disk("vdb", "queues='300'"), "at most 256"),
    (disk("vdb", "novel='1'"), "the attribute novel"),
    (disk("vdb", more="<encryption format='luks'/>"), "encrypted"),
    (disk("vdb", more=ENCRYPTION), f"DIR/{UUID}, in base64, and give --key-dir"),
    (disk("vdb", more=ENCRYPTION.replace("qemu", "librbd")), "encrypted otherwise"),
    (disk("vdb", more="<transient/>"), "transient"),
    (disk("vdb", more="<wwn>5000c50015ea71ad</wwn>"), "<wwn>"),
    (disk("vdb", more="<geometry cyls='1' heads='2' secs='3'/>"), "<geometry>"),
    (disk("vdb", more="<address type='ccw'/>"), "PCI"),
    ("<disk type='volume'><source pool='p' volume='v'/><target dev='vdb'/></disk>", "pool volume"),
    (ceph("vdb", "k"), "--ceph-key"),
    (nbd_with_tls("vdb"), "--nbd-tls"),
])
def test_a_disk_that_cannot_move_is_left_alone_with_the_reason(tmp_path, other, reason):
    result = Offloaded(tmp_path, domain(other, disk()))
    assert re.search(f"(sda|vdb) is left alone: .*{reason}", result.messages)
    assert canonical(other) in canonical(result.text.replace(' snapshot="no"', "")) \
        .split("<devices>")[1]
    assert canonical(undo(result.text)) == canonical(domain(other, disk()))
    assert [export["id"] for export in result.options("--export")] == ["vda"]
    assert "no virtio disk that can be offloaded" in refused("offload", "-", input=domain(other))


def test_the_ceph_key_comes_from_a_file(tmp_path):
    text = domain(ceph("vda", "k"), ceph("vdb", "other"), ceph("vdc", "k"))
    result = Offloaded(tmp_path, text, "--ceph-key", "/etc/key")
    secret, = result.options("--object")
    assert (secret["qom-type"], secret["file"], secret["format"]) == \
        ("secret", "/etc/key", "base64")
    assert [(node["file"]["image"], node["file"]["user"], node["file"]["key-secret"])
            for node in result.options("--blockdev")] == \
        [("vda", "u", secret["id"]), ("vdc", "u", secret["id"])]
    assert "vdb is left alone: its Ceph key is another" in result.messages


def test_certificates_come_from_a_directory_that_is_remembered(tmp_path):
    text = domain(nbd_with_tls("vda"), nbd_with_tls("vdb"))
    first = Offloaded(tmp_path, text, "--nbd-tls", "/pki")
    result = Offloaded(tmp_path, first.text)
    creds, = result.options("--object")
    assert (creds["qom-type"], creds["dir"]) == ("tls-creds-x509", "/pki")
    assert [node["file"]["tls-creds"] for node in result.options("--blockdev")] == [creds["id"]] * 2


def test_a_domain_with_nothing_to_do_is_left_as_it_is(tmp_path):
    once = Offloaded(tmp_path, domain()).text
    by_hand = re.sub("<metadata>.*</metadata>", "", once, flags=re.DOTALL).replace('"', "'")
    (tmp_path / "empty").mkdir()
    for text, options in (by_hand, []), (domain(), ["--undo"]):
        done = run("offload", *options, "-", input=text, cwd=tmp_path / "empty")
        assert done.stdout == text and "left as it is" in done.stderr
    assert not os.listdir(tmp_path / "empty")


def hook(operation, text, status=0):
    done = run("hook", "--", "-vm", operation, "begin", "-", input=text, status=status)
    assert done.stdout == ""
    return done.stderr


def with_uuid(text, digit):
    return re.sub("(<uuid>.*</uuid>)?<memory>", f"<uuid>{digit * 32}</uuid><memory>",
                  re.sub("<uuid>.*</uuid>", "", text), count=1)


def test_a_second_run_follows_the_domains_disks(tmp_path):
    first = Offloaded(tmp_path, domain(disk(), disk("vdb", source="/b"), ceph("vdc", "k")),
                      "--ceph-key", "/etc/key")
    before = first.service.read_text()
    assert canonical(undo(Offloaded(tmp_path, first.text).text)) == canonical(undo(first.text))
    assert first.service.read_text() == before

    first.root.find("devices").remove(first.disk("vdb"))
    first.disk("vda").find("driver").set("queues", "2")
    text = ElementTree.tostring(first.root, "unicode")
    text = text.replace("</devices>", disk("vdd", source="/d") + "</devices>")
    second = Offloaded(tmp_path, text)
    assert [Path(path).stem for path in second.sockets] == ["vda", "vdc", "vdd"]
    assert second.disk("vda").find("driver").get("queues") == "2"
    assert second.options("--object")[0]["file"] == "/etc/key"
    assert re.findall(r'@dev="(\w+)"', second.messages) == ["vdd"]
    assert Path(f"{second.service}~").read_text() == before
    assert "memoryBacking" not in undo(second.text) and 'file="/d"' in undo(second.text)


def test_a_second_run_names_the_new_image_of_a_disk_whose_old_one_is_gone(tmp_path):
    image, new = Image(tmp_path), tmp_path / "new.qcow2"
    text = Offloaded(tmp_path, domain(disk(source=image.path))).text
    with ToolServer(tmp_path, image.node()) as server:
        server.tool("disk", "move", new)
    image.path.unlink()
    node, = Offloaded(tmp_path, text).options("--blockdev")
    assert (node["driver"], node["file"]["filename"]) == ("qcow2", str(new))


def test_an_encrypted_disk_goes_there_and_back(tmp_path):
    image, keys = Encrypted(tmp_path), tmp_path / "keys"
    text = domain(disk(source=image.path).replace("/><target", f">{ENCRYPTION}</source><target"))
    assert f"{keys}/{UUID}" in refused("offload", "--key-dir", keys, "-", input=text)
    keys.mkdir()
    (keys / UUID).write_bytes(base64.encodebytes(PASSPHRASE.encode()) + b"\n")
    result = Offloaded(tmp_path, Offloaded(tmp_path, text, "--key-dir", keys).text)
    (secret,), (node,) = result.options("--object"), result.options("--blockdev")
    assert canonical(undo(result.text)) == canonical(text)
    first = image.content()[:SECTOR]
    with BlkServer(tmp_path, "raw,file=vda,active=off", "--object", json.dumps(secret),
                   "--blockdev", json.dumps(node)) as server, server.disk() as served:
        assert served.start().read(0, SECTOR) == first

    with ToolServer(tmp_path, image.node(), *image.secret) as server:
        server.tool("disk", "snapshot", tmp_path / "top.qcow2")
        assert "disk commit" in refused("offload", "--undo", "-", input=result.text)
        server.tool("disk", "move", tmp_path / "new.raw")
    assert canonical(undo(result.text)) == canonical(text.replace("disk.luks", "new.raw"))


def test_the_chain_of_today_is_allowed(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    base = tmp_path / "private/base"
    base.write_bytes(b"x" * SECTOR)
    middle = Qcow2(tmp_path / "middle", "-F", "raw", "-b", "private/base")
    top = Qcow2(tmp_path / "top", "-F", "qcow2", "-b", "middle")
    result = Offloaded(tmp_path, domain(disk(source=top.path, form="qcow2")))
    assert result.options("--blockdev")[0]["allow-backing"] == [str(middle.path), str(base)]
    assert str(base) in result.messages


@pytest.mark.parametrize("name, alias, more", [
    ("vdb", "virtio-disk1", ""), ("vdaa", "virtio-disk26", ""), ("xvdb", "virtio-disk1", ""),
    ("vdb", "ua-x", "<alias name='ua-x'/>"), ("vdb", "virtio-disk1", "<alias name='ua-x.y'/>")])
def test_a_disk_with_an_override_is_left_alone(tmp_path, name, alias, more):
    result = Offloaded(tmp_path, domain(disk(), disk(name, more=more), more=(
        "<q:override xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'>"
        f"<q:device alias='{alias}'/></q:override>")))
    assert f"{name} is left alone" in result.messages and len(result.sockets) == 1


def test_the_hook_announces_its_own_domain_and_refuses_a_clone(tmp_path):
    text = Offloaded(tmp_path, with_uuid(domain(), "a")).text
    clone, announcement = with_uuid(text, "b"), tmp_path / "run/guest"
    assert "--image" in hook("prepare", clone, status=1) and not announcement.exists()
    hook("prepare", with_uuid(text, "A").replace(">vm<", ">renamed<"))
    made = announcement.stat()
    for operation, xml in ("reconnect", text), ("release", clone), ("started", text):
        hook(operation, xml)
        assert announcement.stat().st_ino == made.st_ino
    hook("release", with_uuid(text, "A"))
    assert not announcement.exists()
    hook("prepare", Offloaded(tmp_path, clone, "--adopt").text)


def test_a_domain_without_a_uuid_is_known_by_its_name(tmp_path):
    text = Offloaded(tmp_path, domain()).text
    hook("prepare", with_uuid(text, "a"))
    hook("prepare", with_uuid(text, "a").replace(">vm<", ">clone<"), status=1)


def test_the_hook_leaves_others_alone_and_never_fails_a_running_guest(tmp_path):
    for text in domain(), "", "<not xml", domain(more="<title>urn:virtlane:offload:1</title>"):
        assert hook("prepare", text) == hook("migrate", text) == ""
    text = Offloaded(tmp_path, domain()).text
    (tmp_path / "run").touch()
    assert "cannot write" in hook("prepare", text, status=1)
    assert "cannot write" in hook("reconnect", text)


def test_the_hook_refuses_a_migration_onto_a_local_file(tmp_path):
    (tmp_path / "image").touch()
    for more, status in ("", 1), ("<readonly/>", 0), ("<shareable/>", 0):
        text = run("offload", "--qemu-user", "q", "--unit-dir", tmp_path / f"units{more[1:3]}", "-",
                   input=domain(disk(source=tmp_path / "image", more=more))).stdout
        assert ("not on shared storage" in hook("migrate", text, status)) == status


@pytest.mark.parametrize("verb", ["move", "snapshot"])
def test_undo_names_the_image_that_has_the_disk_now(tmp_path, verb):
    image, new = Image(tmp_path), tmp_path / f"{ODD}.qcow2"
    text = Offloaded(tmp_path, domain(disk(source=image.path, more="<backingStore/>"))).text
    with ToolServer(tmp_path, image.node()) as server:
        server.tool("disk", verb, new)
    if verb == "move":
        image.path.unlink()
    assert canonical(undo(text)) == canonical(domain(disk(source=new, form="qcow2")))


def test_undo_keeps_later_edits(tmp_path):
    text = Offloaded(tmp_path, domain(disk(more="<boot order='1'/>"), disk("vdb"))).text
    head, devices = text.split("<devices>")
    devices = devices[:devices.rindex("<disk")].replace('<boot order="1"/>', ADDRESS)
    share = "<filesystem><driver type='virtiofs'/></filesystem>"
    back = canonical(undo(f"{head}<devices>{devices}{share}</devices></domain>"))
    assert back.split("<devices>")[1] == canonical(disk(more=ADDRESS)) + canonical(share) + \
        "</devices></domain>"
    assert '<access mode="shared">' in back and "metadata" not in back


def odd_domain(tmp_path):
    image = tmp_path / ODD
    image.write_bytes(b"x" * 64 * SECTOR)
    (tmp_path / "other").write_bytes(b"y" * 64 * SECTOR)
    limits = f"<iotune><total_iops_sec>900</total_iops_sec><group_name>{escape(ODD)}</group_name>" \
             "</iotune>"
    text = domain(disk(source=image, driver="detect_zeroes='on'",
                       more=f"<serial>{escape(ODD[:20])}</serial>{limits}"),
                  disk("vdb", source=tmp_path / "other", more=f"<readonly/>{limits}"), name=ODD)
    return text, Offloaded(tmp_path, text, sockets="r,'\" %i$x")


@contextmanager
def serving(result):
    """Run the service's command on its two sockets. Yields it and its monitor's path."""
    directory = Path(result.sockets[0]).parent
    directory.mkdir()
    with socket.socket(socket.AF_UNIX) as first, socket.socket(socket.AF_UNIX) as second:
        for listener, path in zip((first, second), result.sockets):
            listener.bind(path)
            listener.listen()
        run("hook", "vm", "prepare", "begin", "-", input=result.text)
        with Process("-c", 'LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 4<&0 3<&1 >/dev/null </dev/null',
                     "sh", *result.local_command, program="sh", stdin=first, stdout=second,
                     umask=0o077) as server:
            server.wait_for_socket(directory / "qmp.sock")
            yield server, directory / "qmp.sock"


def test_odd_text_reaches_a_running_server(tmp_path):
    text, result = odd_domain(tmp_path)
    assert re.fullmatch(r"virtlane-[\w.-]+\.service", result.service.name, re.ASCII)
    assert canonical(undo(result.text)) == canonical(text)
    assert result.options("--export")[0]["serial"] == ODD[:20]
    group, = result.options("--object")
    assert group["limits"] == {"iops-total": 900}
    assert [node["throttle-group"] for node in result.options("--blockdev")] == [group["id"]] * 2
    with serving(result) as (server, monitor):
        for name, byte in ("vda", b"x"), ("vdb", b"y"):
            with connected_disk(result.disk(name).find("source").get("path")) as served:
                assert served.start(1, size=16).read(0, SECTOR) == byte * SECTOR
        assert not monitor.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        with closing(Qmp(server.connect(monitor))) as qmp:
            assert qmp("query-name") == {"name": result.root.findtext("name")}


def test_a_name_that_no_unit_can_hold_gives_way_to_the_id(tmp_path):
    result = Offloaded(tmp_path, domain(name="a\nb"))
    name = result.command[result.command.index("--name") + 1]
    assert f"virtlane-{name.removeprefix('guest=')}.service" == result.service.name


def test_the_replacements_for_libvirts_commands_work(tmp_path):
    _, result = odd_domain(tmp_path)
    with serving(result) as (server, monitor), connected_disk(result.sockets[0]) as served:
        served.start(1, size=16).read(0, SECTOR)
        assert "vda" in run("top", "--prometheus", monitor).stdout
        run("backup", "--qmp", monitor, "--disk", "vda", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == (tmp_path / ODD).read_bytes()
        with closing(Qmp(server.connect(monitor))) as qmp:
            qmp("block_set_io_throttle", id="vda", iops=5, iops_rd=0, iops_wr=0,
                bps=0, bps_rd=0, bps_wr=0)
            qmp("block_resize", **{"node-name": "vda", "size": 128 * SECTOR})
        assert (tmp_path / ODD).stat().st_size == 128 * SECTOR


@pytest.mark.full
def test_systemd_accepts_the_units_and_reads_them_as_we_do(tmp_path):
    _, result = odd_domain(tmp_path)
    verify = ["verify", "--man=no", result.service, result.socket]
    assert run(*verify, program="systemd-analyze").stderr == ""
    dump = run(*verify, program="systemd-analyze",
               env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}).stdout
    assert re.findall("ListenStream: (.*)", dump.replace("\\", "")) == result.sockets
    # systemd expands $ only when it runs the command.
    words = shlex.split(re.search("Command Line: (.*)", dump)[1])
    at = words.index("--run-with")
    del words[at:at + 2]
    assert [word.replace("\\$\\$", "$") for word in words] == result.local_command


def test_names_that_differ_get_units_that_differ(tmp_path):
    for name in "a b", "a_b", "a%b", "..", "x" * 200, "x" * 201:
        run("offload", "--qemu-user", "q", "-", input=domain(name=name), cwd=tmp_path)
    listened = {re.search("ListenStream=(.*)", unit.read_text())[1]
                for unit in tmp_path.glob("*.socket")}
    assert len(listened) == 6
    assert all(re.fullmatch(r"/run/virtlane/\w[^/]*/vda.sock", path) for path in listened)


def test_a_static_label_names_the_user(tmp_path):
    label = "<seclabel type='static' model='dac'><label>+107:+108</label></seclabel>"
    run("offload", "-", input=domain(more=label), cwd=tmp_path)
    assert "SocketUser=107\n" in (tmp_path / "virtlane-vm.socket").read_text()


def test_an_edited_unit_is_not_overwritten(tmp_path):
    (tmp_path / "virtlane-vm.socket").write_text("mine")
    assert "exists" in refused("offload", "--qemu-user", "q", "-", input=domain(), cwd=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("text, options, message", [
    ("", [], "it is empty"),
    (domain()[:-20], [], "malformed XML"),
    (domain(name=""), [], "needs a <name>"),
    (f"<domstatus>{domain()}</domstatus>", [], "inside another element"),
    (domain(disk(), disk()), [], "used twice"),
    (domain(disk("vda/../x")), [], "not a name"),
    (domain("<disk><source file='/a'/></disk>"), [], "needs a <target>"),
    (domain(disk(driver="cache='fast'")), [], "cache must be one of"),
    (domain(disk(driver="iothread='1'")), [], "iothread1"),
    (domain(disk(), "<memory model='dimm' access='private'/>"), [], "private memory"),
    (domain(), ["--socket-dir", "/" + "x" * 100], "shorter --socket-dir"),
    (domain(), ["--socket-dir", "/a\nb"], "control characters"),
    (domain(), ["--qemu-user", "a\nExecStartPre=b"], "neither a name nor a number"),
    (domain(), ["--undo", "--unit-dir", "x"], "no other option"),
    (domain(), ["second.xml"], "one domain"),
])
def test_bad_input_writes_nothing(tmp_path, text, options, message):
    done = run("offload", *options, "-", input=text, cwd=tmp_path, status=1)
    assert message in done.stderr and not done.stdout and not os.listdir(tmp_path)
