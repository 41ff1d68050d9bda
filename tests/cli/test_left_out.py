# SPDX-License-Identifier: GPL-2.0-or-later
"""What management tools ask for unasked, and a guest does without."""

import pytest

from lib.process import refused, run


@pytest.mark.parametrize("option", [
    "-usb", "-device qemu-xhci,p2=15,p3=15,id=usb,bus=pci.2", "-device nec-usb-xhci",
    '-device {"driver":"piix3-usb-uhci","addr":"0x1.0x2"}', "-device ich9-usb-uhci3,masterbus=u.0"])
def test_an_empty_usb_controller_gets_a_note(option):
    done = run("explain", "-smp", "1", *option.split())
    assert done.stdout == run("explain", "-smp", "1").stdout
    assert f"note: {option}: virtlane has no USB" in done.stderr


def test_a_usb_device_is_refused():
    assert "usb-tablet is a USB device" in refused("-device", "qemu-xhci", "-device", "usb-tablet")
