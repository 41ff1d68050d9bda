/*
 * Windows of RAM and ROM, and what listeners hear of them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"

#define PAGE GUEST_PAGE_SIZE
#define ROM_ADDR (64 * MiB)

typedef struct Fixture {
    Machine *machine;
    MemoryBlock rom;
    MemoryListener listener;
    GString *heard;
    bool refuses;
} Fixture;

static Fixture *fixture_of(MemoryListener *listener)
{
    return container_of(listener, Fixture, listener);
}

static bool window_changed(MemoryListener *listener, unsigned index, Error **errp)
{
    Fixture *f = fixture_of(listener);
    const MemoryWindow *window = f->machine->windows->pdata[index];

    g_string_append_printf(f->heard, "%u:%s%s ", index, window->block->name,
                           window->trapped ? "-trapped" : "");
    return true;
}

static void ram_changed(MemoryListener *listener)
{
    Fixture *f = fixture_of(listener);

    g_string_append_printf(f->heard, "map-of-%u ", f->machine->memory->count);
}

static bool set_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    g_string_append(fixture_of(listener)->heard, log ? "log " : "no-log ");
    return !log || !fixture_of(listener)->refuses;
}

static void expect(Fixture *f, const char *heard)
{
    g_assert_cmpstr(f->heard->str, ==, heard);
    g_string_truncate(f->heard, 0);
}

static void set_up(Fixture *f, const void *data)
{
    f->machine = machine_new(machine_type_find("virtlane", NULL));
    f->machine->ram.mapping = host_mapping_new(f->machine->ram.size, NULL);
    f->rom = (MemoryBlock){ "bios", true, PAGE, host_mapping_new(PAGE, NULL), -1 };
    f->listener = (MemoryListener){ window_changed, ram_changed, set_log };
    f->heard = g_string_new(NULL);
    g_assert_nonnull(memory_map(f->machine, &f->machine->ram, 0, 0, MiB, NULL));
    g_assert_true(memory_listen(f->machine, &f->listener, NULL));
    expect(f, "0:ram map-of-1 ");
}

static void tear_down(Fixture *f, const void *data)
{
    machine_free(f->machine);
    host_mapping_unref(f->rom.mapping);
    g_string_free(f->heard, true);
}

static void test_ram(Fixture *f, const void *data)
{
    Machine *machine = f->machine;

    g_assert_null(memory_map(machine, &machine->ram, MiB - PAGE, MiB, MiB, NULL));
    expect(f, "");
    g_assert_nonnull(memory_map(machine, &machine->ram, 4 * GiB, MiB, MiB, NULL));
    expect(f, "map-of-2 1:ram ");
    g_assert_true(guest_memory_map(machine->memory, 4 * GiB, 1) ==
                  (char *)host_mapping_base(machine->ram.mapping) + MiB);
}

static void test_rom(Fixture *f, const void *data)
{
    MemoryWindow *window = memory_map(f->machine, &f->rom, ROM_ADDR, 0, PAGE, NULL);
    g_autoptr(json_t) abi = json_object();

    g_assert_null(guest_memory_find(f->machine->memory, ROM_ADDR));
    g_assert_true(memory_set_trapped(f->machine, window, true, NULL));
    g_assert_true(memory_set_trapped(f->machine, window, true, NULL));
    expect(f, "1:bios 1:bios-trapped ");
    memory_describe(f->machine, abi);
    g_assert_cmpint(json_integer_value(json_object_get(abi, "rom:bios")), ==, PAGE);

    g_assert_true(memory_log_start(f->machine, NULL));
    g_assert_cmpuint(f->machine->dirty_log->bits[ROM_ADDR / PAGE / CHAR_BIT], ==, 1);
    memory_log_stop(f->machine);
    expect(f, "log no-log ");
}

static void test_late_listener(Fixture *f, const void *data)
{
    memory_unlisten(f->machine, &f->listener);
    g_assert_true(memory_log_start(f->machine, NULL));
    f->refuses = true;
    g_assert_false(memory_listen(f->machine, &f->listener, NULL));
    expect(f, "0:ram map-of-1 log no-log ");
    memory_log_stop(f->machine);
    expect(f, "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/address-space/ram", Fixture, NULL, set_up, test_ram, tear_down);
    g_test_add("/address-space/rom", Fixture, NULL, set_up, test_rom, tear_down);
    g_test_add("/address-space/late-listener", Fixture, NULL, set_up, test_late_listener,
               tear_down);
    return g_test_run();
}
