# The verdicts of "virtlane adopt", against what the real libvirt and virtlane do.
# SPDX-License-Identifier: GPL-2.0-or-later
"""No case says what its verdict is, so each stays right when virtlane gains a feature. What adopt
passes has to start. What it lists has to be refused, unless the case says what would be missed."""

import shutil
import socket
from xml.etree import ElementTree

import pytest

from lib.adopt import adopt, line_of, obstacles, qemu_domain
from lib.guest.apt import HAS_BACKPORTS
from lib.guest.firmware import OVMF_CODE, OVMF_VARS
from lib.libvirt_host import BRIDGE, EMULATOR, both_libvirts, libvirt_host
from lib.libvirt_setup import add_descriptor
from lib.process import run
from lib.storage import new_image

PC = "pc-i440fx-7.2"
SCSI = "<controller type='scsi' model='virtio-scsi'/>"
SECURE_CODE = OVMF_CODE.with_name("OVMF_CODE_4M.secboot.fd")
NVRAM = f"<nvram template='{OVMF_VARS}'>@/vars</nvram>"
PCI = "<address type='pci' domain='0' bus='{}' slot='{}' function='0'/>"
PTY = "<serial type='pty'/>"


def each(part, *fragments, **common):
    """Keys of a case besides the domain's parts: `missed`, and `recent` if 9.0 lacks its XML."""
    return [{part: fragment, **common} for fragment in fragments]


def disk(more="", driver="", image="raw", bus="virtio", device="disk", target="", source=""):
    name = {"virtio": "vda", "ide": "hdd", "fdc": "fda"}.get(bus, "sda")
    return (f"<disk type='file' device='{device}'>"
            f"<driver name='qemu' type='{image.rpartition('.')[2]}' {driver}/>"
            f"<source file='@/{image}'>{source}</source>"
            f"<target dev='{name}' bus='{bus}' {target}/>{more}</disk>")


def nic(more="", model="virtio", kind="bridge"):
    source = f"<source bridge='{BRIDGE}'/>" if kind == "bridge" else ""
    return f"<interface type='{kind}'>{source}<model type='{model}'/>{more}</interface>"


def cpu(more="", attributes="mode='maximum'"):
    return f"<cpu {attributes}>{more}</cpu>"


def timer(attributes):
    return f"<clock offset='utc'><timer {attributes}/></clock>"


def sysinfo(block, *entries):
    fields = "".join(f"<entry name='{name}'>1.0</entry>" for name in entries)
    return f"<sysinfo type='smbios'><{block}>{fields}</{block}></sysinfo>"


def channel(kind, more=""):
    return f"<channel type='{kind}'>{more}<target type='virtio' name='org.test'/></channel>"


def second_vcpu(hotpluggable):
    return ("<vcpu>2</vcpu><vcpus><vcpu id='0' enabled='yes' hotpluggable='no'/>"
            f"<vcpu id='1' enabled='yes' hotpluggable='{hotpluggable}'/></vcpus>")


def firmware_feature(name, enabled):
    return f"<firmware><feature name='{name}' enabled='{enabled}'/></firmware>"


