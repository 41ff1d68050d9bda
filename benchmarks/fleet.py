# SPDX-License-Identifier: GPL-2.0-or-later
"""A fleet of libvirt domains like those that virsh dumps, for the benchmarks."""

from pathlib import Path

MACHINES = ["pc-q35-4.2", "pc-q35-5.1", "pc-q35-7.2", "pc-q35-rhel9.4.0"]
PINNED_MACHINES = MACHINES[:2]
ROOT_PORTS = 14


def address(bus: int, slot: int = 0, function: int = 0) -> str:
    return (f"<address type='pci' domain='0x0000' bus='{bus:#04x}' slot='{slot:#04x}' "
            f"function='{function:#x}'/>")


def domain(number: int, machine: str, vcpus: int, disks: int) -> str:
    ports = [f"""<controller type='pci' index='{i + 1}' model='pcie-root-port'>
      <model name='pcie-root-port'/><target chassis='{i + 1}' port='{i + 16:#x}'/>
      <alias name='pci.{i + 1}'/>{address(0, 2 + i // 8, i % 8)}</controller>"""
             for i in range(ROOT_PORTS)]
    images = [f"""<disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' cache='none' discard='unmap'/>
      <source file='/images/vm{number}-{i}.qcow2' index='{i + 1}'/><backingStore/>
      <target dev='vd{"abcd"[i]}' bus='virtio'/><alias name='virtio-disk{i}'/>
      {address(4 + i)}</disk>""" for i in range(disks)]
    return f"""<domain type='kvm' id='{number}'>
  <name>vm{number}</name><uuid>00000000-0000-4000-8000-{number:012x}</uuid>
  <memory unit='KiB'>4194304</memory><currentMemory unit='KiB'>4194304</currentMemory>
  <vcpu placement='static'>{vcpus}</vcpu>
  <os><type arch='x86_64' machine='{machine}'>hvm</type><boot dev='hd'/></os>
  <features><acpi/><apic/></features><cpu mode='host-passthrough' check='none'/>
  <clock offset='utc'><timer name='rtc' tickpolicy='catchup'/></clock>
  <devices>
    {"".join(images)}
    <controller type='pci' index='0' model='pcie-root'/>{"".join(ports)}
    <controller type='scsi' index='0' model='virtio-scsi'>{address(3)}</controller>
    <controller type='usb' index='0' model='qemu-xhci'>{address(2)}</controller>
    <interface type='network'><source network='default'/><model type='virtio'/>
      {address(1)}</interface>
    <serial type='pty'><target type='isa-serial' port='0'/></serial>
    <input type='mouse' bus='ps2'/><graphics type='vnc' port='-1'/>
    <memballoon model='virtio'>{address(9)}</memballoon>
  </devices>
</domain>
"""


def write_fleet(directory: Path, count: int) -> dict[Path, list[int]]:
    """The files, each with the queue counts that its devices have to get."""
    fleet = {}
    for number in range(count):
        machine, vcpus, disks = MACHINES[number % 4], 1 + number % 31, 1 + number % 3
        path = directory / f"vm{number}.xml"
        path.write_text(domain(number, machine, vcpus, disks))
        fleet[path] = [1 if machine in PINNED_MACHINES else vcpus] * (disks + 1)
    return fleet
