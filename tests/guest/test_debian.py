# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian's own image, through the distribution's firmware, with cloud-init and a network."""

import contextlib
import itertools

import pytest

from lib.agent import Agent, agent_channel
from lib.guest.debian import debian_base
from lib.guest.debian_guest import (DebianGuest, RunGuest, debian_overlay, drive_options,
                                    make_seed, ssh, ssh_echo)
from lib.guest.firmware import TEST_VARIABLE, ovmf_options, slow_periodic_timers
from lib.migration import expect_completed
from lib.net import Tap, add_bridge, need_vhost_net, private_network
from lib.process import Process, run
from lib.storage import new_image

pytestmark = [pytest.mark.kvm, pytest.mark.debian, pytest.mark.full]

SSH_PORT = 2222
HOST, GUEST = "192.168.76.1", "192.168.76.2"
ROOT_DISKS = {"blk": ("vda", ["-device", "virtio-blk-pci,drive=root,bootindex=0"]),
              "scsi": ("sda", ["-device", "virtio-scsi-pci",
                               "-device", "scsi-hd,drive=root,bootindex=0"])}


@pytest.fixture(autouse=True)
def network():
    with private_network():
        yield


def root_drive(image):
    return ["-drive", f"if=none,id=root,{drive_options(image)}"]


def test_run_with_a_seed_takes_an_ssh_login(tmp_path):
    with RunGuest("--cpus", 2, "--offline", "--forward", f"{SSH_PORT}:22",
                  "--seed", make_seed(tmp_path), "--allow-backing", debian_base(),
                  debian_overlay(tmp_path), "--", *agent_channel(tmp_path / "agent")) as guest:
        assert ssh(tmp_path, "127.0.0.1", SSH_PORT, "hostname; ls /sys/block/vda/mq").split() == [
            "seeded", "0", "1"]
        with Agent(guest.process.connect(tmp_path / "agent"), guest.timeout) as agent:
            assert agent("guest-get-host-name") == {"host-name": "seeded"}
        guest.press_power_button()
    run("check", tmp_path / "debian.qcow2", program="qemu-img")


@pytest.mark.parametrize("firmware, disk, machine, queues", [
    *itertools.product(["seabios", "ovmf"], ROOT_DISKS, ["q35", "pc"], [2]),
    ("seabios", "blk", "pc-i440fx-5.1", 1)])
def test_boot(tmp_path, firmware, disk, machine, queues):
    name, devices = ROOT_DISKS[disk]
    uefi = firmware == "ovmf"
    with slow_periodic_timers(uefi), DebianGuest(
            "-M", machine, *root_drive(debian_overlay(tmp_path)), *devices,
            *(ovmf_options(tmp_path / "vars") if uefi else [])) as guest:
        assert len(guest.disk(name).queues()) == queues
        assert ("efi" in guest.run("ls /sys/firmware").split()) == uefi
        assert not guest.run("dmesg | grep -E 'ACPI.* (Error|Warning)|Firmware Bug'", check=False)
        guest.power_off()


def test_a_uefi_variable_lasts_and_a_new_disk_does_not_boot(tmp_path):
    options = [*root_drive(debian_overlay(tmp_path)), *ovmf_options(tmp_path / "vars")]
    with slow_periodic_timers():
        with DebianGuest(*options, "-device", "virtio-blk-pci,drive=root,addr=5") as guest:
            guest.run(rf"printf '\7\0\0\0kept' >{TEST_VARIABLE}; sync")
            guest.process.kill()
        with DebianGuest(*options, "-drive", f"if=virtio,file={new_image(tmp_path / 'blank.raw')}",
                         "-device", "virtio-blk-pci,drive=root,addr=6,bootindex=0") as guest:
            assert guest.run(f"tail -c 4 {TEST_VARIABLE}") == "kept"


def dhcp_server(directory):
    return Process("--keep-in-foreground", "--conf-file=/dev/null", "--port=0", "--no-ping",
                   "--user=root", "--pid-file=", "--log-facility=-", "--interface=br0",
                   f"--dhcp-range={GUEST},{GUEST}", f"--dhcp-leasefile={directory}/leases",
                   program="/usr/sbin/dnsmasq")


def test_it_migrates_with_a_connection_open_and_reboots(tmp_path):
    need_vhost_net()
    add_bridge("br0", f"{HOST}/24")
    taps = [Tap(name, bridge="br0").up() for name in ("tap0", "tap1")]
    data, uri = new_image(tmp_path / "data.raw"), f"unix:{tmp_path}/migration"
    common = ["-M", "q35", "-cdrom", make_seed(tmp_path),
              "-drive", f"if=virtio,{drive_options(debian_overlay(tmp_path))}",
              "-drive", f"if=virtio,format=raw,file={data}"]

    def guest_on(tap, **options):
        return stack.enter_context(DebianGuest(
            *common, "-nic", f"tap,ifname={tap.name},script=no,model=virtio-net-pci", **options))

    def check_echo(line):
        echo.popen.stdin.write(line.encode())
        echo.popen.stdin.flush()
        echo.wait_until(lambda: echo.stdout.endswith(line), "the echo", source.timeout)

    with contextlib.ExitStack() as stack:
        stack.enter_context(dhcp_server(tmp_path))
        source = guest_on(taps[0])
        assert ssh(tmp_path, GUEST, 22, "hostname") == "seeded\n"
        echo = stack.enter_context(ssh_echo(tmp_path, GUEST, 22))
        check_echo("before\n")
        source.disk("vdb").start_load()

        destination = guest_on(taps[1], incoming=uri)
        assert destination.qmp("query-status")["status"] == "inmigrate"
        source.qmp("migrate-set-parameters", {"downtime-limit": 30000})
        source.qmp("migrate", uri=uri)
        source.wait_for_migration()
        expect_completed(source)
        assert source.process.stop() == 0

        check_echo("after\n")
        echo.popen.stdin.close()
        assert echo.wait(source.timeout) == 0
        destination.disk("vdb").wait_for_progress()
        destination.disk("vdb").stop_load().check_image(data)
        destination.reboot()
        assert ssh(tmp_path, GUEST, 22, "hostname") == "seeded\n"
