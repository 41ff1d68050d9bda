# SPDX-License-Identifier: GPL-2.0-or-later
"""What libvirt learns from its probe, and what it therefore refuses by itself."""

from xml.etree import ElementTree

from lib.libvirt_domain import domain_xml
from lib.libvirt_host import EMULATOR, both_libvirts, libvirt_host

REFUSED_AT_DEFINE = {
    "<video><model type='qxl'/></video>": "qxl",
    "<graphics type='spice'/><video><model type='none'/></video>": "spice",
    "<graphics type='vnc'/><video><model type='none'/></video>": "vnc",
    "<tpm model='tpm-crb'><backend type='emulator' version='2.0'/></tpm>": "TPM",
    "<controller type='scsi' model='lsilogic'/>": "LSI",
    "<input type='tablet' bus='virtio'/>": "tablet",
    "<sound model='ich9'/>": "ich9",
    "<vsock model='virtio'/>": "vsock",
    "<iommu model='intel'/>": "intel",
}


@both_libvirts
def test_libvirt_refuses_what_is_not_advertised(libvirt_home, recent):
    with libvirt_host(libvirt_home, recent=recent, kvm=False) as host:
        offered = ElementTree.fromstring(
            host.virsh("domcapabilities", "--emulatorbin", EMULATOR, "--machine", "q35"))
        assert offered.findtext("machine") == "pc-q35-virtlane-1.1"
        assert offered.findtext("arch") == "x86_64"
        assert offered.find("vcpu").get("max") == "255"

        for device, word in REFUSED_AT_DEFINE.items():
            xml = host.file(domain_xml("vm", device, cpu="").replace("'kvm'", "'qemu'"))
            assert word.lower() in host.refuses("define", xml).lower(), device
        assert "is not supported by emulator" in host.refuses(
            "domcapabilities", "--emulatorbin", EMULATOR, "--machine", "s390-ccw-virtio")

        for alias, name in ("pc", "pc-i440fx-virtlane-1.1"), ("pc-q35-5.1", "pc-q35-5.1"):
            host.define(domain_xml(alias, machine=alias, cpu=""))
            host.virsh("start", alias)
            assert host.dumpxml(alias).find("os/type").get("machine") == name
