/*
 * Where CD-ROM drives go that QEMU would put on the board's IDE channels or SATA ports.
 *
 * libvirt puts them on the channels of QEMU's i440FX. That board has no IDE controller here, so an
 * AHCI controller takes its address.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/ahci.h"
#include "system/setup-machine.h"

#define CONTROLLER_ID "cdrom-sata"
#define CONTROLLER_ADDRESS "01.1"
#define DRIVES_PER_CHANNEL 2

typedef struct IdeAddress {
    unsigned channel;
    uint8_t unit;
} IdeAddress;

static const char *const channel_names[] = { "ide.0", "ide.1", NULL };

static const Prop address_props[] = {
    PROP(ENUM, "bus", IdeAddress, channel, NULL, "the channel", .choices = channel_names,
         .required = true),
    PROP(UINT, "unit", IdeAddress, unit, "0", "1 for its second drive", .max = 1),
    {},
};

void setup_reserve_ide(const Setup *setup)
{
    Device *controller = board_device(setup->machine, &ich9_ahci_type);

    if (controller) {
        ahci_reserve_ports(controller, setup->drive_numbers.ide_taken);
    }
}

/* A controller that the user has added without an id has buses of the same names. */
static bool is_on_piix(Machine *machine, json_t *opts)
{
    return !strcmp(machine->board->name, "i440fx") &&
           !g_strcmp0(opts_text(opts, "driver"), "ide-cd") &&
           !machine_find_bus(machine, BUS_IDE, channel_names[0]);
}

json_t *setup_replace_ide(Machine *machine, json_t *opts)
{
    g_autoptr(json_t) drive = json_copy(opts);
    json_t *devices = json_array();
    IdeAddress address = { 0 };
    unsigned port;

    if (!is_on_piix(machine, opts) || !props_take(address_props, &address, drive, NULL)) {
        json_array_append(devices, opts);
        return devices;
    }
    if (!machine_find_device(machine, CONTROLLER_ID, NULL)) {
        json_array_append_new(devices, json_pack("{ss ss ss}", "driver", ich9_ahci_type.name, "id",
                                                 CONTROLLER_ID, "addr", CONTROLLER_ADDRESS));
    }
    port = address.channel * DRIVES_PER_CHANNEL + address.unit;
    json_object_set_new(drive, "bus", json_sprintf(CONTROLLER_ID ".%u", port));
    if (!json_object_get(drive, "serial")) { /* QEMU's, which is in the guest's /dev/disk/by-id */
        json_object_set_new(drive, "serial", json_sprintf("QM%05u", port + 1));
    }
    json_array_append(devices, drive);
    return devices;
}
