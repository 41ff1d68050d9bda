/*
 * The subchannels of the channel subsystem: their numbers, their state and their hotplug.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/css.h"

#define SCHID_CSSID_SHIFT 24
#define SCHID_HAS_CSSID 0x00080000
#define SCHID_SSID_SHIFT 17
#define SCHID_ONE 0x00010000

#define CRW_OVERFLOW 0x20000000
#define CRW_CHAINED 0x10000000
#define CRW_SUBCHANNEL_CHANGED 0x03040000
#define CRW_SSID_SHIFT 4
#define CRW_CSSID_SHIFT 8

#define FIRST_PATH 0x80

ChannelSubsystem *css_of(const Machine *machine)
{
    return container_of(board_device(machine, &css_type), ChannelSubsystem, dev);
}

static bool css_realize(Device *dev, Error **errp)
{
    ChannelSubsystem *css = css_of(dev->machine);

    css->bus = (Bus){ .kind = BUS_CCW, .name = g_strdup("virtual-css") };
    css->subchannels = g_ptr_array_new();
    machine_add_bus(dev->machine, &css->bus);
    return true;
}

static void css_finalize(Device *dev)
{
    ChannelSubsystem *css = container_of(dev, ChannelSubsystem, dev);

    machine_remove_bus(dev->machine, &css->bus);
    g_ptr_array_unref(css->subchannels);
    g_free(css->bus.name);
}

static void css_reset(Device *dev)
{
    ChannelSubsystem *css = css_of(dev->machine);

    store_relaxed(&css->adapter_interrupts, 0);
    css->num_reports = 0;
}

static void css_state(Device *dev, StateIO *s)
{
    ChannelSubsystem *css = css_of(dev->machine);

    STATE_FIELD(s, css->adapter_interrupts);
    STATE_FIELD(s, css->reports);
    STATE_FIELD(s, css->num_reports);
    if (css->num_reports > CSS_MAX_REPORTS) {
        state_fail(s, "%u channel reports are too many", css->num_reports);
        css->num_reports = 0;
    }
}

const DeviceType css_type = {
    .name = "css",
    .size = sizeof(ChannelSubsystem),
    .realize = css_realize,
    .finalize = css_finalize,
    .reset = css_reset,
    .state = css_state,
};

static bool parse_devno(Subchannel *sch, const char *text, Error **errp)
{
    g_auto(GStrv) parts = g_strsplit(text, ".", -1);
    guint64 cssid, ssid, devno;

    if (g_strv_length(parts) != 3 ||
        !g_ascii_string_to_unsigned(parts[0], 16, 0, UINT8_MAX, &cssid, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 16, 0, CSS_MAX_SSID, &ssid, NULL) ||
        !g_ascii_string_to_unsigned(parts[2], 16, 0, UINT16_MAX, &devno, NULL)) {
        error_set(errp, 0, "devno '%s' is not a CCW address", text);
        error_append_hint(errp, "write it in hexadecimal, from fe.0.0000 to fe.3.ffff");
        return false;
    }
    sch->cssid = cssid;
    sch->ssid = ssid;
    sch->devno = devno;
    return true;
}

/* The numbers and the device numbers that are taken in the subchannel set of @sch. */
static void collect_set(const ChannelSubsystem *css, const Subchannel *sch, GHashTable *numbers,
                        GHashTable *devnos)
{
    for (unsigned i = 0; i < css->subchannels->len; i++) {
        const Subchannel *other = css->subchannels->pdata[i];

        if (other->cssid == sch->cssid && other->ssid == sch->ssid) {
            g_hash_table_add(numbers, GUINT_TO_POINTER(other->number));
            g_hash_table_add(devnos, GUINT_TO_POINTER(other->devno));
        }
    }
}

/* Of a full set, the last number. */
static uint16_t first_free(GHashTable *taken)
{
    unsigned n = 0;

    while (n < UINT16_MAX && g_hash_table_contains(taken, GUINT_TO_POINTER(n))) {
        n++;
    }
    return n;
}

