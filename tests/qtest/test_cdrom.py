# SPDX-License-Identifier: GPL-2.0-or-later
"""What scsi-cd and ide-cd share: the commands of MMC, the tray, and the options."""

import errno
import struct

import pytest

from lib import cdrom, nbd_mock, scsi, virtio
from lib.blk import Blk
from lib.cdrom import BLOCK, BUSES, CdMachine, ScsiDrive, cd_options, medium, new_disc, read_10
from lib.memory import MIB
from lib.migration import (DEVICE, expect_completed, join_stream, migrate, run_state, save,
                           split_stream, start_slowly)
from lib.process import refused, run
from lib.qmp import Qmp, QmpError
from lib.qtest import Machine
from lib.scsi import cdb10, cdb12
from lib.storage import is_locked, new_image

both = pytest.mark.parametrize("bus", BUSES)
F_RO = 1 << 5


@pytest.fixture
def disc(tmp_path):
    return new_disc(tmp_path / "a.iso")


@pytest.fixture
def other(tmp_path):
    return new_disc(tmp_path / "b.iso", 20)


@pytest.fixture
def mock(tmp_path):
    with nbd_mock.NbdMock(tmp_path / "nbd", MIB) as server:
        server.content[:BLOCK] = b"\x5a" * BLOCK
        yield server


def on_nbd(mock):
    return ["-blockdev", mock.node("node-name=d0,read-only=on")]


def tray_moves(vm):
    vm.qmp.event_names()
    moves = [e["data"]["tray-open"] for e in vm.qmp.events if e["event"] == "DEVICE_TRAY_MOVED"]
    vm.qmp.events.clear()
    return moves


def features(cd, flags=0, first=0):
    """The current profile, and whether each feature is current."""
    data = cd.good(cdb10(0x46, first << 16, 512, flags), 512)
    length, profile = struct.unpack_from(">I2xH", data)
    assert length == len(data) - 4
    found, at = {}, 8
    while at < len(data):
        code, bits, size = struct.unpack_from(">HBB", data, at)
        found[code], at = bool(bits & 1), at + 4 + size
    return profile, found


@both
def test_reads(bus, tmp_path):
    image = new_disc(tmp_path / "large.iso", 300)
    content = image.read_bytes()
    with CdMachine(bus, medium(image)) as vm:
        cd = vm.cd
        assert (cd.sense(), cd.blocks()) == (None, 300)
        assert cd.read(1, 299) == content[BLOCK:]
        assert cd.good(cdb12(scsi.READ_12, 7, 2), 2 * BLOCK) == content[7 * BLOCK:9 * BLOCK]
        assert cd.good(bytes.fromhex("be0000000000000001100000"), BLOCK) == content[:BLOCK]
        assert cd.good(read_10(3, 0)) == b""
        for cdb, sense in [
            (read_10(299, 2), scsi.LBA_OUT_OF_RANGE),
            (cdb12(scsi.READ_12, 0xffffffff, 0xffffffff), scsi.LBA_OUT_OF_RANGE),
            (bytes.fromhex("be0000000000000001f80000"), scsi.INVALID_FIELD),
            (cdb10(scsi.WRITE_10, 0, 1), scsi.INVALID_OPCODE),
            (b"\xff" * 12, scsi.INVALID_OPCODE),
        ]:
            assert cd.sense(cdb, 2 * BLOCK) == sense


@both
def test_what_a_cd_says_of_itself(bus, disc):
    with CdMachine(bus, medium(disc)) as vm:
        def ask(cdb):
            return vm.cd.good(bytes.fromhex(cdb), 256).hex(" ", -4)

        data = vm.cd.good(scsi.inquiry(), 255)
        product = {"scsi": b"QEMU CD-ROM", "ide": b"QEMU DVD-ROM"}[bus]
        assert (data[:2], data[8:]) == (b"\x05\x80", b"QEMU    " + product.ljust(16) + b"2.5+")
        assert ask("43000000000000010000") == "00120101 00140100 00000000 0014aa00 00000020"
        assert ask("430200000000aa010000") == "000a0101 0014aa00 00000220"
        assert ask("43000000000000010040") == "000a0101 00140100 00000000"
        assert ask("43000200000000000400") == "002e0101"
        assert ask("51000000000000000800") == "00200e01 01010120"
        assert ask("52010000000100001c00").endswith("00000020")
        assert ask("5a002a00000000001000") == "001c0000 00000000 2a140800 00002900"
        assert ask("1a003f000800") == "25000000 010a0000"
        assert features(vm.cd) == (8, {0: True, 1: True, 2: True, 3: True, 0x10: True,
                                       0x1e: True, 0x1f: False})
        assert features(vm.cd, 1, 0x10)[1].keys() == {0x10, 0x1e}
        assert features(vm.cd, 2, 0x28)[1] == {}
        for cdb in "43000000000002010000", "5a000800000000001000", "4a000000100000000800":
            assert vm.cd.sense(bytes.fromhex(cdb), 256) == scsi.INVALID_FIELD


