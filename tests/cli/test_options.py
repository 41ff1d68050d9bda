# QEMU's command line as people write it, and the errors for what they get wrong.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import re
import shlex

import pytest

from lib.explain import BLK, NULL, explain, queues
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import new_image

DISK = "-blockdev null-co,node-name=d0 -device virtio-blk-pci,drive=d0,id=disk"


@pytest.mark.parametrize("line", [
    "-device virtio-blk-pci,drive=d0,id=disk -drive if=none,id=d0,file=x,format=raw -smp 3",
    f"{DISK} --smp 3 --machine type=q35",
    f"{DISK} --smp=cpus=3",
    f"{DISK},romfile=,scsi=off,bootindex=1,share-rw=no,config-wce=true,packed, -smp 3,",
    f"{DISK},bus=pci.0,addr=0x1.0x2,iommu_platform=on -smp 3 -m size=219136k",
    f"{DISK},bus=pcie.0 -smp 3 -enable-kvm -cpu host,pmu=off -name guest=a,debug-threads=on -S",
    f"{DISK} -smp 3 -M pc,usb=off,hpet=off,accel=kvm:tcg,kernel_irqchip=on,dump-guest-core=off",
    f"{DISK} -smp 3 -vga none -nic none -display none -no-user-config -monitor none -nodefaults",
    f"{DISK} -smp 3 -accel tcg -accel kvm -rtc base=utc -boot strict=on -overcommit mem-lock=off",
    f"{DISK} -smp 3 -chardev socket,id=c,path=x,reconnect=3 -device isa-serial,chardev=c",
    f"{DISK} -smp 3 -object memory-backend-memfd,id=m,size=1G -numa node,memdev=m,cpus=0-2",
    f"{DISK} -smp 1 -smp 3",
    "-smp 3 -drive if=none,id=d0,file=x,format=raw,readonly,discard=on,file.locking=off "
    "-device virtio-blk,drive=d0,id=disk",
    """-smp 3 -blockdev '{"driver":"raw","file":{"driver":"null-co"},"node-name":"d0"}' """
    """-device '{"driver":"virtio-blk-pci","drive":"d0","id":"disk"}'""",
])
@pytest.mark.field
def test_spellings(line):
    assert queues(explain(*shlex.split(line))) == {"disk": 3}


def test_values_reach_the_device_unchanged(tmp_path):
    image = new_image(tmp_path / "a,b =\udcff.raw")
    wwn = 0xd000_c500_1234_5678
    with Machine("-drive", f"if=none,id=d0,format=raw,file={str(image).replace(',', ',,')}",
                 "-device", "virtio-blk-pci,drive=d0,id=disk,serial=A,,B,,",
                 "-blockdev", "null-co,node-name=d1", "-device", "virtio-scsi", "-device",
                 json.dumps({"driver": "scsi-hd", "id": "lun", "drive": "d1", "wwn": wwn})) as vm:
        assert vm.qmp("qom-get", path="disk", property="serial") == "A,B,"
        assert int(vm.qmp("qom-get", path="lun", property="wwn"), 0) == wwn


@pytest.mark.parametrize("smp, cpus, max_cpus", [
    ("4", 4, 4), ("2,maxcpus=8", 2, 8), ("maxcpus=6", 6, 6),
    ("sockets=2,cores=3,threads=2", 12, 12),
    ("8,sockets=2", 8, 8), ("8,cores=2", 8, 8), ("8,sockets=2,cores=2", 8, 8),
    ("dies=2,threads=2", 4, 4), ("6,sockets=2,cores=4,threads=2,maxcpus=16", 6, 16),
])
def test_smp(smp, cpus, max_cpus):
    report = explain("-smp", smp, *BLK)
    assert (report["vcpus"], report["max-vcpus"]) == (cpus, max_cpus)
    assert queues(report) == {"disk": cpus}


