# SPDX-License-Identifier: GPL-2.0-or-later
"""-machine none, and what a manager asks there. tests/libvirt has libvirt's own probe."""

import re

import pytest

from lib.process import Process, refused, run
from lib.qmp import Qmp


@pytest.fixture
def qmp(tmp_path, state_dir):
    with (Process("-S", "-nodefaults", "-nographic", "-machine", "none,accel=qtest",
                  "-qmp", f"unix:{tmp_path / 'qmp'},server=on,wait=off") as process,
          Qmp(process.connect(tmp_path / "qmp")) as monitor):
        yield monitor
    assert not list(state_dir.iterdir())


def names(entries, key="name"):
    return {entry[key] for entry in entries}


def test_the_lists_are_those_of_the_help(qmp):
    devices = set(re.findall(r'name "(\S+)", bus (?!CCW)', run("-device", "help").stdout))
    objects = {line.split()[0] for line in run("-object", "help").stdout.splitlines()}
    types = names(qmp("qom-list-types"))
    assert devices | objects <= types
    assert not [name for name in types | names(qmp("query-machines")) if "ccw" in name]
    for name in devices | objects:
        for entry in qmp("qom-list-properties", typename=name):
            assert entry["name"] and entry["type"]
    assert "hugetlb" in names(qmp("qom-list-properties", typename="memory-backend-memfd"))
    assert "pflash0" in names(qmp("qom-list-properties", typename="generic-pc-machine"))
    assert qmp.error("qom-list-properties", typename="e1000").kind == "DeviceNotFound"

    assert {entry["alias"]: entry["name"] for entry in qmp("query-machines") if "alias" in entry} \
        == dict(re.findall(r"(\S+) +alias of (\S+)", run("-machine", "help").stdout))
    options = names(qmp("query-command-line-options"), "option")
    assert "sandbox" in options and not options & {"vnc", "spice", "readconfig"}
    assert "no option 'vnc'" in qmp.error("query-command-line-options", option="vnc").desc
    assert qmp("query-kvm")["enabled"] is False
    assert qmp("query-target") == {"arch": "x86_64"}
    assert qmp("qom-list", path="/machine/peripheral") == [{"name": "type", "type": "string"}]


@pytest.mark.parametrize("option", [["-smp", "2"], ["-device", "virtio-rng-pci"],
                                    ["-incoming", "defer"], ["-kernel", "vmlinuz"]])
def test_options_that_need_a_machine_are_refused(option):
    assert " ".join(option) in refused("-machine", "none,accel=qtest", *option)
