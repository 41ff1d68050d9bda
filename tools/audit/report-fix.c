/*
 * A remedy as data: the properties to set on a device, and where libvirt has them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "tools/audit/report.h"

#define OVERRIDE "qemu:override"

typedef struct LibvirtName {
    const char *property, *element, *name;
} LibvirtName;

static const LibvirtName libvirt_names[] = {
    { "num-queues", "driver", "queues" },
    { "num_queues", "driver", "queues" },
    { "vectors", OVERRIDE, "vectors" },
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

/* .element is NULL if libvirt has no name for it. */
static LibvirtName find_libvirt_name(FixTarget target, const char *property)
{
    if (json_object_get(target.overridden, property) ||
        (g_str_has_prefix(target.driver, "vhost-scsi") && !strcmp(property, "num_queues"))) {
        return (LibvirtName){ property, OVERRIDE, property };
    }
    for (size_t i = 0; i < G_N_ELEMENTS(libvirt_names); i++) {
        if (!strcmp(libvirt_names[i].property, property)) {
            return libvirt_names[i];
        }
    }
    return (LibvirtName){ property };
}

void fix_set(json_t *fix, FixTarget target, const char *property, json_t *value)
{
    LibvirtName libvirt = find_libvirt_name(target, property);

    if (!json_object_get(fix, "set")) {
        json_object_update_new(fix, json_pack("{s:{}, s:[]}", "set", "libvirt"));
    }
    if (libvirt.element) {
        json_array_append_new(json_object_get(fix, "libvirt"),
                              json_pack("{s:s, s:s, s:O?}", "element", libvirt.element, "name",
                                        libvirt.name, "value", value));
    }
    json_object_set_new(json_object_get(fix, "set"), property, value ?: json_null());
}

char *fix_format(json_t *fix)
{
    GString *text = g_string_new(NULL);
    const char *property;
    json_t *item;
    size_t i;

    json_object_foreach (json_object_get(fix, "set"), property, item) {
        g_autofree char *value = abi_format_value(item);

        g_string_append_printf(text, "%s%s=%s", text->len ? "," : "set ", property, value);
    }
    json_array_foreach (json_object_get(fix, "libvirt"), i, item) {
        g_autofree char *value = abi_format_value(json_object_get(item, "value"));
        const char *element = opts_text(item, "element"), *name = opts_text(item, "name");

        g_string_append(text, i ? " and " : " (libvirt: ");
        if (!strcmp(element, OVERRIDE)) {
            g_string_append_printf(text, "%s in <" OVERRIDE ">", name);
        } else {
            g_string_append_printf(text, "<%s %s='%s'/>", element, name, value);
        }
    }
    return g_string_free(g_string_append(text, i ? ")" : ""), false);
}
