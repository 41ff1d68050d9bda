/*
 * The rules of "adopt" for a domain's devices, but for its disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/adopt-internal.h"

#define VIRTIO_MODELS "virtio|virtio-transitional|virtio-non-transitional"

const AdoptRule adopt_common_rules[] = {
    { "alias", .attributes = "name" },
    { "address", "type=pci", "domain bus slot function multifunction" },
    { "address", "type=drive|virtio-serial", "controller bus target unit port" },
    { "address", .lacks = "virtlane has no device at this kind of address" },
    { "acpi", .options = ",acpi-index={index}",
      .lacks = "virtlane has no ACPI index, from which the guest names the device" },
    {},
};

static const AdoptRule virtio_rules[] = {
    { "driver", .options = ADOPT_VIRTIO_OPTIONS },
    { .children = adopt_common_rules },
};

/* ---- Controllers ---- */

static const AdoptRule root_bus_rules[] = {
    { "target", "hotplug=off", .lacks = "hotplug cannot be turned off on the root bus" },
    { "target", .attributes = "hotplug" },
    { "pcihole64", .lacks = "the size of the 64-bit PCI window cannot be set" },
    { .children = adopt_common_rules },
};

static const AdoptRule bridge_rules[] = {
    { "model", .options = "-device {name}" },
    { "target", .attributes = "chassis chassisNr port", .options = ",hotplug={hotplug}" },
    { .children = adopt_common_rules },
};

static const AdoptRule scsi_rules[] = {
    { "driver", .attributes = "iothread",
      .options = ADOPT_VIRTIO_OPTIONS ",num_queues={queues},cmd_per_lun={cmd_per_lun}"
                                      ",max_sectors={max_sectors},ioeventfd={ioeventfd}",
      .children = adopt_mapping_rules },
    { .children = adopt_common_rules },
};

static const AdoptRule controller_rules[] = {
    { "controller", "type=pci model=pci-root|pcie-root", "index", .children = root_bus_rules },
    { "controller", "type=pci model=pcie-root-port|pci-bridge", "index", "-device {model}",
      .children = bridge_rules },
    { "controller", "type=pci model=pcie-to-pci-bridge", "index", "-device pcie-pci-bridge",
      .children = bridge_rules },
    { "controller", "type=pci", .lacks = "virtlane has only root ports and plain PCI bridges" },
    { "controller", "type=scsi model=virtio-scsi|virtio-transitional|virtio-non-transitional",
      "index", "-device virtio-scsi-pci", .children = scsi_rules },
    { "controller", "type=scsi", .lacks = "the only SCSI controller is virtio-scsi" },
    { "controller", "type=virtio-serial", "index model",
      "-device virtio-serial-pci,max_ports={ports},vectors={vectors}", .children = virtio_rules },
    { "controller", "type=sata", "index", "-device ahci,id=s", .children = adopt_common_rules },
    /* These are left out, and what is on them is judged by itself. */
    { "controller", "type=usb", "index model ports",
      .children = ADOPT_RULES(adopt_common_rules, { "master", .attributes = "startport" }) },
    { "controller", "type=ide|fdc", "index model", .children = adopt_common_rules },
    { "controller", .lacks = "virtlane has no such controller" },
    { .children = adopt_disk_rules },
};

/* ---- NICs ---- */

/*
 * udev names a NIC after its ACPI slot if it has one, and else after its PCI address. The boards
 * number their slots as QEMU's do only on the root bus of i440FX, and behind root ports.
 */
static bool keeps_its_name(Adopt *adopt, xmlNode *nic)
{
    Xml *xml = &adopt->dom.xml;
    xmlNode *address = xml_peek(nic, "address");
    uint64_t bus = xml_number(xml, address, "bus", 0, UINT8_MAX);
    uint64_t slot = xml_number(xml, address, "slot", 0, UINT8_MAX);

    if (!adopt->dom.is_express) {
        return !bus;
    }
    return bus || slot ? !slot : !adopt_holds(adopt, nic, "model/type=virtio-transitional");
}

static void check_name(Adopt *adopt, xmlNode *nic)
{
    if (!adopt->is_ours && !keeps_its_name(adopt, nic)) {
        adopt_obstacle(adopt, nic, "the guest would give it another name, since it is not %s",
                       adopt->dom.is_express ? "behind a root port" : "on the root bus");
    }
}

static void check_network_boot(Adopt *adopt, xmlNode *boot)
{
    if (!adopt->is_uefi) {
        adopt_obstacle(adopt, boot, ADOPT_NO_NETWORK_BOOT);
    }
}

static const AdoptRule offload_rules[] = {
    { "host", .options = ",csum={csum},gso={gso},host_tso4={tso4},host_tso6={tso6},host_ecn={ecn}"
                         ",host_ufo={ufo},mrg_rxbuf={mrg_rxbuf}" },
    { "guest", .options = ",guest_csum={csum},guest_tso4={tso4},guest_tso6={tso6},guest_ecn={ecn}"
                          ",guest_ufo={ufo}" },
    {},
};

static const AdoptRule nic_rules[] = {
    { "mac model target link script downscript backend ip route", .attributes = "*" },
    { "source bandwidth filterref virtualport vlan port portForward coalesce", .is_opaque = true },
    { "driver", "txmode=timer", .options = ",tx=timer", .goes_on = true },
    { "driver", .attributes = "name queues txmode",
      .options = ADOPT_VIRTIO_OPTIONS ",ioeventfd={ioeventfd},event_idx={event_idx}"
                                      ",rx_queue_size={rx_queue_size},tx_queue_size={tx_queue_size}"
                                      ",rss={rss},hash={rss_hash_report}",
      .children = offload_rules },
    { "mtu", .options = ",host_mtu={size}" },
    { "tune", .children = ADOPT_PLAIN("sndbuf") },
    { "rom", .attributes = "bar enabled", .options = ",romfile={file}" },
    { "boot", .attributes = "order", .check = check_network_boot },
    { "teaming", .attributes = "type", .options = ",failover=on" },
    { .children = adopt_common_rules },
};

