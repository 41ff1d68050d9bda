# A libvirt domain whose guest writes to its disks, and knows what they hold.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The domain "vm" has the qcow2 disk vda and the raw disk vdb. Its guest is Linux under verified
I/O, or without KVM this process, over qtest. lib.libvirt_storage runs the same steps on either."""

import collections
import contextlib
import itertools
import re
import socket

from lib.backup import content
from lib.blk import SECTOR, T_OUT, Blk, pattern
from lib.libvirt_domain import ManagedGuest, direct_boot, disk_xml, domain_xml
from lib.memory import KIB, MIB
from lib.pci import PciBus
from lib.process import TIMEOUT, wait_until
from lib.qcow2 import qemu_img
from lib.qtest import Qtest, QtestMemory
from lib.storage import new_image
from lib.virtio import ModernPci

TARGETS = ("vda", "vdb")
SIZE, GRANULE = 16 * MIB, 64 * KIB
# The load has the first part, marks the second, and nobody writes to the third.
MARKS, UNTOUCHED = MIB, 14 * MIB
SCSI = "<controller type='scsi' model='virtio-scsi'/>"

_MEMORY_MIB = 192
_VIRTIO_BLK_IDS = (0x1001, 0x1042)
_DEVICE_ID = 2


def disks_xml(home, iops):
    """New images for TARGETS, with data in UNTOUCHED."""
    limit = f"<iotune><total_iops_sec>{iops}</total_iops_sec></iotune>"
    new_image(home / "vdb.raw", SIZE, bytes(UNTOUCHED) + pattern("untouched", MIB))
    qemu_img("convert", "-f", "raw", "-O", "qcow2", home / "vdb.raw", home / "vda.qcow2")
    return [disk_xml(home / name, name[:3], "discard='unmap'",
                     f"<serial>{name[:3]}</serial>{limit}")
            for name in ("vda.qcow2", "vdb.raw")]


class Tenant:
    """Defines and starts the domain. Use it in a `with` block."""

    def __init__(self, host):
        self.host, self.home = host, host.home
        self.marks = {}  # what both disks hold, by offset
        self._images, self._marks_made = itertools.count(), itertools.count()

    def __enter__(self):
        return self

    def virsh(self, command, *args):
        return self.host.virsh(command, "vm", *args)

    def refuses(self, command, *args):
        return self.host.refuses(command, "vm", *args)

    def new_path(self, suffix):
        return self.home / f"image{next(self._images)}.{suffix}"

    def disk(self, target):
        return self.host.dumpxml("vm").find(f"devices/disk/target[@dev='{target}']/..")

    def chain(self, target):
        """Its files as libvirt's XML has them, from the top down."""
        layer, files = self.disk(target), []
        while layer is not None and layer.find("source[@file]") is not None:
            files.append(self.home / layer.find("source").get("file"))
            layer = layer.find("backingStore")
        return files

    def stats(self, *options):
        """For each target, a dictionary for each image that domstats lists."""
        disks = collections.defaultdict(list)
        for key, value in re.findall(r"block\.\d+\.(\S+)=(.*)",
                                     self.virsh("domstats", "--block", *options)):
            if key == "name":
                disks[value].append(image := {})
            image[key] = value
        return disks

    def wait_for_job(self, target, ready=False):
        """Until its block job is ready, or else has ended."""
        def reached():
            if ready:
                mirror = self.disk(target).find("mirror")
                assert mirror is not None, f"the job on {target} has ended"
                return mirror.get("ready") == "yes"
            return "No current block job" in self.virsh("blockjob", target)
        wait_until(reached, f"the job on {target}", self.timeout)

    def next_mark(self):
        """An offset in a granule that has not been written yet, and a sector for it."""
        number = next(self._marks_made)
        offset = MARKS + number * GRANULE
        assert offset < UNTOUCHED
        self.marks[offset] = f"mark {number}".encode().ljust(SECTOR, b"\0")
        return offset, self.marks[offset]

    def _mark_checker(self):
        expected = bytearray(bytes(UNTOUCHED) + pattern("untouched", MIB)).ljust(SIZE, b"\0")
        for offset, data in self.marks.items():
            expected[offset:offset + SECTOR] = data

        def check(path):
            data = content(path, path.suffix[1:], shared=True)
            wrong = [at for at in range(MARKS, SIZE, GRANULE)
                     if data[at:at + GRANULE] != expected[at:at + GRANULE]]
            assert not wrong, f"{path} differs from the disk at {wrong}"
            return data
        return check

    def check_disks(self):
        """The files that libvirt's XML names hold what the guest has written."""
        with self.still() as check:
            for target in TARGETS:
                check(target, self.chain(target)[0])


