# virsh's operations on disks, with what has to hold after each.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Each step takes a Tenant of lib.libvirt_disks, and leaves its guest running."""

import contextlib
import json
import os
import re
import signal
import socket

from lib.libvirt_disks import GRANULE, SIZE, TARGETS, UNTOUCHED
from lib.memory import MIB
from lib.process import wait_until
from lib.qcow2 import qemu_img
from lib.storage import new_image
from lib.wait import readable

SLOW = ("--bandwidth", 1, "--bytes")  # a job stays under way


# ---- Helpers ----

def snapshot(vm, *options, paths=None):
    """Of both disks. Returns the overlays."""
    paths = paths or [vm.new_path("qcow2") for _ in TARGETS]
    specs = [f"--diskspec={target},file={path}" for target, path in zip(TARGETS, paths)]
    vm.virsh("snapshot-create-as", *(options or ("--disk-only", "--no-metadata")), *specs)
    assert [vm.chain(target)[0] for target in TARGETS] == paths
    vm.work()
    return paths


def pivot(vm, target):
    vm.wait_for_job(target, ready=True)
    vm.work()
    vm.virsh("blockjob", target, "--pivot")
    vm.wait_for_job(target)
    vm.work()


def copy(vm, target, path, *options):
    vm.virsh("blockcopy", target, path, "--transient-job", "--format", path.suffix[1:], *options)
    return path


def begin_backup(vm, disk, since=None, checkpoint=None, server=None):
    """Of vda. `disk` is the content of its element."""
    files = [f"<domainbackup mode='{'pull' if server else 'push'}'>"
             + (f"<incremental>{since}</incremental>" if since else "")
             + (f"<server transport='unix' socket='{server}'/>" if server else "")
             + f"<disks><disk name='vda' type='file'>{disk}</disk></disks></domainbackup>"]
    if checkpoint:
        files.append(f"<domaincheckpoint><name>{checkpoint}</name>"
                     "<disks><disk name='vda'/></disks></domaincheckpoint>")
    vm.virsh("backup-begin", *map(vm.host.file, files))


def job_outcome(vm):
    """Wait for the end of a backup."""
    wait_until(lambda: "None" in vm.virsh("domjobinfo"), "the backup's end", vm.timeout)
    return vm.virsh("domjobinfo", "--completed", "--anystats")


def push(vm, base=None, **options):
    """Make a backup, and check it. An increment is put on `base`."""
    path = vm.new_path("qcow2")
    with vm.still() as check:
        begin_backup(vm, f"<target file='{path}'/>", **options)
    vm.work()
    assert "Completed" in job_outcome(vm)
    if base:
        qemu_img("rebase", "-u", "-F", "qcow2", "-b", base, path)
        runs = json.loads(qemu_img("map", "--output=json", path).stdout)
        assert all(run["start"] + run["length"] <= UNTOUCHED for run in runs if not run["depth"])
    check("vda", path)
    return path


def start_checkpoint(vm):
    vm.full_backup = push(vm, checkpoint="first")


def check_checkpoint(vm):
    """It has every write since, and not the whole disk."""
    push(vm, vm.full_backup, since="first")


# ---- Good days ----

def statistics(vm):
    vm.work()
    vm.check_disks()  # which flushes
    for target in TARGETS:
        counts = dict(re.findall(r"(\w+) (\d+)$", vm.virsh("domblkstat", target), re.MULTILINE))
        for key in ("rd_req", "wr_bytes", "rd_total_times", "wr_total_times", "flush_total_times"):
            assert int(counts[key]) > 0, key
        assert re.search(rf"Capacity: +{SIZE}\n", vm.virsh("domblkinfo", target))
    assert int(vm.stats()["vda"][0]["allocation"]) > MIB
    assert "No errors" in vm.virsh("domblkerror")


