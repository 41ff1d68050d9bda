# Ask "virtlane explain", and write the domains to ask it about.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Helpers for the tests of explain and of libvirt's XML."""

import json

from lib.process import run

NULL = ("-blockdev", "null-co,node-name=d0")
BLK = (*NULL, "-device", "virtio-blk-pci,drive=d0,id=disk")


def explain(*args, **options):
    """The parsed output of explain --json."""
    return json.loads(run("explain", "--json", *args, **options).stdout)


def queues(report):
    """{id: request queues}, in the report's order."""
    return {device["id"]: device["num-queues"] for device in report["devices"]}


def warnings(report):
    return [warning["kind"] for warning in report["warnings"]]


def disk(dev="vda", path="/absent/disk.raw", driver="", more="", bus="virtio", attributes=""):
    """A <disk> on one line."""
    return (f"<disk type='file' {attributes}><driver name='qemu' {driver}/><source file='{path}'/>"
            f"<target dev='{dev}' bus='{bus}'/>{more}</disk>")


def domain(*devices, vcpu="<vcpu>4</vcpu>", machine="pc-q35-7.2", more="",
           memory="<memory unit='MiB'>128</memory>", boot="<kernel>/absent/vmlinuz</kernel>"):
    """A domain whose devices are on the lines from FIRST_DEVICE_LINE on."""
    return "\n".join([
        "<domain type='kvm'>", "<name>test</name>", memory, vcpu + more,
        f"<os><type machine='{machine}'>hvm</type>{boot}</os>",
        "<devices>", *devices, "</devices>", "</domain>", ""])


FIRST_DEVICE_LINE = 7
QEMU_NAMESPACE = "xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'"


def override(alias="virtio-disk0", **properties):
    """A <qemu:override> of numbers and text. None removes a property."""
    lines = "".join(
        f"<qemu:property name='{name}' type='remove'/>" if value is None else
        f"<qemu:property name='{name}' type='{'string' if isinstance(value, str) else 'unsigned'}' "
        f"value='{value}'/>" for name, value in properties.items())
    return (f"<qemu:override {QEMU_NAMESPACE}><qemu:device alias='{alias}'>"
            f"<qemu:frontend>{lines}</qemu:frontend></qemu:device></qemu:override>")


def commandline(text):
    words = "".join(f"<qemu:arg value='{word}'/>" for word in text.split())
    return f"<qemu:commandline {QEMU_NAMESPACE}>{words}</qemu:commandline>"


def explain_domain(*devices, options=(), **settings):
    return explain("-domain", "-", *options, input=domain(*devices, **settings))
