# AppArmor with libvirt's own profiles, on a host of lib.libvirt_host.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Profiles belong to the kernel and not to a namespace, so only the emulated host loads them."""

import contextlib
import shutil
from pathlib import Path

from lib.guest.apt import unpacked
from lib.guest.machine import inside_emulated_host
from lib.libvirt_host import libvirt_host
from lib.libvirt_setup import add_descriptor, install_data
from lib.process import run

SITE_FILE = "/etc/apparmor.d/local/abstractions/libvirt-qemu"

_SECURITY = Path("/sys/kernel/security")
_DAEMON_PROFILES = ["usr.sbin.libvirtd", "usr.lib.libvirt.virt-aa-helper"]


def apparmor_packages():
    """The roots with AppArmor, and with the profiles that the installed libvirt leaves out."""
    return [unpacked("apparmor", ["apparmor"]),
            unpacked("libvirt-system", ["libvirt-daemon-system"])]


def apparmor_roots(recent):
    apparmor, profiles = apparmor_packages()
    return [apparmor] if recent else [apparmor, profiles]


def add_rules(host):
    """Returns the script that makes them count."""
    install_data(host, "apparmor-rules", "/usr/share/virtlane")
    script = install_data(host, "virtlane-apparmor", "/usr/libexec")
    host.path(script).chmod(0o755)
    return script


def _load_profiles(host):
    add_descriptor(host)
    shutil.copy(next(apparmor_packages()[0].rglob("sbin/apparmor_parser")), host.path("/usr/sbin"))
    host.put(SITE_FILE, "")
    for name in _DAEMON_PROFILES:
        host.put(f"/etc/apparmor.d/local/{name}", "")
        host("apparmor_parser", "--replace", "--skip-cache", f"/etc/apparmor.d/{name}")


def denials():
    """Those since the last call, less virt-aa-helper's, which it gets with any emulator."""
    return [line for line in run("--read-clear", program="dmesg").stdout.splitlines()
            if 'apparmor="DENIED"' in line and 'profile="virt-aa-helper"' not in line]


@contextlib.contextmanager
def apparmor_host(home, recent):
    assert inside_emulated_host(), "mark the test emulated_host"
    run("-t", "securityfs", "-", _SECURITY, program="mount")
    Path("/proc/sys/kernel/printk_ratelimit").write_text("0")
    try:
        with libvirt_host(home, recent=recent, roots=apparmor_roots(recent), prepare=_load_profiles,
                          qemu_conf={"security_driver": "apparmor",
                                     "security_require_confined": 1}) as host:
            yield host
    except Exception:
        print(*denials(), sep="\n")
        raise
    finally:
        for line in (_SECURITY / "apparmor/profiles").read_text().splitlines():
            if "//" not in line:
                (_SECURITY / "apparmor/.remove").write_text(line.split()[0])
        run(_SECURITY, program="umount")
