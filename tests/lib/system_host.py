# A host with the real systemd, libvirt's system daemon and the installed package.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A container whose root is this machine's under a throwaway overlay. It has no network, and none
of this machine's devices."""

import contextlib
import os
import re
import shutil
import signal
import uuid
from pathlib import Path

import pytest

from lib.process import ROOT, Process, run, wait_until

BUILD_TIMEOUT = 1800
LANDLOCK = "landlock_create_ruleset landlock_add_rule landlock_restrict_self"
# A container can make no device, and has no cgroup controllers.
QEMU_CONF = """security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
max_core = 0
"""


def _cgroup2():
    return re.findall(r"^\S+ (\S+) cgroup2 rw", Path("/proc/mounts").read_text(), re.MULTILINE)


@contextlib.contextmanager
def own_cgroup():
    """Yields a shell command that enters a new cgroup. It needs a mount namespace of its own."""
    if os.geteuid() or not _cgroup2():
        pytest.skip("needs root and cgroup v2")
    cgroup = Path(_cgroup2()[0], f"virtlane-test-{uuid.uuid4().hex}")
    cgroup.mkdir()
    try:
        yield f"echo $$ >{cgroup}/cgroup.procs && mount --bind {cgroup.parent} /sys/fs/cgroup"
    finally:
        (cgroup / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)


def build_package(directory):
    """Of the last commit, unless VIRTLANE_PACKAGE names one."""
    if "VIRTLANE_PACKAGE" in os.environ:
        return Path(shutil.copy(os.environ["VIRTLANE_PACKAGE"], directory))
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    clone = directory / "clone"
    run("clone", "-q", ROOT.as_uri(), clone, program="git")
    # The unit tests have run already, on the build under test.
    run("--no-sign", program="dpkg-buildpackage", cwd=clone, timeout=BUILD_TIMEOUT,
        env={**os.environ, "DEB_BUILD_OPTIONS": "nocheck"})
    shutil.rmtree(clone)
    package, = directory.glob("virtlane_*.deb")
    return package


def fetch_libvirt(directory):
    """The packages of the system daemon. They are not installed here, where they would start it."""
    (directory / "partial").mkdir(parents=True)
    run("install", "--yes", "--download-only", "--no-install-recommends", "-o",
        f"Dir::Cache::archives={directory}", "libvirt-daemon-system", program="apt-get",
        timeout=BUILD_TIMEOUT)
    return sorted(directory.glob("*.deb"))


class SystemHost:
    """Call it to run a command there as root. `home` is the same directory here and there."""

    def __init__(self, pid, home):
        self.pid, self.home = pid, home

    def run(self, *command, **options):
        return run("--all", f"--target={self.pid}", f"--wdns={self.home}", *command,
                   program="nsenter", timeout=180, **options,
                   env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8",
                        "DEBIAN_FRONTEND": "noninteractive"})

    def __call__(self, *command):
        return self.run(*command).stdout

    def path(self, name):
        """How the file `name` of that host is reached from here."""
        return Path(f"/proc/{self.pid}/root{name}")

    def show(self, unit, name):
        return self("systemctl", "show", "--value", "--property", name, unit).strip()

    def log(self):
        return self("journalctl", "--no-pager", "--output=cat", "--unit=virtlane*")


def _first_process(nspawn):
    children = Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split()
    return next((int(pid) for pid in children
                 if Path(f"/proc/{pid}/root/run/systemd/private").exists()), None)


@contextlib.contextmanager
def system_host(home, name, packages, *mounts):
    """`packages` and `mounts` are paths here; the second as for systemd-nspawn's --bind."""
    if not shutil.which("systemd-nspawn"):
        pytest.skip("needs systemd-container")
    binds = [f"--bind={path}" for path in (home, *{path.parent for path in packages}, *mounts)]
    with own_cgroup() as enter, Process(
            "--mount", "sh", "-c",
            f'{enter} && mount -t tmpfs run /run && mkdir /run/root && mount --bind / /run/root && '
            'exec "$@"', "-", "systemd-nspawn", "--directory=/run/root", "--volatile=overlay",
            "--register=no", "--keep-unit", "--private-network", "--link-journal=no",
            "--console=passive", f"--machine={name}", f"--system-call-filter={LANDLOCK}", *binds,
            "--boot", "systemd.unit=basic.target", program="unshare") as nspawn:
        host = SystemHost(nspawn.wait_until(lambda: _first_process(nspawn), "systemd"), home)
        try:
            host.run("systemctl", "is-system-running", "--wait", status=None)
            host("rm", "-rf", "/usr/sbin/policy-rc.d", "/var/lib/virtlane")
            host("hostname", name)
            host("dpkg", "--force-unsafe-io", "--install", *packages)
            host.path("/etc/libvirt/qemu.conf").write_text(QEMU_CONF)
            host.path("/etc/libvirt/libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
            host("systemctl", "restart", "libvirtd")
            yield host
        finally:
            os.kill(host.pid, signal.SIGKILL)
            nspawn.wait()