def test_a_large_image_is_a_dvd(tmp_path):
    with CdMachine("ide", medium(new_image(tmp_path / "dvd.iso", 4096 * MIB))) as vm:
        assert features(vm.cd)[0] == 0x10
        layer = vm.cd.good(cdb12(0xad, 0, 4096), 4096)
        assert (len(layer), struct.unpack_from(">II", layer, 8)) == (2052, (0x30000, 0x22ffff))
        assert vm.cd.sense(cdb12(scsi.READ_12, 0, 1 << 20), BLOCK) == scsi.INVALID_FIELD


@both
@pytest.mark.parametrize("storage", [[], ["-drive", "if=none,id=d0"]], ids=["alone", "drive"])
def test_an_empty_drive_gets_a_medium_and_loses_it(bus, storage, disc):
    with CdMachine(bus, storage) as vm:
        assert vm.info() == {"device": "d0" if storage else "", "qdev": "cd", "type": "unknown",
                             "removable": True, "locked": False, "tray_open": False,
                             "io-status": "ok"}
        assert "node-name" not in vm.qmp("query-blockstats")[0]
        assert vm.cd.sense() == vm.cd.sense(read_10(0, 1), BLOCK) == cdrom.NO_MEDIUM
        assert (vm.cd.event(), features(vm.cd)[0]) == ((cdrom.NO_EVENT, 0), 0)

        name = {"device": "d0"} if storage else {"id": "/machine/peripheral/cd"}
        vm.qmp("blockdev-change-medium", name, filename=str(disc))
        assert vm.qmp.wait_event("DEVICE_TRAY_MOVED") == {
            "device": "d0" if storage else "", "id": "cd", "tray-open": True}
        assert tray_moves(vm) == [False]
        assert {"file": str(disc), "ro": True, "drv": "raw"}.items() <= \
            vm.info()["inserted"].items()
        assert vm.cd.event() == (cdrom.NEW_MEDIUM, cdrom.IS_PRESENT)
        assert vm.cd.sense(read_10(0, 1), BLOCK) == cdrom.MEDIUM_CHANGED
        assert vm.cd.read(0, 32) == disc.read_bytes()

        vm.qmp("eject", name)
        assert vm.cd.event() == (cdrom.MEDIUM_REMOVED, cdrom.IS_OPEN)
        assert vm.cd.sense() == cdrom.TRAY_OPEN
        assert "inserted" not in vm.info() and vm.qmp("query-named-block-nodes") == []
        assert not is_locked(disc)


@both
@pytest.mark.tsan
def test_a_change_as_libvirt_makes_it(bus, disc, other):
    def node(name, image):
        return {"driver": "file", "node-name": name, "filename": str(image), "read-only": True}

    with CdMachine(bus, ["-blockdev", f"file,node-name=d0,filename={disc}"]) as vm:
        vm.qmp("block_set_io_throttle", id="cd", bps=0, bps_rd=0, bps_wr=0, iops=9000, iops_rd=0,
               iops_wr=0)
        vm.qmp("blockdev-add", node("d1", other))
        assert "not open" in vm.qmp.error("blockdev-remove-medium", id="cd").desc
        vm.cd.good(cdrom.LOCK)
        assert vm.cd.sense(cdrom.EJECT) == cdrom.REMOVAL_PREVENTED
        vm.qmp("blockdev-open-tray", id="cd")
        assert (vm.info()["locked"], tray_moves(vm)) == (True, [])
        assert [vm.cd.event()[0] for _ in range(2)] == [cdrom.EJECT_REQUEST, cdrom.NO_EVENT]
        vm.cd.good(cdrom.UNLOCK)
        vm.cd.good(cdrom.EJECT)
        vm.qmp.wait_event("DEVICE_TRAY_MOVED", {"tray-open": True})

        insert = {"id": "cd", "node-name": "d1"}
        assert "already has" in vm.qmp.error("blockdev-insert-medium", insert).desc
        vm.qmp("blockdev-remove-medium", id="cd")
        vm.qmp("blockdev-del", {"node-name": "d0"})
        vm.qmp("blockdev-insert-medium", insert)
        assert vm.cd.sense() == cdrom.TRAY_OPEN
        vm.qmp("blockdev-close-tray", id="cd")
        assert [vm.cd.sense(), vm.cd.sense()] == [cdrom.MEDIUM_CHANGED, None]
        assert vm.cd.read(0, vm.cd.blocks()) == other.read_bytes()
        assert vm.info()["inserted"]["iops"] == 9000
        assert "in use by 'cd'" in vm.qmp.error("blockdev-del", {"node-name": "d1"}).desc


