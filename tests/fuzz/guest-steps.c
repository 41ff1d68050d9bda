/*
 * The steps of an input, and those that every fuzzer of a guest has: its accesses, and what an
 * operator does meanwhile.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "system/migration/sections.h"

#define STEP_MARK "STEP"
#define ACCESS_SIZE_MASK 3
#define ACCESS_WRITES 4

static size_t distance_to_mark(const Input *input)
{
    const uint8_t *mark = memmem(input->data, input->size, STEP_MARK, strlen(STEP_MARK));

    return mark ? (size_t)(mark - input->data) : input->size;
}

int input_next_step(Input *input, Input *args)
{
    input_split(input, distance_to_mark(input) + strlen(STEP_MARK));
    if (!input->size) {
        return -1;
    }
    *args = input_split(input, distance_to_mark(input));
    return input_take(args, 1);
}

/* ---- The guest ---- */

void guest_access(IoBus *bus, uint64_t addr, Input *args)
{
    uint8_t how = input_take(args, 1);
    unsigned size = 1 << (how & ACCESS_SIZE_MASK);

    if (how & ACCESS_WRITES) {
        iobus_write(bus, addr, size, input_take(args, size));
    } else {
        iobus_read(bus, addr, size);
    }
}

void step_poke(Guest *guest, Input *args)
{
    uint64_t addr = input_take(args, 3) % GUEST_RAM;

    guest_write(guest, addr, args->data, args->size);
}

static void step_mmio(Guest *guest, Input *args)
{
    guest_access(guest->machine->mmio, input_take(args, 4), args);
}

static void step_port(Guest *guest, Input *args)
{
    guest_access(guest->machine->ports, input_take(args, 2), args);
}

static void step_wait(Guest *guest, Input *args)
{
    guest_settle();
}

/* ---- The operator. The guest does nothing while it is paused. ---- */

static void step_pause(Guest *guest, Input *args)
{
    machine_set_running(guest->machine, false);
    machine_set_running(guest->machine, true);
}

static void step_reset(Guest *guest, Input *args)
{
    machine_set_running(guest->machine, false);
    machine_reset(guest->machine);
    machine_set_running(guest->machine, true);
}

/* Whatever a guest has done, what is saved has to load. */
static void step_save_and_load(Guest *guest, Input *args)
{
    g_autoptr(GHashTable) devices = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) sections = sections_new();
    SectionLoader loader = { guest->machine, SECTION_TYPE_RAM, devices };
    Error *err = NULL;
    bool saved;

    machine_set_running(guest->machine, false);
    saved = sections_save(sections, guest->machine, (VmHandover){ RUN_STATE_RUNNING }, NULL);
    for (unsigned i = 0; saved && i < sections->len; i++) {
        const SavedSection *section = &g_array_index(sections, SavedSection, i);

        sections_load(&loader, section->type, section->data, &err);
        guest_check(err);
    }
    machine_set_running(guest->machine, true);
}

static void step_plug(Guest *guest, Input *args)
{
    const GPtrArray *spares = guest->kind->spare_config->entries[SECTION_DEVICE];
    const ConfigEntry *spare =
        spares->len ? spares->pdata[input_take(args, 1) % spares->len] : NULL;
    Device *dev = spare ? device_new(guest->machine, spare->opts, NULL) : NULL;

    if (!dev) {
        return;
    }
    dev->hotplugged = true;
    if (!device_realize(dev, NULL) || !device_start(dev, NULL)) {
        device_free(dev);
    } else if (dev->type->set_running) {
        dev->type->set_running(dev, true);
    }
}

static void step_unplug(Guest *guest, Input *args)
{
    const GPtrArray *devices = guest->machine->devices;
    Device *dev = devices->len ? devices->pdata[input_take(args, 1) % devices->len] : NULL;

    if (dev && dev->type->unplug_request) {
        dev->type->unplug_request(dev, NULL);
    }
}

static void step_power_button(Guest *guest, Input *args)
{
    machine_notify(guest->machine, MACHINE_EVENT_POWER_BUTTON);
}

static const Step common_steps[] = {
    { 'q', step_request },
    { 'k', step_kick },
    { 'x', step_corrupt_ring },
    { 'p', step_poke },
    { 'm', step_mmio },
    { 'o', step_port },
    { 'w', step_wait },
    { 'P', step_pause },
    { 'R', step_reset },
    { 'L', step_log },
    { 'M', step_save_and_load },
    { 'A', step_plug },
    { 'D', step_unplug },
    { 'B', step_power_button },
    { 'S', step_storage },
    { 'Z', step_resize },
    {},
};

static const Step *find_step(const Step *steps, int letter)
{
    while (steps && !(steps->run && steps->letter == letter)) {
        steps = steps->run ? steps + 1 : steps->more;
    }
    return steps;
}

void guest_run(Guest *guest, Input *input, const Step *steps)
{
    Input args;

    for (int letter; (letter = input_next_step(input, &args)) >= 0;) {
        const Step *step = find_step(steps, letter) ?: find_step(common_steps, letter);

        if (step) {
            step->run(guest, &args);
        }
    }
    guest_settle();
}
