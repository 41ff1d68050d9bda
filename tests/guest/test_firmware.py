# SPDX-License-Identifier: GPL-2.0-or-later
"""A small system on the PC boards, through SeaBIOS and OVMF."""

import pytest

from lib.blk_machine import null_node
from lib.guest import VirtlaneGuest
from lib.guest.firmware import ovmf_options, slow_periodic_timers
from lib.guest.installed import installed_image, live_disc
from lib.guest.machine import RunCommand

pytestmark = pytest.mark.kvm

ROOT_PORTS = 14


def guest_of(*args, **options):
    return VirtlaneGuest(*args, smp=2, **{"boot": None, "reboot": True, **options})


def system(directory, device=""):
    return ["-drive", f"if=none,id=root,format=raw,file={installed_image(directory)}",
            "-device", f"virtio-blk-pci,drive=root,bootindex=0{device}"]


def firmware_options(directory, uefi):
    return ovmf_options(directory / "vars") if uefi else []


def test_run(tmp_path):
    with RunCommand("--cpus", 2, "--memory", "256M", "--offline", installed_image(tmp_path),
                    "--") as guest:
        assert len(guest.disk("vda").queues()) == 2
        guest.power_off()


def test_seabios_on_i440fx_with_hotplug(tmp_path):
    with guest_of("-M", "pc", *system(tmp_path), *null_node("new"), "-rtc", "base=2031-05-06",
                  "-smbios", "type=1,serial=abc") as guest:
        assert guest.run("cat /sys/class/dmi/id/product_serial; date +%F") == "abc\n2031-05-06\n"
        guest.qmp("device_add", driver="virtio-blk-pci", drive="new", id="new")
        assert len(guest.disk("vdb").queues()) == 2
        guest.qmp("device_del", id="new")
        guest.run("while [ -e /dev/vdb ]; do sleep 0.1; done")
        guest.qmp.wait_event("DEVICE_DELETED")
        guest.power_off()


def test_ovmf_on_q35_with_the_root_ports_of_libvirt(tmp_path):
    ports = [word for n in range(ROOT_PORTS) for word in (
        "-device", f"pcie-root-port,id=p{n},chassis={n + 1},addr={2 + n // 8}.{n % 8},"
                   "multifunction=on")]
    with slow_periodic_timers(), guest_of(*ports, *system(tmp_path, ",bus=p12"), *null_node("new"),
                                          *ovmf_options(tmp_path / "vars"),
                                          "-smbios", "type=1,serial=abc") as guest:
        assert guest.run("cat /sys/class/dmi/id/product_serial") == "abc\n"
        guest.qmp("device_add", driver="virtio-blk-pci", drive="new", bus="p13")
        assert len(guest.disk("vdb").queues()) == 2
        guest.power_off()


@pytest.mark.full
@pytest.mark.parametrize("uefi", [False, True], ids=["seabios", "ovmf"])
def test_firmware_starts_a_kernel(tmp_path, uefi):
    with slow_periodic_timers(uefi), guest_of(
            *(firmware_options(tmp_path, uefi) or ["-bios", "bios-256k.bin"]), boot="bzimage",
            append="given=yes") as guest:
        assert "given=yes" in guest.run("cat /proc/cmdline")
        assert ("efi" in guest.run("ls /sys/firmware").split()) == uefi


@pytest.mark.full
@pytest.mark.parametrize("machine", ["q35", "pc"], ids=["ide-cd", "scsi-cd"])
@pytest.mark.parametrize("uefi", [False, True], ids=["seabios", "ovmf"])
def test_a_disc_boots_before_the_disk(tmp_path, uefi, machine):
    with slow_periodic_timers(uefi), guest_of(
            "-M", machine, "-drive", f"if=virtio,file={installed_image(tmp_path, append='disk')}",
            "-cdrom", live_disc(tmp_path), "-boot", "d",
            *firmware_options(tmp_path, uefi)) as guest:
        assert "disk" not in guest.run("cat /proc/cmdline").split()


@pytest.mark.full
@pytest.mark.parametrize("uefi", [False, True], ids=["seabios", "ovmf"])
def test_ten_reboots(tmp_path, uefi):
    with slow_periodic_timers(uefi), \
            guest_of(*system(tmp_path), *firmware_options(tmp_path, uefi)) as guest:
        for _ in range(10):
            guest.reboot()
        guest.power_off()


@pytest.mark.full
def test_resets_in_ovmf_in_its_shell_and_in_grub(tmp_path):
    def reset_at(pattern):
        guest.console.expect(pattern, guest.timeout)
        guest.qmp("system_reset")

    drive, device = system(tmp_path)[:2], {"driver": "virtio-blk-pci", "drive": "root"}
    with slow_periodic_timers(), guest_of(*drive, *ovmf_options(tmp_path / "vars"),
                                          wait=False) as guest:
        reset_at("BdsDxe")
        guest.console.expect("or any other key", guest.timeout)
        guest.console.send(" ")
        guest.console.expect("Shell> ", guest.timeout)
        guest.console.send("reset\r")
        guest.console.expect("or any other key", guest.timeout)
        guest.qmp("device_add", bootindex=0, **device)
        guest.qmp("system_reset")
        reset_at("Welcome to GRUB")
        guest.wait_for_boot()