@both
def test_a_lock_yields_to_force_and_to_a_reset(bus, disc, other):
    with CdMachine(bus, medium(disc)) as vm:
        vm.cd.good(cdrom.LOCK)
        assert "is locked" in vm.qmp.error("eject", id="cd").desc
        assert "is locked" in vm.qmp.error("blockdev-change-medium", id="cd",
                                           filename=str(other)).desc
        assert vm.cd.read(0, 32) == disc.read_bytes() and not is_locked(other)
        vm.qmp("blockdev-open-tray", id="cd", force=True)
        assert (vm.info()["locked"], vm.info()["tray_open"]) == (False, True)
        vm.cd.good(cdrom.LOCK)
        vm.qmp("system_reset")
        assert (vm.info()["locked"], tray_moves(vm)) == (False, [True, False])


def test_bad_commands_change_nothing(disc):
    disk = ["-drive", "if=virtio,id=disk,driver=null-co"]
    with Machine(*cd_options("ide", medium(disc)), *disk, "-drive", "if=none,id=empty") as vm:
        for command, arguments, words in [
            ("eject", {}, "either"),
            ("eject", {"device": "disk"}, "not removable"),
            ("eject", {"id": "hba"}, "not removable"),
            ("blockdev-change-medium", {"id": "cd", "filename": "/absent"}, "No such file"),
            ("blockdev-change-medium", {"id": "cd", "filename": ""}, "empty"),
            ("blockdev-change-medium", {"id": "cd", "filename": str(disc), "format": "qcow2"},
             "qcow2"),
            ("blockdev-change-medium",
             {"id": "cd", "filename": str(disc), "read-only-mode": "read-write"}, "read-write"),
            ("block_resize", {"device": "empty", "size": MIB}, "no medium"),
            ("block_set_io_throttle", {"device": "empty", "iops": 1}, "no medium"),
            ("device_add", {"driver": "virtio-blk-pci", "drive": "empty"}, "no medium"),
            ("device_add", {"driver": "ide-cd", "bus": "hba.1"}, "hotplug"),
        ]:
            assert words in vm.qmp.error(command, arguments).desc
        for name in "id", "device":
            assert vm.qmp.error("eject", {name: "nope"}).kind == "DeviceNotFound"
        assert tray_moves(vm) == []
        assert vm.qmp("query-block")[0]["inserted"]["file"] == str(disc)


def test_a_guest_cannot_flood_the_monitor(disc):
    with CdMachine("ide", medium(disc)) as vm:
        for _ in range(30):
            vm.cd.good(cdrom.EJECT)
            vm.cd.good(cdrom.LOAD)
            vm.cd.sense()
        moves = tray_moves(vm)
        assert len(moves) < 20
        for command, is_open in (cdrom.EJECT, True), (cdrom.LOAD, False):
            vm.cd.good(command)
            vm.process.wait_until(lambda: moves.extend(tray_moves(vm)) or moves[-1] == is_open)


