/*
 * Sets, gets and frees one property of any kind.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "props-internal.h"

static bool set_list(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    PropList *list = field_of(prop, obj);
    Prop item = item_of(prop);

    if (!json_is_array(value)) {
        return prop_refuse(prop, "a list", value, errp);
    }
    prop_free(prop, obj);
    list->count = json_array_size(value);
    list->items = g_malloc0_n(MAX(list->count, 1), prop->size);
    for (size_t i = 0; i < list->count; i++) {
        g_autofree char *name = g_strdup_printf("%s[%zu]", prop->name, i);

        item.name = name;
        if (!prop_set(&item, list->items + i * prop->size, json_array_get(value, i), errp)) {
            return false;
        }
    }
    return true;
}

static bool set_pointer(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    void **pointer = field_of(prop, obj);
    Prop item = item_of(prop);

    prop_free(prop, obj);
    *pointer = g_malloc0(prop->size);
    return prop_set(&item, *pointer, value, errp);
}

static bool refuse_as_object(const Prop *prop, json_t *value, Error **errp)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (const Prop *member = prop->type->props; member->name; member++) {
        if (*member->name && member->kind != PROP_KIND_FIXED) {
            g_string_append_printf(names, "%s%s.%s", names->len ? ", " : "", prop->name,
                                   member->name);
        }
    }
    prop_refuse(prop, "an object", value, errp);
    if (names->len) {
        error_append_hint(errp, "give its members, such as %s", names->str);
    }
    return false;
}

static bool set_struct(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    if (!json_is_object(value)) {
        return refuse_as_object(prop, value, errp);
    }
    if (!props_parse(prop->type->props, field_of(prop, obj), value, errp)) {
        error_prepend(errp, "%s: ", prop->name);
        return false;
    }
    return true;
}

/* The JSON type that selects @branch. Every integer is JSON_INTEGER, and every boolean JSON_TRUE.
 */
static json_type branch_type(const Prop *branch)
{
    if (branch->list) {
        return JSON_ARRAY;
    }
    switch (branch->kind) {
    case PROP_KIND_BOOL:
        return JSON_TRUE;
    case PROP_KIND_UINT:
    case PROP_KIND_INT:
    case PROP_KIND_SIZE:
        return JSON_INTEGER;
    case PROP_KIND_NIL:
        return JSON_NULL;
    default:
        return branch->type ? JSON_OBJECT : JSON_STRING;
    }
}

static bool set_alternate(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    static const char *const words[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",   [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_TRUE] = "a boolean", [JSON_NULL] = "null",
    };
    json_type type = json_is_boolean(value) ? JSON_TRUE : json_typeof(value);
    g_autoptr(GString) expected = g_string_new(NULL);

    prop_free(prop, obj);
    memset(field_of(prop, obj), 0, prop->size);
    for (const Prop *branch = prop->type->props; branch->name; branch++) {
        if (branch_type(branch) == type) {
            Prop named = *branch;

            named.name = prop->name;
            return prop_set(&named, field_of(prop, obj), value, errp);
        }
        g_string_append_printf(expected, "%s%s", expected->len ? " or " : "",
                               words[branch_type(branch)]);
    }
    return prop_refuse(prop, expected->str, value, errp);
}

static bool set_any(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    if (prop->type && !json_is_object(value)) {
        return refuse_as_object(prop, value, errp);
    }
    prop_free(prop, obj);
    *(json_t **)field_of(prop, obj) = json_incref(value);
    return true;
}

bool prop_set(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    if (prop->given) {
        ((bool *)obj)[prop->given - 1] = true;
    }
    if (prop->list) {
        return set_list(prop, obj, value, errp);
    }
    if (prop->pointer) {
        return set_pointer(prop, obj, value, errp);
    }
    switch (prop->kind) {
    case PROP_KIND_NIL:
        store_number(prop, obj, true);
        return json_is_null(value) || prop_refuse(prop, "null", value, errp);
    case PROP_KIND_STRUCT:
        return set_struct(prop, obj, value, errp);
    case PROP_KIND_ALTERNATE:
        return set_alternate(prop, obj, value, errp);
    case PROP_KIND_ANY:
        return set_any(prop, obj, value, errp);
    default:
        return prop_set_scalar(prop, obj, value, errp);
    }
}

