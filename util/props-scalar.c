/*
 * Properties that hold one number, word or string.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "props-internal.h"

#include "util/main-loop.h"

static const char *const on_off_auto_names[] = { "auto", "on", "off", NULL };

static uint64_t field_max(const Prop *prop)
{
    return UINT64_MAX >> (64 - 8 * prop->size);
}

static bool set_bool(const Prop *prop, void *obj, const char *text, Error **errp)
{
    bool value;

    if (!parse_bool(text, &value)) {
        return error_setg(errp, "%s must be on or off, not '%s'", prop->name, text);
    }
    store_number(prop, obj, value);
    return true;
}

static bool set_unsigned(const Prop *prop, void *obj, const char *text, Error **errp)
{
    uint64_t value, max = prop->max ? prop->max : field_max(prop);

    if (prop->kind == PROP_KIND_SIZE && !parse_size(text, 1, &value)) {
        error_setg(errp, "%s must be a size, not '%s'", prop->name, text);
        error_append_hint(errp, "give bytes, or add one of the suffixes k, M, G, T, P and E");
        return false;
    }
    if (prop->kind == PROP_KIND_UINT && !parse_uint(text, &value)) {
        return error_setg(errp, "%s must be a number, 0 or more, not '%s'", prop->name, text);
    }
    if (value < prop->min || value > max) {
        return error_setg(errp, "%s must be %" PRIu64 "..%" PRIu64, prop->name, prop->min, max);
    }
    store_number(prop, obj, value);
    return true;
}

static bool set_signed(const Prop *prop, void *obj, const char *text, Error **errp)
{
    bool negative = *text == '-';
    uint64_t magnitude;

    if (!parse_uint(text + negative, &magnitude) || magnitude > field_max(prop) / 2 + negative) {
        return error_setg(errp, "%s must be a %zu-bit number, not '%s'", prop->name, 8 * prop->size,
                          text);
    }
    store_number(prop, obj, negative ? -magnitude : magnitude);
    return true;
}

static const char *const *choices_of(const Prop *prop)
{
    return prop->kind == PROP_KIND_ENUM ? prop->choices : on_off_auto_names;
}

/* Any spelling of a boolean stands for "on" or "off". */
static bool same_word(const char *a, const char *b)
{
    bool bool_a, bool_b;

    return !strcmp(a, b) || (parse_bool(a, &bool_a) && parse_bool(b, &bool_b) && bool_a == bool_b);
}

int prop_choose(const Prop *prop, const char *const *choices, const char *text, Error **errp)
{
    for (int i = 0; choices[i]; i++) {
        if (same_word(choices[i], text)) {
            return i;
        }
    }
    g_autofree char *list = g_strjoinv(", ", (char **)choices);

    error_setg(errp, "%s must be %s%s; not '%s'", prop->name, strchr(list, ',') ? "one of " : "",
               list, text);
    error_suggest(errp, text, choices);
    return -1;
}

static bool set_choice(const Prop *prop, void *obj, const char *text, Error **errp)
{
    int index = prop_choose(prop, choices_of(prop), text, errp);

    if (index >= 0) {
        store_number(prop, obj, index);
    }
    return index >= 0;
}

/* Options are parsed more than once, and every disk of a guest may have the same. */
static void note_once(const Prop *prop)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static GSList *noted;
    MUTEX_GUARD(&lock);

    if (!g_slist_find(noted, prop)) {
        noted = g_slist_prepend(noted, (void *)prop);
        note_report("%s has %s", prop->name, prop->help);
    }
}

static bool check_fixed(const Prop *prop, const char *text, Error **errp)
{
    if (prop->def && same_word(prop->def, text)) {
        return true;
    }
    if (prop->tuning) {
        note_once(prop);
        return true;
    }
    error_setg(errp, "%s=%s is not supported: %s", prop->name, text, prop->help);
    if (prop->def) {
        error_append_hint(errp, "leave it out, or use %s=%s", prop->name, prop->def);
    } else {
        error_append_hint(errp, "leave it out");
    }
    return false;
}

bool prop_set_text(const Prop *prop, void *obj, const char *text, Error **errp)
{
    switch (prop->kind) {
    case PROP_KIND_BOOL:
        return set_bool(prop, obj, text, errp);
    case PROP_KIND_UINT:
    case PROP_KIND_SIZE:
        return set_unsigned(prop, obj, text, errp);
    case PROP_KIND_INT:
        return set_signed(prop, obj, text, errp);
    case PROP_KIND_ENUM:
    case PROP_KIND_ON_OFF_AUTO:
        return set_choice(prop, obj, text, errp);
    case PROP_KIND_STRING:
        g_free(*(char **)field_of(prop, obj));
        *(char **)field_of(prop, obj) = g_strdup(text);
        return true;
    case PROP_KIND_FIXED:
    default:
        return check_fixed(prop, text, errp);
    }
}

bool prop_refuse(const Prop *prop, const char *expected, json_t *value, Error **errp)
{
    char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);

    error_setg(errp, "%s must be %s, not %s", prop->name, expected, json ? json : "...");
    free(json);
    return false;
}

bool prop_set_scalar(const Prop *prop, void *obj, json_t *value, Error **errp)
{
    bool scalar = json_is_boolean(value) || json_is_integer(value);

    if (json_is_string(value)) {
        return prop_set_text(prop, obj, json_string_value(value), errp);
    }
    if (prop->kind != PROP_KIND_FIXED && (!scalar || prop->kind == PROP_KIND_STRING)) {
        g_autofree char *expected = g_strdup_printf("of type %s", prop_type_name(prop));

        return prop_refuse(prop, expected, value, errp);
    }

    char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    bool ok = prop_set_text(prop, obj, json ? json : "...", errp);

    free(json);
    return ok;
}

json_t *prop_get_scalar(const Prop *prop, const void *obj)
{
    const char *text;

    switch (prop->kind) {
    case PROP_KIND_BOOL:
        return json_boolean(load_number(prop, obj));
    case PROP_KIND_UINT:
    case PROP_KIND_SIZE:
        if (load_number(prop, obj) > INT64_MAX) { /* more than a JSON integer holds here */
            return json_sprintf("%#" PRIx64, load_number(prop, obj));
        }
        return json_integer((json_int_t)load_number(prop, obj));
    case PROP_KIND_INT:
        return json_integer(prop->size == sizeof(int32_t) ? (int32_t)load_number(prop, obj)
                                                          : (int64_t)load_number(prop, obj));
    case PROP_KIND_ENUM:
    case PROP_KIND_ON_OFF_AUTO:
        return json_string(choices_of(prop)[load_number(prop, obj)]);
    case PROP_KIND_STRING:
        text = *(char **)field_of(prop, obj);
        return json_text(text ? text : "");
    case PROP_KIND_FIXED:
    default:
        return json_text(prop->def ? prop->def : "");
    }
}
