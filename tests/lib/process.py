# Run the program under test, and notice when it crashes.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Child processes of a test: every one is checked for crashes and sanitizer reports."""

import functools
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_NAMED = os.environ.get("VIRTLANE", str(ROOT / "build" / "virtlane"))
VIRTLANE = os.path.abspath(shutil.which(_NAMED) or _NAMED)

# Only a failing test waits this long, so it is sized for a sanitizer build on a busy machine.
TIMEOUT = 30.0

# Before 2.76 GLib has an allocator of its own, whose locks and blocks the sanitizers cannot see.
os.environ.setdefault("G_SLICE", "always-malloc")

# A shell ignores it for a background job, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: |-CRITICAL \*\*")
# Landlock can hide an idle worker from the leak checker, which then takes its memory for a leak.
_BLIND_LEAK_REPORT = re.compile(r"==\d+==Running thread \d+ was not suspended.*", re.DOTALL)


def wait_until(condition, what="the condition", timeout=TIMEOUT):
    """Poll until condition() is true and return its value; fail the test after the timeout."""
    deadline = time.monotonic() + timeout
    pause = 0.0005
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.02)


@functools.cache
def is_sanitized():
    return re.search(b"__[at]san_init", Path(VIRTLANE).read_bytes()) is not None


def capped(mib=512, cpu_seconds=20):
    """Options for run() or Process, with which a process that needs more is killed.

    RLIMIT_DATA leaves out shared memory and what is merely reserved. A sanitizer maps terabytes
    and is slow, so it gets no cap on memory and five times the CPU.
    """
    limits = {resource.RLIMIT_CPU: cpu_seconds * (5 if is_sanitized() else 1)}
    if not is_sanitized():
        limits[resource.RLIMIT_DATA] = mib << 20

    def apply():
        for kind, limit in limits.items():
            resource.setrlimit(kind, (limit, limit))
    return {"preexec_fn": apply}


def _argv(program, args):
    return [str(word) for word in (program or VIRTLANE, *args)]


def _check_health(argv, status, stderr, sent=()):
    command = " ".join(argv)
    assert not _REPORT.search(stderr), f"{command}\nreported a fault:\n{stderr}"
    assert status >= 0 or -status in sent, f"{command}\ndied of signal {-status}:\n{stderr}"


def run(*args, program=None, status=0, timeout=TIMEOUT, **popen):
    """Run virtlane (or program) to its end and return the CompletedProcess, with text output.

    The test fails on a crash, or on an exit status other than `status` (None takes any).
    """
    argv = _argv(program, args)
    if "input" not in popen:
        popen.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace",
                          timeout=timeout, check=False, **popen)
    _check_health(argv, done.returncode, done.stderr)
    assert status in (None, done.returncode), \
        f"{' '.join(argv)}\nexited with {done.returncode}, not {status}:\n{done.stderr}"
    return done


def refused(*args, **options):
    """Run a command line that has to end with exit status 1, and return its stderr."""
    return run(*args, status=1, **options).stderr


def _text(file):
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")


class Process:
    """A started virtlane (or program). Leaving the `with` block stops it and checks its health.

    `prefix` is a command that ends by executing it, as env and nsenter do.
    """

    def __init__(self, *args, program=None, prefix=(), **popen):
        self.argv = [*prefix, *_argv(program, args)]
        self._out = tempfile.TemporaryFile("a+b")
        self._err = tempfile.TemporaryFile("a+b")
        self._sent = set()
        popen = {"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err, **popen}
        # A leak fails the test by its report, unless that is a blind one.
        popen["env"] = {**popen.get("env", os.environ), "LSAN_OPTIONS": "exitcode=0"}
        self.popen = subprocess.Popen(self.argv, **popen)
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        if error_type is None:
            self.stop()
            return
        status = self.popen.poll()
        self.popen.kill()
        self.popen.wait()
        print(f"{' '.join(self.argv)}\nstatus {status}, stderr:\n{self.stderr}")

    def __del__(self):
        self._out.close()
        self._err.close()

    @property
    def stdout(self):
        """All that it has printed so far."""
        return _text(self._out)

    @property
    def stderr(self):
        """All that it has logged so far."""
        return _BLIND_LEAK_REPORT.sub("", _text(self._err))

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_until(self, condition, what="the condition", timeout=TIMEOUT):
        """Like the function wait_until, but fail at once if the process ends first."""
        def attempt():
            running = self.running
            value = condition()
            assert value or running, \
                f"exited with {self.popen.returncode} before {what}:\n{self.stderr}"
            return value
        return wait_until(attempt, what, timeout)

    def wait_for_log(self, pattern, timeout=TIMEOUT):
        """Wait until stderr matches the regular expression, and return the match."""
        return self.wait_until(lambda: re.search(pattern, self.stderr),
                               f"the log line {pattern!r}", timeout)

    def connect(self, path):
        """Return a connection to its Unix socket, as soon as it listens there."""
        def attempt():
            sock = socket.socket(socket.AF_UNIX)
            if sock.connect_ex(str(path)) == 0:
                sock.settimeout(TIMEOUT)
                return sock
            return sock.close()
        return self.wait_until(attempt, f"listening on {path}")

    def wait_for_socket(self, path):
        """Wait until it listens on the Unix socket, without using up a connection."""
        def listening():
            with open(f"/proc/{self.pid}/net/unix", errors="replace") as table:
                rows = (line.rstrip("\n").split(None, 7) for line in table)
                return any(row[3] == "00010000" and row[7:] == [str(path)] for row in rows)
        self.wait_until(lambda: self.running and listening(), f"listening on {path}")

    def fd_count(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def send_signal(self, number):
        self._sent.add(number)
        self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """Wait for its end, check its health and return the exit status."""
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()
            raise AssertionError(f"{' '.join(self.argv)}\ndid not exit:\n{self.stderr}") from None
        _check_health(self.argv, self.popen.returncode, self.stderr, self._sent)
        return self.popen.returncode

    def stop(self):
        """Send SIGTERM if it still runs, and return the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """kill -9, and wait until it is gone."""
        self.send_signal(signal.SIGKILL)
        self.wait()
