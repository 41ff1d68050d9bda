# What the packages of virtlane and QEMU put on a host of lib.libvirt_host.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Functions for its `prepare`."""

import re
import shutil
from pathlib import Path

from lib.guest.apt import HAS_BACKPORTS, unpacked
from lib.guest.firmware import OVMF_CODE, OVMF_VARS
from lib.process import ROOT

QEMU_EMULATOR = "/usr/bin/qemu-system-x86_64"

_MODULES = "usr/lib/x86_64-linux-gnu/libvirt"
_SETTINGS = {"bindir": "/usr/bin", "datadir": "/usr/share", "ovmf_code": OVMF_CODE,
             "ovmf_vars": OVMF_VARS}
# libvirt would probe again and again, if the probe found a KVM that the guests' user cannot open.
_WITHOUT_KVM = """#!/bin/sh
for word; do
    shift
    [ "$word" != none,accel=kvm:tcg ] || word=none,accel=tcg
    set -- "$@" "$word"
done
exec "$0-itself" "$@"
"""


def install_data(host, name, directory):
    """data/NAME.in, as the build configures it for the package."""
    text = (ROOT / f"data/{name}.in").read_text()
    host.put(f"{directory}/{name}", re.sub(r"@(\w+)@", lambda key: str(_SETTINGS[key[1]]), text))
    return f"{directory}/{name}"


def add_descriptor(host):
    install_data(host, "30-virtlane-ovmf.json", "/usr/share/qemu/firmware")


def add_qemu(host):
    shutil.copy(QEMU_EMULATOR, host.path(QEMU_EMULATOR + ("" if host.kvm else "-itself")))
    if not host.kvm:
        host.put(QEMU_EMULATOR, _WITHOUT_KVM)
        host.path(QEMU_EMULATOR).chmod(0o755)


def recent_storage_driver():
    """Its files for libvirt 11.3, or None where the installed libvirt is as new."""
    packages = ["libvirt-daemon-driver-storage"]
    return unpacked("recent-libvirt-storage", packages, recent=True) if HAS_BACKPORTS else None


def add_storage_driver(host, recent):
    """With no pool, and no backend but that for directories."""
    modules, root = host.path(f"/{_MODULES}"), recent_storage_driver() if recent else "/"
    shutil.rmtree(host.path("/etc/libvirt/storage"), ignore_errors=True)
    host.path("/var/lib/libvirt/boot").mkdir(parents=True, exist_ok=True)
    for backend in modules.glob("storage-backend/*"):
        backend.unlink()
    for name in ("connection-driver/libvirt_driver_storage.so",
                 "storage-backend/libvirt_storage_backend_fs.so"):
        shutil.copy(Path(root, _MODULES, name), modules / name)
