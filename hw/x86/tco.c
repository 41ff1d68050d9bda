/*
 * The watchdog of the ICH9: its TCO timer, and the NO_REBOOT bit among the root complex's
 * registers.
 *
 * The timer counts down, and starts over. If it reaches zero twice and the guest has not reloaded
 * it, the watchdog bites. The other TCO functions need SMM, and read as zero.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"
#include "pc.h"

/* The registers have 16 bits. */
#define TCO_PM_OFFSET 0x60
#define TCO_SIZE 0x20
#define TCO_RELOAD 0x00
#define TCO_STATUS1 0x04
#define TCO_STATUS2 0x06
#define TCO_CONTROL1 0x08
#define TCO_INITIAL 0x12

#define STATUS1_TIMEOUT BIT(3)
#define STATUS2_SECOND_TIMEOUT BIT(1)
#define STATUS2_BOOT BIT(2)
#define CONTROL1_HALT BIT(11)

#define TICK_NS (600 * NS_PER_MS)
#define TICKS_MIN 2
#define TICKS_MAX 0x3ff
#define TICKS_DEFAULT 4

#define RCRB_SIZE (16 * KiB)
#define RCRB_GCS 0x3410
#define GCS_NO_REBOOT BIT(5)

typedef struct Tco {
    Device dev;
    IoRegion ports, rcrb;
    uint16_t status1, status2, initial;
    bool halted, no_reboot;
    bool has_timed_out; /* since the last reload */
    uint64_t left_ns;   /* when it last began or ceased to count */
    uint64_t began_ns;  /* 0 unless it counts */
    bool running;
    guint timer;
} Tco;

static Tco *tco_of(Device *dev)
{
    return container_of(dev, Tco, dev);
}

static uint64_t time_left_ns(const Tco *tco)
{
    uint64_t passed = tco->began_ns ? clock_ns() - tco->began_ns : 0;

    return tco->left_ns - MIN(passed, tco->left_ns);
}

static gboolean timed_out(void *opaque);

static void count_from(Tco *tco, uint64_t left_ns)
{
    g_clear_handle_id(&tco->timer, g_source_remove);
    tco->left_ns = left_ns;
    tco->began_ns = tco->running && !tco->halted ? clock_ns() : 0;
    if (tco->began_ns) {
        tco->timer = g_timeout_add(DIV_ROUND_UP(left_ns, NS_PER_MS), timed_out, tco);
    }
}

/* The next round starts now, so the guest has all of it however long the host has stalled. */
static gboolean timed_out(void *opaque)
{
    Tco *tco = opaque;

    tco->timer = 0;
    tco->status1 |= STATUS1_TIMEOUT;
    if (tco->has_timed_out) {
        tco->status2 |= STATUS2_SECOND_TIMEOUT | STATUS2_BOOT;
        if (!tco->no_reboot) {
            runstate_request(RUN_REQUEST_WATCHDOG);
        }
    }
    tco->has_timed_out = !tco->has_timed_out;
    count_from(tco, tco->initial * TICK_NS);
    return G_SOURCE_REMOVE;
}

static void reload(Tco *tco)
{
    tco->has_timed_out = false;
    count_from(tco, tco->initial * TICK_NS);
}

static uint64_t ports_read(IoRegion *region, uint64_t offset, unsigned size)
{
    const Tco *tco = container_of(region, Tco, ports);
    const uint16_t registers[TCO_SIZE / 2] = {
        [TCO_RELOAD / 2] = DIV_ROUND_UP(time_left_ns(tco), TICK_NS),
        [TCO_STATUS1 / 2] = tco->status1,
        [TCO_STATUS2 / 2] = tco->status2,
        [TCO_CONTROL1 / 2] = tco->halted ? CONTROL1_HALT : 0,
        [TCO_INITIAL / 2] = tco->initial,
    };
    uint64_t value = 0;

    memcpy(&value, (const uint8_t *)registers + offset, size);
    return value;
}