def thresholds(vm):
    with vm.host.start("virsh", "event", "vm", "block-threshold", "--loop") as events:
        vm.virsh("domblkthreshold", "vdb", SIZE)
        assert vm.stats()["vdb"][0]["threshold"] == str(SIZE)

        def both_heard():  # virsh does not say when it has begun to listen
            for target in TARGETS:
                vm.virsh("domblkthreshold", target, GRANULE)
            vm.work()
            return all(f"dev: {target}(" in events.stdout for target in TARGETS)
        wait_until(both_heard, "the events", vm.timeout)
        vm.host.signal(events, signal.SIGINT)
        events.wait()
    assert not any("threshold" in images[0] for images in vm.stats().values())


def limits(vm):
    for target in TARGETS:
        vm.virsh("blkdeviotune", target, "--total-iops-sec", 5000, "--total-iops-sec-max", 9000,
                 "--group-name", "both")
    vm.work()
    vm.virsh("blkdeviotune", "vda", "--total-iops-sec", 7000, "--group-name", "both")
    assert re.search(r"total_iops_sec *: 7000\n.*group_name *: both\n",
                     vm.virsh("blkdeviotune", "vdb"), re.DOTALL)
    for target in TARGETS:
        vm.virsh("blkdeviotune", target, "--total-iops-sec", 2 * vm.iops, "--total-iops-sec-max", 0)
    assert re.search(rf"total_iops_sec *: {2 * vm.iops}\n", vm.virsh("blkdeviotune", "vda"))


def resize(vm):
    for target in TARGETS:
        vm.virsh("blockresize", target, f"{2 * SIZE}B")
        wait_until(lambda: vm.capacity(target) == 2 * SIZE, "the new size", vm.timeout)
    assert "cannot shrink" in vm.refuses("blockresize", "vda", f"{SIZE}B")
    vm.check_disks()


def commits(vm):
    bases = [vm.chain(target)[0] for target in TARGETS]
    middles = snapshot(vm)
    reused = [vm.new_path("qcow2") for _ in TARGETS]
    for path, middle in zip(reused, middles):
        qemu_img("create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", middle, path, SIZE)
    snapshot(vm, "--disk-only", "--no-metadata", "--reuse-external", paths=reused)
    assert [(image["path"], image["capacity"]) for image in vm.stats("--backing")["vdb"]] == [
        (str(path), str(SIZE)) for path in (reused[1], middles[1], bases[1])]

    for target, middle, top, base in zip(TARGETS, middles, reused, bases):
        vm.virsh("blockcommit", target, "--top", middle)
        vm.wait_for_job(target)
        assert vm.chain(target) == [top, base]
    vm.virsh("blockcommit", "vda", "--active")
    vm.wait_for_job("vda", ready=True)
    vm.virsh("blockjob", "vda", "--abort")
    assert vm.chain("vda") == [reused[0], bases[0]]
    for target, base in zip(TARGETS, bases):
        vm.virsh("blockcommit", target, "--active")
        pivot(vm, target)
        assert vm.chain(target) == [base]
    vm.check_disks()


def copies(vm):
    bases = [vm.chain(target)[0] for target in TARGETS]
    snapshot(vm)
    fresh = copy(vm, "vda", vm.new_path("qcow2"), "--shallow")
    pivot(vm, "vda")
    assert vm.chain("vda") == [fresh, bases[0]]
    reused = vm.new_path("qcow2")
    qemu_img("create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", bases[0], reused, SIZE)
    copy(vm, "vda", reused, "--shallow", "--reuse-external")
    pivot(vm, "vda")
    assert vm.chain("vda") == [reused, bases[0]]
    for _ in range(2):  # the second has nothing to do
        vm.virsh("blockpull", "vda")
        vm.wait_for_job("vda")
        assert vm.chain("vda") == [reused]

    copy(vm, "vda", vm.new_path("qcow2"), *SLOW)
    vm.virsh("blockjob", "vda", "--abort")
    finished = copy(vm, "vda", vm.new_path("raw"), "--synchronous-writes")
    vm.wait_for_job("vda", ready=True)
    with vm.still() as check:
        vm.virsh("blockjob", "vda", "--abort")  # which is what --finish does
    check("vda", finished)
    assert vm.chain("vda") == [reused]

    flat = copy(vm, "vdb", vm.new_path("raw"))
    pivot(vm, "vdb")
    assert vm.chain("vdb") == [flat]
    vm.check_disks()


