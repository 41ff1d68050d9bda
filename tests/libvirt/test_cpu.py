# SPDX-License-Identifier: GPL-2.0-or-later
"""A domain's <cpu>, from the XML to the guest's /proc/cpuinfo."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lib.guest import Initramfs
from lib.guest.apt import HAS_BACKPORTS
from lib.libvirt_domain import ManagedGuest, direct_boot, domain_xml
from lib.libvirt_host import EMULATOR, both_libvirts, libvirt_host
from lib.process import run

MANUAL = Path(__file__).parents[2] / "docs/cpu.md"
V2 = {"ssse3", "sse4.1", "sse4.2", "popcnt"}
V3 = V2 | {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
V4 = V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
BEYOND_QEMU64 = {"x2apic", "hypervisor", "lahf_lm"}
# libvirt knows them, but passes them to no emulator, or only to one that lists them.
NEVER_PASSED = re.compile(r"cmt|mbm_.*|osxsave|ospke|avx10-\d+")


def level_xml(features, check="partial"):
    """The manual's example, cut down to these features."""
    [example] = re.findall(r"```xml\n(.*?)```", MANUAL.read_text(), re.S)
    cpu = ElementTree.fromstring(example)
    cpu.set("check", check)
    for feature in cpu.findall("feature"):
        if feature.get("name") in V4 - features:
            cpu.remove(feature)
    return ElementTree.tostring(cpu, encoding="unicode")


def required(host):
    return {feature.get("name") for feature in host.dumpxml("vm").findall("cpu/feature")
            if feature.get("policy") == "require"}


def cpu_option(host):
    return re.findall(r"^-cpu (\S+)", host.log("vm"), re.M)[-1]


def define(host, cpu, *devices, **options):
    host.run("virsh", "destroy", "vm", status=None)
    host.run("virsh", "undefine", "vm", status=None)
    host.define(domain_xml("vm", *devices, cpu=cpu, ports=2, **options))


def start(host, cpu, *devices, **options):
    define(host, cpu, *devices, **options)
    host.virsh("start", "vm")


@both_libvirts
def test_without_a_guest(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        start(host, "")
        assert cpu_option(host) == "qemu64" and required(host) == BEYOND_QEMU64
        host.virsh("managedsave", "vm")
        host.virsh("start", "vm")
        assert "svm=off" in cpu_option(host)

        start(host, level_xml(V4, "full"))
        assert required(host) == V4 | BEYOND_QEMU64

        start(host, "<cpu mode='host-model' check='none'/>")
        assert required(host) >= V4 | {"aes", "mds-no"}
        host.virsh("managedsave", "vm")
        host.virsh("start", "vm")

        start(host, "<cpu mode='custom'><model fallback='allow'>Westmere</model></cpu>")
        assert required(host) == V2 | BEYOND_QEMU64 | {"aes"}

        start(host, "<cpu mode='maximum' migratable='on'><cache level='3' mode='emulate'/>"
                    "<maxphysaddr mode='passthrough'/><feature policy='disable' name='avx'/></cpu>")
        assert not host.qmp("vm", "qom-get", path="/machine/unattached/device[1]", property="avx2")

        define(host, "<cpu mode='maximum'><feature policy='require' name='vmx'/></cpu>")
        assert "gives no guest vmx" in host.refuses("start", "vm")

        known = ElementTree.parse(host.path("/usr/share/libvirt/cpu_map/x86_features.xml"))
        names = [feature.get("name") for feature in known.getroot()]
        run("explain", "-cpu",
            ",-".join(["host", *(name for name in names if not NEVER_PASSED.fullmatch(name))]))


def cpuinfo(guest):
    """That of the last vCPU, less what is measured."""
    text = guest.run("grep -iv 'mhz\\|bogomips' /proc/cpuinfo | tail -n 26")
    return dict(re.findall(r"^(\S.*?)\s*: ?(.*)$", text, re.M))


def flags(guest):
    return {flag.replace("sse4_", "sse4.") for flag in cpuinfo(guest)["flags"].split()}


@pytest.mark.full
@pytest.mark.kvm(rich_cpu=True)
def test_real_guests(libvirt_home):
    boot = direct_boot(libvirt_home, Initramfs())
    with libvirt_host(libvirt_home, recent=HAS_BACKPORTS) as a, \
            libvirt_host(libvirt_home, "b", recent=HAS_BACKPORTS, beside=a) as b:
        # virt-install takes host-passthrough only if it can migrate.
        modes = ElementTree.fromstring(a.virsh("domcapabilities", "--emulatorbin", EMULATOR))
        assert "on" in [value.text for value in
                        modes.findall("cpu/mode[@name='host-passthrough']/enum/value")]
        define(a, "<cpu mode='maximum'><feature policy='require' name='ia64'/></cpu>")
        assert "lacks ia64" in a.refuses("start", "vm")

        define(a, level_xml(V3), boot=boot)
        with ManagedGuest(a) as guest:
            before = cpuinfo(guest)
            assert (before["cpu family"], before["model"], before["model name"]) == (
                "15", "107", "virtlane virtual CPU")
            assert before["address sizes"] == "39 bits physical, 48 bits virtual"
            assert V3 <= flags(guest) and "aes" not in flags(guest)
            assert guest.run("cat /sys/devices/system/cpu/cpu1/cache/index?/size").split() == [
                "32K", "32K", "512K", "16384K"]

            guest.virsh("migrate", "--live", b.uri, "tcp://127.0.0.1")
            guest.follow(b)
            assert cpuinfo(guest) == before and required(b) == V3 | BEYOND_QEMU64
            last = max(os.sched_getaffinity(0))
            guest.virsh("vcpupin", "1", last)
            thread = b.qmp("vm", "query-cpus-fast")[1]["thread-id"]
            status = b("cat", f"/proc/{thread}/status")
            assert "Name:\tCPU 1/KVM" in status and f"Cpus_allowed_list:\t{last}\n" in status
            assert re.search(r"vcpu\.1\.time=[1-9]", guest.virsh("domstats", "--vcpu"))

        for cpu, present, absent in [
                ("", {"cx16"}, {"ssse3"}),
                ("<cpu mode='host-model'/>", V3 | {"aes"}, {"svm"}),
                ("<cpu mode='host-passthrough'><feature policy='disable' name='avx'/></cpu>",
                 {"aes", "xsave"}, {"avx", "avx2"})]:
            define(a, cpu, boot=boot, vcpus=1)
            with ManagedGuest(a) as guest:
                assert present <= flags(guest) and not absent & flags(guest)
