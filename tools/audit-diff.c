/*
 * Names the setting that would remove each difference between two guests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "tools/audit.h"

/* The properties that libvirt can set, and where. */
static const struct {
    const char *property, *element, *attribute;
} libvirt_names[] = {
    { "num-queues", "driver", "queues" },
    { "num_queues", "driver", "queues" },
    { "queue-size", "driver", "queue_size" },
    { "cmd_per_lun", "driver", "cmd_per_lun" },
    { "max_sectors", "driver", "max_sectors" },
    { "ats", "driver", "ats" },
    { "packed", "driver", "packed" },
    { "event_idx", "driver", "event_idx" },
    { "iommu_platform", "driver", "iommu" },
    { "page-per-vq", "driver", "page_per_vq" },
    { "logical_block_size", "blockio", "logical_block_size" },
    { "physical_block_size", "blockio", "physical_block_size" },
    { "discard_granularity", "blockio", "discard_granularity" },
    { "rotation_rate", "target", "rotation_rate" },
    { "dpofua", "target", "dpofua" },
};

static char *setting(const char *property, const char *value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(libvirt_names); i++) {
        if (!strcmp(libvirt_names[i].property, property)) {
            return g_strdup_printf("set %s=%s (libvirt: <%s %s='%s'/>)", property, value,
                                   libvirt_names[i].element, libvirt_names[i].attribute, value);
        }
    }
    return g_strdup_printf("set %s=%s", property, value);
}

static char *remedy(json_t *difference, json_t *device_a, json_t *device_b)
{
    const char *property = opts_text(difference, "property");
    json_t *wanted = json_object_get(difference, "a");
    g_autofree char *value = abi_format_value(wanted);
    const DeviceType *type = device_type_find(opts_text(device_b, "driver") ?: "", NULL);

    if (!device_a) {
        return g_strdup("remove the device");
    }
    if (!strcmp(property, "driver")) {
        return g_strdup_printf("%s a %s with this id", device_b ? "make it" : "add", value);
    }
    if (!strcmp(property, "read-only")) {
        return g_strdup_printf("set read-only=%s on its drive (libvirt: %s <readonly/>)", value,
                               json_is_true(wanted) ? "add" : "remove");
    }
    if (json_is_null(wanted) || !g_strcmp0(json_string_value(wanted), "")) {
        return g_strdup_printf("leave %s out", property);
    }
    if (!strcmp(property, "bus") || device_type_find_prop(type, property, NULL)) {
        return setting(property, value);
    }
    return g_strdup("give the device the same type, and the same place on the same bus");
}

json_t *audit_differences(json_t *a, json_t *b)
{
    json_t *list = abi_compare(a, b), *difference;
    size_t i;

    json_array_foreach (list, i, difference) {
        const char *label = opts_text(difference, "device");
        g_autofree char *text =
            remedy(difference, json_object_get(json_object_get(a, "devices"), label),
                   json_object_get(json_object_get(b, "devices"), label));

        json_object_set_new(difference, "remedy", json_text(text));
    }
    return list;
}
