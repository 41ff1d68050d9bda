/*
 * The MC146818 real-time clock, and its CMOS memory.
 *
 * The time is the host's plus an offset, so it needs no ticks. A timer runs only while the guest
 * has an interrupt enabled.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/interrupts.h"
#include "pc.h"

#define CMOS_SIZE 128

enum {
    REG_SECOND = 0x00,
    REG_MINUTE = 0x02,
    REG_HOUR = 0x04, /* each of these three has its alarm behind it */
    REG_WEEKDAY = 0x06,
    REG_DAY = 0x07,
    REG_MONTH = 0x08,
    REG_YEAR = 0x09,
    REG_A = 0x0a,
    REG_B = 0x0b,
    REG_C = 0x0c,
    REG_D = 0x0d,
    /* What a BIOS expects. */
    CMOS_SHUTDOWN = 0x0f,
    CMOS_LOW_RAM = 0x34, /* beyond 16 MiB, in units of 64 KiB */
    CMOS_BOOT_KINDS = 0x3d,
    CMOS_HIGH_RAM = 0x5b,
    CMOS_MORE_CPUS = 0x5f,
};

#define A_UPDATING 0x80
#define A_DEFAULT 0x26
#define A_RATE 0x0f
#define B_SET 0x80
#define B_BINARY 0x04
#define B_24_HOURS 0x02
#define C_INTERRUPT 0x80
#define D_VALID 0x80
/* Enabled in B, and flagged in C. */
#define EVENT_PERIODIC 0x40
#define EVENT_ALARM 0x20
#define EVENT_UPDATE 0x10
#define EVENTS (EVENT_PERIODIC | EVENT_ALARM | EVENT_UPDATE)

#define HOUR_PM 0x80
#define ALARM_ANY 0xc0
#define CRYSTAL_HZ 32768
#define UPDATE_WARNING_NS (244 * NS_PER_US)
#define BOOT_DISK_THEN_CDROM 0x32
/* A guest can set the years 1 to 9999. */
#define OFFSET_MAX_S (INT64_C(10000) * 366 * 24 * 60 * 60)
#define RAM_UNIT (64 * KiB)

typedef struct Rtc {
    RegisterPart part;
    uint8_t cmos[CMOS_SIZE];
    uint8_t index;
    int64_t offset_s;
    uint64_t seen_ns; /* up to when C has the events */
    guint timer;
} Rtc;

static Rtc *rtc_of(Device *dev)
{
    return container_of(dev, Rtc, part.dev);
}

static uint64_t wall_ns(void)
{
    return clock_read_ns(CLOCK_REALTIME);
}

/* ---- The time ---- */

static uint8_t encode(const Rtc *rtc, int value)
{
    return rtc->cmos[REG_B] & B_BINARY ? value : value / 10 << 4 | value % 10;
}

static int decode(const Rtc *rtc, uint8_t byte)
{
    return rtc->cmos[REG_B] & B_BINARY ? byte : (byte >> 4) * 10 + (byte & 0xf);
}

/* Bring the registers up to date, unless the guest is setting them. */
static void latch_time(Rtc *rtc, uint64_t now_ns)
{
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_utc((int64_t)(now_ns / NS_PER_S) + rtc->offset_s);
    uint8_t *cmos = rtc->cmos;
    int hour;

    if (!time || cmos[REG_B] & B_SET) {
        return;
    }
    hour = g_date_time_get_hour(time);
    cmos[REG_SECOND] = encode(rtc, g_date_time_get_second(time));
    cmos[REG_MINUTE] = encode(rtc, g_date_time_get_minute(time));
    cmos[REG_HOUR] = cmos[REG_B] & B_24_HOURS
                         ? encode(rtc, hour)
                         : encode(rtc, hour % 12 ?: 12) | (hour >= 12 ? HOUR_PM : 0);
    cmos[REG_WEEKDAY] = g_date_time_get_day_of_week(time) % 7 + 1;
    cmos[REG_DAY] = encode(rtc, g_date_time_get_day_of_month(time));
    cmos[REG_MONTH] = encode(rtc, g_date_time_get_month(time));
    cmos[REG_YEAR] = encode(rtc, g_date_time_get_year(time) % 100);
    cmos[RTC_CENTURY] = encode(rtc, g_date_time_get_year(time) / 100);
}

