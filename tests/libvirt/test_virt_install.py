# The domains that the real virt-install makes, with virtlane as their emulator.
# SPDX-License-Identifier: GPL-2.0-or-later

import itertools
import re

import pytest

from lib.guest import Initramfs
from lib.guest.apt import HAS_BACKPORTS
from lib.guest.debian import debian_base
from lib.guest.debian_guest import BOOT_TIMEOUT, COMMAND_LOOP, LOGIN_PROMPT
from lib.guest.firmware import MOUNT_VARIABLES, OVMF_CODE, TEST_VARIABLE, slow_periodic_timers
from lib.guest.installed import installed_image
from lib.guest.kernel import get_kernel
from lib.libvirt_domain import ManagedGuest, domain_xml
from lib.libvirt_host import BRIDGE, EMULATOR, both_libvirts, libvirt_host
from lib.libvirt_setup import QEMU_EMULATOR, add_descriptor, add_qemu, add_storage_driver
from lib.process import run, wait_until
from lib.storage import new_image


def installing_host(home, recent, session, **options):
    """virt-install needs QEMU there, since libvirt's capabilities name no other emulator."""
    def prepare(host):
        add_descriptor(host)
        add_qemu(host)
        add_storage_driver(host, recent)

    if recent and not HAS_BACKPORTS:
        pytest.skip("this release has only its own libvirt")
    return libvirt_host(home, recent=recent, session=session, prepare=prepare, **options)


def virt_install(host, image, machine, uefi, *options, memory_mib=512):
    """The command of docs/libvirt.md, with a seed that names the guest, and a console log."""
    image.chmod(0o666)
    (host.home / "user-data").write_text("#cloud-config\nhostname: seeded\n")
    (host.home / "meta-data").write_text("instance-id: test\n")
    host("virt-install", "--import", "--name=vm", f"--memory={memory_mib}", "--vcpus=2",
         "--osinfo=debian11", f"--disk={image}", "--graphics=none", "--noautoconsole",
         f"--boot=emulator={EMULATOR}{',uefi' if uefi else ''}",
         *([] if host.kvm else ["--virt-type=qemu"]),
         *([] if machine == "q35" else [f"--machine={machine}"]),
         *([] if host.session else [f"--network=bridge={BRIDGE}"]),
         "--cloud-init=user-data=user-data,meta-data=meta-data",
         f"--serial=pty,log.file={host.home}/console.log", *options)


def case(*values, quick=False):
    recent, session, machine, uefi = values
    words = ["recent" if recent else "installed", "session" if session else "system", machine,
             "uefi" if uefi else "bios"]
    return pytest.param(*values, id="-".join(words), marks=[] if quick else pytest.mark.full)


QUICK = [(False, False, "pc", False), (True, True, "q35", True)]
BOTH = (False, True)


@pytest.mark.parametrize("recent, session, machine, uefi", [
    case(*values, quick=values in QUICK)
    for values in itertools.product(BOTH, BOTH, ("q35", "pc"), BOTH)])
def test_virtlane_takes_the_command_line(libvirt_home, recent, session, machine, uefi):
    with installing_host(libvirt_home, recent, session, kvm=False) as host:
        virt_install(host, new_image(libvirt_home / "disk.raw"), machine, uefi)
        for with_seed in (True, False):
            assert host.state("vm") == "running (booted)"
            domain = host.dumpxml("vm")
            assert "-virtlane-" in domain.find("os/type").get("machine")
            assert domain.findtext("os/loader") == (str(OVMF_CODE) if uefi else None)
            assert domain.find("devices/interface").get("type") == ("user" if session else "bridge")
            [drive] = [block for block in host.qmp("vm", "query-block") if block["removable"]]
            assert ("inserted" in drive) == with_seed
            host.virsh("destroy", "vm")
            if with_seed:
                host.virsh("start", "vm")