def pulled_backups(vm):
    server = vm.home / "backup.sock"
    uri = f"nbd+unix:///vda?socket={server}"
    marks = set(vm.marks)
    push(vm, vm.full_backup, since="first", checkpoint="second")
    vm.work()
    for since in (None, "second"):
        changed = set(vm.marks) - marks
        with vm.still() as check:
            begin_backup(vm, f"<scratch file='{vm.new_path('qcow2')}'/>", since, server=server)
        vm.work()
        path = vm.new_path("raw")
        qemu_img("convert", "-f", "raw", uri, path)
        check("vda", path)
        if since:
            runs = json.loads(vm.host("nbdinfo", "--json", "--map=qemu:dirty-bitmap:backup-vda",
                                      uri))
            dirty = {at for run in runs if run["type"]
                     for at in range(run["offset"], run["offset"] + run["length"], GRANULE)}
            assert {at for at in dirty if at >= MIB} == changed
        vm.virsh("domjobabort")
        job_outcome(vm)
    assert "size=" in vm.virsh("checkpoint-dumpxml", "second", "--size")

    snapshot(vm)  # so that the bitmap is in a backing file too
    vm.virsh("checkpoint-delete", "second")
    assert "second" not in json.dumps(vm.host.qmp("vm", "query-named-block-nodes"))
    for target in TARGETS:
        vm.virsh("blockcommit", target, "--active")
        pivot(vm, target)


def virtnbdbackup(vm):
    """It wants no checkpoints but its own."""
    for checkpoint in vm.virsh("checkpoint-list", "--name").split():
        vm.virsh("checkpoint-delete", checkpoint)
    backups, restored = vm.home / "backups", vm.home / "restored"
    common = ["--uri", vm.host.uri.replace("+unix", ""), "--noprogress"]  # or it wants a password
    for level in ("full", "inc"):
        vm.work()
        with vm.still() as check:
            vm.host("virtnbdbackup", *common, "-d", "vm", "-l", level, "-o", backups, "-i", "vda")
        job_outcome(vm)
    assert next(backups.glob("vda.inc.*.data")).stat().st_size < 2 * MIB
    vm.host("env", f"HOME={vm.home}", "virtnbdrestore", *common, "-i", backups, "-o", restored)
    check("vda", next(restored.glob("*.qcow2")))


def saves(vm):
    snapshot(vm)
    vm.virsh("managedsave")
    vm.virsh("start")
    vm.follow(vm.host)
    vm.work()

    old, new, saved = vm.chain("vda")[0], vm.new_path("qcow2"), vm.new_path("saved")
    vm.virsh("save", saved)
    old.rename(new)
    xml = vm.host.virsh("save-image-dumpxml", saved).replace(str(old), str(new))
    vm.host.virsh("restore", saved, "--xml", vm.host.file(xml))
    vm.host.virsh("define", vm.host.file(xml))
    vm.follow(vm.host)
    vm.work()


def restart(vm):
    """The disks have overlays. As under AppArmor, their bases are writable only for a commit."""
    bases = [vm.chain(target)[-1] for target in TARGETS]
    vm.halt()
    for base in bases:
        base.chmod(0o444)
    vm.boot()
    for target, base in zip(TARGETS, bases):
        assert "Permission denied" in vm.refuses("blockcommit", target, "--active")
        base.chmod(0o644)
        vm.virsh("blockcommit", target, "--active")
        pivot(vm, target)
        assert vm.chain(target) == [base]
    assert not [name for path in vm.home.glob("*.qcow2") for name in os.listxattr(path)
                if "virtlane" in name]


def memory_snapshot(vm, name):
    """Returns the marks of that moment."""
    marks = dict(vm.marks)
    snapshot(vm, name, f"--memspec={vm.new_path('memory')}")
    return marks