@both
def test_read_errors(bus, mock):
    with CdMachine(bus, on_nbd(mock)) as vm:
        mock.errors[nbd_mock.READ] = errno.EIO
        assert vm.cd.sense(read_10(0, 1), BLOCK) == {"scsi": 0x0b0006, "ide": 0x031100}[bus]
        assert vm.qmp.wait_event("BLOCK_IO_ERROR")["action"] == "report"
    with CdMachine(bus, on_nbd(mock), "rerror=stop") as vm:
        command = vm.cd.submit(read_10(0, 1), BLOCK)
        vm.qmp.wait_event("STOP")
        assert (run_state(vm), vm.info()["io-status"]) == ("io-error", "failed")
        mock.errors.clear()
        vm.qmp("cont")
        assert vm.cd.finish(command) == (None, b"\x5a" * BLOCK)
        assert vm.info()["io-status"] == "ok"


@both
@pytest.mark.tsan
def test_only_its_removal_waits_for_a_stalled_medium(bus, mock, tmp_path):
    monitor = tmp_path / "monitor"
    with CdMachine(bus, [*on_nbd(mock), "-qmp", f"unix:{monitor},server=on,wait=off"]) as vm, \
            Qmp(vm.process.connect(monitor)) as second:
        mock.stall()
        command = vm.cd.submit(read_10(0, 1), BLOCK)
        mock.wait_until_stalled()
        second.send("eject", {"id": "cd"})
        vm.qmp.wait_event("DEVICE_TRAY_MOVED")
        vm.qmp("device_add", driver="virtio-rng-pci")
        assert vm.info()["tray_open"] and not command.done
        mock.wake()
        assert second.reply() == {"return": {}}
        assert vm.cd.finish(command) == (None, b"\x5a" * BLOCK)
        assert vm.cd.sense() == cdrom.TRAY_OPEN


@both
def test_the_tray_migrates(bus, disc, tmp_path):
    with CdMachine(bus, medium(disc)) as vm, \
            Machine(*vm.options, "-incoming", "defer", ram_mib=16) as destination:
        vm.cd.good(cdrom.EJECT)
        vm.cd.good(cdrom.LOCK)
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        assert {"tray_open": True, "locked": True}.items() <= \
            destination.qmp("query-block")[0].items()
        assert vm.cd.event() == (cdrom.MEDIUM_REMOVED, cdrom.IS_OPEN)
        destination.qmp("blockdev-close-tray", id="cd")
        assert tray_moves(destination) == [False]
        assert vm.cd.sense() == cdrom.MEDIUM_CHANGED
        assert vm.cd.read(0, 32) == disc.read_bytes()


def test_the_medium_stays_while_a_migration_runs(disc, other, tmp_path):
    with CdMachine("ide", medium(disc)) as vm, \
            Machine(*vm.options, "-incoming", "defer", ram_mib=16) as destination:
        start_slowly(vm, destination, f"unix:{tmp_path / 'migration'}")
        with pytest.raises(QmpError, match="being migrated"):
            vm.qmp("blockdev-change-medium", id="cd", filename=str(other))
        vm.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 30})
        expect_completed(destination)


@both
def test_another_medium_and_forged_state_are_refused(bus, disc, other, tmp_path):
    def restore(storage, stream):
        (tmp_path / "saved").write_bytes(stream)
        return refused("-accel", "qtest", "-nodefaults", "-m", "16M",
                       *cd_options(bus, storage), "-incoming", f"file:{tmp_path / 'saved'}")

    def forge(name, offset, byte):
        sections = split_stream(stream)
        for n, section in enumerate(sections):
            if section.type == DEVICE and section.data[4:].startswith(name):
                data = bytearray(section.data)
                data[offset] = byte
                sections[n] = section._replace(data=bytes(data))
        return restore(medium(disc), join_stream(sections))

    with CdMachine(bus, medium(disc)) as vm:
        stream = save(vm, tmp_path / "saved")
    assert "32 blocks, but this one has a medium of 20" in restore(medium(other), stream)
    assert "this one has no medium" in restore(["-drive", "if=none,id=d0"], stream)
    assert "the event 9" in forge(b"cd", -5, 9)
    assert "the sense" in forge(b"cd", -1, 1)
    if bus == "ide":
        assert "port 5 has registers" in forge(b"hba", -2, 32)
        assert "transfer mode" in forge(b"cd", 6, 0x47)


