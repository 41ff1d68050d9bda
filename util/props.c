/*
 * Parses an object by a table of properties, with its included tables and its unions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "props-internal.h"

static const Prop no_props[] = { {} };

static int compare_variants(const void *a, const void *b)
{
    return strcmp(((const PropVariant *)a)->name, ((const PropVariant *)b)->name);
}

void prop_registry_add(PropRegistry *registry, const PropVariant *variant)
{
    registry->variants = g_renew(PropVariant, registry->variants, registry->count + 2);
    registry->variants[registry->count++] = *variant;
    registry->variants[registry->count] = (PropVariant){};
    qsort(registry->variants, registry->count, sizeof(PropVariant), compare_variants);
}

const PropVariant *prop_variants(const Prop *prop)
{
    return prop->registry ? prop->registry->variants : prop->variants;
}

const PropVariant *prop_chosen(const Prop *prop, const void *obj, void **data)
{
    const PropVariant *variant = NULL;

    if (prop->kind == PROP_KIND_UNION) {
        variant = &prop->variants[load_number(prop, obj)];
        *data = (void *)obj;
    } else if (prop->kind == PROP_KIND_REGISTRY) {
        const PropChoice *choice = field_of(prop, obj);

        variant = choice->variant;
        *data = choice->data;
    }
    return variant && variant->props ? variant : NULL;
}

const Prop *props_find(const Prop *props, const char *name)
{
    for (const Prop *prop = props; prop->name; prop++) {
        if (!strcmp(prop->name, name)) {
            return prop;
        }
    }
    return NULL;
}

void props_set_defaults(const Prop *props, void *obj)
{
    for (const Prop *prop = props; prop->name; prop++) {
        bool embeds = prop->kind == PROP_KIND_STRUCT || prop->kind == PROP_KIND_INCLUDE;

        if (prop->list || prop->pointer || prop_variants(prop)) {
            continue;
        }
        if (embeds) {
            props_set_defaults(prop->type->props, field_of(prop, obj));
        } else if (prop->def && !prop_set_text(prop, obj, prop->def, NULL)) {
            g_error("the default of %s is not one of its values", prop->name);
        }
    }
}

static bool report_missing(const Prop *prop, Error **errp)
{
    error_setg(errp, "parameter '%s' is missing", prop->name);
    error_append_hint(errp, "%s: %s", prop->name, prop->help);
    return false;
}

/* The variant that @opts name. A tag without a default is required. */
static const PropVariant *find_variant(const Prop *tag, json_t *opts, Error **errp)
{
    json_t *value = json_object_get(opts, tag->name);
    const char *text = value ? json_string_value(value) : tag->def;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const PropVariant *variants = prop_variants(tag);

    if (!text) {
        value ? prop_refuse(tag, "a string", value, errp) : report_missing(tag, errp);
        return NULL;
    }
    for (const PropVariant *variant = variants; variant->name; variant++) {
        g_ptr_array_add(names, (char *)variant->name);
    }
    g_ptr_array_add(names, NULL);

    int index = prop_choose(tag, (const char *const *)names->pdata, text, errp);

    return index < 0 ? NULL : &variants[index];
}

/* The members that @opts may have, which depend on the tags in it. */
static bool collect_names(const Prop *props, json_t *opts, GPtrArray *names, Error **errp)
{
    for (const Prop *prop = props; prop && prop->name; prop++) {
        const Prop *more = NULL;

        if (prop->kind == PROP_KIND_INCLUDE) {
            more = prop->type->props;
        } else {
            g_ptr_array_add(names, (char *)prop->name);
        }
        if (prop->nested) {
            g_ptr_array_add(names, (char *)prop->nested);
        } else if (prop_variants(prop)) {
            const PropVariant *variant = find_variant(prop, opts, errp);

            if (!variant) {
                return false;
            }
            more = variant->props;
        }
        if (!collect_names(more, opts, names, errp)) {
            return false;
        }
    }
    return true;
}

bool props_check_known(const Prop *const *tables, json_t *opts, Error **errp)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const char *key;
    json_t *value;

    for (; *tables; tables++) {
        if (!collect_names(*tables, opts, names, errp)) {
            return false;
        }
    }
    g_ptr_array_add(names, NULL);

    json_object_foreach (opts, key, value) {
        const char *const *known = (const char *const *)names->pdata;

        if (g_strv_contains(known, key)) {
            continue;
        }
        error_setg(errp, "unknown parameter '%s'", key);
        if (*known && !error_suggest(errp, key, known)) {
            g_autofree char *list = g_strjoinv(", ", (char **)known);

            error_append_hint(errp, "the parameters are %s", list);
        }
        return false;
    }
    return true;
}

static bool apply_nested(const Prop *tag, const Prop *props, void *data, json_t *opts, Error **errp)
{
    const PropType type = { .props = props };
    const Prop member = { .name = tag->nested, .kind = PROP_KIND_STRUCT, .type = &type };
    json_t *value = json_object_get(opts, tag->nested);
    g_autoptr(json_t) empty = json_object();

    return prop_set(&member, data, value ? value : empty, errp);
}

static bool apply_union(const Prop *tag, void *obj, json_t *opts, Error **errp)
{
    const PropVariant *variant = find_variant(tag, opts, errp);
    void *data = obj;

    if (!variant) {
        return false;
    }
    if (tag->kind == PROP_KIND_REGISTRY) {
        prop_free(tag, obj);
        data = g_malloc0(variant->size);
        *(PropChoice *)field_of(tag, obj) = (PropChoice){ variant, data };
    } else {
        store_number(tag, obj, variant - tag->variants);
    }

    const Prop *props = variant->props ? variant->props : no_props;

    return tag->nested ? apply_nested(tag, props, data, opts, errp)
                       : props_apply(props, data, opts, errp);
}

static bool apply_one(const Prop *prop, void *obj, json_t *opts, Error **errp)
{
    json_t *value = json_object_get(opts, prop->name);

    if (prop->kind == PROP_KIND_INCLUDE) {
        return props_apply(prop->type->props, field_of(prop, obj), opts, errp);
    }
    if (prop_variants(prop)) {
        return apply_union(prop, obj, opts, errp);
    }
    if (value) {
        return prop_set(prop, obj, value, errp);
    }
    return !prop->required || report_missing(prop, errp);
}

bool props_apply(const Prop *props, void *obj, json_t *opts, Error **errp)
{
    props_set_defaults(props, obj);
    for (const Prop *prop = props; prop->name; prop++) {
        if (!apply_one(prop, obj, opts, errp)) {
            return false;
        }
    }
    return true;
}

bool props_parse(const Prop *props, void *obj, json_t *opts, Error **errp)
{
    const Prop *tables[] = { props, NULL };

    return props_check_known(tables, opts, errp) && props_apply(props, obj, opts, errp);
}

bool props_take(const Prop *props, void *obj, json_t *opts, Error **errp)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    if (!collect_names(props, opts, names, errp) || !props_apply(props, obj, opts, errp)) {
        return false;
    }
    for (unsigned i = 0; i < names->len; i++) {
        json_object_del(opts, names->pdata[i]);
    }
    return true;
}
