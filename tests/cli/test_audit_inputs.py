# Whatever can change a disk's queues is applied, or the answer is unknown. Nothing else stops it.
# SPDX-License-Identifier: GPL-2.0-or-later

import os

import pytest

from lib.explain import (
    commandline,
    disk,
    domain,
    explain,
    explain_domain,
    override,
    queues,
    warnings,
)
from lib.process import run

SECRET = "hunter2"
DRIVE = "-drive if=none,id=d,file=a"
DISK = f"{DRIVE} -device virtio-blk-pci,id=disk,drive=d"
SCSI = "<controller type='scsi' index='0' model='virtio-scsi'/>"
QEMU = "<emulator>/usr/bin/qemu-system-x86_64</emulator>"


def command(text, *options, status=0, program="qemu-system-x86_64"):
    return explain("-", *options, input=f"{program} {text}", status=status)


# ---- Applied ----

@pytest.mark.parametrize("text, count", [
    ("-machine smp.cpus=6,smp.sockets=2", 6),
    ("-machine smp.cpus=6 -smp 2", 2),
    ("-smp 2 -M q35,smp.cpus=6", 6),
    ("-smp sockets=2,clusters=3,cores=2", 12),
    ("-smp 2,sockets=0", 2),
    ("-smp 2,sockets=2,cores=2,threads=1", 2),  # QEMU took it until 5.1
    ("-smp 4 -set device.disk.num-queues=3", 3),
    ("-smp 4 -set device.nic.vectors=3 -set netdev.n.queues=2", 4),
    ("-global virtio-blk-pci-base.num-queues=5", 5),
    ("-global virtio-blk-pci.num-queues=5 -global virtio-pci.num-queues=3", 3),
    ("-global virtio-blk-pci.num-queues=5 -global virtio-blk-device.num-queues=3", 5),
    ("-smp 2 -global virtio-blk.num-queues=5", 2),  # an alias is no type
])
def test_options_of_a_command_line(text, count):
    assert queues(command(f"{DISK} {text}")) == {"disk": count}


@pytest.mark.parametrize("program, text, count", [
    ("qemu-system-x86_64", "-drive if=none,id=d -set drive.d.if=virtio", 2),
    ("qemu-system-x86_64", "-drive file=my big disk.img,if=virtio", 2),
    ("qemu-system-aarch64", "-M virt-7.2 -drive file=a", 2),
    ("qemu-system-aarch64", "-M virt-4.2 -hda a", 1),
    ("qemu-system-s390x", "-drive file=a", 1),
])
def test_a_drive_that_makes_a_virtio_disk(program, text, count):
    report = command(f"-smp 2 {text}", program=program)
    assert list(queues(report).values()) == [count]
    assert "pc-" not in str(report["warnings"]) or "x86" in program


def test_a_line_of_ps():
    report = command('-name guest=web -smp 4 -smbios type=1,product=Bob\'s -blockdev '
                     '{"driver":"file","filename":"a } \\" b","node-name":"n"} -device '
                     '{"driver":"virtio-blk-pci","drive":"n","id":"disk","num-queues":2} '
                     '-smbios type=3,asset=Ann\'s', program="qemu 1 9.0 ? Sl 9:41 /usr/bin/kvm")
    assert queues(report) == {"disk": 2}


