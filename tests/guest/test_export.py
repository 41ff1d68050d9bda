# A Linux guest on stock QEMU, with its disks served over vhost-user.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Queues with no option on either side, restarts under load, and a full file system."""

import contextlib

import pytest

from lib import virtio
from lib.guest import QemuGuest
from lib.guest.exported import ExportedDisk
from lib.memory import MIB, PAGE
from lib.storage import SmallFs, new_image

# The guest's name for the disk -> options of QEMU's device
DISKS = {"vda": "", "vdb": "packed=on"}


@pytest.mark.asan
@pytest.mark.quick
class TestOneGuest:
    @pytest.fixture(scope="class")
    def exports(self, tmp_path_factory):
        directory = tmp_path_factory.mktemp("exports")
        with contextlib.ExitStack() as stack:
            yield {name: stack.enter_context(ExportedDisk(new_image(directory / f"{name}.raw"),
                                                          directory / f"{name}.sock"))
                   for name in DISKS}

    @pytest.fixture(scope="class")
    def guest(self, exports):
        options = [word for name in DISKS for word in exports[name].qemu_options(DISKS[name])]
        with QemuGuest(*options) as guest:
            yield guest
            guest.power_off()

    @pytest.mark.parametrize("name", DISKS)
    def test_each_vcpu_has_its_own_queue_and_interrupt(self, guest, exports, name):
        disk = guest.disk(name)
        assert disk.negotiated(virtio.F_RING_PACKED) == ("packed" in DISKS[name])
        disk.verify_queue_per_vcpu().check_image(exports[name].image)

    def test_the_image_check_notices_one_wrong_byte(self, guest, exports, tmp_path):
        result = guest.disk("vda").verify()
        data = bytearray(exports["vda"].image.read_bytes())
        data[101 * PAGE - 1] ^= 1
        with pytest.raises(AssertionError, match="bad block 100 in the image"):
            result.check_image(new_image(tmp_path / "damaged.raw", data=data))

    @pytest.mark.parametrize("name", DISKS)
    @pytest.mark.field
    def test_io_survives_kills_and_an_upgrade(self, guest, exports, name):
        disk, export = guest.disk(name), exports[name]
        disk.start_load(depth=4)
        for _ in range(3):
            export.process.kill()
            export.start()
            disk.wait_for_progress()
        assert export.process.stop() == 0
        export.start()
        disk.wait_for_progress()
        disk.stop_load().check_image(export.image)
        # The driver logs a completion for a request that is not in flight.
        assert not guest.run("dmesg | grep -E 'is not a head|out of range|I/O error'", check=False)


@pytest.mark.field
def test_qemu_stays_in_control_while_the_file_system_is_full(tmp_path):
    def start_writing(text, block):
        """It returns once the device has the request, which cannot complete."""
        guest.run(f"yes {text} | head -c {PAGE} >/tmp/data")
        guest.run(f"dd if=/tmp/data of=/dev/vda bs={PAGE} seek={block} oflag=direct 2>/dev/null &")
        guest.run("until grep -q ' 1$' /sys/block/vda/inflight; do sleep 0.1; done")

    def read_block(block):
        return image.read_bytes()[block * PAGE:(block + 1) * PAGE]

    with SmallFs(MIB) as small:
        image = new_image(small.path / "disk.raw")
        small.fill()
        with ExportedDisk(image, tmp_path / "disk.sock") as export, \
                QemuGuest(*export.qemu_options(), reboot=True) as guest:
            start_writing("lost", 1)
            export.process.wait_for_log("No space left")
            guest.qmp("stop")
            guest.qmp("cont")
            guest.qmp("system_reset")
            guest.wait_for_boot()

            start_writing("kept", 2)
            guest.qmp("stop")
            guest.qmp("cont")
            assert guest.disk("vda").attribute("inflight").split() == ["0", "1"]
            small.make_room()
            guest.run("wait $!")
            guest.power_off()
        assert read_block(1) == bytes(PAGE), "a write from before the reset was carried out"
        assert read_block(2) == (b"kept\n" * PAGE)[:PAGE]
