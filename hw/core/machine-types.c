/*
 * The machine types: virtlane's own, and one for each release of QEMU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"

#define V QEMU_VERSION

const MachineFamily machine_families[] = {
    [FAMILY_Q35] = { "pc-q35-", "q35", "pc-q35-virtlane-1.1", "q35", "pci" },
    [FAMILY_I440FX] = { "pc-i440fx-", "pc", "pc-i440fx-virtlane-1.1", "i440fx", "pci" },
    [FAMILY_S390] = { "s390-ccw-virtio-", "s390-ccw-virtio", "s390-ccw-virtio", "s390x", "ccw" },
    {},
};

/* clang-format off */
const unsigned qemu_releases[] = {
    V(11, 1), V(11, 0), V(10, 2), V(10, 1), V(10, 0), V(9, 2), V(9, 1), V(9, 0),
    V(8, 2), V(8, 1), V(8, 0), V(7, 2), V(7, 1), V(7, 0), V(6, 2), V(6, 1), V(6, 0),
    V(5, 2), V(5, 1), V(5, 0), V(4, 2), V(4, 1), V(4, 0), V(3, 1), V(3, 0),
    V(2, 12), V(2, 11), V(2, 10), V(2, 9), V(2, 8), V(2, 7), V(2, 6), V(2, 5), V(2, 4),
    V(2, 3), V(2, 2), V(2, 1), V(2, 0), V(1, 7), V(1, 6), V(1, 5), V(1, 4), 0,
};
/* clang-format on */

static const MachineType own_types[] = {
    { "virtlane-1.1", &machine_families[FAMILY_Q35], BOARD_SMALL, OWN_VERSION(1, 1) },
    { "virtlane-1.0", &machine_families[FAMILY_Q35], BOARD_SMALL, OWN_VERSION(1, 0) },
    { "pc-q35-virtlane-1.1", &machine_families[FAMILY_Q35], "q35", OWN_VERSION(1, 1) },
    { "pc-i440fx-virtlane-1.1", &machine_families[FAMILY_I440FX], "i440fx", OWN_VERSION(1, 1) },
    { "s390-ccw-virtio", &machine_families[FAMILY_S390], "s390x", OWN_VERSION(1, 0) },
};

MachineType *qemu_type_new(const MachineFamily *family, unsigned version)
{
    MachineType *type = g_new(MachineType, 1);
    char *name =
        g_strdup_printf("%s%u.%u", family->prefix, VERSION_MAJOR(version), VERSION_MINOR(version));

    *type = (MachineType){ name, family, family->board, version };
    return type;
}

const GPtrArray *machine_types(void)
{
    static GPtrArray *types;

    if (types) {
        return types;
    }
    types = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(own_types); i++) {
        g_ptr_array_add(types, (MachineType *)&own_types[i]);
    }
    for (const MachineFamily *family = machine_families; family->prefix; family++) {
        for (size_t i = 0; qemu_releases[i] >= QEMU_OLDEST; i++) {
            g_ptr_array_add(types, qemu_type_new(family, qemu_releases[i]));
        }
    }
    return types;
}

const char *machine_type_name(const MachineType *type)
{
    return type->name;
}

const MachineType *machine_type_by_name(const char *name)
{
    for (unsigned i = 0; i < machine_types()->len; i++) {
        const MachineType *type = machine_types()->pdata[i];

        if (!strcmp(type->name, name)) {
            return type;
        }
    }
    return NULL;
}

const MachineType *qemu_newest_type(unsigned version, const MachineFamily *family)
{
    for (unsigned i = 0; i < machine_types()->len; i++) {
        const MachineType *type = machine_types()->pdata[i];

        if (type->family == family && type->version <= MIN(version, QEMU_NEWEST)) {
            return type;
        }
    }
    return NULL;
}
