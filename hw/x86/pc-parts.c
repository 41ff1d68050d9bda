/*
 * The smallest parts of the PC boards.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"
#include "pc.h"

#include <sys/random.h>

#define RESET_CPU BIT(2)

/* ---- The PIC, the PIT and the reset register ---- */

typedef struct Legacy {
    RegisterPart part;
    enum {
        LOST_TICKS_DELAY,
        LOST_TICKS_DISCARD
    } lost_ticks;
} Legacy;

static uint64_t reset_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return 0;
}

static void reset_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (value & RESET_CPU) {
        runstate_request(RUN_REQUEST_RESET);
    }
}

static bool legacy_start(Device *dev, Error **errp)
{
    return register_part_map(dev, dev->machine->ports, PC_RESET_PORT,
                             (IoRegion){ 1, reset_read, reset_write });
}

static void legacy_reset(Device *dev)
{
    const AccelOps *accel = dev->machine->accel;
    bool catch_up = container_of(dev, Legacy, part.dev)->lost_ticks == LOST_TICKS_DELAY;
    Error *err = NULL;

    if (accel->pic_pit_reset && !accel->pic_pit_reset(dev->machine, catch_up, &err)) {
        error_report_err(err);
        runstate_request(RUN_REQUEST_INTERNAL_ERROR);
    }
}

static void legacy_state(Device *dev, StateIO *s)
{
    if (dev->machine->accel->pic_pit_state) {
        dev->machine->accel->pic_pit_state(dev->machine, s);
    }
}

static const char *const tick_policies[] = {
    [LOST_TICKS_DELAY] = "delay",
    [LOST_TICKS_DISCARD] = "discard",
    NULL,
};

static const Prop pit_props[] = {
    PROP(ENUM, "lost_tick_policy", Legacy, lost_ticks, "delay",
         "what becomes of the ticks that a guest misses", .choices = tick_policies),
    {},
};

const DeviceType pc_legacy_type = {
    .name = "pic-pit",
    .groups = (const PropGroup[]){ { "kvm-pit", pit_props }, {} },
    .size = sizeof(Legacy),
    .start = legacy_start,
    .stop = register_part_unmap,
    .reset = legacy_reset,
    .state = legacy_state,
};

/* ---- The VM generation ID. It is in registers, since firmware owns the RAM. ---- */

typedef struct GenerationId {
    RegisterPart part;
    uint8_t id[GENERATION_ID_BYTES];
} GenerationId;

static GenerationId *generation_of(Device *dev)
{
    return container_of(dev, GenerationId, part.dev);
}

static uint64_t generation_read(IoRegion *region, uint64_t offset, unsigned size)
{
    uint64_t value = 0;

    memcpy(&value, container_of(region, GenerationId, part.region)->id + offset, size);
    return value;
}

static void generation_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
}

static bool generation_start(Device *dev, Error **errp)
{
    if (getentropy(generation_of(dev)->id, GENERATION_ID_BYTES)) {
        return error_setg_errno(errp, errno, "cannot draw a VM generation ID");
    }
    return register_part_map(dev, dev->machine->mmio, PC_GENERATION_ID_ADDR,
                             (IoRegion){ GENERATION_ID_BYTES, generation_read, generation_write });
}

static void generation_state(Device *dev, StateIO *s)
{
    STATE_FIELD(s, generation_of(dev)->id);
}

static bool generation_notify(Device *dev, MachineEvent event)
{
    if (event != MACHINE_EVENT_RESTORED ||
        getentropy(generation_of(dev)->id, GENERATION_ID_BYTES)) {
        return false;
    }
    acpi_pm_raise(dev->machine, GPE_GENERATION);
    return true;
}

const DeviceType generation_id_type = {
    .name = "generation-id",
    .size = sizeof(GenerationId),
    .start = generation_start,
    .stop = register_part_unmap,
    .state = generation_state,
    .notify = generation_notify,
};
