/*
 * pvpanic: a register to which a guest's kernel writes when it panics, and the device that has it
 * at an I/O port. A read tells which events the guest may report.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pvpanic.h"
#include "hw/core/runstate.h"

#define EVENT_PANICKED BIT(0)
#define EVENT_CRASH_LOADED BIT(1)

const Prop pvpanic_props[] = {
    PROP(UINT, "events", PVPanic, events, "3",
         "what the guest may report: 1 for a panic, plus 2 for the start of a crash kernel",
         .max = EVENT_PANICKED | EVENT_CRASH_LOADED),
    {},
};

static uint64_t pvpanic_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return offset ? 0 : container_of(region, PVPanic, region)->events;
}

static void pvpanic_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    value &= pvpanic_read(region, offset, size);
    if (value & EVENT_PANICKED) {
        runstate_request(RUN_REQUEST_PANIC);
    } else if (value & EVENT_CRASH_LOADED) {
        runstate_request(RUN_REQUEST_CRASH_LOADED);
    }
}

void pvpanic_init(PVPanic *pvpanic, uint64_t size)
{
    pvpanic->region = (IoRegion){ .size = size, .read = pvpanic_read, .write = pvpanic_write };
}

void pvpanic_describe(const PVPanic *pvpanic, json_t *abi)
{
    json_object_set_new(abi, "events", json_integer(pvpanic->events));
}

/* ---- At an I/O port, which the board's ACPI tables name ---- */

typedef struct PVPanicISA {
    Device dev;
    PVPanic pvpanic;
    uint16_t ioport;
} PVPanicISA;

static PVPanicISA *isa_of(Device *dev)
{
    return container_of(dev, PVPanicISA, dev);
}

static bool isa_realize(Device *dev, Error **errp)
{
    const GPtrArray *devices = dev->machine->devices;

    if (!machine_find_bus(dev->machine, BUS_PCI, NULL)) {
        return error_setg(errp, "pvpanic needs an I/O port, and this board has none");
    }
    for (unsigned i = 0; i < devices->len; i++) {
        if (((Device *)devices->pdata[i])->type == dev->type) {
            return error_setg(errp, "a machine has one pvpanic at most");
        }
    }
    pvpanic_init(&isa_of(dev)->pvpanic, 1);
    return true;
}

static bool isa_start(Device *dev, Error **errp)
{
    iobus_map(dev->machine->ports, &isa_of(dev)->pvpanic.region, isa_of(dev)->ioport);
    return true;
}

static void isa_stop(Device *dev)
{
    iobus_unmap(&isa_of(dev)->pvpanic.region);
}

static void isa_describe(Device *dev, json_t *abi)
{
    json_object_set_new(abi, "ioport", json_integer(isa_of(dev)->ioport));
    pvpanic_describe(&isa_of(dev)->pvpanic, abi);
}

static const Prop isa_props[] = {
    PROP(UINT, "ioport", PVPanicISA, ioport, "0x505", "the register's I/O port", .min = 1),
    {},
};

static const PropGroup isa_groups[] = {
    { NULL, isa_props },
    { NULL, pvpanic_props, offsetof(PVPanicISA, pvpanic) },
    {},
};

static const DeviceType pvpanic_isa = {
    .name = "pvpanic",
    .help = "tells the host of a kernel panic, through an I/O port",
    .size = sizeof(PVPanicISA),
    .groups = isa_groups,
    .realize = isa_realize,
    .start = isa_start,
    .stop = isa_stop,
    .describe = isa_describe,
};

DEVICE_TYPE_REGISTER(pvpanic_isa)