def memory_snapshots(vm):
    """libvirt 9.0 can neither delete an external snapshot nor revert to one."""
    if vm.host.virsh("--version").startswith("9."):
        memory_snapshot(vm, "only")
        vm.virsh("snapshot-delete", "only", "--metadata")
        return
    depth = len(vm.chain("vda"))
    memory_snapshot(vm, "older")
    memory_snapshot(vm, "old")
    marks = memory_snapshot(vm, "new")
    vm.virsh("snapshot-delete", "old")
    vm.virsh("snapshot-delete", "older")
    assert len(vm.chain("vda")) == depth + 1
    vm.work()
    vm.virsh("snapshot-revert", "new")
    vm.marks = marks
    vm.follow(vm.host)
    vm.work()
    vm.virsh("snapshot-delete", "new")
    assert len(vm.chain("vda")) == depth
    vm.check_disks()


def revert_after_a_merged_checkpoint(vm):
    """The deletion commits into an image without bitmaps, and libvirt then gives that one."""
    memory_snapshot(vm, "old")
    start_checkpoint(vm)
    marks = memory_snapshot(vm, "new")
    vm.virsh("snapshot-delete", "old")
    vm.work()
    vm.virsh("snapshot-revert", "new")
    vm.marks = marks
    vm.follow(vm.host)
    vm.work()
    vm.virsh("snapshot-delete", "new")
    vm.check_disks()


def libvirtd_restarts(vm):
    """Leaves each disk in one image, of the format that it began with."""
    paths = [copy(vm, "vda", vm.new_path("qcow2"), *SLOW), copy(vm, "vdb", vm.new_path("raw"))]
    vm.host.stop_libvirtd()
    vm.work()
    vm.host.start_libvirtd()
    vm.virsh("blockjob", "vda", "--bandwidth", 0)
    for target, path in zip(TARGETS, paths):
        pivot(vm, target)
        assert vm.chain(target) == [path]


# ---- Migrations ----

def with_new_disks(vm, shallow):
    """Options of migrate for empty images. With `shallow` they share the backing files."""
    text = vm.virsh("dumpxml", "--migratable")
    for target in TARGETS:
        old, *below = vm.chain(target)
        new = vm.new_path(old.suffix[1:])
        backing = ["-u", "-F", below[0].suffix[1:], "-b", below[0]] if shallow else []
        qemu_img("create", "-f", old.suffix[1:], *backing, new, SIZE)
        text = text.replace(str(old), str(new))
    text = re.sub(r"<backingStore type.*?</backingStore>\s*(?=<target)", "", text, flags=re.DOTALL)
    return "--copy-storage-inc" if shallow else "--copy-storage-all", "--xml", vm.host.file(text)


def migrate(vm, destination, *options):
    """libvirt leaves the definitions of checkpoints to its user."""
    checkpoint = vm.host.file(vm.virsh("checkpoint-dumpxml", "first", "--no-domain"))
    vm.host.virsh(*vm.host.migration("vm", destination, *options))
    vm.follow(destination)
    vm.virsh("checkpoint-create", checkpoint, "--redefine", "--redefine-validate")
    vm.work()
    check_checkpoint(vm)


def migrations(vm, other):
    first = vm.host
    migrate(vm, other)
    snapshot(vm)
    migrate(vm, first, *with_new_disks(vm, shallow=True))
    assert len(vm.chain("vda")) > 1
    migrate(vm, other, *with_new_disks(vm, shallow=False))
    assert len(vm.chain("vda")) == 1
    vm.check_disks()


def cancelled_migration(vm, other):
    """Each host has its own /var, so the stream goes to a socket that never answers."""
    stream = "/var/tmp/stream"
    with socket.create_server(str(vm.host.path(stream)), family=socket.AF_UNIX) as silent:
        vm.host.path(stream).chmod(0o777)
        with vm.host.start("virsh", "migrate", "--live", "--unsafe", "vm", other.uri,
                           *with_new_disks(vm, shallow=False), "--migrateuri", f"unix://{stream}",
                           "--disks-uri", f"unix://{vm.home}/disks.sock") as migration:
            migration.wait_until(lambda: readable([silent], 0), "the mirrors", vm.timeout)
            vm.work()
            vm.virsh("domjobabort")
            assert migration.wait(vm.timeout) == 1
    vm.work()


