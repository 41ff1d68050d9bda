/*
 * Which -global reaches which disk in QEMU, and which of two wins.
 *
 * There, a PCI or CCW device holds an inner virtio device, and each is of several types. The inner
 * one gets its values first. Among those for one of the two, the later wins.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"
#include "system/input.h"
#include "system/input/import.h"

/* QEMU's abstract types that virtlane has no name for, and the devices that are of them. */
static const struct {
    const char *name, *devices;
} abstract_types[] = {
    { "virtio-blk-pci-base", "virtio-blk-pci*" },
    { "virtio-scsi-pci-base", "virtio-scsi-pci*" },
    { "vhost-scsi-pci-base", "vhost-scsi-pci*" },
    { "vhost-user-blk-pci-base", "vhost-user-blk-pci*" },
    { "vhost-user-scsi-pci-base", "vhost-user-scsi-pci*" },
    { "virtio-ccw-device", "virtio-*-ccw" },
    { "virtio-scsi-common", "v*-scsi-*" },
    { "vhost-scsi-common", "vhost-*scsi-*" },
};

static const char *const inner_types[] = {
    "virtio-device",      "virtio-blk-device", "virtio-scsi-device",
    "virtio-scsi-common", "vhost-scsi-common", "vhost-scsi",
    "vhost-user-blk",     "vhost-user-scsi",   NULL,
};

static bool reaches(const char *driver, const DeviceType *type)
{
    for (size_t i = 0; i < G_N_ELEMENTS(abstract_types); i++) {
        if (!strcmp(driver, abstract_types[i].name)) {
            return g_pattern_match_simple(abstract_types[i].devices, type->name);
        }
    }
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        if (!g_strcmp0(group->owner, driver)) {
            return true;
        }
    }
    return !strcmp(driver, type->name);
}

static void refuse(Config *config, const ConfigEntry *entry, const char *property)
{
    const Import import = { config };

    import_unsupported(&import, entry->source, "this setting of %s.%s",
                       opts_text(entry->opts, "driver"), property);
    if (strstr(property, "queue") || strstr(property, "vector")) {
        import_unknown(&import, entry->source, "its setting of queues or vectors is not valid");
    }
}

static void resolve(Config *config, const ConfigEntry *entry)
{
    const char *driver = opts_text(entry->opts, "driver") ?: "";
    const char *property = opts_text(entry->opts, "property") ?: "";
    json_t *value = json_object_get(entry->opts, "value");
    bool is_for_disks = false, applied = false;

    /* The machine refuses so many, and each of the rest would take memory many times over. */
    if (config->entries[SECTION_GLOBAL]->len > MACHINE_MAX_GLOBALS) {
        return;
    }
    for (unsigned i = 0; i < device_types()->len; i++) {
        const DeviceType *type = device_types()->pdata[i];

        if (type->category != DEVICE_CATEGORY_STORAGE || !reaches(driver, type)) {
            continue;
        }
        is_for_disks = true;
        if (value && device_check_global(type->name, property, value, NULL)) {
            config_add(config, SECTION_GLOBAL,
                       json_pack("{s:s, s:s, s:O}", "driver", type->name, "property", property,
                                 "value", value),
                       entry->source);
            applied = true;
        }
    }
    if (entry->imported && (strchr(driver, '$') || strchr(property, '$'))) {
        import_unknown(&(Import){ config }, entry->source, "its name has a shell variable");
    } else if (!applied && !entry->imported) {
        config_add(config, SECTION_GLOBAL, json_incref(entry->opts), entry->source);
    } else if (!applied && is_for_disks) {
        refuse(config, entry, property);
    }
}

void input_resolve_globals(Config *config)
{
    g_autoptr(Config) given = NULL;
    const GPtrArray *globals;

    if (!config->entries[SECTION_GLOBAL]->len) {
        return;
    }
    given = config_new();
    globals = import_move_section(config, SECTION_GLOBAL, given);
    for (int inner = 1; inner >= 0; inner--) {
        for (unsigned i = 0; i < globals->len; i++) {
            const ConfigEntry *entry = globals->pdata[i];

            if (g_strv_contains(inner_types, opts_text(entry->opts, "driver") ?: "") == inner) {
                resolve(config, entry);
            }
        }
    }
}
