/*
 * The names of machine types, their compat lines, and the comparison of what guests see.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "hw/core/machine-type.h"
#include "system/qemu-releases.h"

static void test_compat_lines_name_real_properties(void)
{
    unsigned previous = UINT_MAX;

    for (const CompatProp *line = machine_compat_props; line->driver; line++) {
        g_autoptr(json_t) value = json_string(line->value);

        g_test_message("%s.%s", line->driver, line->property);
        g_assert_true(device_check_global(line->driver, line->property, value, NULL));
        g_assert_cmpuint(line->until, <=, previous);
        previous = line->until;
    }
}

/* Or else a name would set one field, and leave its twin at the default. */
static void test_no_type_has_a_property_twice(void)
{
    g_assert_cmpuint(device_types()->len, >, 0);
    for (unsigned i = 0; i < device_types()->len; i++) {
        const DeviceType *type = device_types()->pdata[i];
        g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

        for (const PropGroup *group = type->groups; group->props; group++) {
            for (const Prop *prop = group->props; prop->name; prop++) {
                if (!g_hash_table_add(seen, (char *)prop->name)) {
                    g_test_fail_printf("%s.%s", type->name, prop->name);
                }
            }
        }
    }
}

static void test_names(void)
{
    static const char *const cases[][2] = {
        { "q35", "pc-q35-virtlane-1.1" },
        { "pc+pve0", "pc-i440fx-virtlane-1.1" },
        { "virtlane", "virtlane-1.1" },
        { "pc-i440fx-hirsute-hpb", "pc-i440fx-5.1" },
        { "pc-q35-cosmic", "pc-q35-2.11" },
        { "pc-i440fx-questing", "pc-i440fx-10.0" },
        { "pc-q35-4.0.1", "pc-q35-4.0" },
        { "pc-i440fx-2.10", "pc-i440fx-2.10" },
        { "pc-i440fx-5.1+pve12", "pc-i440fx-5.1" },
        { "pc-q35-rhel8.3.0", "pc-q35-5.1" },
        { "pc-q35-rhel8.4.0", "pc-q35-5.2" },
        { "pc-i440fx-bionic", "pc-i440fx-2.11" },
        { "pc-q35-resolute", "pc-q35-10.2" },
        { "pc-q35-jammy-hpb-maxcpus", "pc-q35-6.2" },
        { "s390-ccw-virtio-rhel9.2.0", "s390-ccw-virtio-7.2" },
        { "pc-q35-5.3" },
        { "pc-q35-12.0" },
        { "pc-q35-5.1+pve" },
        { "pc-i440fx-xenial" },
        { "pc-q35-" },
        { "" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Error) err = NULL;
        const MachineType *type = machine_type_find(cases[i][0], &err);

        g_assert_cmpstr(type ? machine_type_name(type) : NULL, ==, cases[i][1]);
        g_assert_true(type || strstr(err->hint, "the nearest is"));
    }
}

static void test_oldest_types(void)
{
    static const char *const cases[][2] = {
        { "9.2", "s390-ccw-virtio-2.4" },  { "10.0", "s390-ccw-virtio-2.9" },
        { "10.1", "s390-ccw-virtio-4.2" }, { "10.0", "pc-q35-2.4" },
        { "8.1", "pc-i440fx-1.4" },        { "8.2", "pc-i440fx-2.0" },
        { "9.1", "pc-i440fx-2.4" },        { "7.2", "virt-2.6" },
        { "10.1", "pc-q35-4.2" },          { "10.2", "pc-i440fx-5.0" },
        { "11.0", "pc-q35-5.1" },          { "11.1", "pc-q35-5.2" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const MachineFamily *family = qemu_family(cases[i][1]);

        g_assert_cmpstr(qemu_oldest_type(qemu_version_parse(cases[i][0], NULL), family)->name, ==,
                        cases[i][1]);
    }
}

/* A migration's peer can send any JSON as its description. */
static void test_compare(void)
{
    g_autoptr(json_t) a = json_pack("{s:{s:i}, s:{s:{s:s, s:b}}}", "machine", "cpus", 2, "devices",
                                    "d", "driver", "x", "packed", true);
    g_autoptr(json_t) b = json_pack("{s:i, s:{s:{s:s, s:i}, s:[]}}", "machine", 7, "devices", "d",
                                    "driver", "x", "vectors", 3, "e");
    g_autoptr(json_t) same = abi_compare(a, a), different = abi_compare(a, b);
    static const char *const wanted[] = {
        "machine: cpus is 2 here, but absent there",
        "d: packed is on here, but absent there",
        "d: vectors is absent here, but 3 there",
        "e: driver is absent here, but absent there",
    };

    g_assert_cmpuint(json_array_size(same), ==, 0);
    g_assert_cmpuint(json_array_size(different), ==, G_N_ELEMENTS(wanted));
    for (size_t i = 0; i < G_N_ELEMENTS(wanted); i++) {
        g_autofree char *text =
            abi_format_difference(json_array_get(different, i), "here", "there");

        g_assert_cmpstr(text, ==, wanted[i]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/machine-types/compat-lines", test_compat_lines_name_real_properties);
    g_test_add_func("/machine-types/unique-properties", test_no_type_has_a_property_twice);
    g_test_add_func("/machine-types/names", test_names);
    g_test_add_func("/machine-types/oldest", test_oldest_types);
    g_test_add_func("/machine-types/compare", test_compare);
    return g_test_run();
}
