# Verified load on storage that fails, while the disk is reset, resized, unplugged and so on.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A run is rounds: some requests, an event while they are in flight, and the check of each.

The seed fixes what is asked for; the order in which threads meet the faults is the scheduler's.
"""

import collections
import contextlib
import os
import shutil

import pytest

from lib.blk import SECTOR
from lib.faulty_storage import FaultyNbd
from lib.fronts import FAILED, QUEUES, RETRY
from lib.memory import KIB, MIB
from lib.process import VIRTLANE, run, wait_until
from lib.qcow2 import CHECK_LEAKS, Qcow2
from lib.qmp import QmpError

SIZE = 256 * KIB
ZEROES = bytes(SECTOR)
MACHINE_OPTIONS = ["-smp", str(QUEUES),
                   "-object", "throttle-group,id=limits,limits.iops-total=3000"]
_BATCH = 8
_OPS = {"read": 8, "write": 8, "zero": 1, "unmap": 2, "discard": 2, "flush": 2}
_MILD = {"error": 0.02, "short": 0.1, "slow": 0.1}
_WEATHERS = [{}, {"short": 0.3, "slow": 0.2}, _MILD, {"error": 0.25, "slow": 0.1},
             {"error": 0.02, "sync": 0.15, "slow": 0.1}]

# `qcow2` is the options for qemu-img create, or None for raw. `engine` "nbd" is the NBD client.
Stack = collections.namedtuple("Stack", "engine direct qcow2 backing throttle offset",
                               defaults=[False, None, False, False, 0])
STACKS = {
    "raw-io_uring": Stack("io_uring"),
    "raw-native": Stack("native", direct=True),
    "window-threads": Stack("threads", direct=True, offset=3 * SECTOR),
    "qcow2-io_uring": Stack("io_uring", qcow2="cluster_size=512"),
    "overlay-native": Stack("native", True, "cluster_size=16k,extended_l2=on", backing=True),
    "throttled-overlay-threads": Stack("threads", False, "cluster_size=4k", True, throttle=True),
    "nbd": Stack("nbd"),
    "qcow2-nbd": Stack("nbd", qcow2="cluster_size=4k"),
}


def _sectors(data):
    return [bytes(data[at:at + SECTOR]) for at in range(0, len(data), SECTOR)]


def _brief(value):
    return f"{value[:4].hex()}..{value[-4:].hex()}"


class Model:
    """For each sector, the values that it may have `now`, and `after_cut` of the power."""

    def __init__(self, data):
        self.now = [{value} for value in _sectors(data)]
        self.after_cut = [set(values) for values in self.now]

    def resize(self, count):
        for table in self.now, self.after_cut:
            table[count:] = [{ZEROES} for _ in range(count - len(table))]

    def may_change(self, first, values):
        for sector, value in enumerate(values, first):
            self.now[sector].add(value)
            self.after_cut[sector].add(value)

    def changed(self, first, values, stable):
        for sector, value in enumerate(values, first):
            self.now[sector] = {value}
            if stable:
                self.after_cut[sector] = {value}

    def flushed(self):
        self.after_cut = [set(values) for values in self.now]

    def check(self, first, data, cache_lost):
        table = self.after_cut if cache_lost else self.now
        for n, value in enumerate(_sectors(data), first):
            if value not in table[n]:
                pytest.fail(f"sector {n} is {_brief(value)}, not one of {[*map(_brief, table[n])]}")


Job = collections.namedtuple("Job", "op sector count values fua request")


class FaultRun:
    """One disk: the `stack` of nodes on `storage`, behind `front`. `tally` counts what happened.

    A `lasting` disk gets only faults that pass, and no power cut, so its nodes are never closed.
    """

    def __init__(self, front, storage, stack, directory, lasting=False):
        self.front, self.storage, self.stack = front, storage, stack
        self.qmp, self.rng = front.qmp, front.rng
        self.node = f"{front.id}-node"
        self.tally = collections.Counter()
        self.trace = collections.deque(maxlen=12)
        # What is held is tried again for ever, so its faults must pass too.
        self._weathers = _WEATHERS[:-1] if lasting or front.holds else _WEATHERS
        storage.is_direct = stack.direct
        self._lasting = lasting
        self._must_fail_flushes = self._committing = self._finishing = False
        self._create_images(directory)
        self.server = FaultyNbd(directory / f"{front.id}.nbd", storage, "image") \
            if stack.engine == "nbd" else None
        self._open()

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        self.storage.rates = {}
        if self._finishing:
            sizes = {name: len(file.content) for name, file in self.storage.files.items()}
            print(f"{self.front.id} has {len(self.model.now)} sectors in {sizes}, after:",
                  *self.trace, sep="\n  ")
        if not error_type:
            self._check_closed_image()
        if self.server:
            self.server.__exit__()

    # ---- Images and nodes ----

    def _create_images(self, directory):
        stack, data = self.stack, self.rng.randbytes(SIZE)
        image = bytes(stack.offset) + data
        if stack.qcow2:
            backing = ["-u", "-F", "raw", "-b", "base"] * stack.backing
            image = Qcow2(directory / "new.qcow2", "-o", stack.qcow2, *backing, size=str(SIZE)) \
                .path.read_bytes().ljust(2 * MIB * (stack.engine == "nbd"), b"\0")
            self.storage.add("base", data[:SIZE * 3 // 4])
            data = data[:SIZE * 3 // 4 * stack.backing].ljust(SIZE, b"\0")
        self.storage.add("image", image)
        self.model = Model(data)

    def _options(self):
        stack = self.stack
        if self.server:
            node = {"driver": "nbd", "server": {"type": "unix", "path": str(self.server.path)},
                    "reconnect-delay": 3600}
        else:
            node = {"driver": "file", "filename": str(self.storage.path / "image"),
                    "aio": stack.engine}
        node = {"driver": "qcow2", "file": node, "l2-cache-size": 1024,
                "allow-backing": str(self.storage.path)} if stack.qcow2 else \
            {"driver": "raw", "file": node, "offset": stack.offset}
        if stack.throttle:
            node = {"driver": "throttle", "throttle-group": "limits", "file": node,
                    "detect-zeroes": "unmap"}
        return {**node, "node-name": self.node, "discard": "unmap",
                "cache": {"direct": stack.direct}}

    def _open(self):
        self.qmp("blockdev-add", self._options())
        self._plug_vouching()
        self.front.start()
        self._look()

    def _plug_vouching(self):
        """After a cut in a commit or a resize, only the operator knows that nobody else wrote."""
        try:
            self.front.plug(self.node)
        except QmpError as error:
            assert "during a commit" in error.desc or "changed since" in error.desc
            self.qmp("blockdev-del", {"node-name": self.node})
            self._run(VIRTLANE, "disk", "trust", self.storage.path / "image")
            self.tally["trust"] += 1
            self.qmp("blockdev-add", self._options())
            self.front.plug(self.node)

    def _find_node(self, name, driver):
        return next((node for node in self.qmp("query-named-block-nodes", flat=True)
                     if (node["drv"], node["file"]) == (driver, str(self.storage.path / name))), {})

    def _look(self):
        """Learn whether the disk is on an overlay, and remove one that it is not on."""
        self.overlay = self._find_node("overlay", "qcow2").get("node-name")
        # If the image's marker could not be removed, the log says to keep the overlay.
        if not self.overlay and "image" not in self.storage.failed_syncs:
            self.storage.files.pop("overlay", None)

    def _close(self):
        self.front.unplug()
        if self._committing:
            self._end_commit("job-cancel")
        self._look()
        in_order = [self.node, self.overlay] if self.stack.throttle else [self.overlay, self.node]
        for node in filter(None, in_order):
            self.qmp("blockdev-del", {"node-name": node})

    def _run(self, *args, **options):
        program, *prefix = self.storage.prefix
        return run(*prefix, *args, program=program, **options)

    def _qemu_img(self, *args, **options):
        return self._run("qemu-img", *args, **options)

    def _check_qcow2(self, name):
        done = self._qemu_img("check", "-f", "qcow2", "-r", "leaks", self.storage.path / name,
                              status=None)
        assert done.returncode in (0, CHECK_LEAKS), done.stdout + done.stderr[-2000:]

    def _check_closed_image(self):
        """Without a power cut, and as QEMU reads it."""
        top = "overlay" if self.overlay else "image"
        is_qcow2 = bool(self.overlay or self.stack.qcow2)
        self._close()
        self.storage.wait_closed()
        if is_qcow2:
            self._check_qcow2(top)
            self._qemu_img("convert", "-f", "qcow2", "-O", "raw", self.storage.path / top,
                           self.storage.path / "copy")
        data = self.storage.files["copy" if is_qcow2 else top].content[self.stack.offset:]
        self.model.check(0, data[:len(self.model.now) * SECTOR], bool(self.storage.failed_syncs))

    def _recover_from_power_cut(self):
        self.storage.cut_power()
        self.storage.rates = {}
        self._close()
        if self.server:
            self.server.restart()
        self.storage.restore_power()
        self._must_fail_flushes = False
        shutil.rmtree(os.environ["VIRTLANE_STATE_DIR"], ignore_errors=True)  # it saw no cut
        # A machine's chain is known to its manager, who had not yet noted this round's change.
        overlaid = "overlay" in self.storage.files and bool(
            self.storage.files["image"].attributes if self.front.is_export else self._was_overlaid)
        for name in ["image"] * bool(self.stack.qcow2) + ["overlay"] * overlaid:
            self._check_qcow2(name)
        if overlaid and not self.front.is_export:
            self._qemu_img("commit", "-d", "-f", "qcow2", self.storage.path / "overlay")
        self._open()
        if self.overlay:
            # A resize that failed, or a write of a raw file's last block, may have grown the base.
            size = self._base["image"]["virtual-size"]
            if size > self.front.sectors() * SECTOR:
                self.qmp("block_resize", {"node-name": self.overlay, "size": size})
        count = self.front.sectors()
        assert count >= len(self.model.now)
        self.model.resize(count)
        reads = (self.front.submit("read", at, min(256, count - at)) for at in range(0, count, 256))
        data = b"".join(self.front.wait(read).outcome() for read in reads)
        self.model.check(0, data, cache_lost=True)
        self.model = Model(data)

    # ---- Events. Each returns True if the requests in flight need not complete. ----

    def _ask(self, command, arguments):
        """A command that may fail only for a fault."""
        try:
            self.qmp(command, arguments)
        except QmpError:
            if not self._excused():
                raise
            return False
        self.tally[command] += 1
        return True

    def _reset(self):
        self.front.reset()
        return True

    def _unplug(self):
        # After a failed sync, a failed snapshot or pivot cannot make its image writable again.
        if self.storage.crippled and (self._find_node("overlay", "qcow2") if self.overlay
                                      else self._base).get("ro"):
            return self._reset()
        self.front.unplug()
        self.front.plug(self.node)
        return True

    def _reconnect(self):
        if self.server and self.rng.random() < 0.5:
            # The client goes on only once all unflushed writes have been repeated without a fault.
            self.storage.rates = _MILD
            self.server.restart()
            self.front.wait(self.front.submit("flush"))
            self.tally["server restart"] += 1
        else:
            self.front.reconnect()

    def _resize(self):
        node = self.node if self.stack.throttle else self.overlay or self.node
        self._resized = self._ask("block_resize", {"node-name": node, "size": self._goal * SECTOR})

    def _snapshot(self):
        if self._committing:
            self._end_commit("job-complete")
        elif self.overlay:
            more = {"base-node": self._base["node-name"]} if self.stack.backing else {}
            self._committing = self._ask(
                "block-commit", {"device": self.overlay, "job-id": self.node, "auto-dismiss": False,
                                 **more})
        else:
            self._ask("blockdev-snapshot-sync",
                      {"node-name": self.node, "snapshot-file": str(self.storage.path / "overlay")})
        self._look()

    @property
    def _base(self):
        return self._find_node("image", "qcow2" if self.stack.qcow2 else "raw")

    def _end_commit(self, verb):
        def job(*statuses):
            return next((job for job in self.qmp("query-jobs")
                         if job["id"] == self.node and job["status"] in statuses), None)
        wait_until(lambda: job("ready", "concluded"), "the commit to be ready")
        with contextlib.suppress(QmpError):  # it may have failed
            self.qmp(verb, id=self.node)
        error = wait_until(lambda: job("concluded"), "the end of the commit").get("error")
        assert not error or verb == "job-cancel" or self.storage.errors > self._errors_at_commit \
            or self.storage.crippled, error
        self.tally["commit completed"] += not error
        self.qmp("job-dismiss", id=self.node)
        self._committing = False

    def _choose_event(self):
        events = {None: 6, "reset": 1, "unplug": 1, "reconnect": 1}
        if (self.stack.qcow2 or not self.server) and not self._committing:
            events["resize"] = 1
        if not self.server and not self.stack.offset:
            events["snapshot"] = 3
        return self.rng.choices(list(events), events.values())[0]

    def _choose_size(self):
        """qcow2 only grows, so its steps get small. A power cut could undo a shrinking."""
        now = len(self.model.now)
        if not (self.stack.qcow2 or self.overlay or self._cutting):
            return self.rng.randint(SIZE // SECTOR, 2 * SIZE // SECTOR)
        return now + (self.rng.randint(1, 100) if now * SECTOR < 2 * SIZE else 0)

    # ---- Requests ----

    def _submit(self, first, limit):
        rng = self.rng
        op = rng.choices(list(_OPS), _OPS.values())[0]
        sector = rng.randrange(first, limit)
        if rng.random() < 0.5:
            sector = max(first, sector - sector % 32)
        count = min(limit - sector, rng.choice([1, 8, 32, rng.randint(1, 64)]))
        if op == "flush":
            sector = count = 0
        size = count * SECTOR * (op != "read")
        data = rng.randbytes(size) if op == "write" and rng.random() < 0.9 else bytes(size)
        fua = op == "write" and self.front.has_fua and rng.random() < 0.1
        values = _sectors(data)
        self.model.may_change(sector, values)
        return Job(op, sector, count, values, fua, self.front.submit(op, sector, count, data, fua))

    def _excused(self):
        return self.storage.crippled or self.storage.errors > self._errors_before

    def _may_race_with_a_loss(self):
        """A copied cluster may be lost from the cache before the failed sync has returned."""
        return self.storage.failed_syncs != self._failed_syncs_before and \
            (self.stack.qcow2 or self.overlay or self._was_overlaid)

    def _judge(self, outcomes, interrupted):
        for job, outcome in outcomes:
            self.tally["failed" if outcome in (FAILED, RETRY) else job.op] += 1
            if outcome is FAILED:
                assert interrupted or (self._excused() and not self.front.holds), \
                    f"a {job.op} has failed for no reason"
        good = [(job, outcome) for job, outcome in outcomes if outcome not in (FAILED, RETRY)]
        if self._must_fail_flushes:
            assert not any(job.op == "flush" or job.fua for job, _ in good), \
                "a flush is reported as good after a failed sync"
            self.tally["flush after a failed sync"] += sum(job.op == "flush" for job, _ in outcomes)
        if not self._cutting and any(job.op == "flush" for job, _ in good):
            self.model.flushed()  # which does not cover this round's writes
        for job, outcome in good:
            if job.op == "read":
                assert len(outcome) == job.count * SECTOR
                if not self._may_race_with_a_loss():
                    self.model.check(job.sector, outcome, bool(self.storage.failed_syncs))
            elif job.op != "discard":
                self.model.changed(job.sector, job.values, job.fua and not self._cutting)

    # ---- Rounds ----

    def start_round(self):
        rng, storage = self.rng, self.storage
        self._errors_before, self._failed_syncs_before = storage.errors, set(storage.failed_syncs)
        if not self._committing:
            self._errors_at_commit = storage.errors
        self._cutting = not self._lasting and rng.random() < (0.25 if storage.crippled else 0.02)
        if self._cutting:
            storage.cut_power_after(rng.randrange(40))
        self._event, self._was_overlaid = self._choose_event(), self.overlay
        self._goal = self._choose_size() if self._event == "resize" else len(self.model.now)
        storage.rates = rng.choice(self._weathers)
        # Requests do not overlap, since their order is the device's choice.
        zone = min(self._goal, len(self.model.now)) // _BATCH
        self._jobs = [self._submit(n * zone, (n + 1) * zone) for n in range(_BATCH)]
        self.trace.append(f"{self._event}, {'cut, ' * self._cutting}{storage.rates}: "
                          + ", ".join(f"{j.op} {j.sector}+{j.count}" for j in self._jobs))

    def finish_round(self):
        self._finishing = True
        interrupted = self._event and getattr(self, f"_{self._event}")()
        self.tally[self._event or "quiet"] += 1
        self._judge([(job, self.front.wait(job.request).outcome()) for job in self._jobs
                     if not interrupted or job.request.done], interrupted)
        if interrupted:
            self.front.start()
        if self._event == "resize":
            assert self.front.sectors() == (self._goal if self._resized else len(self.model.now))
        if self._cutting:
            self.tally["power cut"] += 1
            self._recover_from_power_cut()
        elif self._event == "resize" and self._resized:
            self.model.resize(self._goal)
        # The NBD client writes again what a failed flush may have lost.
        self._must_fail_flushes |= not self.server and \
            ("overlay" if self.overlay else "image") in self.storage.failed_syncs
        self.qmp.events.clear()
        self._finishing = False