static bool is_set(const Prop *prop, const void *obj)
{
    if (prop->given && !prop->def) {
        return ((const bool *)obj)[prop->given - 1];
    }
    if (prop->list || prop->pointer || prop->kind == PROP_KIND_STRING ||
        prop->kind == PROP_KIND_ANY || prop->kind == PROP_KIND_REGISTRY) {
        return *(void **)field_of(prop, obj);
    }
    if (prop->kind == PROP_KIND_NIL) {
        return load_number(prop, obj);
    }
    if (prop->kind == PROP_KIND_ALTERNATE) {
        for (const Prop *branch = prop->type->props; branch->name; branch++) {
            if (is_set(branch, field_of(prop, obj))) {
                return true;
            }
        }
        return false;
    }
    return prop->kind != PROP_KIND_FIXED;
}

static json_t *get_list(const Prop *prop, const void *obj)
{
    const PropList *list = field_of(prop, obj);
    json_t *array = json_array();
    Prop item = item_of(prop);

    for (size_t i = 0; i < list->count; i++) {
        json_array_append_new(array, prop_get(&item, list->items + i * prop->size));
    }
    return array;
}

static json_t *get_alternate(const Prop *prop, const void *obj)
{
    for (const Prop *branch = prop->type->props; branch->name; branch++) {
        if (is_set(branch, field_of(prop, obj))) {
            return prop_get(branch, field_of(prop, obj));
        }
    }
    return json_null();
}

json_t *prop_get(const Prop *prop, const void *obj)
{
    void *field = field_of(prop, obj);
    Prop item = item_of(prop);

    if (prop->list) {
        return get_list(prop, obj);
    }
    if (prop->pointer) {
        return *(void **)field ? prop_get(&item, *(void **)field) : json_null();
    }
    switch (prop->kind) {
    case PROP_KIND_NIL:
        return json_null();
    case PROP_KIND_STRUCT:
    case PROP_KIND_INCLUDE:
        return props_get(prop->type->props, field);
    case PROP_KIND_ALTERNATE:
        return get_alternate(prop, obj);
    case PROP_KIND_UNION:
        return json_string(prop->variants[load_number(prop, obj)].name);
    case PROP_KIND_REGISTRY:
        return is_set(prop, obj) ? json_string(((PropChoice *)field)->variant->name) : json_null();
    case PROP_KIND_ANY:
        return *(json_t **)field ? json_incref(*(json_t **)field) : json_null();
    default:
        return prop_get_scalar(prop, obj);
    }
}

/* Takes @members. They go into @object itself if @name is NULL or empty. */
static void add_members(json_t *object, const char *name, json_t *members)
{
    if (name && *name) {
        json_object_set_new(object, name, members);
    } else {
        json_object_update_new(object, members);
    }
}

json_t *props_get(const Prop *props, const void *obj)
{
    json_t *object = json_object();

    for (const Prop *prop = props; prop->name; prop++) {
        void *data;
        const PropVariant *variant = prop_chosen(prop, obj, &data);

        if (is_set(prop, obj)) {
            add_members(object, prop->name, prop_get(prop, obj));
        }
        if (variant) {
            add_members(object, prop->nested, props_get(variant->props, data));
        }
    }
    return object;
}

static void free_items(const Prop *prop, char **items, size_t count)
{
    Prop item = item_of(prop);

    for (size_t i = 0; *items && i < count; i++) {
        prop_free(&item, *items + i * prop->size);
    }
    g_clear_pointer(items, g_free);
}

void prop_free(const Prop *prop, void *obj)
{
    void *field = field_of(prop, obj), *data;
    const PropVariant *variant = prop_chosen(prop, obj, &data);

    if (variant) {
        props_free(variant->props, data);
    }
    if (prop->list) {
        PropList *list = field;

        free_items(prop, &list->items, list->count);
        list->count = 0;
    } else if (prop->pointer) {
        free_items(prop, field, 1);
    } else if (prop->kind == PROP_KIND_STRING) {
        g_clear_pointer((char **)field, g_free);
    } else if (prop->kind == PROP_KIND_ANY) {
        json_decref(g_steal_pointer((json_t **)field));
    } else if (prop->kind == PROP_KIND_REGISTRY) {
        g_free(((PropChoice *)field)->data);
        *(PropChoice *)field = (PropChoice){};
    } else if (prop->type) {
        props_free(prop->type->props, field);
    }
}

void props_free(const Prop *props, void *obj)
{
    for (const Prop *prop = props; prop->name; prop++) {
        prop_free(prop, obj);
    }
}