/* Go on from the time in the registers. One that does not exist changes nothing. */
static void take_time(Rtc *rtc, uint64_t now_ns)
{
    const uint8_t *cmos = rtc->cmos;
    int hour = decode(rtc, cmos[REG_HOUR] & ~HOUR_PM);
    g_autoptr(GDateTime) time = g_date_time_new_utc(
        decode(rtc, cmos[RTC_CENTURY]) * 100 + decode(rtc, cmos[REG_YEAR]),
        decode(rtc, cmos[REG_MONTH]), decode(rtc, cmos[REG_DAY]),
        cmos[REG_B] & B_24_HOURS ? hour : hour % 12 + (cmos[REG_HOUR] & HOUR_PM ? 12 : 0),
        decode(rtc, cmos[REG_MINUTE]), decode(rtc, cmos[REG_SECOND]));

    if (time) {
        rtc->offset_s = g_date_time_to_unix(time) - (int64_t)(now_ns / NS_PER_S);
    }
}

static bool is_time_register(unsigned index)
{
    return index == REG_SECOND || index == REG_MINUTE || index == REG_HOUR ||
           (index >= REG_WEEKDAY && index <= REG_YEAR) || index == RTC_CENTURY;
}

/* ---- Interrupts ---- */

/* 0 if there is none. Rates 1 and 2 are those of 8 and 9. */
static uint64_t period_ns(const Rtc *rtc)
{
    unsigned rate = rtc->cmos[REG_A] & A_RATE;

    return rate ? (NS_PER_S << (rate <= 2 ? rate + 6 : rate - 1)) / CRYSTAL_HZ : 0;
}

static bool alarm_is_due(const Rtc *rtc)
{
    for (unsigned index = REG_SECOND; index <= REG_HOUR; index += 2) {
        uint8_t alarm = rtc->cmos[index + 1];

        if (alarm < ALARM_ANY && alarm != rtc->cmos[index]) {
            return false;
        }
    }
    return true;
}

static void gather_events(Rtc *rtc, uint64_t now_ns)
{
    uint64_t period = period_ns(rtc);

    if (period && now_ns / period != rtc->seen_ns / period) {
        rtc->cmos[REG_C] |= EVENT_PERIODIC;
    }
    if (now_ns / NS_PER_S != rtc->seen_ns / NS_PER_S && !(rtc->cmos[REG_B] & B_SET)) {
        latch_time(rtc, now_ns);
        rtc->cmos[REG_C] |= EVENT_UPDATE | (alarm_is_due(rtc) ? EVENT_ALARM : 0);
    }
    rtc->seen_ns = now_ns;
}

static bool is_interrupting(const Rtc *rtc)
{
    return rtc->cmos[REG_B] & rtc->cmos[REG_C] & EVENTS;
}

static gboolean timer_expired(void *opaque);

/* A line that is high already needs no timer until the guest has read C. */
static void update(Rtc *rtc)
{
    Machine *machine = rtc->part.dev.machine;
    uint8_t enabled = rtc->cmos[REG_B] & EVENTS;
    uint64_t step = (enabled & EVENT_PERIODIC ? period_ns(rtc) : 0) ?: NS_PER_S;

    machine_set_irq(machine, PC_RTC_GSI, is_interrupting(rtc));
    g_clear_handle_id(&rtc->timer, g_source_remove);
    if (enabled && !is_interrupting(rtc) && machine->running) {
        rtc->timer =
            g_timeout_add(DIV_ROUND_UP(step - rtc->seen_ns % step, NS_PER_MS), timer_expired, rtc);
    }
}

static gboolean timer_expired(void *opaque)
{
    Rtc *rtc = opaque;

    rtc->timer = 0;
    gather_events(rtc, wall_ns());
    update(rtc);
    return G_SOURCE_REMOVE;
}

/* ---- The registers ---- */

static uint8_t take_events(Rtc *rtc, uint64_t now_ns)
{
    uint8_t events;

    gather_events(rtc, now_ns);
    events = rtc->cmos[REG_C] | (is_interrupting(rtc) ? C_INTERRUPT : 0);
    rtc->cmos[REG_C] = 0;
    update(rtc);
    return events;
}

