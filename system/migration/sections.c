/*
 * The configuration of a migrating machine, and the state of a paused one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "sections.h"
#include "hw/core/abi.h"
#include "hw/core/queue-plan.h"

#define CPUS_NAME "board/cpus"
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

char *sections_string_state(StateIO *s, const char *text)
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

static void cpus_state(void *opaque, StateIO *s)
{
    Machine *machine = opaque;

    if (machine->accel->state) {
        machine->accel->state(machine, s);
    }
}

static void device_state(void *opaque, StateIO *s)
{
    Device *dev = opaque;

    if (dev->type->state) {
        TAKE_TURN(&dev->turn);

        dev->type->state(dev, s);
    }
}

/* Version 1 of the parts that the first release had, one after the other. */
static void board_section_state(void *opaque, StateIO *s)
{
    const Machine *machine = opaque;

    for (const BoardPart *part = machine->board->parts; part->type; part++) {
        Device *dev = board_device(machine, part->type);

        if (dev && part->in_board_section) {
            device_state(dev, s);
        }
    }
}

static bool is_in_board_section(const Device *dev)
{
    const BoardPart *part = dev->machine->board->parts;

    while (part->type != dev->type) {
        part++;
    }
    return part->in_board_section;
}

static void handover_state(VmHandover *handover, StateIO *s)
{
    /* The index is what is saved. */
    static const RunState states[] = {
        RUN_STATE_PRELAUNCH,      RUN_STATE_RUNNING,  RUN_STATE_PAUSED,         RUN_STATE_IO_ERROR,
        RUN_STATE_INTERNAL_ERROR, RUN_STATE_SHUTDOWN, RUN_STATE_GUEST_PANICKED, RUN_STATE_WATCHDOG,
    };
    uint8_t index = 0;

    while (!s->loading && index < G_N_ELEMENTS(states) && states[index] != handover->state) {
        index++;
    }
    STATE_FIELD(s, index);
    state_bool(s, &handover->wants_reset);
    state_bool(s, &handover->wants_power_off);
    /* This section has no version, and older releases take no more than the above. */
    if (s->loading ? s->pos < s->data->len : handover->has_panicked) {
        state_bool(s, &handover->has_panicked);
    }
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

GArray *sections_new(void)
{
    GArray *sections = g_array_new(false, false, sizeof(SavedSection));

    g_array_set_clear_func(sections, saved_section_clear);
    return sections;
}

GByteArray *sections_add(GArray *sections, SectionType type)
{
    SavedSection section = { type, g_byte_array_new() };

    g_array_append_val(sections, section);
    return section.data;
}

/* A DEVICE section is a NAMED one whose version is 1, and left out. Every release reads it. */
static bool save_named(GArray *sections, const char *name, StateFunc *fn, void *opaque,
                       Error **errp)
{
    g_autoptr(GByteArray) data = g_byte_array_new();
    uint32_t version = state_save(fn, opaque, data, errp);
    StateIO s = { 0 };

    if (!version) {
        error_prepend(errp, "%s: ", name);
        return false;
    }
    s.data = sections_add(sections, version > 1 ? SECTION_TYPE_NAMED : SECTION_TYPE_DEVICE);
    g_free(sections_string_state(&s, name));
    if (version > 1) {
        STATE_FIELD(&s, version);
    }
    state_bytes(&s, data->data, data->len);
    return true;
}

/* The CPUS and BOARD sections have no version. What has outgrown them leaves them empty. */
static bool save_unnamed(GArray *sections, SectionType type, StateFunc *fn, Machine *machine,
                         bool *fits, Error **errp)
{
    GByteArray *data = sections_add(sections, type);
    uint32_t version = state_save(fn, machine, data, errp);

    *fits = version == 1;
    g_byte_array_set_size(data, *fits ? data->len : 0);
    return version;
}

/* Interrupt controllers come before the devices, which raise their lines again as they load. */
static bool save_board(GArray *sections, Machine *machine, Error **errp)
{
    bool cpus_saved, board_saved;

    if (!save_unnamed(sections, SECTION_TYPE_CPUS, cpus_state, machine, &cpus_saved, errp) ||
        !save_unnamed(sections, SECTION_TYPE_BOARD, board_section_state, machine, &board_saved,
                      errp)) {
        return false;
    }
    if (!cpus_saved) {
        g_byte_array_set_size(g_array_index(sections, SavedSection, sections->len - 1).data, 0);
        board_saved = false;
        if (!save_named(sections, CPUS_NAME, cpus_state, machine, errp)) {
            return false;
        }
    }
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        Device *dev = machine->board_devices->pdata[i];

        if (dev->type->state && !(board_saved && is_in_board_section(dev)) &&
            !save_named(sections, dev->label, device_state, dev, errp)) {
            return false;
        }
    }
    return true;
}

