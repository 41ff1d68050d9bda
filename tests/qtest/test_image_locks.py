# SPDX-License-Identifier: GPL-2.0-or-later
"""Image locks, both ways, against QEMU's own programs."""

import contextlib
import os
import re
import shutil
import threading

import pytest

from lib.blk_machine import BlkMachine
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import new_image

QEMU = os.environ.get("VIRTLANE_QEMU", "qemu-system-x86_64")

# The options of the drive and of the device.
USES = {
    "writer": ("", ""),
    "reader": (",readonly=on", ""),
    "sharer": ("", ",share-rw=on"),
    "spectator": (",readonly=on,force-share=on", ""),
    "unlocked": (",file.locking=off", ""),
}


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw")


def disk(image, use, image_format="raw"):
    drive, device = USES[use]
    return ["-drive", f"if=none,id=d0,format={image_format},file={image}{drive}",
            "-device", f"virtio-blk-pci,drive=d0{device}"]


@contextlib.contextmanager
def qemu(*args):
    if not shutil.which(QEMU):
        pytest.skip(f"{QEMU} is not installed")
    with Machine(*args, program=QEMU) as machine:
        yield machine


def locked_bytes(machine, image):
    """Only the locks on the descriptor through which it reaches the image."""
    fds = f"/proc/{machine.process.pid}/fd"
    found = set()
    for fd in os.listdir(fds):
        with contextlib.suppress(FileNotFoundError), open(f"{fds}info/{fd}") as info:
            if os.readlink(f"{fds}/{fd}") == str(image):
                for first, last in re.findall(r"OFDLCK +ADVISORY +READ .* (\d+) (\d+)$",
                                              info.read(), re.M):
                    found.update(range(int(first), int(last) + 1))
    return found


@pytest.mark.parametrize("use", USES)
def test_same_bytes_as_qemu(image, use):
    with qemu(*disk(image, use)) as machine:
        theirs = locked_bytes(machine, image)
    with Machine(*disk(image, use)) as machine:
        assert locked_bytes(machine, image) == theirs
    assert bool(theirs) == (use != "unlocked")


def test_qemu_is_kept_out(image):
    def write(status):
        return run("-f", "raw", "-c", "write 0 512", image, program="qemu-io", status=status)

    with BlkMachine(image) as machine:
        assert '"write" lock' in write(1).stderr
        assert '"write" lock' in refused("resize", "-f", "raw", image, "1M", program="qemu-img")
        run("info", "-U", image, program="qemu-img")
        machine.qmp("blockdev-set-active", active=False)
        write(0)
        machine.qmp("blockdev-set-active", active=True)
        write(1)


def test_qemu_keeps_us_out(image):
    with qemu(*disk(image, "writer")):
        message = refused("-accel", "qtest", *disk(image, "writer"))
        assert str(image) in message and "in use" in message and "share-rw" not in message
        with Machine(*disk(image, "spectator")):
            pass


def test_waits_for_a_process_that_is_leaving(image):
    with Machine(*disk(image, "writer")) as first:
        timer = threading.Timer(0.3, first.process.kill)
        timer.start()
        with Machine(*disk(image, "writer")) as second:
            assert not locked_bytes(second, image).isdisjoint({101, 201})
        timer.join()


@pytest.mark.parametrize("use", ["reader", "sharer"])
def test_shares_with_qemu(image, use):
    with qemu(*disk(image, use)), Machine(*disk(image, use)), qemu(*disk(image, use)):
        assert '"write" lock' in refused("-S", "-display", "none", *disk(image, "writer"),
                                         program=QEMU)
