# Hosts on which libvirt runs virtlane as its emulator.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Each host is a set of namespaces, with throwaway overlays on /usr, /etc and /var. It has no
network but its loopback and a bridge, and reaches none of this machine's daemons.

    with libvirt_host(home, recent=True) as host:
        host.define(domain_xml("vm", disk_xml(home / "disk.qcow2", "vda")))
        host.virsh("start", "vm")
"""

import contextlib
import json
import os
import shutil
import signal
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lib.guest.apt import HAS_BACKPORTS, unpacked
from lib.guest.machine import GUEST_TIMEOUT, inside_emulated_host
from lib.process import VIRTLANE, Process, run

EMULATOR = "/usr/bin/virtlane"
BRIDGE = "br0"
USER, UID = "libvirt-qemu", 64055

_FIRST_PROCESS = Path(__file__).with_name("libvirt-host.sh")
_KVM = Path("/dev/kvm")
_RECENT_PACKAGES = ["libvirt0", "libvirt-clients", "libvirt-common", "libvirt-daemon",
                    "libvirt-daemon-common", "libvirt-daemon-driver-qemu",
                    "libvirt-daemon-driver-secret", "libvirt-daemon-log"]
_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8", "LIBVIRT_AUTOSTART": "0"}

_WITHOUT_KVM = """#!/bin/sh
for word; do
    shift
    case $word in
    tcg) word=qtest ;;
    none,accel=*) word=none,accel=qtest ;;
    esac
    set -- "$@" "$word"
