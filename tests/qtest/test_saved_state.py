# SPDX-License-Identifier: GPL-2.0-or-later
"""State that earlier releases saved still loads, and its guests' requests still complete."""

import base64
import json
import struct
import zlib
from pathlib import Path

import pytest

from lib.memory import MIB
from lib.migration import expect_completed, save
from lib.qtest import Machine
from lib.saved_state import RAM_MIB, machine_in

RECORDS = Path(__file__).with_name("saved-state")


def unpack(lines):
    return zlib.decompress(base64.b64decode("".join(lines)))


@pytest.mark.parametrize("path", sorted(RECORDS.iterdir()), ids=lambda path: path.stem)
def test_record_loads_and_runs(tmp_path, path):
    for record in json.loads(path.read_text()):
        (tmp_path / "state").write_bytes(unpack(record["stream"]))
        expected = unpack(record["ram-afterwards"])
        with machine_in(tmp_path, [*record["args"].split(), "-incoming", "file:state"]) as vm:
            expect_completed(vm)
            assert vm.memory.read(0, RAM_MIB * MIB) != expected
            vm.qmp("cont")
            vm.process.wait_until(lambda: vm.memory.read(0, RAM_MIB * MIB) == expected,
                                  "the completion of every request")
            assert {probe: vm.qtest.command(probe)
                    for probe in record["replies"]} == record["replies"]


def test_the_current_format_has_a_record(tmp_path):
    with Machine(ram_mib=RAM_MIB) as vm:
        version, = struct.unpack_from("<8xI", save(vm, tmp_path / "state"))
    assert (RECORDS / f"format-{version}.json").exists(), "see tests/record_state.py"
