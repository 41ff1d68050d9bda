# SPDX-License-Identifier: GPL-2.0-or-later
"""The command lines that "virtlane run" writes. tests/guest/test_debian.py boots some."""

import shlex

import pytest

from lib.explain import explain
from lib.guest.firmware import OVMF_CODE, OVMF_VARS
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import new_image

NO_BOOT_CODE = bytes(510) + b"\x55\xaa"
needs_ovmf = pytest.mark.skipif(not OVMF_CODE.exists(), reason="Debian's ovmf is not installed")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new_image(tmp_path / "disk.raw", data=b"\xeb" + NO_BOOT_CODE[1:])


def words(*args):
    program, *rest = shlex.split(run("run", "--print", *args).stdout.replace("\\\n", ""))
    assert program == "virtlane"
    return rest


def without_console(args):
    return [word for word in args if word != "-nographic"]


def test_the_long_form_runs_whatever_the_names(tmp_path):
    name, seed = "nbd:it's $a,b.qcow2", new_image(tmp_path / "seed,1.iso")
    run("create", "-f", "qcow2", f"./{name}", "1M", program="qemu-img")
    args = words("--cpus", 3, "--memory", "128M", "--offline", "--seed", seed, name)
    with Machine(*without_console(args)) as vm:
        assert {(disk["inserted"]["file"], disk["inserted"]["drv"], disk["inserted"]["ro"])
                for disk in vm.qmp("query-block")} == {(f"./{name}", "qcow2", False),
                                                       (str(seed), "raw", True)}
    assert [disk["num-queues"] for disk in explain(*args)["devices"]] == [3, 3]


def test_a_forwarded_port_is_on_loopback_unless_an_address_is_given():
    args = words("--forward", "2222:22", "--forward", "0.0.0.0:8080:80", "disk.raw", "--", "-S")
    assert args[args.index("-nic") + 1].endswith(
        ",hostfwd=tcp:127.0.0.1:2222-:22,hostfwd=tcp:0.0.0.0:8080-:80")
    assert args[-1] == "-S"


@needs_ovmf
def test_uefi_stays_once_it_was_asked_for(tmp_path):
    def is_uefi(*args):
        return any("if=pflash" in word for word in words(*args, "disk.raw"))

    assert not is_uefi() and is_uefi("--uefi", "--snapshot") and not is_uefi()
    assert is_uefi("--uefi")
    assert (tmp_path / "disk.raw.vars").read_bytes() == OVMF_VARS.read_bytes()
    assert is_uefi() and not is_uefi("--bios")
    (tmp_path / "disk.raw.vars").write_bytes(b"cut short")
    assert "fits no installed build" in refused("run", "disk.raw")


@needs_ovmf
def test_a_disk_without_boot_code_gets_uefi(tmp_path):
    new_image(tmp_path / "efi.raw", data=NO_BOOT_CODE)
    run("convert", "-O", "qcow2", "efi.raw", "efi.qcow2", program="qemu-img")
    assert "if=pflash,format=raw,file=efi.qcow2.vars" in words("efi.qcow2")


def test_an_image_is_not_taken_for_raw_by_its_name():
    run("create", "-f", "qcow2", "cloud.img", "1M", program="qemu-img")
    assert "--format qcow2" in refused("run", "cloud.img")


@pytest.mark.parametrize("args, message", [
    ("", "no image"), ("disk.raw disk.raw", "one image"), ("gone.qcow2", "No such file"),
    ("--uefi --bios disk.raw", "not both"), ("--forward 22 disk.raw", "--forward 2222:22"),
    ("--forward a,b:1:2 disk.raw", "[ADDRESS:]PORT:GUEST-PORT")])
def test_refusals(args, message):
    assert message in refused("run", *args.split())


@needs_ovmf
def test_a_start_that_fails_does_not_choose_uefi_for_the_next(tmp_path):
    refused("run", "--uefi", "--cpus", "many", "disk.raw")
    assert not (tmp_path / "disk.raw.vars").exists()


@needs_ovmf
def test_variables_are_beside_the_image_and_not_a_link(tmp_path):
    (tmp_path / "link.raw").symlink_to("disk.raw")
    assert f"if=pflash,format=raw,file={tmp_path}/disk.raw.vars" in words("--uefi", "link.raw")
    assert "no place beside it" in refused("run", "--uefi", "--format", "raw", "/dev/null")
