# The audit: many guests, saved command lines, other QEMUs, moves and differences.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import random
import re
import shlex
from pathlib import Path

import pytest

from lib.explain import (
    FIRST_DEVICE_LINE,
    disk,
    domain,
    explain,
    explain_domain,
    override,
    queues,
    warnings,
)
from lib.process import refused, run

SECRET = "hunter2"
WORDS = [
    "/usr/bin/qemu-system-x86_64", "-name", "guest=web,debug-threads=on", "-S",
    "-object", json.dumps({"qom-type": "secret", "id": "key", "data": SECRET}),
    "-machine", "pc-q35-6.2,usb=off,smm=on,pflash0=code", "-accel", "tcg", "-cpu", "EPYC,x2apic=on",
    "-m", "size=4194304k,slots=16,maxmem=64G", "-smp", "6,sockets=6,cores=1,threads=1",
    "-smbios", "type=1,product=A B", "-no-acpi", "-global", "kvm-pit.lost_tick_policy=delay",
    "-device", "ioh3420,id=pci.1,bus=pcie.0,addr=0x2", "-object", "iothread,id=io",
    "-netdev", "tap,fd=30,id=net", "-device", "virtio-net-pci,netdev=net",
    "-spice", f"port=5900,password={SECRET}", "-vnc", ":1",
    "-drive", f"file=rbd:pool/a:id=admin:key={SECRET},if=none,id=a,throttling.iops-total=5",
    "-device", "virtio-blk-pci,scsi=off,drive=a,id=first,bus=pci.1,iothread=io",
    "-blockdev", json.dumps({"driver": "vmdk", "node-name": "b", "file": {"driver": "iscsi"}}),
    "-device", json.dumps({"driver": "virtio-blk-pci", "drive": "b", "id": "second",
                           "num-queues": 2}),
    "-chardev", "pty,id=a", "-device", "isa-serial,chardev=a", "-msg", "timestamp=on",
]
LOGGED = "LC_ALL=C \\\nPATH=/bin \\\n" + " \\\n".join(map(shlex.quote, WORDS)) + "\n"
FORMS = {
    "shell": shlex.join(WORDS).encode(),
    "wrapped": shlex.join(["taskset", "-c", "1", *WORDS]).encode(),
    "proc": "\0".join([*WORDS, ""]).encode(),
    "windows": ("\ufeff" + LOGGED.replace("\n", "\r\n")).encode(),
    "utf-16": LOGGED.encode("utf-16"),
    "log": (f"starting up\n{LOGGED.replace('pc-q35-6.2', 'pc-q35-4.2')}it's shutting down\n"
            f"starting up\n{LOGGED}Domain id=2 is tainted: can't say\n").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_command_line(tmp_path, form):
    (tmp_path / "vm").write_bytes(FORMS[form])
    report = explain("-cmdline", tmp_path / "vm")
    assert (report["name"], report["machine"]) == ("web", "pc-q35-6.2")
    assert queues(report) == {"first": 6, "second": 2}
    assert report["unsupported"] == report["warnings"] == []


def test_a_command_line_as_proxmox_shows_it(tmp_path):
    (tmp_path / "q35.cfg").write_text('[device "pci.3"]\n  driver = "pci-bridge"\n')
    report = explain("-cmdline", "-", input=f"""/usr/bin/kvm -id 100 -name 'db,debug-threads=on' \\
      -smp '1,sockets=1,cores=4,maxcpus=4' \\
      -device 'kvm64-x86_64-cpu,id=cpu2,socket-id=0,core-id=1,thread-id=0' \\
      -readconfig {tmp_path}/q35.cfg \\
      -device 'virtio-scsi-pci,id=virtioscsi0,bus=pci.3,addr=0x1' \\
      -drive 'file=/dev/pve/vm-100-disk-0,if=none,id=drive-scsi0,detect-zeroes=on' \\
      -device 'scsi-hd,bus=virtioscsi0.0,channel=0,scsi-id=0,lun=0,drive=drive-scsi0,id=scsi0' \\
      -device 'lsi,id=scsihw1,bus=pci.0,addr=0x6' -drive 'if=none,id=drive-ide2,media=cdrom' \\
      -device 'scsi-hd,bus=scsihw1.0,drive=drive-scsi1,id=scsi1' \\
      -machine 'type=pc-q35-8.1+pve0'""")
    assert (report["machine"], queues(report)) == ("pc-q35-8.1", {"virtioscsi0": 1})
    assert report["devices"][0]["scsi-disks"] == ["scsi0"]
    assert warnings(report) == ["hotplug"]
    assert [line.split(": ")[1] for line in report["unsupported"]] == [
        "-device scsihw1", "-device scsi1"]


def test_only_what_bears_on_disks_is_imported():
    disks = "qemu-kvm -smp 2 -drive if=virtio,file=a "
    others = ("-object rng-random,id=r,filename=/absent -device virtio-rng-pci,rng=r "
              "-global virtio-rng-pci.odd=1 -global virtio-rng-device.odd=1 -netdev user,id=n "
              "-device virtio-net-pci,netdev=n -device isa-serial -device isa-serial "
              "-D /absent/log")
    assert explain("-cmdline", "-", input=disks + others) == explain("-cmdline", "-", input=disks)


@pytest.mark.parametrize("option", ["-hda", "--fda"])
def test_an_option_that_only_qemu_has(option):
    line, = explain("-cmdline", "-", input=f"qemu-kvm {option} x -smp 2")["unsupported"]
    assert line.split(": ")[1] == option
    assert "no such option" in refused(option, "x")
    assert f"'{option}'" not in refused(f"{option}x")


@pytest.mark.parametrize("text, words", [
    (f"qemu-kvm -object 'secret,data={SECRET}", "never closed"),
    (f"qemu-kvm -object secret,data=a,{SECRET}!", "-object"),
    (f"qemu-kvm -drive if=none,id=a,file=rbd:a/b:key={SECRET} -device virtio-blk,drive=b", "'b'"),
    ("qemu-kvm -smp 2 -S\nqemu-kvm -smp 4", "more than one command"),
    ("qemu-kvm -smp", "-smp"),
    ("Dear operator,", "not a QEMU command line"),
    (domain(), "-domain"),
    ("", "empty"),
])
def test_a_bad_command_line_is_named_but_not_quoted(text, words):
    stderr = refused("explain", "-cmdline", "-", input=text)
    assert stderr.startswith("virtlane: standard input: ")
    assert words in stderr and SECRET not in stderr


def write_domains(directory, **domains):
    for name, xml in domains.items():
        (directory / name).write_text(xml)
    return [word for name in domains for word in ("-domain", directory / name)]


def test_one_bad_file_does_not_stop_the_rest(tmp_path):
    args = write_domains(tmp_path, old=domain(disk(), machine="pc-q35-4.2"), bad="<domain",
                         new=domain(disk()), none=domain())
    (tmp_path / "args").write_bytes(FORMS["shell"])
    args += [tmp_path / "absent", "-cmdline", tmp_path / "args"]
    reports = explain(*args, status=1)
    assert [report["source"] for report in reports] == [
        str(tmp_path / name) for name in ("old", "bad", "new", "none", "absent", "args")]
    assert [queues(r) if "error" not in r else None for r in reports] == [
        {"virtio-disk0": 1}, None, {"virtio-disk0": 4}, {}, None, {"first": 6, "second": 2}]
    done = run("explain", *args, status=1)
    assert done.stdout.count("SOURCE") == 1
    assert re.search(r"/old +pc-q35-4.2 +4 +virtio-disk0 +virtio-blk-pci +1 +128 ", done.stdout)
    assert "/old: warning: virtio-disk0: pinned" in done.stdout
    assert "/bad:1:" in done.stderr and "/absent: cannot read it" in done.stderr


@pytest.mark.parametrize("machine, qemu, resolved, count, kinds", [
    ("q35", None, "pc-q35-virtlane-1.1", 64, ["unversioned-machine"]),
    ("q35", "7.2.22", "pc-q35-7.2", 100, ["unversioned-machine"]),
    ("pc", "5.1", "pc-i440fx-5.1", 1, ["pinned", "unversioned-machine"]),
    ("s390-ccw-virtio", "11.1", "s390-ccw-virtio-11.1", 1, ["pinned", "unversioned-machine"]),
    ("pc-q35-5.1", "7.2", "pc-q35-5.1", 1, ["pinned"]),
    ("pc-q35-5.1", "11.1", "pc-q35-5.1", 1, ["pinned", "missing-machine"]),
    ("pc-q35-5.2", "11.1", "pc-q35-5.2", 100, []),
    ("pc-q35-8.0", "7.2", "pc-q35-8.0", 100, ["missing-machine"]),
    ("virtlane-1.0", "11.1", "virtlane-1.0", 64, ["missing-machine"]),
    ("pc-i440fx-xenial", None, "pc-i440fx-2.5", 1, ["pinned"]),
    ("pc-i440fx-rhel7.0.0", None, "pc-i440fx-1.5", 1, ["pinned"]),
    ("pc-i440fx-2.3", "9.0", "pc-i440fx-2.3", 1, ["pinned"]),
    ("pc-i440fx-2.3", "9.1", "pc-i440fx-2.3", 1, ["pinned", "missing-machine"]),
    ("pc-q35-rhel8.6.0", "11.1", "pc-q35-6.2", 100, ["missing-machine"]),
    ("virt-4.2", None, "virt-4.2", 1, ["pinned"]),
    ("virt", "7.2", "virt-7.2", 100, ["unversioned-machine"]),
    ("pseries-rhel8.3.0", None, "pseries-5.1", 1, ["pinned"]),
])
def test_machine_types(machine, qemu, resolved, count, kinds):
    report = explain_domain(disk(), machine=machine, vcpu="<vcpu>100</vcpu>",
                            options=["--qemu", qemu] if qemu else [])
    assert (report["machine"], queues(report)) == (resolved, {"virtio-disk0": count})
    assert warnings(report) == kinds
    assert all(machine in warning["message"] for warning in report["warnings"]
               if warning["kind"].endswith("-machine"))


def changes(differences):
    return {d["property"]: (d["a"], d["b"]) for d in differences}


def test_moving_to_another_machine_type():
    report = explain_domain(disk(), machine="pc-q35-5.1", options=["--machine", "pc-q35-7.2"])
    assert (report["moved-from"], report["machine"]) == ("pc-q35-5.1", "pc-q35-7.2")
    assert changes(report["changes"]) == {
        "num-queues": (1, 4), "vectors": (2, 5), "queue_reset": (False, True),
        "report-discard-granularity": (False, True)}
    text = run("explain", "--machine=pc-q35-5.2", "-domain", "-",
               input=domain(disk(), machine="pc-q35-5.1")).stdout
    assert "num-queues is 1 on pc-q35-5.1, but 4 on pc-q35-5.2" in text and "queues='1'" in text


def test_the_remedies_of_a_diff_remove_it(tmp_path):
    line = "qemu-kvm -smp 4 -drive if=none,id=d -device virtio-blk-pci,drive=d,id=disk"
    (tmp_path / "a").write_text(f"{line},physical_block_size=4096 -M pc-q35-3.1")
    (tmp_path / "b").write_text(f"{line},packed=on -M pc-q35-11.1")
    args = ["--diff", "-cmdline", tmp_path / "a", "-cmdline", tmp_path / "b"]
    differences = explain(*args, status=1)["differences"]
    assert {"num-queues", "vectors", "queue-size", "packed", "discard",
            "physical_block_size"} <= set(changes(differences))
    settings = ",".join(d["remedy"].split()[1] for d in differences)
    (tmp_path / "b").write_text(f"{line},packed=on,{settings} -M pc-q35-11.1")
    assert "same virtio disks" in run("explain", *args).stdout


def test_a_diff_sees_disks_that_come_go_and_turn_read_only(tmp_path):
    args = write_domains(tmp_path, a=domain(disk(), disk("vdb")),
                         b=domain(disk(path="/other", more="<readonly/>"), disk("vdc")))
    differences = explain("--diff", *args, status=1)["differences"]
    assert [(d["device"], d["property"], d["a"], d["b"]) for d in differences] == [
        ("virtio-disk0", "read-only", False, True),
        ("virtio-disk1", "driver", "virtio-blk-pci", None),
        ("virtio-disk2", "driver", None, "virtio-blk-pci")]


def test_a_diff_sees_a_switch_that_virtlane_lacks(tmp_path):
    args = write_domains(tmp_path, a=domain(disk(driver="ats='on'")), b=domain(disk()))
    text = run("explain", "--diff", *args, status=1).stdout
    assert "set ats=on" in text and f"explain lists 1 in {tmp_path}/a" in text


def test_trouble_in_a_diff_is_status_2(tmp_path):
    good = write_domains(tmp_path, good=domain(disk()))
    for args, words in [(good, "two guests"), ([*good, "-domain", tmp_path], "cannot read"),
                        ([*good, *good, "--qemu", "7.3"], "--qemu"),
                        ([*good, *good, "--machine", "q36"], "--machine")]:
        assert words in run("explain", "--diff", *args, status=2).stderr


def test_types_before_2_7_differ_and_do_not_run(tmp_path):
    versions = ["2.7", "2.6", "2.4", "2.3", "1.4"]
    write_domains(tmp_path, **{v: domain(disk(), machine=f"pc-i440fx-{v}") for v in versions})
    assert [list(changes(explain("--diff", tmp_path / a, tmp_path / b, status=1)["differences"]))
            for a, b in zip(versions, versions[1:])] == [
        ["disable-modern"], ["scsi"], ["any_layout"], ["discard_granularity"]]
    stderr = refused("-accel", "qtest", "-M", "pc-i440fx-2.5")
    assert "'pc-i440fx-2.5'" in stderr and "before 2.7" in stderr


def test_a_file_or_a_folder_needs_no_option(tmp_path):
    write_domains(tmp_path, **{"b.xml": domain(disk()), "notes.txt": "?", ".hidden.xml": "?"})
    (tmp_path / "a.cmd").write_bytes(FORMS["utf-16"])
    (tmp_path / "c.xml").write_bytes(domain(disk()).encode("utf-16"))
    assert explain(tmp_path / "b.xml") == explain("-domain", tmp_path / "b.xml")
    assert queues(explain("-", "-smp", "2", input=domain(disk()))) == {"virtio-disk0": 2}
    assert [r["source"] for r in explain(tmp_path)] == [
        str(tmp_path / name) for name in ("a.cmd", "b.xml", "c.xml")]
    (tmp_path / "empty").mkdir()
    assert "has no file" in explain(tmp_path / "empty", status=1)[0]["error"]


def test_json_says_where_each_device_is():
    report = explain_domain(
        disk("vdb", more="<alias name='ua-data'/>"), disk("sdc", bus="scsi"),
        "<controller type='scsi' model='virtio-scsi'/>")
    controller, data = report["devices"]
    assert [(d["target"], d["alias"], d["line"] - FIRST_DEVICE_LINE)
            for d in (data, *controller["luns"], controller)] == [
        ("vdb", "ua-data", 0), ("sdc", "scsi0-0-0-2", 1), (None, "scsi0", 2)]


@pytest.mark.parametrize("machine, driver, kind, settings", [
    ("pc-q35-5.1", "", "pinned", {"num-queues": 16}),
    ("pc-i440fx-2.11", "", "pinned", {"num-queues": 16, "vectors": 17}),
    ("pc-i440fx-2.11", "queues='1'", "pinned", {"num-queues": 16, "vectors": 17}),
    ("pc-i440fx-2.11", "queues='16'", "few-vectors", {"vectors": 17}),
    ("pc-q35-7.2", "queues='4'", "few-queues", {"num-queues": 16}),
    ("pc-q35-7.2", "queues='17'", "more-queues-than-vcpus", {"num-queues": 16}),
])
def test_the_fix_of_a_warning_leaves_nothing_to_warn_of(machine, driver, kind, settings):
    guest = {"machine": machine, "vcpu": "<vcpu>16</vcpu>"}
    [warning] = explain_domain(disk(driver=driver), **guest)["warnings"]
    assert (warning["kind"], warning["fix"]["set"]) == (kind, settings)
    where = {item["element"]: item for item in warning["fix"]["libvirt"]}
    if "driver" in where:
        driver = "{name}='{value}'".format(**where.pop("driver"))
    more = override(**{item["name"]: item["value"] for item in where.values()})
    report = explain_domain(disk(driver=driver), more=more, **guest)
    assert (report["warnings"], report["devices"][0]["vectors"]) == ([], 17)


def test_a_diff_of_two_folders(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    same = domain(disk())
    for folder in old, new:
        folder.mkdir()
        (folder / "same.xml").write_text(same)
        (folder / f"{folder.name}-file.xml").write_text(same.replace("test", "renamed"))
    assert "same virtio disks: 2; different: 0" in run("explain", "--diff", old, new).stdout
    write_domains(old, **{"db.xml": same, "gone.xml": same.replace("test", "gone")})
    write_domains(new, **{"db.xml": domain(disk(driver="queues='2'"))})
    pairs = {Path(pair["a"]["source"]).stem: pair for pair in explain("--diff", old, new, status=1)}
    assert changes(pairs["db"]["differences"])["num-queues"] == (4, 2)
    assert pairs["db"]["differences"][-1]["fix"]["set"] == {"num-queues": 4}
    assert pairs["same"]["differences"] == pairs["old-file"]["differences"] == []
    assert pairs["gone"]["b"] is pairs["gone"]["differences"] is None
    (new / "same.xml").write_text("<domain")
    done = run("explain", "--diff", old, new, status=2)
    assert "same.xml:1" in done.stderr and "num-queues is 4" in done.stdout
    assert "gone.xml has no counterpart" in done.stdout and "unknown: 1" in done.stdout


RICH = domain(
    disk(driver="type='qcow2' queues='2' iothread='1' cache='none'",
         more="<address type='pci' bus='2' slot='1' function='0'/><alias name='ua-a'/>"
              "<iotune><total_iops_sec>5</total_iops_sec></iotune><backingStore type='network'>"
              "<format type='raw'/><source protocol='rbd' name='p/i'><host name='h'/></source>"
              "</backingStore>"),
    disk("sda", bus="scsi", more="<wwn>5000c50015ea71ad</wwn><address type='drive' unit='1'/>"),
    "<disk type='network'><source protocol='nbd'><host name='h' port='1'/></source>"
    "<target dev='vdb'/></disk>",
    "<controller type='scsi' index='0' model='virtio-scsi'><driver><iothreads><iothread id='1'/>"
    "</iothreads></driver></controller>",
    "<controller type='pci' index='1' model='pcie-root-port'><target port='8'/></controller>",
    "<controller type='pci' index='2' model='pcie-to-pci-bridge'/>",
    "<serial type='unix'><source mode='bind' path='/s'/></serial>",
    more="<iothreads>1</iothreads><cpu><topology sockets='1' cores='4' threads='1'/></cpu>")
ODD = ["", "0", "1", "2", "31", "255", "4294967296", "-1", "%s", "pci", "scsi", "ccw", "vhostuser",
       "pci-bridge", "pcie-root", "s390-ccw-virtio", "pc", "virtio-transitional", "\u00e9"]


def damaged_xml(rng):
    """RICH with some values replaced, and attributes or empty elements taken out."""
    xml = RICH
    for _ in range(rng.randint(1, 3)):
        pattern, text = rng.choice([("(?<==')[^']*", rng.choice(ODD)), (r" \w+='[^']*'", ""),
                                    ("<[^<>]*/>", ""), (r"(?<=>)\w+(?=<)", rng.choice(ODD))])
        match = rng.choice(list(re.finditer(pattern, xml)))
        xml = xml[:match.start()] + text + xml[match.end():]
    return xml


def damaged_words(rng):
    text = "\0".join(WORDS)
    for _ in range(rng.randint(1, 3)):
        match = rng.choice(list(re.finditer(r'"[\w-]+"|[\w.-]+', text)))
        text = text[:match.start()] + rng.choice([*ODD, "null", "[]"]) + text[match.end():]
    return text


@pytest.mark.parametrize("option, damaged", [("-domain", damaged_xml), ("-cmdline", damaged_words)])
def test_every_damaged_input_gets_an_answer_or_an_error(tmp_path, option, damaged):
    rng = random.Random(1)
    paths = [tmp_path / str(number) for number in range(400)]
    for path in paths:
        path.write_text(damaged(rng), encoding="utf-8")
    reports = explain("--machine", "pc-q35-8.2", option, *paths, status=1)
    assert [report["source"] for report in reports] == list(map(str, paths))
    errors = [report for report in reports if "devices" not in report]
    assert 0 < len(errors) < len(reports)
    assert [e for e in errors if not e["error"].startswith(e["source"] + ":")] == []