MACHINES = [
    *each("machine", "q35", "pc", "pc-q35-5.1", "pc-i440fx-2.7", "pc-q35-jammy", "ubuntu",
          "pc-i440fx-rhel7.6.0", "pc-q35-8.1+pve0", "pc-i440fx-2.5", "microvm", "isapc"),
    *each("arch", "i686", "aarch64"),
    *each("acpi", "", "<acpi/><apic/><pae/>"),
    *each("vcpu", "<vcpu>300</vcpu>", "<vcpu current='1'>2</vcpu>", second_vcpu("no")),
    *each("vcpu", second_vcpu("yes"), missed="that vCPU"),
    *each("firmware", " firmware='efi'", machine=PC),
    *each("firmware", " firmware='efi'"),
    *each("os", firmware_feature("secure-boot", "no"), firmware_feature("secure-boot", "yes"),
          firmware_feature("enrolled-keys", "no"), firmware=" firmware='efi'"),
    *each("os", f"<loader readonly='yes' type='pflash'>{OVMF_CODE}</loader>{NVRAM}",
          f"<loader readonly='yes' type='pflash'>{SECURE_CODE}</loader>{NVRAM}",
          "<loader type='rom'>/usr/share/seabios/bios.bin</loader>",
          "<boot dev='cdrom'/><boot dev='hd'/>", "<smbios mode='emulate'/>",
          f"<loader type='rom'>{OVMF_CODE}</loader><bootmenu enable='yes' timeout='10'/>"
          "<bios useserial='no' rebootTimeout='5'/>"),
    *each("os", "<bios useserial='yes'/>", devices=PTY),
    *each("os", "<boot dev='network'/>", missed="the boot from the network"),
    *each("top", sysinfo("system", "serial", "sku"), sysinfo("bios", "vendor"),
          sysinfo("bios", "release"), sysinfo("chassis", "asset"), sysinfo("baseBoard", "location"),
          "<sysinfo type='smbios'><oemStrings><entry>a,b</entry></oemStrings></sysinfo>",
          os="<smbios mode='sysinfo'/>"),
    *each("top", "<genid/>", "<title>t</title><description>d</description>",
          "<metadata><a:b xmlns:a='urn:a'><c/></a:b></metadata>",
          "<sysinfo type='fwcfg'><entry name='opt/a'>b</entry></sysinfo>",
          "<on_poweroff>restart</on_poweroff><on_reboot>restart</on_reboot>",
          "<on_reboot>destroy</on_reboot><on_crash>preserve</on_crash>",
          "<currentMemory unit='MiB'>32</currentMemory>", "<iothreads>2</iothreads>",
          "<iothreadids><iothread id='3' thread_pool_min='1' thread_pool_max='4'/></iothreadids>",
          "<defaultiothread thread_pool_max='4'/>",
          "<cputune><vcpusched vcpus='0' scheduler='batch'/></cputune>",
          "<pm><suspend-to-mem enabled='yes'/></pm>", "<pm><suspend-to-disk enabled='yes'/></pm>",
          "<clock offset='localtime'/>", "<clock offset='variable' adjustment='9' basis='utc'/>",
          timer("name='rtc' track='guest'"), timer("name='rtc' tickpolicy='catchup' track='wall'"),
          timer("name='pit' tickpolicy='discard'"), timer("name='kvmclock' present='no'"),
          timer("name='hypervclock' present='yes'"), timer("name='hpet' present='no'"),
          "<maxMemory slots='2' unit='GiB'>1</maxMemory>" +
          cpu("<numa><cell id='0' cpus='0-1' memory='65536'/></numa>")),
    *each("top", "<iothreadids><iothread id='1'><poll max='9' grow='2'/></iothread></iothreadids>",
          recent=True),
    *each("top", timer("name='hpet' present='yes'"), missed="the HPET"),
    *each("top", "<on_crash>coredump-destroy</on_crash>", missed="the dump"),
    *each("top", *(f"<memoryBacking>{inner}</memoryBacking>" for inner in (
        "<nosharepages/>", "<locked/>", "<source type='memfd'/><access mode='shared'/><discard/>",
        "<source type='file'/>", "<source type='file'/><discard/>", "<discard/>",
        "<allocation mode='immediate'/>", "<allocation mode='immediate' threads='2'/>"))),
    *each("top", "<numatune><memory mode='preferred' nodeset='0'/></numatune>"),
    *each("top", cpu(), cpu("", "mode='maximum' migratable='off'"), cpu("", "mode='host-model'"),
          cpu("<model>qemu64</model>", ""), cpu("<model>Nehalem</model>", "check='none'"),
          cpu("<model fallback='forbid'>Nehalem</model>", "check='none'"),
          cpu("<feature policy='disable' name='lahf_lm'/>"
              "<feature policy='disable' name='sse4.1'/>"),
          cpu("<topology sockets='1' dies='1' cores='1' threads='2'/>", ""),
          cpu("<cache level='3' mode='emulate'/>"), cpu("<cache mode='disable'/>"),
          cpu("<maxphysaddr mode='emulate' bits='39'/>"),
          cpu("<numa><cell id='0' cpus='0-1' memory='65536' memAccess='shared'/></numa>"),
          cpu("<numa><cell cpus='0' memory='32768'/><cell cpus='1' memory='32768'/></numa>")),
    *each("features", "<vmport state='off'/>", "<vmport state='on'/>", "<smm state='off'/>",
          "<smm/>", "<vmcoreinfo/>", "<ioapic driver='kvm'/>", "<ioapic driver='qemu'/>",
          "<pmu state='off'/>", "<apic eoi='on'/>", "<pvspinlock state='off'/>",
          "<hyperv><relaxed state='off'/></hyperv>",
          "<hyperv><relaxed state='on'/></hyperv>", "<kvm><hidden state='on'/></kvm>",
          "<kvm><poll-control state='on'/></kvm>", "<hap state='on'/>"),
    *each("features", "<ps2 state='off'/>", "<ps2 state='on'/>", "<async-teardown enabled='yes'/>",
          recent=True),
]