@pytest.mark.parametrize("line, culprit, words", [
    ("-devcie x", "-devcie", ["no such option", "-device"]),
    ("-smp", "-smp", ["needs an argument"]),
    ("--daemonize=yes", "--daemonize", ["takes no argument"]),
    ("-smp 0", "-smp 0", ["cpus must be 1"]),
    ("-smp 256", "-smp 256", ["255"]),
    ("-smp 4,sokets=2", "-smp 4,sokets=2", ["sockets"]),
    ("-smp 5,sockets=2", "-smp 5,sockets=2", ["2 sockets", "5 vCPUs"]),
    ("-smp 8,maxcpus=4", "-smp 8,maxcpus=4", ["maxcpus"]),
    ("-smp sockets=8192,dies=8192,cores=8192,threads=8192", "-smp", ["255"]),
    ("-m lots", "-m lots", ["512M"]),
    ("-m 0", "-m 0", ["size of RAM"]),
    ("-m 1G,slots=2,maxmem=4G", "-m 1G,slots=2", ["cannot be added"]),
    ("-M pc-q53-7.2", "-M pc-q53-7.2", ["'pc-q35-7.2'"]),
    ("-M pc-q35-2.6", "-M pc-q35-2.6", ["'pc-q35-2.7'"]),
    ("-M q35,smm=on -smp 2", "-M q35,smm=on", ["smm=off"]),
    ("-accel tcg", "-accel tcg", ["kvm"]),
    ("-cpu Skylake-Server", "-cpu Skylake-Server", ["host, max, qemu64"]),
    ("-vga std", "-vga std", ["display"]),
    ("-monitor stdio", "-monitor stdio", ["-qmp"]),
    ("-mon chardev=c,mode=control", "-mon chardev=c", ["-chardev"]),
    ("-serial null -serial stdio", "-serial stdio", ["-serial null"]),
    ("-serial chardev:c", "-serial chardev:c", ["-chardev"]),
    ("-serial stdio -daemonize", "-serial stdio", ["-daemonize"]),
    ("-append quiet", "-append quiet", ["-kernel"]),
    ("-uuid 12", "-uuid 12", ["8-4-4-4-12"]),
    ("-device virtio-blk-pic", "-device virtio-blk-pic", ["virtio-blk-pci"]),
    ("-device virtio-blk-ccw,drive=d0", "-device virtio-blk-ccw", ["no CCW bus"]),
    ("-device scsi-hd,drive=d0", "-device scsi-hd", ["controller"]),
    ("-device virtio-scsi,id=1st", "-device virtio-scsi,id=1st", ["start with a letter"]),
    ("-device virtio-scsi,id=a -device virtio-scsi-pci,id=a", "-device virtio-scsi-pci", ["'a'"]),
    ("""-device '{"driver":'""", "-device {", ["bad JSON"]),
    (f"{DISK},num_queues=2", "-device virtio-blk-pci", ["num-queues"]),
    (f"{DISK},num-queues=1025 -smp 8", "-device virtio-blk-pci", ["1..1024", "8"]),
    (f"{DISK},bus=pci.7", "-device virtio-blk-pci", ["pci.7", "pcie.0"]),
    (f"{DISK},iothread=io", "-device virtio-blk-pci", ["-object iothread"]),
    (f"{DISK},,=,=3", "-device virtio-blk-pci", ["',,'"]),
    (f"{DISK} -blockdev null-co,node-name=d0", "-blockdev null-co", ["'d0' is taken"]),
    ("-blockdev raw,node-name=a,file=b,file.driver=file", "-blockdev raw", ["'file'"]),
    ("-global virtio-blk-pci", "-global virtio-blk-pci", ["TYPE.PROPERTY=VALUE"]),
    ("-global virtio-blk-pic.packed=on", "-global virtio-blk-pic", ["virtio-blk-pci"]),
    ("-global virtio-blk-device.num-queue=2", "-global virtio-blk-device", ["num-queues"]),
    ("-global virtio-pci.vectors=many", "-global virtio-pci.vectors=many", ["number"]),
    (f"{DISK} -global virtio-blk-pci.num-queues=0", "-device virtio-blk-pci", ["-global"]),
    ("-object iothraed,id=a", "-object iothraed", ["iothread"]),
    ("-object iothread,id=a -object iothread,id=a,", "-object iothread,id=a,", ["already"]),
    ("-m 1G -object memory-backend-ram,id=m,size=1G", "-object", ["memory-backend=m"]),
    ("-M memory-backend=m", "-M memory-backend=m", ["memory-backend-memfd"]),
    ("-m 2G -M memory-backend=m -object memory-backend-ram,id=m,size=1G", "-object", ["-m"]),
    ("-cmdline x", "-cmdline x", ["explain"]),
])
def test_an_error_names_the_option_and_the_way_out(line, culprit, words):
    # With no accelerator but qtest, a line that was wrongly taken would run, and time out.
    stderr = refused("-machine", "accel=qtest", *shlex.split(line))
    assert stderr.startswith(f"virtlane: {culprit}")
    assert all(word in stderr[len(culprit):] for word in words), stderr


@pytest.mark.parametrize("option, argument", [
    ("-object", "secret,id=s,data=hunter2"),
    ("-object", '{"qom-type":"secret","id":"s","data":"hunter2"}'),
    ("-object", '{"qom-type":"secret","id":"s","data":"hunter2'),
    ("-drive", "if=none,id=d,file=rbd:pool/image:id=admin:key=hunter2"),
    ("-drive", "if=none,file=https://user:hunter2@example.org/image"),
])
def test_an_error_shows_no_secret(option, argument):
    """Each is refused, if only for being there twice."""
    assert "hunter2" not in refused("explain", option, argument, option, argument)


def test_usage_and_version():
    assert "--help" in refused()
    assert "explain" in refused("explian")
    assert re.fullmatch(r"virtlane version \d+\.\d+\.\d+\n", run("--version").stdout)
    assert all(word in run("-smp", "2", "-h").stdout for word in ("-drive", "-domain", "explain"))
    assert "--qemu" in run("explain", "--help").stdout
    assert queues(explain("-name", "--help", *BLK)) == {"disk": 1}


def test_every_listed_type_has_help():
    machines = run("-machine", "help").stdout
    assert all(re.search(f"^{name} ", machines, re.M)
               for name in ("virtlane-1.0", "pc-q35-2.7", "pc-i440fx-11.1", "s390-ccw-virtio"))
    devices = re.findall(r'^name "(.*?)"', run("-device", "help").stdout, re.M)
    assert {"virtio-blk-pci", "vhost-scsi-pci", "scsi-hd"} <= set(devices)
    for name in devices:
        assert run("-device", f"{name},help").stdout.startswith(f"{name} options:\n  ")
    assert "num-queues=" in run("-device", "virtio-blk,?", *NULL).stdout
    assert "poll-max-ns=" in run("-object", "iothread,help").stdout