def test_scsi_cd_beside_a_disk_and_hotplug(disc, tmp_path):
    with scsi.ScsiMachine(*scsi.scsi_hd(new_image(tmp_path / "disk")), "-drive",
                          f"if=none,id=iso,media=cdrom,file={disc}") as vm:
        for _ in range(2):
            vm.qmp("device_add", {"scsi-id": 0}, driver="scsi-cd", id="cd", drive="iso", lun=1)
            assert "in use by 'cd'" in vm.qmp.error("device_add", driver="scsi-cd",
                                                    drive="iso").desc
            unit = vm.host.unit(0, 1).settle()
            assert unit.luns() == [0, 1]
            assert unit.good(scsi.inquiry(0), read=255) == b"\x05\0\0\2\0\x83"
            assert unit.vpd(0x83).endswith(b"iso")
            for queue in range(4):
                assert unit.good(read_10(0, 32), read=32 * BLOCK, queue=queue) == disc.read_bytes()
            assert unit.run(read_10(0, 2), read=BLOCK).response == scsi.S_OVERRUN
            unit.good(cdrom.LOCK)
            unit.manage(scsi.LUN_RESET)
            assert unit.attentions() == [scsi.LUN_WAS_RESET]
            assert not vm.qmp("query-block")[1]["locked"]
            vm.qmp("device_del", id="cd")
            vm.qmp.wait_event("DEVICE_DELETED")
        vm.host.unit().settle().check_io()


def test_seabios_can_ask_why_a_scsi_cd_is_not_ready():
    with CdMachine("scsi") as vm:
        vm.cd.sense()
        assert [vm.cd.requested_sense() for _ in range(2)] == [cdrom.NO_MEDIUM, 0]


def test_without_sata_the_short_forms_share_a_scsi_controller(disc, other):
    other.write_bytes(b"QFI\xfb\0\0\0\3".ljust(BLOCK, b"\0"))
    with Machine("-cdrom", disc, "-drive", f"media=cdrom,file={other}",
                 "-drive", "if=ide,media=cdrom", "-drive", "if=none,driver=null-co",
                 "-snapshot") as vm:
        assert [(e["device"], e.get("inserted", {}).get("ro")) for e in vm.qmp("query-block")] == [
            ("ide2-cd0", True), ("ide0-cd0", True), ("ide1-cd0", None), ("none0", False)]
        assert len(virtio.virtio_functions(vm)) == 1
        assert ScsiDrive(vm, 2).read(0, 32) == disc.read_bytes()
        assert ScsiDrive(vm, 0).read(0, 1) == other.read_bytes()
        assert ScsiDrive(vm, 1).sense() == cdrom.NO_MEDIUM


def test_a_virtio_cdrom_is_a_read_only_disk(disc):
    with Machine("-drive", f"if=virtio,media=cdrom,file={disc}") as vm:
        disk = Blk(virtio.virtio_pci(vm)).start()
        assert disk.transport.offered_features() & F_RO
        assert disk.read(0, BLOCK) == disc.read_bytes()[:BLOCK]
        assert not vm.qmp("query-block")[0]["removable"]


def test_explain_opens_no_medium():
    assert "cdrom-scsi" in run("explain", "-M", "pc", "-cdrom", "/absent", "-device", "ahci",
                               "-device", "ide-cd").stdout


@pytest.mark.parametrize("options, words", [
    ("-device ide-hd", ["ide-hd is not supported", "virtio-blk"]),
    ("-drive if=ide,file=a", ["hard disk", "if=virtio"]),
    ("-drive if=virtio,media=cdrom", ["'file' is missing"]),
    ("-drive media=cdrom,cache=none", ["'file' is missing", "no options for an image"]),
    ("-drive media=cdrom,file=a,readonly=off", ["read-only"]),
    ("-cdrom a -cdrom b", ["index=2"]),
    ("-drive media=cdrom,index=6", ["0..5"]),
    ("-device ide-cd", ["no IDE bus", "ich9-ahci"]),
    ("-device ahci -device ahci", ["'ide.0'", "id"]),
    ("-device ahci -device ide-cd -device ide-cd,bus=ide.0", ["already has a drive"]),
    ("-device ahci -device ide-cd,unit=1", ["unit"]),
    ("-device ahci -device ide-cd,drive=nope", ["'nope'"]),
    ("-device ahci -device ide-cd,serial=" + "x" * 21, ["at most 20"]),
    ("-device virtio-scsi -device scsi-cd,logical_block_size=512", ["logical_block_size"]),
])
def test_refused(options, words):
    message = refused("explain", "-M", "virtlane", *options.split())
    assert all(word in message for word in words), message
