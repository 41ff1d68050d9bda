# The demo, and with it the old machine types' single queue in a real guest.
# SPDX-License-Identifier: GPL-2.0-or-later
"""scripts/demo is the first thing that a new user runs."""

import re

import pytest

import demo


@pytest.mark.kvm
def test_demo_shows_one_queue_then_four(capsys):
    demo.show()
    shown = capsys.readouterr().out
    print(shown)
    assert re.findall(r"^(\d+) queues? for 4 vCPUs", shown, re.MULTILINE) == ["1", "4"]
    old, *new = re.findall(r"^ +\d  (\d(?: \d)*)  ", shown, re.MULTILINE)
    assert (old, sorted(new)) == ("0 1 2 3", ["0", "1", "2", "3"])
