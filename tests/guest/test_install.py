# What "make install" and the Debian package put on a host works without the checkout.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import os
import re
import shutil

import pytest

from lib.guest import QemuGuest
from lib.process import ROOT, Process, run
from lib.storage import new_image
from lib.system_host import BUILD_TIMEOUT

pytestmark = [pytest.mark.full,
              pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")]

JOBS = f"-j{len(os.sched_getaffinity(0))}"
INSTALLED = ["share/man/man1/virtlane.1", "share/man/man1/virtlane-offload.1",
             "share/man/man7/virtlane-properties.7", "share/bash-completion/completions/virtlane",
             "share/doc/virtlane/offload.md", "share/qemu/firmware/30-virtlane-ovmf.json",
             "share/virtlane/apparmor-rules", "libexec/virtlane-apparmor"]


@pytest.fixture
def clone(tmp_path):
    """Of the last commit: what is not committed is not tested."""
    run("clone", "-q", ROOT.as_uri(), tmp_path / "clone", program="git")
    return tmp_path / "clone"


def build(clone, program, *args, **env):
    run(*args, program=program, cwd=clone, timeout=BUILD_TIMEOUT, env={**os.environ, **env})


def check_installed(prefix, directory):
    for name in INSTALLED:
        assert list(prefix.glob(f"{name}*")), name
    image, socket = new_image(directory / "disk.raw"), directory / "disk.raw.sock"
    with Process("serve", image.name, program=prefix / "bin/virtlane", cwd=directory) as server:
        server.wait_for_socket(socket)
        with QemuGuest("-chardev", f"socket,id=disk,path={socket}",
                       "-device", "vhost-user-blk-pci,chardev=disk") as guest:
            guest.disk("vda").verify_queue_per_vcpu().check_image(image)
            guest.power_off()
        assert server.stop() == 0


def backend(prefix):
    return json.loads((prefix / "share/qemu/vhost-user/50-virtlane-blk.json").read_text())["binary"]


def test_make_install(clone, tmp_path):
    prefix = tmp_path / "prefix"
    build(clone, "./configure", f"--prefix={prefix}")
    build(clone, "make", JOBS, "install")
    shutil.rmtree(clone)
    check_installed(prefix, tmp_path)
    assert '"block"' in run("--print-capabilities", program=backend(prefix)).stdout
    verified = run("verify", prefix / "lib/systemd/system/virtlane@.service",
                   program="systemd-analyze",
                   env={**os.environ, "MANPATH": str(prefix / "share/man")})
    assert verified.stderr == ""


def test_debian_package(package, tmp_path):
    root = tmp_path / "root"
    run("-x", package, root, program="dpkg")
    check_installed(root / "usr", tmp_path)
    assert os.access(f"{root}{backend(root / 'usr')}", os.X_OK)
    unit, = root.rglob("virtlane@.service")
    assert re.search(r'^ExecStart="!/usr/bin/virtlane" ', unit.read_text(), re.MULTILINE)
    version = run("-f", package, "Version", program="dpkg-deb").stdout
    assert run("--version", program=root / "usr/bin/virtlane").stdout.endswith(f" {version}")