bool sections_save(GArray *sections, Machine *machine, VmHandover handover, Error **errp)
{
    StateIO s = { 0 };

    if (!save_board(sections, machine, errp)) {
        return false;
    }
    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        if (!save_named(sections, dev->label, device_state, dev, errp)) {
            return false;
        }
    }
    s.data = sections_add(sections, SECTION_TYPE_END);
    handover_state(&handover, &s);
    error_propagate(errp, s.error);
    return !s.error;
}

/* ---- Loading ---- */

static void load_cpus_section(SectionLoader *loader, StateIO *s)
{
    if (s->data->len) {
        g_hash_table_add(loader->loaded, loader->machine);
        state_load(cpus_state, loader->machine, 1, s);
    }
}

static void load_board_section(SectionLoader *loader, StateIO *s)
{
    const GPtrArray *devices = loader->machine->board_devices;

    if (!s->data->len) {
        return;
    }
    for (unsigned i = 0; i < devices->len; i++) {
        if (is_in_board_section(devices->pdata[i])) {
            g_hash_table_add(loader->loaded, devices->pdata[i]);
        }
    }
    state_load(board_section_state, loader->machine, 1, s);
}

static Device *find_device(Machine *machine, const char *label)
{
    Device *dev = machine_find_device(machine, label, NULL);

    for (unsigned i = 0; !dev && i < machine->board_devices->len; i++) {
        if (!strcmp(((Device *)machine->board_devices->pdata[i])->label, label)) {
            dev = machine->board_devices->pdata[i];
        }
    }
    return dev;
}

static void load_named(SectionLoader *loader, bool has_version, StateIO *s)
{
    g_autofree char *name = sections_string_state(s, NULL);
    bool cpus = !strcmp(name, CPUS_NAME);
    void *owner = cpus ? (void *)loader->machine : find_device(loader->machine, name);
    uint32_t version = 1;

    if (has_version) {
        STATE_FIELD(s, version);
    }
    if (!owner) {
        state_fail(s, "there is no device '%s'", name);
    } else if (!g_hash_table_add(loader->loaded, owner)) {
        state_fail(s, "%s comes twice", name);
    } else {
        state_load(cpus ? cpus_state : device_state, owner, version, s);
        error_prepend(&s->error, "%s: ", name);
    }
}

static void check_loaded(const SectionLoader *loader, const GPtrArray *devices, StateIO *s)
{
    for (unsigned i = 0; i < devices->len; i++) {
        const Device *dev = devices->pdata[i];

        if (dev->type->state && !g_hash_table_contains(loader->loaded, dev)) {
            state_fail(s, "the state of %s is missing", dev->label);
        }
    }
}

static void end_state(void *opaque, StateIO *s)
{
    SectionLoader *loader = opaque;
    const Machine *machine = loader->machine;

    handover_state(&loader->handover, s);
    if (machine->accel->state && !g_hash_table_contains(loader->loaded, machine)) {
        state_fail(s, "the state of the CPUs is missing");
    }
    check_loaded(loader, machine->board_devices, s);
    check_loaded(loader, machine->devices, s);
}

bool sections_load(SectionLoader *loader, SectionType type, GByteArray *data, Error **errp)
{
    StateIO s = { .loading = true, .data = data };
    bool in_devices = loader->last == SECTION_TYPE_BOARD || loader->last == SECTION_TYPE_DEVICE ||
                      loader->last == SECTION_TYPE_NAMED;

    if (type == SECTION_TYPE_CPUS && loader->last == SECTION_TYPE_RAM) {
        load_cpus_section(loader, &s);
    } else if (type == SECTION_TYPE_BOARD && loader->last == SECTION_TYPE_CPUS) {
        load_board_section(loader, &s);
    } else if ((type == SECTION_TYPE_DEVICE || type == SECTION_TYPE_NAMED) && in_devices) {
        load_named(loader, type == SECTION_TYPE_NAMED, &s);
    } else if (type == SECTION_TYPE_END && in_devices) {
        state_load(end_state, loader, 1, &s);
    } else {
        state_fail(&s, "it cannot follow '%s'", section_type_name(loader->last));
    }
    loader->last = type;
    error_propagate(errp, s.error);
    return !s.error;
}
