/*
 * ide-cd: an ATAPI drive as a device of the machine, on a port of an AHCI controller.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/atapi.h"

typedef struct IdeCdrom {
    Device dev;
    BlockConf block;
    AtapiDrive atapi;
} IdeCdrom;

/* Guests name drives after the identity, so its defaults are QEMU's. */
#define VENDOR "QEMU"
#define PRODUCT "QEMU DVD-ROM"

static const Prop ide_cd_props[] = {
    PROP_FIXED("unit", "0", "a SATA port has one drive"),
    PROP(STRING, "serial", AtapiDrive, serial, NULL,
         "the serial number, up to 20 characters; the default follows from the port"),
    PROP(STRING, "ver", AtapiDrive, version, "2.5+", "the revision, up to 8 characters"),
    PROP(STRING, "model", AtapiDrive, model, PRODUCT, "up to 40 characters"),
    PROP(UINT, "wwn", AtapiDrive, wwn, "0", "the world wide name; 0 for none"),
    {},
};

static IdeCdrom *cdrom_of(Device *dev)
{
    return container_of(dev, IdeCdrom, dev);
}

static bool check_length(const char *property, const char *text, size_t limit, Error **errp)
{
    return !text || strlen(text) <= limit ||
           error_setg(errp, "%s has %zu characters, but an ATA drive can show at most %zu",
                      property, strlen(text), limit);
}

/* Without bus=, the first that is free. */
static AhciPort *find_port(const Device *dev, Error **errp)
{
    const GPtrArray *buses = dev->machine->buses;

    for (unsigned i = 0; i < buses->len; i++) {
        Bus *bus = buses->pdata[i];
        AhciPort *port = bus->kind == BUS_IDE ? container_of(bus, AhciPort, bus) : NULL;

        if (port && !port->drive && (dev->bus_name ? bus == dev->bus : !port->reserved)) {
            return port;
        }
    }
    if (dev->bus_name) {
        error_set(errp, 0, "the bus '%s' already has a drive", dev->bus_name);
    } else {
        error_set(errp, 0, "every SATA port has a drive");
    }
    error_append_hint(errp, "a port takes one, and each -device ich9-ahci,id=ID adds %d ports",
                      AHCI_PORTS);
    return NULL;
}

static bool ide_cd_realize(Device *dev, Error **errp)
{
    AtapiDrive *drive = &cdrom_of(dev)->atapi;
    AhciPort *port = find_port(dev, errp);

    if (!port || !mmc_check_conf(&cdrom_of(dev)->block, dev->machine, errp) ||
        !check_length("serial", drive->serial, ATA_SERIAL_MAX, errp) ||
        !check_length("ver", drive->version, ATA_VERSION_MAX, errp) ||
        !check_length("model", drive->model, ATA_MODEL_MAX, errp)) {
        return false;
    }
    if (!drive->serial) {
        drive->serial = g_strdup_printf("QM%05u", 2 * port->number + 1);
    }
    drive->mmc.identity =
        (MmcIdentity){ MMC_INTERFACE_SERIAL_ATAPI, VENDOR, PRODUCT, drive->version };
    drive->ata = (AtaDrive){ &atapi_ops, port };
    port->drive = &drive->ata;
    dev->bus = &port->bus;
    return true;
}

static bool ide_cd_start(Device *dev, Error **errp)
{
    AtapiDrive *drive = &cdrom_of(dev)->atapi;
    IOThread *any_thread = NULL;

    if (!mmc_start(&drive->mmc, &cdrom_of(dev)->block, dev->label, dev, &any_thread, 1, errp)) {
        return false;
    }
    atapi_packet_init(drive);
    drive->ata.online = true;
    return true;
}

static void ide_cd_stop(Device *dev)
{
    AtapiDrive *drive = &cdrom_of(dev)->atapi;

    ahci_port_drop_command(drive->ata.port);
    drive->ata.online = false;
    mmc_stop(&drive->mmc);
    atapi_packet_destroy(drive);
}

static void ide_cd_finalize(Device *dev)
{
    AhciPort *port = cdrom_of(dev)->atapi.ata.port;

    if (port) {
        port->drive = NULL;
    }
}

static void ide_cd_reset(Device *dev)
{
    mmc_reset(&cdrom_of(dev)->atapi.mmc);
}

static void ide_cd_describe(Device *dev, json_t *abi)
{
    json_object_update_new(abi, props_get(ide_cd_props, &cdrom_of(dev)->atapi));
    json_object_set_new(abi, "bus", json_string(dev->bus->name));
}

static void ide_cd_state(Device *dev, StateIO *s)
{
    AtapiDrive *drive = &cdrom_of(dev)->atapi;

    STATE_FIELD(s, drive->transfer_mode);
    if (drive->transfer_mode && !atapi_is_dma_mode(drive->transfer_mode)) {
        state_fail(s, "the transfer mode %#x is unknown", drive->transfer_mode);
    }
    mmc_state(&drive->mmc, s);
}

static const PropGroup ide_cd_groups[] = {
    { NULL, mmc_props, offsetof(IdeCdrom, block) },
    { "ide-device", ide_cd_props, offsetof(IdeCdrom, atapi) },
    {},
};

/* It has no category, since an audit is about disks and imports all storage. */
static const DeviceType ide_cd = {
    .name = "ide-cd",
    .help = "a CD-ROM drive on a SATA port",
    .size = sizeof(IdeCdrom),
    .bus = BUS_IDE,
    .groups = ide_cd_groups,
    .realize = ide_cd_realize,
    .start = ide_cd_start,
    .stop = ide_cd_stop,
    .finalize = ide_cd_finalize,
    .reset = ide_cd_reset,
    .describe = ide_cd_describe,
    .state = ide_cd_state,
};

DEVICE_TYPE_REGISTER(ide_cd)
