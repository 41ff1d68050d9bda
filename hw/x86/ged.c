/*
 * The ACPI Generic Event Device, with the sleep and reset registers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ged.h"
#include "hw/core/runstate.h"

#define SLEEP_TYPE_SHIFT 2
#define SLEEP_TYPE_MASK 7
#define SLEEP_ENABLE BIT(5)

static void ged_set_events(Ged *ged, uint32_t events)
{
    ged->events = events;
    ged->machine->accel->set_irq(ged->machine, GED_GSI, events);
}

static uint64_t ged_read(IoRegion *region, uint64_t offset, unsigned size)
{
    Ged *ged = container_of(region, Ged, region);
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

void ged_init(Ged *ged, Machine *machine)
{
    ged->machine = machine;
    ged->region = (IoRegion){ .size = GED_SIZE, .read = ged_read, .write = ged_write };
    iobus_map(machine->ports, &ged->region, GED_PORT);
}

void ged_finalize(Ged *ged)
{
    iobus_unmap(&ged->region);
}

void ged_reset(Ged *ged)
{
    ged_set_events(ged, 0);
}

void ged_raise(Ged *ged, GedEvent event)
{
    ged_set_events(ged, ged->events | event);
}

void ged_state(Ged *ged, StateIO *s)
{
    STATE_FIELD(s, ged->events);
    if (s->loading) {
        ged_set_events(ged, ged->events);
    }
}