DISKS = [
    *each("devices", *(disk(driver=driver) for driver in (
        "cache='writethrough' io='threads' discard='unmap' detect_zeroes='unmap'", "io='io_uring'",
        "error_policy='enospace' rerror_policy='ignore'", "queues='3' queue_size='512'",
        "packed='on' event_idx='off' ioeventfd='off' page_per_vq='on'", "iommu='on'", "ats='on'",
        "copy_on_read='on'", "copy_on_read='off'"))),
    *each("devices", *(disk(more) for more in (
        "<serial>a b</serial><boot order='1'/><alias name='ua-a'/>", "<readonly/>", "<shareable/>",
        "<transient/>", "<acpi index='3'/>", "<geometry cyls='4' heads='16' secs='63'/>",
        "<geometry cyls='4' heads='16' secs='63' trans='lba'/>",
        "<blockio logical_block_size='4096' physical_block_size='4096'/>",
        "<iotune><total_iops_sec>9</total_iops_sec><group_name>g</group_name></iotune>"))),
    *each("devices", *(disk(image=image) for image in (
        "qcow2", "vmdk", "over-qcow2.qcow2", "over-vmdk.qcow2", "data-file.qcow2")),
        disk("<backingStore type='file'><format type='qcow2'/><source file='@/qcow2'/>"
             "<backingStore/></backingStore>", image="over-qcow2.qcow2"),
        disk(source="<slices><slice type='storage' offset='512' size='4096'/></slices>"),
        disk(image="qcow2").replace(" />", "><metadata_cache><max_size unit='MiB'>1</max_size>"
                                           "</metadata_cache></driver>", 1),
        disk().replace(" bus='virtio'", ""),
        disk().replace("device=", "model='virtio-transitional' device="),
        "<disk type='dir'><driver type='fat'/><source dir='@/empty'/><target dev='vda'/>"
        "<readonly/></disk>",
        "<disk type='network'><source protocol='http' name='a'><host name='localhost' port='1'/>"
        "</source><target dev='vda'/></disk>",
        disk(bus="sata"), disk(bus="usb"), disk(bus="fdc", device="floppy"),
        disk(bus="sata", device="cdrom"),
        "<disk device='cdrom'><target dev='sda' bus='sata'/></disk>",
        "<controller type='sata' index='1'/>", "<controller type='fdc'/>",
        SCSI + disk("<wwn>5000c50015ea71ac</wwn><vendor>v</vendor><product>p</product>",
                    bus="scsi", target="rotation_rate='1'"),
        SCSI + disk(bus="scsi", target="removable='on'"), SCSI + disk(bus="scsi", device="cdrom"),
        "<controller type='scsi' model='lsilogic'/>",
        "<controller type='scsi' model='virtio-scsi'><driver queues='2' cmd_per_lun='9' "
        "max_sectors='512'/></controller>"),
    *each("devices", disk(bus="ide", device="cdrom"), disk(bus="ide"), "<controller type='fdc'/>",
          "<controller type='sata'/>", machine=PC),
    *each("devices", disk(driver="iothread='1'"), top="<iothreads>1</iothreads>"),
    *each("devices",
          disk().replace(" />", "><iothreads><iothread id='1'/></iothreads></driver>", 1),
          disk(image="qcow2", driver="discard_no_unref='on'"),
          disk("<blockio discard_granularity='4096'/>"), top="<iothreads>1</iothreads>",
          recent=True),
    *each("devices", disk(bus="scsi"), missed="the LSI adapter"),
]

