# SPDX-License-Identifier: GPL-2.0-or-later
"""State that earlier releases saved still loads, and its guests' requests still complete."""

import base64
import json
import re
import struct
import zlib
from pathlib import Path

import pytest

from lib.memory import MIB
from lib.migration import DEVICE, NAMED, expect_completed, save, split_stream
from lib.process import ROOT
from lib.qtest import Machine
from lib.saved_state import RAM_MIB, machine_in

RECORDS = Path(__file__).with_name("saved-state")
# For each file and version that call state_since(), a section that some record has in that version.
# An entry looks like ("hw/x86/rtc.c", 2): "board/rtc".
WITNESSES = {}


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


def recorded_sections():
    """The name and the version of each device's section, in any record."""
    for path in RECORDS.iterdir():
        for record in json.loads(path.read_text()):
            for kind, data in split_stream(unpack(record["stream"])):
                if kind in (DEVICE, NAMED):
                    end = 4 + struct.unpack_from("<I", data)[0]
                    version = struct.unpack_from("<I", data, end)[0] if kind == NAMED else 1
                    yield data[4:end].decode(), version


def test_every_version_of_a_section_has_a_record():
    """The records have no vCPUs, so accel/ is left out."""
    versions = {(str(path.relative_to(ROOT)), int(version, 0))
                for path in (ROOT / "hw").rglob("*.[ch]")
                for version in re.findall(r"(?<!bool )state_since\(\s*[^,()]+,\s*(\w+),",
                                          path.read_text())}
    assert versions == WITNESSES.keys(), "add a record with tests/record_state.py, and a witness"
    wanted = {(name, version) for (_, version), name in WITNESSES.items()}
    assert wanted | {("board/rtc", 1)} <= set(recorded_sections())