class QtestTenant(Tenant):
    timeout, iops = TIMEOUT, 0

    def __init__(self, host, *devices, more=""):
        super().__init__(host)
        path = self.home / "qtest"
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._listener.setblocking(False)
        path.chmod(0o777)
        self._qtest = self._request = None
        words = "".join(f"<qemu:arg value='{word}'/>"
                        for word in ("-qtest", f"unix:{path}", "-qtest-log", "none"))
        options = ("<qemu:commandline xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>"
                   f"{words}</qemu:commandline>")
        host.define(domain_xml("vm", *disks_xml(self.home, self.iops), *devices, cpu="",
                               more=more + options, memory_mib=_MEMORY_MIB))
        self.boot()

    def __exit__(self, *_):
        self.host.run("virsh", "destroy", "vm", status=None)
        self._qtest.close()
        self._listener.close()

    def boot(self):
        self.virsh("start")
        self.follow(self.host)

    def halt(self):
        self.virsh("destroy")

    def _connect(self, connection):
        """One allocator serves all processes, since their RAM may still have the old rings."""
        if self._qtest:
            self._qtest.close()
            self._qtest.__init__(connection)
        else:
            self._qtest = Qtest(connection)
            self._memory = QtestMemory(self._qtest, _MEMORY_MIB * MIB, False)

    def follow(self, host):
        """The guest has a new process, which is the last to have connected."""
        self.host = host
        with contextlib.suppress(BlockingIOError):
            while True:
                self._connect(self._listener.accept()[0])
        bus = PciBus(self._qtest, self._memory)
        drivers = [Blk(ModernPci(function, True)).start() for function in bus.functions
                   if function.read(_DEVICE_ID, 2) in _VIRTIO_BLK_IDS]
        self.drivers = {driver.serial(): driver for driver in drivers}

    def work(self):
        """Write to both disks, and read back all that they have been given."""
        offset, data = self.next_mark()
        for driver in map(self.drivers.get, TARGETS):
            driver.write(offset // SECTOR, data)
            for at, mark in self.marks.items():
                assert driver.read(at // SECTOR, SECTOR) == mark

    def begin_write(self):
        """One that may have to wait on vda."""
        offset, data = self.next_mark()
        self.drivers["vdb"].write(offset // SECTOR, data)
        self._request = self.drivers["vda"].submit(T_OUT, offset // SECTOR, data)
        self._qtest.sync()

    def end_write(self):
        self._request.result()

    def capacity(self, target):
        return self.drivers[target].config("capacity") * SECTOR

    @contextlib.contextmanager
    def still(self):
        """Yields check(target, image), which holds for the disks as they are in the block."""
        for target in TARGETS:
            self.drivers[target].flush()
        check = self._mark_checker()
        yield lambda target, path: check(path)


class LinuxTenant(Tenant):
    """Has the same methods. `guest` is its ManagedGuest."""

    iops = 30  # or the load would leave the emulated host no time for anything else

    def __init__(self, host, initramfs, *devices):
        super().__init__(host)
        host.define(domain_xml("vm", *disks_xml(self.home, self.iops), *devices,
                               memory_mib=_MEMORY_MIB, ports=8,
                               boot=direct_boot(self.home, initramfs)))
        self.boot()
        self.timeout = self.guest.timeout

    def __exit__(self, *error):
        self.guest.__exit__(*error)

    def _start_loads(self):
        for disk in self._disks:
            disk.start_load(depth=1)

    def boot(self):
        self.guest = ManagedGuest(self.host)
        self._disks = [self.guest.disk(target) for target in TARGETS]
        self._start_loads()

    def halt(self):
        for disk in self._disks:
            disk.stop_load()
        self.guest.run("sync")
        self.guest.send("poweroff -f")
        wait_until(lambda: self.host.state("vm").startswith("shut off"), "its end", self.timeout)
        self.guest.let_go()

    def follow(self, host):
        self.host = host
        self.guest.follow(host)

    def begin_write(self):
        offset, data = self.next_mark()
        text = data.rstrip(b"\0").decode()
        self.guest.send(" && ".join(
            f"printf '{text}' | dd of=/dev/{target} bs={SECTOR} seek={offset // SECTOR} "
            "conv=sync,fsync status=none" for target in reversed(TARGETS)))

    def end_write(self):
        self.guest.finish()

    def work(self):
        self.begin_write()
        self.end_write()
        self._disks[0].wait_for_progress()  # still() notices a fault on the other

    def capacity(self, target):
        return int(self.guest.disk(target).attribute("size")) * SECTOR

    @contextlib.contextmanager
    def still(self):
        results = {disk.name: disk.stop_load() for disk in self._disks}
        check_marks = self._mark_checker()

        def check(target, path):
            copy = self.home / "checked"
            copy.write_bytes(check_marks(path))
            results[target].check_image(copy)
        yield check
        self._start_loads()