DEVICES = [
    *each("devices", nic(), nic(kind="user"), nic(kind="ethernet"), nic(model="e1000e"),
          nic("<ip family='ipv4' address='172.17.2.0' prefix='24'/>", kind="user"),
          nic("<source address='127.0.0.1' port='5558'/>", kind="server"),
          *(nic(more) for more in (
              "<mac address='52:54:00:00:00:01'/><mtu size='1400'/><link state='down'/>",
              "<driver name='qemu' queues='2' rx_queue_size='1024' tx_queue_size='1024'/>",
              "<driver txmode='timer'/>", "<driver rss='on'/>", "<rom enabled='no'/>",
              "<driver><host csum='off' gso='off' tso4='off'/><guest ufo='off'/></driver>",
              "<rom bar='off'/>", "<rom file='@/raw'/>", "<acpi index='1'/>",
              "<tune><sndbuf>4096</sndbuf></tune>", "<teaming type='persistent'/>"))),
    *each("devices", nic("<boot order='1'/>"), missed="the boot from the network"),
    *each("devices", nic(PCI.format(0, 5)), nic(model="virtio-transitional"), missed="its name"),
    *each("devices", nic(PCI.format(1, 5)), machine=PC, missed="its name"),
    *each("devices", nic(PCI.format(0, 5)), "<controller type='usb' model='piix3-uhci'/>",
          "<controller type='pci' model='pci-root'><target hotplug='off'/></controller>",
          "<controller type='pci' model='pci-root'/><controller type='pci' model='pci-bridge'/>",
          "<controller type='pci' model='pci-root'/>"
          "<controller type='pci' model='pci-expander-bus'/>", machine=PC),
    *each("devices", *(f"<controller type='pci' model='pcie-root'/>{more}" for more in (
        "<controller type='pci' model='pcie-root-port'><target hotplug='off'/></controller>",
        "<controller type='pci' model='pcie-root-port'><model name='ioh3420'/></controller>",
        "<controller type='pci' model='pcie-root-port'/>"
        "<controller type='pci' model='pcie-to-pci-bridge'/>",
        "<controller type='pci' model='dmi-to-pci-bridge'/>")),
        "<controller type='pci' model='pcie-root'><pcihole64>1048576</pcihole64></controller>",
        *(f"<controller type='usb' model='{model}'/>"
          for model in ("none", "ich9-ehci1", "nec-xhci")),
        "<controller type='virtio-serial' ports='4' vectors='2'/>", "<controller type='ccid'/>",
        PTY, PTY * 2, "<console type='pty'/>", "<serial type='null'><target port='1'/></serial>",
        "<serial type='file'><source path='@/out' append='on'/></serial>",
        "<serial type='unix'><source mode='bind' path='@/s'/><log file='@/log'/></serial>",
        "<serial type='tcp'><source mode='bind' host='127.0.0.1' service='5559'/></serial>",
        "<serial type='pty'><target type='pci-serial'/></serial>", "<parallel type='pty'/>",
        "<console type='pty'><target type='virtio'/><log file='@/log'/></console>",
        channel("unix"), channel("pty"), channel("file", "<source path='@/out'/>"),
        channel("unix", "<source mode='connect' path='@/listener'/>"), channel("spicevmc"),
        "<channel type='pty'><target type='guestfwd' address='10.0.2.1' port='46'/></channel>",
        "<memballoon model='none'/>",
        "<memballoon model='virtio' autodeflate='on' freePageReporting='on'><stats period='5'/>"
        "</memballoon>",
        "<rng model='virtio'><rate bytes='9' period='100'/><backend model='builtin'/></rng>",
        "<rng model='virtio'><backend model='egd' type='null'/></rng>",
        "<watchdog model='i6300esb'/>", "<panic/>", "<panic model='hyperv'/>",
        "<panic model='isa'><address type='isa' iobase='0x506'/></panic>",
        "<input type='mouse' bus='ps2'/>", "<input type='tablet' bus='usb'/>",
        "<input type='keyboard' bus='virtio'/>", "<graphics type='vnc'/>", "<sound model='ich9'/>",
        "<video><model type='none'/></video>", "<video><model type='vga'/></video>",
        "<audio id='1' type='none'/>", "<hub type='usb'/>", "<iommu model='intel'/>",
        "<tpm><backend type='emulator'/></tpm>", "<vsock model='virtio'/>",
        "<shmem name='s'><model type='ivshmem-plain'/><size unit='M'>1</size></shmem>",
        "<filesystem><source dir='@/empty'/><target dir='t'/></filesystem>"),
    *each("devices", "<panic model='pvpanic'/>",
          *(f"<watchdog model='itco' action='{action}'/>"
            for action in ("reset", "poweroff", "none", "inject-nmi")), recent=True),
    *each("devices", "<watchdog model='itco' action='dump'/>", recent=True, missed="the dump"),
]


