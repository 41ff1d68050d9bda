# SPDX-License-Identifier: GPL-2.0-or-later
"""Decides which tests run, and where. Has the fixtures that several files share."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lib")

from lib.guest.plugin import plugin_for  # noqa: E402 (only later imports are rewritten)
from lib.sandbox import need_host  # noqa: E402
from lib.storage import SmallFs, new_image  # noqa: E402
from lib.system_host import build_package  # noqa: E402

GUEST_TESTS = Path(__file__).parent / "guest"
LIBVIRT_TESTS = Path(__file__).parent / "libvirt"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked 'full'")


def pytest_configure(config):
    config.pluginmanager.register(plugin_for(config))


@pytest.hookimpl(tryfirst=True)  # -m must see the markers that are added here
def pytest_collection_modifyitems(config, items):
    for item in items:
        if GUEST_TESTS in item.path.parents:
            item.add_marker("guest")
        if LIBVIRT_TESTS in item.path.parents:
            item.add_marker("libvirt")
            if item.get_closest_marker("kvm") or item.get_closest_marker("emulated_host"):
                item.add_marker("guest")
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [i for i in items if not i.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch):
    """Where the servers of a test keep their records."""
    path = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("VIRTLANE_STATE_DIR", str(path))
    return path


@pytest.fixture(autouse=True)
def syslog_socket(tmp_path_factory, monkeypatch):
    """Where the daemons of a test look for syslog, so that none writes to the host's."""
    path = tmp_path_factory.getbasetemp() / "syslog"
    monkeypatch.setenv("VIRTLANE_SYSLOG_SOCKET", str(path))
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def full_fs():
    """A file system with no space left, and a sparse `image` on it."""
    with SmallFs() as fs:
        fs.image = new_image(fs.path / "disk.raw")
        fs.fill()
        yield fs


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return build_package(tmp_path_factory.mktemp("package"))


@pytest.fixture
def libvirt_home():
    """For libvirt_host(): a short path, which the emulator's user can reach."""
    with tempfile.TemporaryDirectory(prefix="lv") as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture
def confined(state_dir, monkeypatch):
    """The options of a server that is "nobody", and has a directory of its own."""
    if os.geteuid():
        pytest.skip("only root can become another user")
    need_host("landlock")
    with tempfile.TemporaryDirectory() as name:
        state = Path(name, "server")
        state.mkdir()
        state.parent.chmod(0o755)
        shutil.chown(state, "nobody")
        monkeypatch.setenv("VIRTLANE_STATE_DIR", name)
        yield ["-run-with", f"user=nobody,state={state}"]
