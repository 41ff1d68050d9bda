# SPDX-License-Identifier: GPL-2.0-or-later
"""The binary, its manual and the example agree on the tracepoints."""

import re

from lib.process import ROOT, VIRTLANE, run


def test_the_manual_lists_each_with_its_arguments():
    notes = run("-n", VIRTLANE, program="readelf").stdout
    built = {name: len(arguments.split()) for name, arguments in
             re.findall(r"Name: (\w+)\n.*\n\s*Arguments: (.*)", notes)}
    reference = (ROOT / "docs/tracing.md").read_text().partition("## The tracepoints")[2]
    listed = {name: len(re.sub(r"\(.*\)", "", arguments).split(",")) for name, arguments in
              re.findall(r"^\| `(\w+)` \| (.*) \|$", reference, re.MULTILINE)}
    assert built == listed
    used = set(re.findall(r"virtlane:(\w+)", (ROOT / "data/disk-time.bt").read_text()))
    assert used and used <= set(built)
