# SPDX-License-Identifier: GPL-2.0-or-later
"""Change tracking under the real systemd, as a user's manager with a cgroup of its own."""

import contextlib
import os
import shutil

import pytest

from lib.backup import Image, content, verified_load
from lib.process import VIRTLANE, Process, run, wait_until
from lib.storage import is_locked
from lib.system_host import own_cgroup

SYSTEMD = "/lib/systemd/systemd"


@contextlib.contextmanager
def user_manager(directory, service):
    """Yields a function that runs systemctl on the unit `service`."""
    if not shutil.which(SYSTEMD):
        pytest.skip("needs systemd")
    directory.mkdir(0o700)
    (directory / "default.target").write_text("[Unit]\n")
    (directory / "disk.service").write_text(f"[Unit]\nDefaultDependencies=no\n{service}")
    env = {**os.environ, "XDG_RUNTIME_DIR": str(directory), "SYSTEMD_UNIT_PATH": str(directory)}
    script = f"mount -t tmpfs run /run && mkdir -p /run/systemd/system && exec {SYSTEMD} --user"
    with own_cgroup() as enter, Process("--mount", "sh", "-c", f"{enter} && {script}",
                                        program="unshare", env=env) as manager:
        manager.wait_until((directory / "systemd/private").exists)
        try:
            yield lambda *verb: run("--user", *verb, "disk.service", program="systemctl",
                                    env=env).stdout
        finally:
            manager.kill()


def test_increments_go_on_after_a_kill_and_an_upgrade(tmp_path):
    image, qmp, socket = Image(tmp_path), tmp_path / "qmp", tmp_path / "disk"

    def back_up():
        wait_until(lambda: run("top", "--prometheus", qmp, status=None).returncode == 0)
        done = run("backup", "--qmp", qmp, "--to", tmp_path / "store")
        return done.stdout.strip(), "full copy" in done.stderr

    with user_manager(tmp_path / "systemd", f"""[Service]
Type=notify
ExecStart={VIRTLANE} serve --standby --socket {socket} --qmp {qmp} {image.path}
Restart=on-failure
FileDescriptorStoreMax=4096
""") as systemctl:
        systemctl("start")
        wait_until(socket.exists)
        with verified_load(socket):
            wait_until(lambda: is_locked(image.path))
            assert back_up()[1]
            for verb in ["kill", "--signal=KILL"], ["restart"], ["kill", "--signal=KILL"]:
                before = systemctl("show", "--property=MainPID")
                systemctl(*verb)
                wait_until(lambda: systemctl("show", "--property=MainPID")
                           not in (before, "MainPID=0\n"))
                assert not back_up()[1]
        wait_until(lambda: not is_locked(image.path))
        path, full = back_up()
        assert not full and content(path) == image.path.read_bytes()
        with Process("bench", "--rw=idle", "--seconds=3600", socket):
            wait_until(lambda: is_locked(image.path))
            systemctl("stop")
            wait_until(lambda: not is_locked(image.path))
