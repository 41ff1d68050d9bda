# SPDX-License-Identifier: GPL-2.0-or-later
"""-object rng-random and rng-builtin: when they open their file, and what they refuse."""

import os
from pathlib import Path

import pytest

from lib.explain import BLK, explain
from lib.process import refused
from lib.qtest import Machine


def open_files(process):
    return [os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]


@pytest.mark.parametrize("argument, words", [
    ("rng-random,id=r,filename=/absent", "No such file"),
    ("rng-random,id=r,filename=/", "is a directory"),
    ("rng-builtin,id=r,filename=/dev/urandom", "filename"),
    ("rng-random", "'id'"),
])
def test_a_bad_source_is_refused(argument, words):
    stderr = refused("-accel", "qtest", "-object", argument)
    assert words in stderr.removeprefix(f"virtlane: -object {argument}: ")


def test_explain_opens_nothing():
    assert explain("-object", "rng-random,id=r,filename=/absent", *BLK) == explain(*BLK)


def test_sources_come_and_go(tmp_path):
    source = tmp_path / "noise"
    os.mkfifo(source)  # it has no writer, and nothing waits for one
    with Machine("-object", f"rng-random,id=r,filename={source}") as vm:
        assert str(source) in open_files(vm.process)
        assert "already" in str(vm.qmp.error("object-add", {"qom-type": "rng-builtin", "id": "r"}))
        vm.qmp("object-del", id="r")
        assert str(source) not in open_files(vm.process)
        vm.qmp("object-add", {"qom-type": "rng-random", "id": "r"})
        assert "/dev/urandom" in open_files(vm.process)