@pytest.fixture
def files(libvirt_home):
    """What "@" stands for. Its path is the same for every case, and its files are new."""
    home, spare = libvirt_home / "case", libvirt_home / "spare"
    (home / "empty").mkdir(parents=True)
    new_image(home / "raw")
    for name, *options in (["qcow2"], ["vmdk"], ["over-qcow2.qcow2", "-Fqcow2", "-bqcow2"],
                           ["over-vmdk.qcow2", "-Fvmdk", "-bvmdk"],
                           ["data-file.qcow2", f"-odata_file={home}/data"]):
        run("create", "-f", name.rpartition(".")[2], *options, home / name, "4M",
            program="qemu-img")
    home.rename(spare)

    def renew():
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(spare, home)
        home.chmod(0o777)
        return home
    return renew


def disagreement(host, case, directory):
    parts = {key: text.replace("@", str(directory)) for key, text in case.items()
             if key not in ("missed", "recent")}
    done = adopt(qemu_domain(**parts), status=None)
    xml = done.stdout or qemu_domain(**parts, emulator=EMULATOR)
    domain = ElementTree.fromstring(xml)
    domain.set("type", "qemu")
    path = host.file(ElementTree.tostring(domain, "unicode"))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(directory / "listener"))
        listener.listen()
        (directory / "listener").chmod(0o666)
        start = host.run("virsh", "create", "--validate", path, status=None)
        if not start.returncode:
            host.virsh("destroy", "vm")
    if "failed to validate" in start.stderr:
        return f"is no valid domain: {start.stderr}"
    if done.stdout:
        return start.returncode and f"was passed, but: {start.stderr}"
    lines = {line for line, _, _ in obstacles(done)}
    if not lines <= {line_of(part) for part in parts} | ({1} if "acpi" in parts else set()):
        return f"was listed at other lines: {done.stderr}"
    return not start.returncode and "missed" not in case and f"starts, but: {done.stderr}"


@both_libvirts
@pytest.mark.parametrize("cases", [
    pytest.param([*MACHINES, *DISKS, *DEVICES][4::64], id="some"),
    pytest.param(MACHINES, id="machines", marks=pytest.mark.full),
    pytest.param(DISKS, id="disks", marks=pytest.mark.full),
    pytest.param(DEVICES, id="devices", marks=pytest.mark.full)])
def test_verdicts_are_true(libvirt_home, recent, files, cases):
    knows_all = recent or not HAS_BACKPORTS
    with libvirt_host(libvirt_home, recent=recent, kvm=False, prepare=add_descriptor) as host:
        wrong = [f"{case}\n  {what}" for case in cases if knows_all or "recent" not in case
                 if (what := disagreement(host, case, files()))]
    assert not wrong, "\n".join(wrong)