done
exec /usr/bin/virtlane-itself "$@"
"""


def recent_libvirt():
    """The files of libvirt 11.3, or None where the installed one is as new."""
    name = f"recent-libvirt-{len(_RECENT_PACKAGES)}"  # a cache with fewer packages will not do
    return unpacked(name, _RECENT_PACKAGES, recent=True) if HAS_BACKPORTS else None


def _recent():
    skip = pytest.mark.skipif(not HAS_BACKPORTS, reason="this release has only its own libvirt")
    return pytest.param(True, id="recent", marks=skip)


both_libvirts = pytest.mark.parametrize("recent", [pytest.param(False, id="installed"), _recent()])


class LibvirtHost:
    """Call it to run a command there. `home` is the same directory here and there."""

    def __init__(self, pid, home, name, kvm, session):
        self.pid, self.home, self.name, self.kvm = pid, home, name, kvm
        self._own = home / name
        self._daemons = contextlib.ExitStack()
        self._libvirtd = None
        self._environment = dict(_ENVIRONMENT)
        self.session = session
        if session:
            self._logs = self._own / "user/.cache/libvirt/qemu/log"
            self._capabilities = self._own / "user/.cache/libvirt/qemu/cache/capabilities"
            self._socket = self._own / "user/libvirt/libvirt-sock"
            self._environment.update(HOME=self._own / "user", XDG_RUNTIME_DIR=self._own / "user")
        else:
            self._logs = self.path("/var/log/libvirt/qemu")
            self._capabilities = self.path("/var/cache/libvirt/qemu/capabilities")
            self._socket = self._own / "libvirt-sock"
        self.uri = f"qemu+unix:///{'session' if session else 'system'}?socket={self._socket}"
        self._environment["LIBVIRT_DEFAULT_URI"] = self.uri

    def path(self, name):
        """How the file `name` of that host is reached from here."""
        return Path(f"/proc/{self.pid}/root{name}")

    def put(self, name, text, mode="w"):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        with self.path(name).open(mode) as file:
            file.write(text)

    def _argv(self, command):
        user = [f"--setuid={UID}", f"--setgid={_kvm_group()}"] if self.session else []
        return ["--mount", "--uts", "--net", "--pid", f"--target={self.pid}", *user,
                f"--wdns={self.home}", *command]

    def run(self, *command, timeout=2 * GUEST_TIMEOUT, **options):
        return run(*self._argv(command), program="nsenter", timeout=timeout,
                   env=self._environment, **options)

    def __call__(self, *command, **options):
        return self.run(*command, **options).stdout

    def start(self, *command, **options):
        """A command that runs in the background, as a Process. Signal it with `signal()`."""
        return Process(*self._argv(command), program="nsenter", env=self._environment, **options)

    @staticmethod
    def signal(process, number):
        """nsenter waits for the command, and passes no signal on."""
        for child in _children(process.pid):
            os.kill(child, number)

    def virsh(self, *args):
        return self("virsh", *args)

    def refuses(self, *args):
        """A virsh command that has to fail. Returns its error."""
        error = self.run("virsh", *args, status=1).stderr
        # libvirt leaves the emulator's reason out if that has exited, but is not reaped yet.
        if "failed to connect to monitor socket" in error:
            error = self.run("virsh", *args, status=1).stderr
        return error

    def qmp(self, domain, command, /, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(self.virsh("qemu-monitor-command", domain, request))["return"]

    def file(self, text):
        """A new file in `home` with this text, for the commands that take XML."""
        path = self.home / f"{uuid.uuid4().hex[:8]}.xml"
        path.write_text(text)
        return path

    def define(self, xml):
        self.virsh("define", self.file(xml if self.kvm else xml.replace("'kvm'", "'qemu'", 1)))

    def dumpxml(self, domain, *options):
        return ElementTree.fromstring(self.virsh("dumpxml", domain, *options))

    def migration(self, domain, destination, *options):
        """The arguments of virsh. All hosts see `home`, but libvirt cannot know that."""
        address = [] if "--tunnelled" in options else ["--migrateuri", "tcp://127.0.0.1"]
        return ["migrate", "--live", "--unsafe", *options, domain, destination.uri, *address]

    def state(self, domain):
        """Such as "running (booted)"."""
        return self.virsh("domstate", "--reason", domain).strip()

    def log(self, domain):
        """libvirt's log of a domain, which has the command line and the emulator's messages."""
        return (self._logs / f"{domain}.log").read_text(errors="replace")

    def _start_daemon(self, program, socket, *options):
        daemon = self.start(program, f"--pid-file={socket}.pid", *options)
        self._daemons.callback(self._stop_daemon, daemon)
        daemon.wait_until(self.path(socket).exists, f"{program}'s socket", GUEST_TIMEOUT)
        return daemon

    def _stop_daemon(self, daemon):
        if daemon.running:
            self.signal(daemon, signal.SIGTERM)
        daemon.wait(GUEST_TIMEOUT)

    def start_libvirtd(self):
        self._libvirtd = self._start_daemon("libvirtd", self._socket)

    def stop_libvirtd(self):
        """Its guests run on."""
        self._stop_daemon(self._libvirtd)
        self._socket.unlink(missing_ok=True)

    def _install(self, qemu_conf):
        self.put("/etc/passwd", f"{USER}:x:{UID}:{_kvm_group()}::/var/lib/libvirt:/bin/false\n",
                 "a")
        self.put("/etc/group", f"{USER}:x:{UID}:\n", "a")
        self.put("/etc/hosts", f"127.0.0.1 {self.name}\n", "a")
        self.put("/etc/libvirt/libvirtd.conf",
                 f'host_uuid = "{uuid.uuid4()}"\nunix_sock_dir = "{self._own}"\n'
                 'auth_unix_rw = "none"\nauth_unix_ro = "none"\nkeepalive_interval = -1\n')
        settings = {"security_driver": "none", "cgroup_controllers": [], "max_core": 0,
                    "user": USER, "group": f"+{_kvm_group()}", **qemu_conf}
        self.put("/etc/libvirt/qemu.conf",
                 "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        self.path(EMULATOR).unlink(missing_ok=True)
        shutil.copy(VIRTLANE, self.path(EMULATOR if self.kvm else f"{EMULATOR}-itself"))
        if not self.kvm:
            self.put(EMULATOR, _WITHOUT_KVM)
            self.path(EMULATOR).chmod(0o755)
        if self.session:
            (self._own / "user").mkdir()
            os.chown(self._own / "user", UID, -1)

    def _pretend_tcg(self):
        """libvirt knows no qtest. It is told that there is TCG, for which the wrapper takes it."""
        self.run("virsh", "domcapabilities", "--emulatorbin", EMULATOR, status=None)
        self.stop_libvirtd()
        cached = [path for path in self._capabilities.iterdir()
                  if f"<emulator>{EMULATOR}<" in path.read_text()]
        assert cached, f"libvirt's probe has failed:\n{self._libvirtd.stderr}"
        cached[0].write_text(cached[0].read_text().replace("<flag ", "<flag name='tcg'/><flag ", 1))
        self.start_libvirtd()

    def _print_logs(self):
        for path in self._logs.glob("*.log"):
            print(f"{self.name}, {path.name}:\n{path.read_text(errors='replace')[-6000:]}")
        if self._libvirtd:
            print(f"{self.name}, libvirtd:\n{self._libvirtd.stderr[-4000:]}")


def _kvm_group():
    return (_KVM.stat().st_gid if _KVM.exists() else 0) or UID


def _children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _prepare_machine():
    if os.geteuid():
        pytest.skip("only root can make a host for libvirt's system daemon")
    if not all(shutil.which(name, path=_ENVIRONMENT["PATH"]) for name in ("libvirtd", "virsh")):
        pytest.skip("needs libvirt-daemon, libvirt-daemon-driver-qemu and libvirt-clients")
    Path("/run/libvirt").mkdir(exist_ok=True)
    if inside_emulated_host():
        run("-a", "overlay", "bridge", "vhost_net", program="modprobe")
        os.chown(_KVM, 0, UID)
        _KVM.chmod(0o660)


@contextlib.contextmanager
def libvirt_host(home, name="a", *, recent=False, kvm=True, session=False, beside=None, roots=(),
                 qemu_conf=None, prepare=None):
    """home:      a directory that anybody may write to, as the fixture `libvirt_home` is
    recent:    libvirt 11.3, in place of the installed one
    kvm:       False for guests with no CPU, on qtest, which any machine can run
    session:   the session daemon of a user, in place of the system's
    beside:    a host whose network this one shares, so that guests can migrate between them
    roots:     directories whose usr, etc and var are laid over this machine's
    qemu_conf: more settings for qemu.conf
    prepare:   called with the host, before its daemons start
    """
    _prepare_machine()
    layers = [*([recent_libvirt()] if recent else []), *roots]
    network = ["nsenter", "--net", f"--target={beside.pid}"] if beside else ["unshare", "--net"]
    (home / name).mkdir()
    with Process("--mount", "--uts", "--pid", "--kill-child", "--mount-proc", _FIRST_PROCESS,
                 home / name, BRIDGE, *layers, program="unshare",
                 prefix=network, env=_ENVIRONMENT) as first:
        first.wait_until(lambda: "ready" in first.stdout, "the host's mounts", GUEST_TIMEOUT)
        host = LibvirtHost(_children(first.pid)[0], home, name, kvm, session)
        try:
            with host._daemons:
                host._install(qemu_conf or {})
                if prepare:
                    prepare(host)
                logs = host._socket.parent if session else "/run/libvirt"
                host._start_daemon("virtlogd", f"{logs}/virtlogd-sock")
                host.start_libvirtd()
                if not kvm:
                    host._pretend_tcg()
                yield host
        except Exception:
            host._print_logs()
            raise
        finally:
            first.kill()
