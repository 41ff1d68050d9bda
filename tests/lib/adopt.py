# Domains for "virtlane adopt".
# SPDX-License-Identifier: GPL-2.0-or-later
"""A bare domain for QEMU, with a line for each place where a test may add something."""

import re

from lib.libvirt_host import EMULATOR
from lib.libvirt_setup import QEMU_EMULATOR
from lib.process import run

_DOMAIN = """<domain type='kvm'>
  <name>{name}</name>
  <memory unit='MiB'>64</memory>
  {vcpu}
  <os{firmware}>
    <type arch='{arch}' machine='{machine}'>hvm</type>
    {os}
  </os>
  <features>{acpi}
    {features}
  </features>
  {top}
  <devices>
    <emulator>{emulator}</emulator>
    {devices}
  </devices>
</domain>
"""
_DEFAULTS = {"name": "vm", "vcpu": "<vcpu>2</vcpu>", "firmware": "", "arch": "x86_64", "os": "",
             "machine": "pc-q35-7.2", "acpi": "<acpi/>", "features": "", "top": "", "devices": "",
             "emulator": QEMU_EMULATOR}


def qemu_domain(**parts):
    return _DOMAIN.format(**_DEFAULTS | parts)


def line_of(part):
    """Where that part of qemu_domain() is."""
    return _DOMAIN[:_DOMAIN.index(f"{{{part}}}")].count("\n") + 1


def adopt(xml, status=0, **options):
    return run("adopt", "--emulator", EMULATOR, "-", input=xml, status=status, **options)


def obstacles(done):
    """The line, the element and the reason of each that a refusal lists."""
    assert (done.returncode, done.stdout) == (1, "")
    assert "'virtlane offload'" in done.stderr, done.stderr
    found = re.findall(r"^virtlane: standard input:(\d+): <(.*?)>: (.*)", done.stderr, re.MULTILINE)
    return [(int(line), name, reason) for line, name, reason in found]
