/*
 * The properties of devices: defaults, compat tables, -global and -device, in rising precedence.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/device-props.h"
#include "hw/core/board.h"
#include "hw/core/queue-plan.h"

static const Prop *find_prop(const DeviceType *type, const char *name, size_t *offset)
{
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        const Prop *prop = props_find(group->props, name);

        if (prop) {
            *offset = group->offset;
            return prop;
        }
    }
    return NULL;
}

static const Prop *require_prop(const DeviceType *type, const char *name, size_t *offset,
                                Error **errp)
{
    const Prop *prop = find_prop(type, name, offset);
    g_autoptr(GPtrArray) names = NULL;

    if (prop || !errp) {
        return prop;
    }
    names = g_ptr_array_new();
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        for (prop = group->props; prop->name; prop++) {
            g_ptr_array_add(names, (char *)prop->name);
        }
    }
    g_ptr_array_add(names, NULL);
    error_set(errp, 0, "%s has no property '%s'", type->name, name);
    if (names->len == 1 || !error_suggest(errp, name, (const char *const *)names->pdata)) {
        error_append_hint(errp, "-device %s,help lists its properties", type->name);
    }
    return NULL;
}

const Prop *device_type_find_prop(const DeviceType *type, const char *name, Error **errp)
{
    size_t offset;

    return require_prop(type, name, &offset, errp);
}

/* Whether the property exists and takes @value. */
static bool device_type_check_prop(const DeviceType *type, const char *name, json_t *value,
                                   Error **errp)
{
    const Prop *prop = device_type_find_prop(type, name, errp);
    g_autofree void *scratch = NULL;
    bool ok;

    if (!prop) {
        return false;
    }
    scratch = g_malloc0(type->size);
    ok = prop_set(prop, scratch, value, errp);
    props_free((const Prop[]){ *prop, {} }, scratch);
    return ok;
}

/* 0 unless @name is the type's own or an owner of one of its groups; else higher as it wins. */
static unsigned device_type_rank(const DeviceType *type, const char *name)
{
    unsigned rank = 0, index = 1;

    for (const PropGroup *group = type->groups; group && group->props; group++, index++) {
        if (group->owner && !strcmp(group->owner, name)) {
            rank = index;
        }
    }
    return strcmp(type->name, name) ? rank : index;
}

static bool set_prop(Device *dev, const char *name, json_t *value, PropOrigin origin, Error **errp)
{
    size_t offset;
    const Prop *prop = require_prop(dev->type, name, &offset, errp);

    if (!prop || !prop_set(prop, (char *)dev + offset, value, errp)) {
        return false;
    }
    g_hash_table_insert(dev->origins, (char *)prop->name, GUINT_TO_POINTER(origin));
    return true;
}

static bool reaches(const Device *dev, const char *driver, const char *property)
{
    size_t offset;

    return device_type_rank(dev->type, driver) && find_prop(dev->type, property, &offset);
}

static bool apply_compat(Device *dev, Error **errp)
{
    for (const CompatProp *line = machine_compat_props; line->driver; line++) {
        g_autoptr(json_t) value = NULL;

        if (dev->machine->type->version > line->until ||
            !reaches(dev, line->driver, line->property)) {
            continue;
        }
        value = json_string(line->value);
        if (!set_prop(dev, line->property, value, PROP_ORIGIN_MACHINE_TYPE, errp)) {
            return false;
        }
    }
    return true;
}

static bool apply_globals(Device *dev, Error **errp)
{
    const GPtrArray *globals = dev->machine->globals;
    unsigned top = device_type_rank(dev->type, dev->type->name);

    for (unsigned rank = 1; rank <= top; rank++) {
        for (unsigned i = 0; i < globals->len; i++) {
            const GlobalProp *global = globals->pdata[i];

            if (device_type_rank(dev->type, global->driver) == rank &&
                reaches(dev, global->driver, global->property) &&
                !set_prop(dev, global->property, global->value, PROP_ORIGIN_GLOBAL, errp)) {
                error_prepend(errp, "-global %s.%s: ", global->driver, global->property);
                return false;
            }
        }
    }
    return true;
}

static bool check_required(const Device *dev, Error **errp)
{
    for (const PropGroup *group = dev->type->groups; group && group->props; group++) {
        for (const Prop *prop = group->props; prop->name; prop++) {
            if (prop->required && device_prop_origin(dev, prop->name) == PROP_ORIGIN_DEFAULT) {
                error_set(errp, 0, "%s is required", prop->name);
                error_append_hint(errp, "add %s=: %s", prop->name, prop->help);
                return false;
            }
        }
    }
    return true;
}

bool device_props_init(Device *dev, json_t *opts, Error **errp)
{
    const char *name;
    json_t *value;

    for (const PropGroup *group = dev->type->groups; group && group->props; group++) {
        props_set_defaults(group->props, (char *)dev + group->offset);
    }
    if (!apply_compat(dev, errp) || !apply_globals(dev, errp)) {
        return false;
    }
    json_object_foreach (opts, name, value) {
        if (!set_prop(dev, name, value, PROP_ORIGIN_EXPLICIT, errp)) {
            return false;
        }
    }
    return check_required(dev, errp);
}

void device_props_free(Device *dev)
{
    for (const PropGroup *group = dev->type->groups; group && group->props; group++) {
        props_free(group->props, (char *)dev + group->offset);
    }
}

PropOrigin device_prop_origin(const Device *dev, const char *name)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(dev->origins, name));
}

json_t *device_prop_get(Device *dev, const char *name, Error **errp)
{
    size_t offset;
    const Prop *prop = require_prop(dev->type, name, &offset, errp);

    if (!prop) {
        return NULL;
    }
    if (dev->queues && !strcmp(name, dev->queues->property)) {
        return json_integer(dev->queues->count);
    }
    if (dev->queues && !strcmp(name, "vectors")) {
        return json_integer(dev->queues->vectors);
    }
    return prop_get(prop, (char *)dev + offset);
}

bool device_check_global(const char *driver, const char *property, json_t *value, Error **errp)
{
    const DeviceType *found = NULL;

    for (unsigned i = 0; i < device_types()->len; i++) {
        const DeviceType *type = device_types()->pdata[i];

        if (device_type_rank(type, driver) &&
            (!found || device_type_find_prop(type, property, NULL))) {
            found = type;
        }
    }
    found = found ?: board_part_with_owner(driver) ?: device_type_find(driver, errp);
    return found && device_type_check_prop(found, property, value, errp);
}
