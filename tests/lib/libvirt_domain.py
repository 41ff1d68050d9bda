# Domains whose emulator is virtlane, and their guests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Domain XML with the devices that virt-install gives, which is slow in the emulated host."""

import os
import shutil
import tty
from types import SimpleNamespace
from xml.sax.saxutils import escape, quoteattr

from lib.agent import CHANNEL
from lib.guest.apt import unpacked
from lib.guest.console import Console
from lib.guest.machine import GUEST_TIMEOUT, KERNEL_ARGUMENTS, Guest
from lib.libvirt_host import BRIDGE, EMULATOR

NIC = f"<interface type='bridge'><source bridge='{BRIDGE}'/><model type='virtio'/></interface>"
AGENT = f"<channel type='unix'><target type='virtio' name='{CHANNEL}'/></channel>"


def disk_xml(path, target, driver="", more=""):
    """A disk such as "vda", "sda" (SCSI) or, of an .iso, a CD-ROM. The suffix is the format."""
    is_disc = path.suffix == ".iso"
    bus = "virtio" if target.startswith("vd") else "sata" if is_disc else "scsi"
    return (f"<disk type='file' device='{'cdrom' if is_disc else 'disk'}'>"
            f"<driver name='qemu' type='{'qcow2' if path.suffix == '.qcow2' else 'raw'}' {driver}/>"
            f"<source file={quoteattr(str(path))}/><target dev='{target}' bus='{bus}'/>"
            f"{more}</disk>")


def guest_agent():
    """The program qemu-ga, for an Initramfs."""
    return unpacked("guest-agent", ["qemu-guest-agent"]) / "usr/sbin/qemu-ga"


def direct_boot(home, initramfs):
    """What <os> needs to boot the test guest without firmware."""
    shutil.copy(initramfs.kernel.vmlinux, home / "kernel")
    initramfs.write(home / "initrd")
    return (f"<kernel>{home}/kernel</kernel><initrd>{home}/initrd</initrd>"
            f"<cmdline>{escape(KERNEL_ARGUMENTS)}</cmdline>")


def domain_xml(name, *devices, machine="q35", vcpus=2, memory_mib=192, boot="", more="",
               cpu="<cpu mode='host-passthrough'/>", emulator=EMULATOR, ports=6):
    root_ports = "<controller type='pci' model='pcie-root-port'/>" * ports
    return f"""<domain type='kvm'>
  <name>{name}</name><memory unit='MiB'>{memory_mib}</memory><vcpu>{vcpus}</vcpu>
  <os><type arch='x86_64' machine='{machine}'>hvm</type>{boot}</os>
  <features><acpi/><apic/></features>{cpu}{more}
  <clock offset='utc'>
    <timer name='rtc' tickpolicy='catchup'/><timer name='pit' tickpolicy='delay'/>
    <timer name='hpet' present='no'/>
  </clock>
  <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
  <devices>
    <emulator>{emulator}</emulator>
    <controller type='usb' model='qemu-xhci' ports='15'/>
    {"<controller type='pci' model='pcie-root'/>" + root_ports if "q35" in machine else ""}
    <console type='pty'/>{"".join(devices)}
  </devices>
</domain>"""


class ManagedGuest(Guest):
    """Starts a defined domain, and talks to it over its pty. Use it in a `with` block."""

    def __init__(self, host, name="vm", wait=True):
        self.timeout = GUEST_TIMEOUT
        self.name, self._terminal = name, None
        host.virsh("start", "--paused", name)
        self.follow(host)
        host.virsh("resume", name)
        try:
            if wait:
                self.wait_for_boot()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def follow(self, host):
        """The guest has a new process, after a migration to `host` or a restore."""
        self.let_go()
        self.host = host
        path = host.virsh("ttyconsole", self.name).strip()
        self._terminal = open(os.open(path, os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0)
        tty.setraw(self._terminal)
        self.console = Console(SimpleNamespace(stdin=self._terminal, stdout=self._terminal))

    def let_go(self):
        """Close the pty, as before "virsh console"."""
        if self._terminal:
            self._terminal.close()
            self._terminal = None

    def virsh(self, command, *args):
        return self.host.virsh(command, self.name, *args)

    def __exit__(self, error_type, error, traceback):
        if error_type:
            ending = self.console.log[-3000:].replace("@@", "@ ")
            print(f"The guest's console ended with:\n{ending}")
        self.let_go()
        self.host.run("virsh", "destroy", self.name, status=None)
