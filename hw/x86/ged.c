/*
 * The ACPI Generic Event Device, with the sleep and reset registers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ged.h"
#include "hw/core/interrupts.h"
#include "hw/core/runstate.h"
#include "parts.h"

#define SLEEP_TYPE_SHIFT 2
#define SLEEP_TYPE_MASK 7
#define SLEEP_ENABLE BIT(5)

typedef struct Ged {
    RegisterPart part;
    uint32_t events; /* GED_GSI is high while there are any */
} Ged;

static Ged *ged_of(Device *dev)
{
    return container_of(dev, Ged, part.dev);
}

static void ged_set_events(Ged *ged, uint32_t events)
{
    ged->events = events;
    machine_set_irq(ged->part.dev.machine, GED_GSI, events);
}

static uint64_t ged_read(IoRegion *region, uint64_t offset, unsigned size)
{
    Ged *ged = container_of(region, Ged, part.region);
    uint32_t events = ged->events;

    if (offset != GED_EVENTS || size != GED_EVENTS_SIZE) {
        return 0;
    }
    ged_set_events(ged, 0);
    return events;
}

static void ged_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (offset == GED_SLEEP_CONTROL && (value & SLEEP_ENABLE) &&
        (value >> SLEEP_TYPE_SHIFT & SLEEP_TYPE_MASK) == GED_SLEEP_TYPE_OFF) {
        runstate_request(RUN_REQUEST_POWER_OFF);
    } else if (offset == GED_RESET && value == GED_RESET_VALUE) {
        runstate_request(RUN_REQUEST_RESET);
    }
}

void ged_raise(Machine *machine, GedEvent event)
{
    Ged *ged = ged_of(board_device(machine, &ged_type));

    ged_set_events(ged, ged->events | event);
}

void ged_raise_pci_hotplug(Machine *machine)
{
    ged_raise(machine, GED_EVENT_PCI_HOTPLUG);
}

static bool ged_start(Device *dev, Error **errp)
{
    return register_part_map(dev, dev->machine->ports, GED_PORT,
                             (IoRegion){ GED_SIZE, ged_read, ged_write });
}

static void ged_reset(Device *dev)
{
    ged_set_events(ged_of(dev), 0);
}

static void ged_state(Device *dev, StateIO *s)
{
    Ged *ged = ged_of(dev);

    STATE_FIELD(s, ged->events);
    if (s->loading) {
        ged_set_events(ged, ged->events);
    }
}

static bool ged_notify(Device *dev, MachineEvent event)
{
    if (event == MACHINE_EVENT_POWER_BUTTON) {
        ged_raise(dev->machine, GED_EVENT_POWER_BUTTON);
    }
    return event == MACHINE_EVENT_POWER_BUTTON;
}

const DeviceType ged_type = {
    .name = "ged",
    .size = sizeof(Ged),
    .start = ged_start,
    .stop = register_part_unmap,
    .reset = ged_reset,
    .state = ged_state,
    .notify = ged_notify,
};