CONFIG = f"""# {SECRET}
[machine]
type = "q35"
[smp-opts]
  cpus="4"
[object "key"]
qom-type = "secret"
data = "{SECRET}"
[device "port"]
driver = "ioh3420"
[device "hba"]
driver = "virtio-scsi-pci"
bus = "port"
{SECRET} = "on"
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_readconfig(tmp_path, newline):
    (tmp_path / "qemu.conf").write_text(CONFIG, newline=newline)
    (tmp_path / "vm").write_text("qemu-kvm -smp 2 -readconfig qemu.conf -set device.hba.vectors=9")
    report = explain(tmp_path / "vm")
    [hba] = report["devices"]
    assert (report["vcpus"], hba["num-queues"], hba["vectors"], hba["mode"]) == (4, 4, 9, "modern")
    assert SECRET not in str(report)


@pytest.mark.parametrize("text", [
    f"root:{SECRET}:19000", f'[device "a"]\n{SECRET}', f'[machine]\ntype = "{SECRET}"',
    f'[smp-opts]\ncpus = "{SECRET}"', f'[device]\ndriver = "virtio-scsi"\nnum_queues = "{SECRET}"',
    f'[device]\ndriver = "virtio-blk"\ndrive = "{SECRET}"', f'[drive "{SECRET} "]\nif = "virtio"',
    f'[device]\ndriver = "virtio-blk"\nserial = "{SECRET * 4}"', '[machine]\rtype = "q35"',
    f'[global]\ndriver = "virtio-blk-pci"\nproperty = "num-queues"\nvalue = "{SECRET}"',
])
def test_the_text_of_a_config_file_is_never_shown(tmp_path, text):
    (tmp_path / "conf").write_text(text)
    for options in [], ["--json"]:
        done = run("explain", *options, "-", status=1,
                   input=f"qemu-kvm {DISK} -readconfig {tmp_path}/conf")
        output = done.stdout + done.stderr
        assert SECRET not in output and "-readconfig" in output


@pytest.mark.parametrize("driver, more, counts", [
    ("", override(**{"num-queues": 2}), [2]),
    ("queues='3'", override(**{"num-queues": None}), [4]),
    ("", override("virtio-disk1", **{"num-queues": 2}) + override("net0", vectors=2), [4]),
    ("", commandline("-global virtio-blk-pci.num-queues=3"), [3]),
    ("", commandline("-smp 8,sockets=8"), [8]),
    ("", commandline("-machine pc-q35-5.1"), [1]),
    ("", commandline(f"{DISK},bus=pcie.0,addr=0xa -fw_cfg name=a,string=b"), [4, 4]),
    ("", commandline("-set device.hostdev0.x-igd-opregion=on"), [4]),
])
def test_what_a_domain_hands_to_qemu(driver, more, counts):
    report = explain_domain(disk(driver=driver), more=more)
    assert list(queues(report).values()) == counts


def test_set_on_a_device_of_libvirt_is_applied_with_a_warning():
    report = explain_domain(disk(), more=commandline("-set device.virtio-disk0.num-queues=2"))
    assert (queues(report), warnings(report)) == ({"virtio-disk0": 2}, ["refused-option"])


def test_a_diff_sees_an_override(tmp_path):
    (tmp_path / "a").write_text(domain(disk()))
    (tmp_path / "b").write_text(domain(disk(), more=override(**{"num-queues": 2})))
    text = run("explain", "--diff", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert "num-queues is 4 in" in text and "num-queues in <qemu:override>" in text


def test_an_override_can_move_a_disk_to_a_spare_port():
    ports = [f"<controller type='pci' index='{i}' model='pcie-root-port'>"
             f"<address type='pci' bus='0' slot='{i + 1}'/></controller>" for i in (1, 2)]
    report = explain_domain(*ports, disk(more="<address type='pci' bus='0' slot='9'/>"),
                            more=override(bus="pci.2", addr="0x0"))
    assert report["devices"][0]["mode"] == "modern"


def test_the_fix_for_an_override_is_in_the_override():
    [warning] = explain_domain(disk(), more=override(**{"num-queues": 1}))["warnings"]
    assert warning["fix"]["libvirt"] == [
        {"element": "qemu:override", "name": "num-queues", "value": 4}]


# ---- Unknown ----

@pytest.mark.parametrize("text, counts", [
    ("-readconfig /absent", [None, 3]),
    ("-readconfig /dev/zero", [None, 3]),
    ("-M pc-q35-vendor3", [None, 3]),
    ("-M pc-q35-99.0", [None, 3]),
    ("$MORE_OPTIONS", [None, 3]),
    ("-enable-fips $MORE_OPTIONS", [None, 3]),
    ("-drive file=b,if=$BUS", [None, 3]),
    ("-global $TYPE.num-queues=2", [None, 3]),
    ("-global virtio-blk-pci.$NAME=2", [None, 3]),
    ("-set device.dsik.num-queues=2", [None, 3]),
    ("-set nonsense", [None, 3]),
    ("-global virtio-blk-pci.num-queues=many", [None, 3]),
    ("-device virtio-scsi,id=hba,num-queues=2", [None, 3, None]),
    ("-device vhost-vdpa-device-pci,id=vdpa,vhostdev=/dev/a", [4, 3, None]),
])
def test_what_cannot_be_applied_makes_the_answer_unknown(tmp_path, text, counts):
    text = f"-smp 4 {DISK} -device virtio-scsi,id=set,num_queues=3 {text}"
    report = command(text, status=1)
    assert list(queues(report).values()) == counts and report["unknown"]
    (tmp_path / "vm").write_text(f"qemu-kvm {text}")
    assert "unknown: " in run("explain", tmp_path / "vm", status=1).stdout
    assert explain("--diff", tmp_path / "vm", tmp_path / "vm", status=2)["differences"] is None


def test_a_config_file_that_is_a_pipe_hides_everything(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    text = run("explain", "-", input=f"qemu-kvm -readconfig {tmp_path}/pipe", status=1).stdout
    assert "unknown vCPUs" in text and "no virtio disk" not in text


def test_controllers_that_libvirt_has_yet_to_add_are_unknown():
    hostdev = "<hostdev type='scsi'><source/></hostdev>"
    assert not explain_domain(SCSI, *[hostdev] * 7)["unknown"]
    assert explain("-", input=domain(SCSI, *[hostdev] * 8), status=1)["unknown"]


# ---- No bearing ----

def pci(index, model, bus=None):
    address = "" if bus is None else f"<address type='pci' bus='{bus}' slot='0' function='0'/>"
    return f"<controller type='pci' index='{index}' model='{model}'>{address}</controller>"


def disk_on(bus, slot=0):
    return disk(more=f"<address type='pci' bus='{bus}' slot='{slot}' function='0'/>")


@pytest.mark.parametrize("devices, settings, mode", [
    ([pci(1, "pcie-root-port"), pci(2, "pcie-expander-bus"), pci(3, "pcie-root-port", 2), disk()],
     {}, "modern"),
    ([pci(1, "pcie-expander-bus"), pci(2, "pcie-root-port", 1), disk_on(2)], {}, "modern"),
    ([pci(1, "pcie-root-port"), pci(2, "pcie-switch-upstream-port", 1),
      pci(3, "pcie-switch-downstream-port", 2), disk_on(3)], {}, "modern"),
    ([pci(1, "pci-expander-bus"), disk_on(1)], {"machine": "pc-i440fx-7.2"}, "transitional"),
    ([disk_on(0, 31)], {}, "transitional"),
    ([disk_on(0, 2)], {"machine": "s390-ccw-virtio-7.2"}, "transitional"),
    ([disk(more="<blockio logical_block_size='4096' physical_block_size='512'/>")], {}, "modern"),
    ([disk(more="<iotune><total_iops_sec_max>9</total_iops_sec_max></iotune>")], {}, "modern"),
    ([disk(), disk("nvme0n1", bus="nvme")], {}, "modern"),
    ([disk()], {"memory": "<memory unit='KiB'>1001</memory><memoryBacking><hugepages>"
                          "<page size='16' unit='G'/></hugepages></memoryBacking>"}, "modern"),
])
def test_what_has_no_bearing_stops_nothing(devices, settings, mode):
    [answer] = explain_domain(*devices, **settings)["devices"]
    assert (answer["num-queues"], answer["vectors"], answer["mode"]) == (4, 5, mode)


def test_devices_that_find_no_place_keep_their_order_and_their_disks():
    report = command(f"-M q35 -smp 2 -device rocker,ports[0]=a {DRIVE} -device virtio-scsi,addr=1f "
                     "-device virtio-scsi -device virtio-scsi-device,id=mmio "
                     "-device scsi-hd,id=lun,bus=mmio.0,drive=d")
    assert queues(report) == {"virtio-scsi-pci#0": 2, "virtio-scsi-pci#1": 2, "mmio": 1}
    assert report["devices"][2]["scsi-disks"] == ["lun"]


def test_a_long_serial_is_a_warning_and_is_compared(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(
            domain(SCSI, disk("sda", bus="scsi", more=f"<serial>{name * 40}</serial>")))
    report = explain("--qemu", "7.2", tmp_path / "a")
    assert (queues(report), warnings(report)) == ({"scsi0": 4}, ["long-serial"])
    differences = explain("--diff", tmp_path / "a", tmp_path / "b", status=1)["differences"]
    assert [d["property"] for d in differences] == ["serial", "device_id"]


# ---- Whose answer ----

@pytest.mark.parametrize("emulator, options, whose, count", [
    ("", [], "virtlane", 64),
    ("<emulator>/usr/bin/virtlane</emulator>", [], "virtlane", 64),
    (QEMU, [], "QEMU", 96),
    ("", ["--qemu", "7.2"], "QEMU 7.2", 96),
])
def test_the_report_says_whose_answer_it_is(emulator, options, whose, count):
    xml = domain(emulator, disk(), machine="q35", vcpu="<vcpu>96</vcpu>")
    report = explain("-", *options, input=xml)
    assert report["emulator"] == whose.split()[0].lower()
    assert queues(report) == {"virtio-disk0": count}
    text = run("explain", "-", *options, input=xml).stdout
    assert f"{whose}'s answer" in text and ("QEMU gives 96" in text) == (count == 64)


def test_what_only_virtlane_lacks_stays_out_of_a_qemu_report():
    xml = domain(disk(), "<graphics type='vnc'/>", "<memballoon model='virtio'/>", boot="")
    assert all(explain("-", input=xml)[key] for key in ("unsupported", "skipped"))
    text = run("explain", "--qemu", "7.2", "-", input=xml).stdout
    assert "unsupported" not in text and "skipped" not in text
