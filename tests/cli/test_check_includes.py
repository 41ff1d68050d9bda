# SPDX-License-Identifier: GPL-2.0-or-later
"""The linter of includes refuses each kind of fault, in a tree of two files."""

import subprocess

import pytest

from lib.process import ROOT


@pytest.mark.parametrize("source, spelling, header, complaint", [
    ("hw/block/a.c", '"block/b.h"', "include/block/b.h", ""),
    ("hw/virtio/a.c", '"block/b.h"', "include/block/b.h", "knows no disk"),
    ("block/qcow2/a.c", '"block/b.h"', "block/b.h", ""),
    ("hw/scsi/a-pci.c", '"hw/virtio/virtio-pci.h"', "include/hw/virtio/virtio-pci.h", ""),
    ("util/a.c", '"block/b.h"', "include/block/b.h", "block is not below util"),
    ("util/a.c", "<block/b.h>", "include/block/b.h", "block is not below util"),
    ("util/a.c", '"../tools/b.h"', "tools/b.h", "tools is not below util"),
    ("include/hw/core/a.h", '"hw/pci/b.h"', "include/hw/pci/b.h", "hw/pci is not below hw/core"),
    ("accel/a.c", '"export/b.h"', "include/export/b.h", "export is not below accel"),
    ("tools/a.c", '"tests/b.h"', "tests/b.h", "tests is not below tools"),
    ("export/a.c", '"hw/virtio/b.h"', "hw/virtio/b.h", "private to hw/virtio"),
    ("include/block/a.h", '"block/b.h"', "block/b.h", "private to block"),
    ("hw/scsi/a.c", '"hw/virtio/virtio-pci.h"', "include/hw/virtio/virtio-pci.h", "a binding"),
    ("ui/a.c", '"util/b.h"', "include/util/b.h", "has no place"),
])
def test_include(tmp_path, source, spelling, header, complaint):
    for name, text in (source, f"#include {spelling}\n"), (header, ""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([ROOT / "scripts/check-includes", source], cwd=tmp_path, text=True,
                          capture_output=True)
    assert done.returncode == bool(complaint) and complaint in done.stderr