/* @value has only bits of @mask, which covers the bytes that are written. */
static void write_register(Tco *tco, unsigned offset, uint16_t value, uint16_t mask)
{
    uint16_t initial = ((tco->initial & ~mask) | value) & TICKS_MAX;

    if (offset == TCO_RELOAD) {
        reload(tco);
    } else if (offset == TCO_STATUS1) {
        tco->status1 &= ~value;
    } else if (offset == TCO_STATUS2) {
        tco->status2 &= ~value;
    } else if (offset == TCO_CONTROL1 && (mask & CONTROL1_HALT)) {
        tco->halted = value & CONTROL1_HALT;
        count_from(tco, time_left_ns(tco));
    } else if (offset == TCO_INITIAL && initial >= TICKS_MIN) {
        tco->initial = initial;
    }
}

static void ports_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    uint16_t values[TCO_SIZE / 2] = { 0 }, masks[TCO_SIZE / 2] = { 0 };

    memcpy((uint8_t *)values + offset, &value, size);
    memset((uint8_t *)masks + offset, UINT8_MAX, size);
    for (unsigned i = 0; i < G_N_ELEMENTS(masks); i++) {
        if (masks[i]) {
            write_register(container_of(region, Tco, ports), i * 2, values[i], masks[i]);
        }
    }
}

static uint64_t rcrb_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return offset == RCRB_GCS && container_of(region, Tco, rcrb)->no_reboot ? GCS_NO_REBOOT : 0;
}

static void rcrb_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (offset == RCRB_GCS) {
        container_of(region, Tco, rcrb)->no_reboot = value & GCS_NO_REBOOT;
    }
}

static void unmap(Device *dev)
{
    iobus_unmap(&tco_of(dev)->ports);
    iobus_unmap(&tco_of(dev)->rcrb);
}

void tco_place(const Machine *machine, uint16_t pm_port, uint32_t rcrb)
{
    Device *dev = board_device(machine, &tco_type);

    unmap(dev);
    if (pm_port) {
        iobus_map(machine->ports, &tco_of(dev)->ports, pm_port + TCO_PM_OFFSET);
    }
    if (rcrb) {
        iobus_map(machine->mmio, &tco_of(dev)->rcrb, rcrb);
    }
}

static bool tco_realize(Device *dev, Error **errp)
{
    tco_of(dev)->ports = (IoRegion){ TCO_SIZE, ports_read, ports_write };
    tco_of(dev)->rcrb = (IoRegion){ RCRB_SIZE, rcrb_read, rcrb_write };
    return true;
}

/*
 * It is halted, as a PC's firmware leaves it; Linux would take it into use otherwise. The second
 * status stays, and tells the guest why it was reset.
 */
static void tco_reset(Device *dev)
{
    Tco *tco = tco_of(dev);

    tco->status1 = 0;
    tco->initial = TICKS_DEFAULT;
    tco->halted = true;
    tco->no_reboot = false;
    reload(tco);
}

static void tco_set_running(Device *dev, bool running)
{
    Tco *tco = tco_of(dev);

    tco->running = running;
    count_from(tco, time_left_ns(tco));
}

static void tco_stop(Device *dev)
{
    tco_set_running(dev, false);
}

static void tco_describe(Device *dev, json_t *abi)
{
    json_object_set_new(abi, "watchdog", json_true());
}

static void tco_state(Device *dev, StateIO *s)
{
    Tco *tco = tco_of(dev);

    STATE_FIELD(s, tco->status1);
    STATE_FIELD(s, tco->status2);
    STATE_FIELD(s, tco->initial);
    state_bool(s, &tco->halted);
    state_bool(s, &tco->no_reboot);
    state_bool(s, &tco->has_timed_out);
    STATE_FIELD(s, tco->left_ns);
    if (tco->initial < TICKS_MIN || tco->initial > TICKS_MAX ||
        tco->left_ns > TICKS_MAX * TICK_NS) {
        state_fail(s, "the watchdog's timer is out of range");
    }
    if (s->loading && !state_ok(s)) {
        tco_reset(dev);
    }
}

const DeviceType tco_type = {
    .name = "ich9-tco",
    .size = sizeof(Tco),
    .realize = tco_realize,
    .stop = tco_stop,
    .finalize = unmap,
    .reset = tco_reset,
    .set_running = tco_set_running,
    .describe = tco_describe,
    .state = tco_state,
};