def failed_migrations(vm, other, small):
    chains = [vm.chain(target) for target in TARGETS]
    cancelled_migration(vm, other)
    *options, xml = with_new_disks(vm, shallow=False)
    target = new_image(small.seen_from(other) / "vdb.raw", SIZE)
    text = re.sub(r"[^']*\.raw(?=')", str(small.path / target.name), xml.read_text())
    with small.full(other):
        error = vm.host.refuses(*vm.host.migration("vm", other, *options, vm.host.file(text)))
    assert "No space left" in error
    assert vm.host.state("vm").startswith("running") and "vm" not in other.virsh("list")
    assert [vm.chain(target) for target in TARGETS] == chains
    vm.work()


# ---- Bad days ----

class SmallDirectory:
    """A file system of its own on each host, which has to be there before the guest starts."""

    def __init__(self, *hosts):
        self.path = hosts[0].home / "small"
        self.path.mkdir()
        for host in hosts:
            host("mount", "-t", "tmpfs", "-o", "size=24m", "small", self.path)

    def seen_from(self, host):
        return host.path(self.path)

    @contextlib.contextmanager
    def full(self, host, room=0):
        ballast = self.seen_from(host) / "ballast"
        with ballast.open("wb", buffering=0) as file:
            with contextlib.suppress(OSError):
                while file.write(bytes(MIB)):
                    pass
            file.truncate(file.tell() - room)
        yield
        ballast.unlink()


def full_targets(vm, small):
    chain = vm.chain("vda")
    with small.full(vm.host):
        assert "No space left" in vm.refuses(
            "snapshot-create-as", "--disk-only", "--no-metadata",
            f"--diskspec=vda,file={vm.new_path('qcow2')}", f"--diskspec=vdb,file={small.path}/top")
    with small.full(vm.host, room=MIB // 2):
        begin_backup(vm, f"<target file='{small.path}/backup'/>", checkpoint="failed")
        assert re.search("Failed.*No space left", job_outcome(vm), re.DOTALL)
    vm.virsh("checkpoint-delete", "failed")
    with small.full(vm.host, room=MIB // 2):
        copy(vm, "vda", small.path / "copy.qcow2")
        vm.wait_for_job("vda")
    assert vm.chain("vda") == chain and vm.disk("vda").find("mirror") is None
    vm.work()


def full_overlay(vm, small):
    snapshot(vm, paths=[small.path / "overlay.qcow2", vm.new_path("qcow2")])
    with small.full(vm.host):
        vm.begin_write()
        wait_until(lambda: vm.host.state("vm") == "paused (I/O error)", "the pause", vm.timeout)
        assert "vda: no space" in vm.virsh("domblkerror")
    vm.virsh("resume")
    vm.end_write()
    for target in TARGETS:
        vm.virsh("blockcommit", target, "--active")
        pivot(vm, target)


def what_is_lacking(vm):
    snapshot(vm)  # libvirt itself refuses an internal one of a raw disk
    assert "buf-size" in vm.refuses("blockcopy", "vda", vm.new_path("qcow2"), "--transient-job",
                                    "--buf-size", MIB)
    assert re.search("savevm|snapshot-save", vm.refuses(
        "snapshot-create-as", *(f"--diskspec={target},snapshot=internal" for target in TARGETS)))
    assert vm.host.state("vm").startswith("running")
    vm.work()


def bad_days(vm, other, small):
    what_is_lacking(vm)
    libvirtd_restarts(vm)
    full_targets(vm, small)
    full_overlay(vm, small)
    failed_migrations(vm, other, small)
    check_checkpoint(vm)