bool css_add(ChannelSubsystem *css, Subchannel *sch, const char *devno, Error **errp)
{
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) devnos = g_hash_table_new(NULL, NULL);

    sch->cssid = CSS_DEFAULT_ID;
    if (devno && !parse_devno(sch, devno, errp)) {
        return false;
    }
    collect_set(css, sch, numbers, devnos);
    sch->number = first_free(numbers);
    if (!devno) {
        sch->devno = first_free(devnos);
    }
    if (g_hash_table_contains(devnos, GUINT_TO_POINTER(sch->devno))) {
        g_autofree char *name = subchannel_devno(sch);

        error_set(errp, 0, "devno %s is in use", name);
        error_append_hint(errp, "give the device another devno");
        return false;
    }
    sch->css = css;
    g_ptr_array_add(css->subchannels, sch);
    subchannel_reset(sch);
    return true;
}

void css_remove(Subchannel *sch)
{
    g_ptr_array_remove(sch->css->subchannels, sch);
    sch->css = NULL;
}

/* A second word names the subchannel set, unless that is the one that every guest knows. */
void css_report(const Subchannel *sch)
{
    ChannelSubsystem *css = sch->css;
    uint32_t set = (sch->cssid == CSS_DEFAULT_ID ? 0 : sch->cssid << CRW_CSSID_SHIFT) |
                   sch->ssid << CRW_SSID_SHIFT;

    if (css->num_reports + 2 > CSS_MAX_REPORTS) {
        css->reports[css->num_reports - 1] |= CRW_OVERFLOW;
        return;
    }
    css->reports[css->num_reports++] =
        CRW_SUBCHANNEL_CHANGED | (set ? CRW_CHAINED : 0) | sch->number;
    if (set) {
        css->reports[css->num_reports++] = CRW_SUBCHANNEL_CHANGED | set;
    }
}

static uint32_t full_id(const Subchannel *sch)
{
    return (uint32_t)sch->cssid << SCHID_CSSID_SHIFT | SCHID_HAS_CSSID |
           sch->ssid << SCHID_SSID_SHIFT | SCHID_ONE | sch->number;
}

uint32_t subchannel_id(const Subchannel *sch)
{
    return sch->cssid == CSS_DEFAULT_ID ? full_id(sch) & (SCHID_HAS_CSSID - 1) : full_id(sch);
}

Subchannel *css_find(const ChannelSubsystem *css, uint32_t schid)
{
    for (unsigned i = 0; i < css->subchannels->len; i++) {
        Subchannel *sch = css->subchannels->pdata[i];

        if (schid == subchannel_id(sch) || schid == full_id(sch)) {
            return sch;
        }
    }
    return NULL;
}

char *subchannel_devno(const Subchannel *sch)
{
    return g_strdup_printf("%x.%x.%04x", sch->cssid, sch->ssid, sch->devno);
}

void subchannel_reset(Subchannel *sch)
{
    sch->pmcw = (PathControlWord){
        .flags = htobe16(PMCW_DEVNO_VALID),
        .devno = htobe16(sch->devno),
        .lpm = FIRST_PATH,
        .pim = FIRST_PATH,
        .pom = UINT8_MAX,
        .pam = FIRST_PATH,
    };
    sch->scsw = (StatusWord){ 0 };
    sch->sense = 0;
    sch->interrupt_pending = false;
    store_relaxed(&sch->alert, false);
}

void subchannel_state(Subchannel *sch, StateIO *s)
{
    state_bytes(s, &sch->pmcw, sizeof(sch->pmcw));
    state_bytes(s, &sch->scsw, sizeof(sch->scsw));
    STATE_FIELD(s, sch->sense);
    state_bool(s, &sch->interrupt_pending);
    state_bool(s, &sch->alert);
}

void subchannel_post_status(Subchannel *sch, uint16_t control)
{
    sch->scsw.control = htobe16(control | SCSW_PENDING);
    sch->interrupt_pending = true;
}

/* Both publish the indicators, and pair with the atomics of the instructions that take them. */

void subchannel_alert(Subchannel *sch)
{
    store_release(&sch->alert, true);
}

void css_adapter_interrupt(ChannelSubsystem *css, unsigned isc)
{
    atomic_or(&css->adapter_interrupts, 1U << isc);
}
