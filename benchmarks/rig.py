# SPDX-License-Identifier: GPL-2.0-or-later
"""What the benchmarks share: starting servers, putting load on them, and their options."""

import argparse
import contextlib
import json
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MIB = 1 << 20
START_TIMEOUT = 10
BASE_FACTOR = 4  # under an overlay, so that few writes of a run meet a cluster that has been copied
CRYPTSETUP, PASSPHRASE = "/sbin/cryptsetup", "benchmark"

VIRTLANE, SCSI, QSD, SYSCALLS = "virtlane", "virtlane (SCSI)", "qemu-storage-daemon", "system calls"


class Failure(Exception):
    """Ends the script, with this message."""


@dataclass(frozen=True)
class Workload:
    name: str
    storage: str  # null, tmpfs, cached or direct
    pattern: str = "randread"
    block_size: str = "4k"
    queues: int = 4
    depth: int = 32
    scsi: bool = False
    packed: bool = False
    iothreads: int = 0  # 0: the pool. More than one share the load's CPU too.
    overlay: bool = False  # each run has a new qcow2 overlay on the image
    luks: bool = False  # the image is encrypted, as qemu-img does it
    idle_disks: int = 0  # further disks, each connected with as many queues

    @property
    def contenders(self) -> list[str]:
        plain_file = self.storage != "null" and not self.overlay and not self.luks
        return [VIRTLANE, *[SCSI] * self.scsi, QSD, *[SYSCALLS] * plain_file]


@dataclass(frozen=True)
class Sample:
    iops: float
    p50: float
    p99: float
    fairness: float
    cpu_percent: float
    cpu_per_request: float
    server_kib: int = 0  # its own memory, without the guest's
    server_fds: int = 0


Metric = Callable[[Sample], float]
Results = dict[Workload, dict[str, list[Sample]]]


def median(samples: list[Sample], metric: Metric) -> float:
    return statistics.median(map(metric, samples))


def in_turn(names: Iterable[str], round_number: int) -> list[str]:
    """Every other round goes backwards, so that a machine's drift hits all alike."""
    return list(names)[::-1 if round_number % 2 else 1]


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def count_fds(server: Path) -> int:
    """Only root can list those of a server that has a key."""
    return len(os.listdir(server / "fd")) if os.access(server / "fd", os.R_OK) else 0


def touch_memory(size: int) -> None:
    """A hypervisor may take free pages away, and getting them back costs more than any copy."""
    mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


