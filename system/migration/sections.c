/*
 * The configuration of a migrating machine, and the state of a paused one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "sections.h"
#include "hw/core/abi.h"
#include "hw/core/queue-plan.h"

#define MAX_DIFFERENCES 10
#define MAX_DIFFERENCE_LENGTH 1024

json_t *sections_describe(Machine *machine)
{
    json_t *config = abi_describe(machine);
    json_t *queues = json_object();

    json_object_set_new(json_object_get(config, "machine"), "accel",
                        json_string(machine->accel->name));
    for (unsigned i = 0; i < machine->devices->len; i++) {
        const Device *dev = machine->devices->pdata[i];

        if (dev->queues) {
            json_object_set_new(queues, dev->label, json_integer(dev->queues->count));
        }
    }
    json_object_set_new(config, "queues", queues);
    if (machine->accel->list_features) {
        json_object_set_new(config, "cpu", machine->accel->list_features(machine));
    }
    return config;
}

json_t *sections_queue_counts(json_t *config)
{
    return json_incref(json_object_get(config, "queues"));
}

bool sections_compare(json_t *source, json_t *destination, Error **errp)
{
    g_autoptr(json_t) differences = abi_compare(source, destination);
    g_autoptr(GString) text = g_string_new(NULL);
    size_t count = json_array_size(differences);

    if (!count) {
        return true;
    }
    for (size_t i = 0; i < MIN(count, MAX_DIFFERENCES); i++) {
        g_autofree char *line = abi_format_difference(json_array_get(differences, i),
                                                      "on the source", "on the destination");

        g_string_append_printf(text, "%s%.*s", i ? "; " : "", MAX_DIFFERENCE_LENGTH, line);
    }
    if (count > MAX_DIFFERENCES) {
        g_string_append_printf(text, "; and %zu more", count - MAX_DIFFERENCES);
    }
    error_set(errp, 0, "%s", text->str);
    error_append_hint(errp,
                      "give the destination the source's options, hot-added devices included");
    return false;
}

/* ---- Each section's content, both ways ---- */

/* Returns the string that was loaded, or a copy of @text. */
static char *string_state(StateIO *s, const char *text)
{
    uint32_t length = s->loading ? 0 : strlen(text);
    char *copy;

    STATE_FIELD(s, length);
    if (s->loading && length > s->data->len - s->pos) {
        state_fail(s, "a name runs past its end");
        length = 0;
    }
    copy = s->loading ? g_malloc0(length + 1) : g_strdup(text);
    state_bytes(s, copy, length);
    return copy;
}

static void cpus_state(Machine *machine, StateIO *s)
{
    if (machine->accel->state) {
        machine->accel->state(machine, s);
    }
}

static void board_state(Machine *machine, StateIO *s)
{
    if (machine->board->state) {
        machine->board->state(machine, s);
    }
}

static void device_state(Device *dev, StateIO *s)
{
    if (dev->type->state) {
        TAKE_TURN(&dev->turn);

        dev->type->state(dev, s);
    }
}

static void handover_state(VmHandover *handover, StateIO *s)
{
    /* The index is what is saved. */
    static const RunState states[] = {
        RUN_STATE_PRELAUNCH, RUN_STATE_RUNNING,        RUN_STATE_PAUSED,
        RUN_STATE_IO_ERROR,  RUN_STATE_INTERNAL_ERROR, RUN_STATE_SHUTDOWN,
    };
    uint8_t index = 0;

    while (!s->loading && index < G_N_ELEMENTS(states) && states[index] != handover->state) {
        index++;
    }
    STATE_FIELD(s, index);
    state_bool(s, &handover->wants_reset);
    state_bool(s, &handover->wants_power_off);
    if (index < G_N_ELEMENTS(states)) {
        handover->state = states[index];
    } else {
        state_fail(s, "run state %u is unknown", index);
    }
}

/* ---- Saving ---- */

static void saved_section_clear(void *section)
{
    g_byte_array_unref(((SavedSection *)section)->data);
}

/* From now on @s appends to a new section. */
static StateIO *next_section(GArray *sections, SectionType type, StateIO *s)
{
    SavedSection section = { type, g_byte_array_new() };

    g_array_append_val(sections, section);
    s->data = section.data;
    return s;
}

GArray *sections_save(Machine *machine, VmHandover handover, Error **errp)
{
    g_autoptr(GArray) sections = g_array_new(false, false, sizeof(SavedSection));
    StateIO s = { .version = STATE_VERSION };

    g_array_set_clear_func(sections, saved_section_clear);
    /* Interrupt controllers come before the devices, which raise their lines again as they load. */
    cpus_state(machine, next_section(sections, SECTION_TYPE_CPUS, &s));
    board_state(machine, next_section(sections, SECTION_TYPE_BOARD, &s));
    for (unsigned i = 0; i < machine->devices->len && state_ok(&s); i++) {
        Device *dev = machine->devices->pdata[i];

        g_free(string_state(next_section(sections, SECTION_TYPE_DEVICE, &s), dev->label));
        device_state(dev, &s);
        error_prepend(&s.error, "%s: ", dev->label);
    }
    handover_state(&handover, next_section(sections, SECTION_TYPE_END, &s));
    error_propagate(errp, s.error);
    return s.error ? NULL : g_steal_pointer(&sections);
}

/* ---- Loading ---- */

static void check_consumed(StateIO *s)
{
    if (s->pos != s->data->len) {
        state_fail(s, "%zu bytes are left over", s->data->len - s->pos);
    }
}

static void load_device(SectionLoader *loader, StateIO *s)
{
    g_autofree char *label = string_state(s, NULL);
    Device *dev = machine_find_device(loader->machine, label, NULL);

    if (!dev) {
        state_fail(s, "there is no device '%s'", label);
    } else if (!g_hash_table_add(loader->devices, dev)) {
        state_fail(s, "%s comes twice", label);
    } else {
        device_state(dev, s);
        check_consumed(s);
        error_prepend(&s->error, "%s: ", label);
    }
}

static void load_end(SectionLoader *loader, StateIO *s)
{
    const GPtrArray *devices = loader->machine->devices;

    handover_state(&loader->handover, s);
    for (unsigned i = 0; i < devices->len; i++) {
        if (!g_hash_table_contains(loader->devices, devices->pdata[i])) {
            state_fail(s, "the state of %s is missing", ((Device *)devices->pdata[i])->label);
        }
    }
}

bool sections_load(SectionLoader *loader, SectionType type, GByteArray *data, Error **errp)
{
    StateIO s = { .loading = true, .version = loader->version, .data = data };
    bool in_devices = loader->last == SECTION_TYPE_BOARD || loader->last == SECTION_TYPE_DEVICE;

    if (type == SECTION_TYPE_CPUS && loader->last == SECTION_TYPE_RAM) {
        cpus_state(loader->machine, &s);
    } else if (type == SECTION_TYPE_BOARD && loader->last == SECTION_TYPE_CPUS) {
        board_state(loader->machine, &s);
    } else if (type == SECTION_TYPE_DEVICE && in_devices) {
        load_device(loader, &s);
    } else if (type == SECTION_TYPE_END && in_devices) {
        load_end(loader, &s);
    } else {
        state_fail(&s, "it cannot follow '%s'", section_type_name(loader->last));
    }
    check_consumed(&s);
    loader->last = type;
    error_propagate(errp, s.error);
    return !s.error;
}