static const AdoptRule interface_rules[] = {
    { "interface", "type=network|bridge|direct|ethernet|user model/type=" VIRTIO_MODELS,
      "trustGuestRxFilters", "-netdev tap,id=n,ifname=n -device virtio-net-pci,netdev=n",
      .check = check_name, .children = nic_rules },
    { "interface", "type=network|bridge|direct|ethernet|user",
      .lacks = "the only model of NIC is virtio" },
    { "interface", .lacks = "a NIC's type has to be network, bridge, direct, ethernet or user" },
    { .children = controller_rules },
};

/* ---- Ports ---- */

static void count_serial_port(Adopt *adopt, xmlNode *serial)
{
    if (adopt->serial_ports++) {
        adopt_obstacle(adopt, serial, "the machine has one serial port");
    }
}

static const AdoptRule chardev_rules[] = {
    { "source", .attributes = "path mode append",
      .children = ADOPT_RULES(NULL, { "seclabel reconnect", .is_opaque = true }) },
    { "log", .attributes = "file append" },
    { .children = adopt_common_rules },
};

static const AdoptRule serial_rules[] = {
    { "target", "type=|isa-serial|serial model/name=|isa-serial",
      .options = "-chardev null,id=c -device isa-serial,chardev=c,index={port}",
      .children = ADOPT_PLAIN("model") },
    { "target", .lacks = "the only serial port is the ISA one" },
    { .children = chardev_rules },
};

static const AdoptRule virtio_port_rules[] = {
    { "target", .attributes = "type name state port" },
    { .children = chardev_rules },
};

static const AdoptRule port_rules[] = {
    { "serial", "type=|pty|file|unix|null", "tty", .check = count_serial_port,
      .children = serial_rules },
    { "console", "type=|pty|file|unix|null target/type=|serial", "tty", .children = serial_rules },
    { "console channel", "type=|pty|file|unix|null target/type=virtio", "tty",
      .children = virtio_port_rules },
    { "console channel", "type=|pty|file|unix|null", .lacks = "its target has to be virtio" },
    { "serial console channel", .lacks = "its type has to be pty, file, unix or null" },
    { "parallel", .lacks = "virtlane has no parallel port" },
    { .children = interface_rules },
};

/* ---- The rest ---- */

static const AdoptRule rng_rules[] = {
    { "backend", "model=random|builtin" },
    { "backend", .lacks = "random bytes come only from a file or from the host's kernel" },
    { "rate", .options = ",max-bytes={bytes},period={period}" },
    { .children = virtio_rules },
};

static const AdoptRule vhost_scsi_rules[] = {
    { "source", "protocol=vhost", "wwpn" },
    { "boot", .attributes = "order" },
    { .children = adopt_common_rules },
};

const AdoptRule adopt_device_rules[] = {
    { "emulator" },
    { "lease", .is_opaque = true },
    { "memballoon", "model=none" },
    { "memballoon", "model=" VIRTIO_MODELS,
      .options = "-device virtio-balloon-pci,deflate-on-oom={autodeflate}"
                 ",free-page-reporting={freePageReporting}",
      .children = ADOPT_RULES(virtio_rules, { "stats", .attributes = "period" }) },
    { "rng", "model=" VIRTIO_MODELS, .options = "-device virtio-rng-pci", .children = rng_rules },
    { "watchdog", "action=dump", .lacks = ADOPT_NO_DUMP },
    { "watchdog", "model=itco action=", .children = adopt_common_rules },
    { "watchdog", "model=itco", .options = "-watchdog-action {action}",
      .children = adopt_common_rules },
    { "watchdog", .attributes = "action", .options = "-device {model}",
      .children = adopt_common_rules },
    { "panic", "model=|isa", .options = "-device pvpanic",
      .children = ADOPT_RULES(adopt_common_rules,
                              { "address", "type=isa", .options = ",ioport={iobase}" }) },
    { "panic", "model=pvpanic", .options = "-device pvpanic-pci", .children = adopt_common_rules },
    { "panic", "model=hyperv", .options = "-cpu max,hv-crash=on" },
    { "hostdev", "mode=subsystem type=scsi_host", "managed model",
      "-device vhost-scsi-pci,wwpn=naa.5001405000000000", .children = vhost_scsi_rules },
    { "hostdev", .lacks = "no host device can be passed through but a vhost-scsi target" },
    /* libvirt adds these to every domain, and they serve only a display. */
    { "input", "type=mouse|keyboard bus=|ps2", .children = adopt_common_rules },
    { "audio", "type=none", "id" },
    { "video", "model/type=none", .children = ADOPT_PLAIN("model alias") },
    { "input", .lacks = "virtlane has no input devices" },
    { "graphics video", .lacks = "virtlane has no display" },
    { "sound audio", .lacks = "virtlane has no sound" },
    { "redirdev redirfilter hub smartcard", .lacks = "virtlane has no USB" },
    { "tpm", .lacks = "virtlane has no TPM" },
    { "filesystem", .lacks = "virtlane cannot share a file system" },
    { "memory shmem vsock iommu crypto pstore", .lacks = "virtlane has no such device" },
    { .children = port_rules },
};
