# Fetch the distribution's packages without installing them.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Packages come from `apt-get download`, and are unpacked into the cache."""

import contextlib
import platform
import re
import tempfile
from pathlib import Path

from lib.guest.cache import cached
from lib.process import run

DOWNLOAD_TIMEOUT = 900
CODENAME = platform.freedesktop_os_release()["VERSION_CODENAME"]
# Its own kernel lacks ublk and VDUSE, its QEMU is 7.2 and its libvirt 9.0.
HAS_BACKPORTS = CODENAME == "bookworm"


def _output(program, *args, **popen):
    return run(*args, program=program, timeout=DOWNLOAD_TIMEOUT, **popen).stdout


def mirror_of(codename):
    targets = _output("apt-get", "indextargets", "--no-release-info",
                      "--format", "$(RELEASE) $(REPO_URI)")
    found = re.search(rf"^{codename} (\S+)", targets, re.MULTILINE)
    assert found, f"apt has no source for {codename}, so there is nowhere to get packages"
    return found[1]


class _PrivateApt:
    """apt with one source and a state of its own: it needs no root, and changes nothing."""

    def __init__(self, state, mirror, suite):
        self._state = state
        (state / "lists" / "partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb [arch=amd64] {mirror} {suite} main\n")
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]
        _output("apt-get", *self._options, "update", "--error-on=any")

    def depends(self, package):
        return _output("apt-cache", *self._options, "depends", "--important", package)

    def unpack(self, packages, into):
        _output("apt-get", *self._options, "download", *packages, cwd=self._state)
        for deb in self._state.glob("*.deb"):
            _output("dpkg-deb", "-x", deb, into)


@contextlib.contextmanager
def private_apt(what, recent):
    suite = f"{CODENAME}-backports" if recent and HAS_BACKPORTS else CODENAME
    print(f"Fetching {what} from {suite} (once)", flush=True)
    with tempfile.TemporaryDirectory() as state:
        yield _PrivateApt(Path(state), mirror_of(CODENAME), suite)


def unpacked(name, packages, recent=False):
    """The cache's directory `name`, which has the files of these packages."""
    def fill(root):
        with private_apt(name, recent) as apt:
            apt.unpack(packages, root)
    return cached(name, fill)
