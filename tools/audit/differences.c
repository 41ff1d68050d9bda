/*
 * Names the setting that would remove each difference between two guests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "tools/audit/audit.h"
#include "tools/audit/report.h"

/* Fills in @fix too, if a setting does it. */
static char *remedy(json_t *difference, json_t *device_a, json_t *device_b, json_t *overridden,
                    json_t *fix)
{
    const char *property = opts_text(difference, "property");
    const char *driver = opts_text(device_b, "driver") ?: "";
    FixTarget target = { driver, overridden };
    json_t *wanted = json_object_get(difference, "a");
    g_autofree char *value = abi_format_value(wanted);

    if (!device_a) {
        json_object_set_new(fix, "remove-device", json_true());
        return g_strdup("remove the device");
    }
    if (!strcmp(property, "driver")) {
        json_object_set(fix, "driver", wanted);
        return g_strdup_printf("%s a %s with this id", device_b ? "make it" : "add", value);
    }
    if (!strcmp(property, "read-only")) {
        json_object_set(fix, "read-only", wanted);
        return g_strdup_printf("set read-only=%s on its drive (libvirt: %s <readonly/>)", value,
                               json_is_true(wanted) ? "add" : "remove");
    }
    if (json_is_null(wanted) && !strcmp(property, "scsi")) {
        wanted = json_false(); /* an old machine type turns it on */
    } else if (json_is_null(wanted) || !g_strcmp0(json_string_value(wanted), "")) {
        fix_set(fix, target, property, NULL);
        return g_strdup_printf("leave %s out", property);
    }
    if (!strcmp(property, "bus") ||
        device_type_find_prop(device_type_find(driver, NULL), property, NULL)) {
        fix_set(fix, target, property, json_incref(wanted));
        return fix_format(fix);
    }
    return g_strdup("give the device the same type, and the same place on the same bus");
}

json_t *audit_differences(json_t *a, json_t *b)
{
    json_t *list = abi_compare(a, b), *difference;
    size_t i;

    json_array_foreach (list, i, difference) {
        const char *label = opts_text(difference, "device");
        json_t *fix = json_object();
        g_autofree char *text =
            remedy(difference, json_object_get(json_object_get(a, "devices"), label),
                   json_object_get(json_object_get(b, "devices"), label),
                   json_object_get(json_object_get(b, "overridden"), label), fix);

        json_object_set_new(difference, "remedy", json_text(text));
        json_object_set_new(difference, "fix", fix);
    }
    return list;
}
