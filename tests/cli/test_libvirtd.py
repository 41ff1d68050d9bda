# The audit against the real thing: virt-install writes a domain, libvirtd starts it on QEMU.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from lib.explain import explain, queues
from lib.process import Process, run

PATH = "/usr/sbin:/usr/bin"
PROGRAMS = ("libvirtd", "virsh", "virt-install", "qemu-system-x86_64")

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not all(shutil.which(name, path=PATH) for name in PROGRAMS),
                       reason="needs libvirt-daemon-driver-qemu, libvirt-clients and virtinst"),
]


class Session:
    """A libvirtd of our own, in a private home, and never as root."""

    def __init__(self, home):
        self.home = Path(home)
        self.popen = {"cwd": home, "env": {"HOME": home, "XDG_RUNTIME_DIR": home, "PATH": PATH,
                                           "LIBVIRT_DEFAULT_URI": "qemu:///session",
                                           "LIBVIRT_AUTOSTART": "0", "LANG": "C.UTF-8"}}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.popen.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        self("sh", "-c", "mkdir -p .config/libvirt && truncate -s 1M a b c && "
             "echo 'stdio_handler = \"file\"' >.config/libvirt/qemu.conf")

    def __call__(self, program, *args):
        return run(*args, program=program, timeout=120, **self.popen).stdout

    def qmp(self, command, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(self("virsh", "qemu-monitor-command", "vm", request))["return"]

    def queues(self):
        names = {"child<virtio-blk-pci>": "num-queues", "child<virtio-scsi-pci>": "num_queues"}
        return {child["name"]: self.qmp("qom-get", path=f"/machine/peripheral/{child['name']}",
                                        property=names[child["type"]])
                for child in self.qmp("qom-list", path="/machine/peripheral")
                if child["type"] in names}


@pytest.fixture(scope="module")
def session():
    with tempfile.TemporaryDirectory(prefix="lv") as home:
        session = Session(home)
        with Process(program="libvirtd", **session.popen) as daemon:
            daemon.wait_until((session.home / "libvirt/libvirt-sock").exists, "its socket")
            yield session


def listed(*hotpluggable):
    return "".join(f",vcpus.vcpu{i}.id={i},vcpus.vcpu{i}.enabled=yes,"
                   f"vcpus.vcpu{i}.hotpluggable={flag}" for i, flag in enumerate(hotpluggable))


@pytest.mark.parametrize("machine, vcpus, automatic", [
    ("q35", "4", 4),
    ("pc", "2,maxvcpus=6", 2),
    ("q35", "4" + listed("no", "yes", "yes", "yes"), 1),
    ("pc", "3" + listed("no", "no", "yes"), 2),
    ("q35", "70", 70),
])
def test_explain_predicts_what_qemu_reports(session, machine, vcpus, automatic):
    version = re.search(r"version (\d+\.\d+)", session("qemu-system-x86_64", "--version"))[1]
    home = session.home
    xml = session(
        "virt-install", "--print-xml", "--import", "--name", "vm", "--memory", "128",
        "--osinfo", "linux2020", "--virt-type", "qemu", "--machine", machine, "--vcpus", vcpus,
        "--network", "none", "--graphics", "none",
        "--disk", f"{home}/a,bus=virtio", "--disk", f"{home}/b,bus=virtio,driver.queues=3",
        "--disk", f"{home}/c,bus=scsi", "--controller", "scsi,model=virtio-scsi")
    (home / "new.xml").write_text(xml)
    session("virsh", "create", "--paused", "new.xml")
    try:
        actual = session.queues()
        (home / "running.xml").write_text(session("virsh", "dumpxml", "vm"))
    finally:
        session("virsh", "destroy", "vm")
    assert actual == {"virtio-disk0": automatic, "virtio-disk1": 3, "scsi0": automatic}
    inputs = [["-domain", home / "new.xml"], ["-domain", home / "running.xml"],
              ["-cmdline", home / ".cache/libvirt/qemu/log/vm.log"]]
    for given in inputs:
        assert queues(explain("--qemu", version, *given)) == actual
        assert explain("--qemu", version, "--diff", *inputs[-1], *given,
                       status=None)["differences"] == []