static uint64_t rtc_read(IoRegion *region, uint64_t offset, unsigned size)
{
    Rtc *rtc = container_of(region, Rtc, part.region);
    uint64_t now_ns = wall_ns();

    if (!offset) {
        return UINT8_MAX;
    }
    if (rtc->index == REG_C) {
        return take_events(rtc, now_ns);
    }
    if (rtc->index == REG_A && now_ns % NS_PER_S >= NS_PER_S - UPDATE_WARNING_NS &&
        !(rtc->cmos[REG_B] & B_SET)) {
        return rtc->cmos[REG_A] | A_UPDATING;
    }
    if (is_time_register(rtc->index)) {
        latch_time(rtc, now_ns);
    }
    return rtc->cmos[rtc->index];
}

static void write_register(Rtc *rtc, uint8_t value)
{
    uint64_t now_ns = wall_ns();
    bool was_set = rtc->cmos[REG_B] & B_SET;

    if (rtc->index == REG_C || rtc->index == REG_D) {
        return;
    }
    gather_events(rtc, now_ns);
    latch_time(rtc, now_ns);
    rtc->cmos[rtc->index] = rtc->index == REG_A ? value & ~A_UPDATING : value;
    if (!(rtc->cmos[REG_B] & B_SET) && (was_set || is_time_register(rtc->index))) {
        take_time(rtc, now_ns);
    }
    update(rtc);
}

static void rtc_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    Rtc *rtc = container_of(region, Rtc, part.region);

    if (!offset) {
        rtc->index = value % CMOS_SIZE; /* the top bit masks NMIs */
    }
    if (offset + size == RTC_PORTS) {
        write_register(rtc, value >> (size - 1) * CHAR_BIT);
    }
}

/* ---- The life of the part ---- */

static bool rtc_start(Device *dev, Error **errp)
{
    Rtc *rtc = rtc_of(dev);

    rtc->offset_s = dev->machine->rtc_offset_s;
    rtc->seen_ns = wall_ns();
    rtc->cmos[REG_A] = A_DEFAULT;
    rtc->cmos[REG_B] = B_24_HOURS;
    rtc->cmos[REG_D] = D_VALID;
    return register_part_map(dev, dev->machine->ports, PC_RTC_PORT,
                             (IoRegion){ RTC_PORTS, rtc_read, rtc_write });
}

static void rtc_stop(Device *dev)
{
    g_clear_handle_id(&rtc_of(dev)->timer, g_source_remove);
    register_part_unmap(dev);
}

static void rtc_reset(Device *dev)
{
    const Machine *machine = dev->machine;
    uint64_t low = (MAX(x86_low_ram(machine), 16 * MiB) - 16 * MiB) / RAM_UNIT;
    uint64_t high = x86_high_ram(machine) / RAM_UNIT;
    uint8_t *cmos = rtc_of(dev)->cmos;

    cmos[REG_B] &= ~EVENTS;
    cmos[REG_C] = cmos[CMOS_SHUTDOWN] = 0;
    memcpy(cmos + CMOS_LOW_RAM, &low, 2);
    memcpy(cmos + CMOS_HIGH_RAM, &high, 3);
    cmos[CMOS_BOOT_KINDS] = BOOT_DISK_THEN_CDROM;
    cmos[CMOS_MORE_CPUS] = machine->smp.cpus - 1;
    update(rtc_of(dev));
}

static void rtc_set_running(Device *dev, bool running)
{
    update(rtc_of(dev));
}

static void rtc_state(Device *dev, StateIO *s)
{
    Rtc *rtc = rtc_of(dev);

    STATE_FIELD(s, rtc->cmos);
    STATE_FIELD(s, rtc->index);
    STATE_FIELD(s, rtc->offset_s);
    if (rtc->index >= CMOS_SIZE) {
        state_fail(s, "there is no register %u", rtc->index);
        rtc->index = 0;
    }
    if (rtc->offset_s < -OFFSET_MAX_S || rtc->offset_s > OFFSET_MAX_S) {
        state_fail(s, "the clock's time is out of range");
        rtc->offset_s = 0;
    }
    if (s->loading) {
        update(rtc);
    }
}

const DeviceType rtc_type = {
    .name = "rtc",
    .size = sizeof(Rtc),
    .start = rtc_start,
    .stop = rtc_stop,
    .reset = rtc_reset,
    .set_running = rtc_set_running,
    .state = rtc_state,
};