@both_libvirts
def test_only_virtlanes_own_types_lose_secure_boot(libvirt_home, recent):
    def loader(name, emulator):
        host.define(domain_xml(name, cpu="", emulator=emulator)
                    .replace("<os>", "<os firmware='efi'>"))
        host.virsh("start", "--paused", name)
        return host.dumpxml(name).find("os/loader")

    with installing_host(libvirt_home, recent, False, kvm=False) as host:
        assert loader("ours", EMULATOR).text == str(OVMF_CODE)
        assert loader("qemus", QEMU_EMULATOR).get("secure") == "yes"


class InstalledGuest(ManagedGuest):
    """virt-install has started it. Its console is opened once the log has `sign`."""

    def __init__(self, host, sign):
        self.name, self._terminal, self.timeout = "vm", None, BOOT_TIMEOUT
        log = host.home / "console.log"
        try:
            wait_until(lambda: re.search(sign, log.read_text(errors="replace")), sign, self.timeout)
        except AssertionError:
            print(log.read_text(errors="replace")[-3000:].replace("@@", "@ "))
            raise
        self.follow(host)


@pytest.mark.kvm
@pytest.mark.parametrize("recent, session, machine, uefi", [
    case(False, False, "q35", True), case(True, False, "pc", False),
    case(False, True, "q35", False), case(True, True, "pc", True)])
def test_a_guest_boots_and_reads_its_seed(libvirt_home, recent, session, machine, uefi):
    initramfs = Initramfs(kernel=get_kernel("host"),
                          modules=["ahci", "sr_mod", "virtio_net", *(["efivarfs"] * uefi)])
    with slow_periodic_timers(uefi), installing_host(libvirt_home, recent, session) as host:
        virt_install(host, installed_image(libvirt_home, initramfs), machine, uefi)
        with InstalledGuest(host, "@@ready") as guest:
            assert host.dumpxml("vm").find("cpu").get("mode") == "host-passthrough"
            assert len(guest.disk("vda").queues()) == 2
            guest.disk("sr0")
            guest.run("grep -q 'hostname: seeded' /dev/sr0")
            assert guest.run("cat /sys/class/dmi/id/product_serial") == "ds=nocloud\n"
            assert ("efi" in guest.run("ls /sys/firmware").split()) == uefi
            if session:
                assert "10.0.2.15" in guest.run("ip link set eth0 up; udhcpc -fqn -t 30 -s /none")
            if not uefi:
                return
            guest.run(rf"{MOUNT_VARIABLES}; printf '\7\0\0\0kept' >{TEST_VARIABLE}")
        with ManagedGuest(host) as guest:
            assert guest.run(f"{MOUNT_VARIABLES}; tail -c 4 {TEST_VARIABLE}") == "kept"


@pytest.mark.full
@pytest.mark.kvm
@pytest.mark.debian
def test_debian_takes_its_name_from_cloud_init(libvirt_home):
    base, image = libvirt_home / "base.qcow2", libvirt_home / "debian.qcow2"
    base.touch()
    with installing_host(libvirt_home, HAS_BACKPORTS, session=True) as host:
        # The daemon's user cannot enter the cache.
        run("--mount", f"--target={host.pid}", "mount", "--bind", "-r", debian_base(), base,
            program="nsenter")
        host("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", base, image)
        virt_install(host, image, "q35", False, memory_mib=768)
        with InstalledGuest(host, LOGIN_PROMPT) as guest:
            guest.console.send("root\n")
            guest.console.expect(r"root@\w+:~# ", guest.timeout)
            guest.console.send(COMMAND_LOOP)
            guest.console.expect("@@ready\n", guest.timeout)
            assert guest.run("hostname") == "seeded\n"
            guest.run("until ip address show enp1s0 | grep -q 10.0.2.15; do sleep 1; done")
            assert len(guest.disk("vda").queues()) == 2
            wait_until(lambda: "10.0.2.15" in host.run("virsh", "domifaddr", "vm", "--source=agent",
                                                       status=None).stdout,
                       "the agent", guest.timeout)