class Rig:
    """The images, the programs, and the CPUs that they run on."""

    def __init__(self, args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.args = args
        self.stack = stack
        self.run_dir = self.directory(None)
        self.socket = self.run_dir / "disk.sock"
        self.images: dict[tuple[Path, int], Path] = {}
        cpus = sorted(os.sched_getaffinity(0))
        if not 0 < args.server_cpus < len(cpus):
            raise Failure(f"the load needs one CPU and the server {args.server_cpus} more, "
                          f"but there are {len(cpus)}")
        self.client_cpus = cpus[:1]
        self.server_cpus = cpus[-args.server_cpus:]

    def directory(self, parent: Path | None) -> Path:
        return Path(self.stack.enter_context(
            tempfile.TemporaryDirectory(prefix="virtlane-benchmark-", dir=parent)))

    def image(self, workload: Workload) -> Path:
        """A fully written image; for the workloads that want it so, in the page cache."""
        parent = Path("/dev/shm") if workload.storage == "tmpfs" else self.args.dir
        size = self.args.size * (BASE_FACTOR if workload.overlay else 1)
        if (parent, size) not in self.images:
            self.images[parent, size] = self.directory(parent) / "disk.raw"
            with open(self.images[parent, size], "wb") as new:
                chunk = os.urandom(MIB)
                for _ in range(size):
                    new.write(chunk)
                new.flush()
                os.fsync(new.fileno())
        if workload.storage == "cached":
            with open(self.images[parent, size], "rb") as image:
                while image.read(MIB):
                    pass
        return self.images[parent, size]

    def new_overlay(self, workload: Workload) -> Path:
        base = self.image(workload)
        overlay = base.with_name("overlay.qcow2")
        overlay.unlink(missing_ok=True)
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", base.name,
                        overlay], check=True)
        touch_memory(base.stat().st_size)
        return overlay

    def luks_node(self, workload: Workload) -> str:
        """The random bytes of an image serve as its cipher text."""
        path = self.image(workload).with_name("disk.luks")
        if not path.exists():
            shutil.copy(self.image(workload), path)
            subprocess.run([CRYPTSETUP, "luksFormat", "--batch-mode", "--type=luks1",
                            "--cipher=aes-xts-plain64", "--key-size=512", "--key-file=-",
                            "--pbkdf-force-iterations=1000", path],
                           input=PASSPHRASE.encode(), check=True)
        return f"luks,node-name=disk,key-secret=key,file.driver=file,file.filename={escaped(path)}"

    def server_command(self, workload: Workload, contender: str) -> list[str]:
        """virtlane gets no tuning at all, and the daemon the best that is known."""
        node = f"null-co,node-name=disk,size={self.args.size * MIB}"
        if workload.overlay:
            node = ("qcow2,node-name=disk,file.driver=file,"
                    f"file.filename={escaped(self.new_overlay(workload))}")
            node += ",cache.direct=on" * (workload.storage == "direct")
            node += ",file.aio=io_uring" * (contender == QSD)
        elif workload.luks:
            node = self.luks_node(workload) + ",file.aio=io_uring" * (contender == QSD)
        elif workload.storage != "null":
            node = f"file,node-name=disk,filename={escaped(self.image(workload))}"
            node += ",cache.direct=on" * (workload.storage == "direct")
            node += ",aio=io_uring" * (contender == QSD)
        kind = "vhost-user-scsi" if contender == SCSI else "vhost-user-blk"
        export = (f"{kind},id=export,node-name=disk,writable=on,"
                  f"addr.type=unix,addr.path={escaped(self.socket)}")
        program = [self.args.virtlane]
        if contender == QSD:
            program = [self.args.qsd, "--object", "iothread,id=thread,poll-max-ns=32768"]
            export += f",iothread=thread,num-queues={workload.queues}"
        program += ["--object", f"secret,id=key,data={PASSPHRASE}"] * workload.luks
        for number in range(workload.iothreads):
            program += ["--object", f"iothread,id=thread{number},poll-max-ns=100000"]
            export += f",iothread.{number}=thread{number}"
        for number in range(workload.idle_disks):
            program += ["--blockdev", f"null-co,node-name=idle{number}", "--export",
                        f"vhost-user-blk,id=idle{number},node-name=idle{number},addr.type=unix,"
                        f"addr.path={escaped(self.socket)}.{number}"]
        return [*program, "--blockdev", node, "--export", export,
                "--pidfile", str(self.run_dir / "ready")]

    @contextlib.contextmanager
    def serving(self, command: list[str], cpus: list[int]) -> Iterator[Path]:
        """Yields the server's directory in /proc."""
        ready = self.run_dir / "ready"
        for stale in (ready, self.socket):
            stale.unlink(missing_ok=True)
        with subprocess.Popen(pinned(cpus, command)) as server:
            try:
                deadline = time.monotonic() + START_TIMEOUT
                while not (ready.exists() and self.socket.exists()):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise Failure(f"this server did not start: {' '.join(command)}")
                    time.sleep(0.01)
                yield Path(f"/proc/{server.pid}")
            finally:
                server.kill()  # the image is scratch, so there is nothing to flush

    def load(self, workload: Workload, cpus: list[int], target: list[str]) -> Sample:
        command = [self.args.virtlane, "bench", "--json", "--overwrite", "--rw", workload.pattern,
                   "--bs", workload.block_size, "--queues", str(workload.queues),
                   "--depth", str(workload.depth), "--seconds", str(self.args.seconds), *target]
        done = subprocess.run(pinned(cpus, command), capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"{' '.join(command)} failed:\n{done.stderr}{done.stdout}")
        result = json.loads(done.stdout)
        latency, cpu = result["latency-us"], result["server-cpu"]
        return Sample(result["iops"], latency["p50"], latency["p99"], result["fairness"],
                      cpu["percent"], cpu["us-per-request"])

    def run(self, workload: Workload, contender: str) -> Sample:
        if contender == SYSCALLS:
            direct = ["--direct"] * (workload.storage == "direct")
            return self.load(workload, self.server_cpus,
                             ["--file", str(self.image(workload)), *direct])
        cpus = self.server_cpus + self.client_cpus * (workload.iothreads > 1)
        with (self.serving(self.server_command(workload, contender), cpus) as server,
              self.idling(workload, server)):
            fds = count_fds(server)
            options = ["--scsi"] * (contender == SCSI) + ["--packed"] * workload.packed
            sample = self.load(workload, self.client_cpus, [*options, str(self.socket)])
            kib = (server / "status").read_text().partition("RssAnon:")[2].split()[0]
            return replace(sample, server_kib=int(kib), server_fds=fds)

    @contextlib.contextmanager
    def idling(self, workload: Workload, server: Path) -> Iterator[None]:
        """Connect the idle disks, and wait until the server has each queue's kick and call."""
        wanted = count_fds(server) + workload.idle_disks * (2 * workload.queues + 1)
        with contextlib.ExitStack() as stack:
            for number in range(workload.idle_disks):
                stack.callback(stack.enter_context(subprocess.Popen(
                    [self.args.virtlane, "bench", "--rw=idle", "--seconds=3600", "--depth=1",
                     f"--queues={workload.queues}", f"{self.socket}.{number}"],
                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)).terminate)
            deadline = time.monotonic() + START_TIMEOUT
            while workload.idle_disks and count_fds(server) < wanted:
                if time.monotonic() > deadline:
                    raise Failure("the idle disks did not connect; is 'ulimit -Hn' too low?")
                time.sleep(0.05)
            yield

    def race(self, workload: Workload) -> dict[str, list[Sample]]:
        samples: dict[str, list[Sample]] = {name: [] for name in workload.contenders}
        for number in range(self.args.rounds):
            print(f"{workload.name}: round {number + 1} of {self.args.rounds}", file=sys.stderr)
            for contender in in_turn(workload.contenders, number):
                samples[contender].append(self.run(workload, contender))
        return samples


def pinned(cpus: list[int], command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]


def rig_parser(description: str | None, with_daemon: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="runs of each server (%(default)s)")
    add("--seconds", type=float, default=1.5, help="the length of a run (%(default)s)")
    add("--virtlane", default=str(ROOT / "build" / "virtlane"), help="(build/virtlane)")
    add("--server-cpus", type=int, default=1, help="how many CPUs a server gets (%(default)s)")
    add("--dir", type=Path, default=Path("/var/tmp"),
        help="where to create the image on storage (%(default)s)")
    add("--size", type=int, default=1024, help="the size of the images in MiB (%(default)s)")
    if with_daemon:
        add("--qsd", default=QSD, help="the daemon to compare with (%(default)s)")
    return parser


def parse_rig_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    if args.rounds < 1 or args.size < 1:
        parser.error("--rounds and --size must be at least 1")
    if not shutil.which(args.virtlane):
        parser.error(f"{args.virtlane} is missing: run ./configure && make")
    if "qsd" in args and not shutil.which(args.qsd):
        parser.error(f"{args.qsd} is missing: install qemu-system-common, or name it with --qsd")
    return args


def run_script(main: Callable[[], None]) -> None:
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"benchmarks/{Path(sys.argv[0]).name}: {error}")
