/*
 * Parses the arguments of options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/keyval.h"

#include "system/config.h"

#define KEY_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_."
#define KEY_MAX_DEPTH 1024

/* Read up to the next single comma, and move *@text past it. */
static char *take_value(const char **text)
{
    GString *value = g_string_new(NULL);
    const char *next = *text;

    for (; *next && (next[0] != ',' || next[1] == ','); next++) {
        g_string_append_c(value, *next);
        next += *next == ',';
    }
    *text = next + (*next == ',');
    return g_string_free(value, false);
}

/* The flat key of the next item of the list @key. */
static char *item_key(json_t *flat, const char *key)
{
    for (unsigned i = 0;; i++) {
        g_autofree char *item = g_strdup_printf("%s.%u.str", key, i);

        if (!json_object_get(flat, item)) {
            return g_steal_pointer(&item);
        }
    }
}

static bool take_member(json_t *flat, const char **text, const char *implied,
                        const char *const *lists, Error **errp)
{
    size_t length = strcspn(*text, "=,");
    bool has_value = (*text)[length] == '=';
    bool is_key = length && strspn(*text, KEY_CHARACTERS) == length;
    g_autofree char *key = g_strndup(*text, length);
    g_autofree char *value = NULL;

    if (!has_value && (!strcmp(key, "help") || !strcmp(key, "?"))) {
        value = take_value(text);
        opts_set_text(flat, "help", "on");
    } else if (has_value && is_key) {
        g_autofree char *item = lists && g_strv_contains(lists, key) ? item_key(flat, key) : NULL;

        *text += length + 1;
        value = take_value(text);
        opts_set_text(flat, item ?: key, value);
    } else if (implied && length) {
        value = take_value(text);
        opts_set_text(flat, implied, value);
    } else if (is_key) {
        *text += length + ((*text)[length] == ',');
        opts_set_text(flat, key, "on");
    } else {
        /* It may be the rest of a secret. */
        error_set(errp, 0, "'%s' is not the name of a parameter",
                  json_object_get(flat, "data") ? "..." : key);
        error_append_hint(errp, "write NAME=VALUE,NAME=VALUE; a comma inside a value is ',,'");
        return false;
    }
    return true;
}

static json_t *parse_flat(const char *text, const char *implied, const char *const *lists,
                          Error **errp)
{
    g_autoptr(json_t) flat = json_object();

    for (; *text; implied = NULL) {
        if (!take_member(flat, &text, implied, lists, errp)) {
            return NULL;
        }
    }
    return g_steal_pointer(&flat);
}

json_t *keyval_parse_flat(const char *text, const char *implied, Error **errp)
{
    return parse_flat(text, implied, NULL, errp);
}

bool keyval_insert(json_t *object, const char *key, json_t *value, Error **errp)
{
    g_auto(GStrv) path = g_strsplit(key, ".", KEY_MAX_DEPTH + 1);

    if (g_strv_length(path) > KEY_MAX_DEPTH) {
        return error_setg(errp, "the name of a parameter has more than %d parts", KEY_MAX_DEPTH);
    }
    if (!*path || g_strv_contains((const char *const *)path, "")) {
        return error_setg(errp, "'%s' is not the name of a parameter", key);
    }
    for (char **part = path; *part; part++) {
        json_t *member = json_object_get(object, *part);

        if (member && (!part[1] || !json_is_object(member))) {
            error_set(errp, 0, "'%s' conflicts with another option", key);
            error_append_hint(errp, "give '%s' once: as a value, or as %s.NAME=", *part, *part);
            return false;
        }
        if (!member) {
            member = part[1] ? json_object() : json_incref(value);
            json_object_set_new(object, *part, member);
        }
        object = member;
    }
    return true;
}

static json_t *to_list(json_t *object, const char *name, Error **errp)
{
    g_autoptr(json_t) list = json_array();

    for (size_t i = 0; i < json_object_size(object); i++) {
        g_autofree char *index = g_strdup_printf("%zu", i);

        if (json_array_append(list, json_object_get(object, index))) {
            error_set(errp, 0, "the list '%s' has no element %zu", name, i);
            error_append_hint(errp, "number its elements from 0, with no gap");
            return NULL;
        }
    }
    return g_steal_pointer(&list);
}

bool keyval_make_lists(json_t *object, Error **errp)
{
    const char *name;
    json_t *member;

    json_object_foreach (object, name, member) {
        json_t *list;

        if (!json_is_object(member)) {
            continue;
        }
        if (!keyval_make_lists(member, errp)) {
            return false;
        }
        if (!g_ascii_isdigit(*json_object_iter_key(json_object_iter(member)))) {
            continue;
        }
        list = to_list(member, name, errp);
        if (!list) {
            return false;
        }
        json_object_iter_set_new(object, json_object_key_to_iter(name), list);
    }
    return true;
}

/* Turn dotted keys into nested objects, and objects with the keys 0, 1, ... into lists. */
static json_t *keyval_nest(json_t *flat, Error **errp)
{
    g_autoptr(json_t) nested = json_object();
    const char *key;
    json_t *value;

    json_object_foreach (flat, key, value) {
        if (!keyval_insert(nested, key, value, errp)) {
            return NULL;
        }
    }
    return keyval_make_lists(nested, errp) ? g_steal_pointer(&nested) : NULL;
}

/* libvirt writes a wwn as a number up to 2^64 - 1, which Jansson refuses. Props take it as text. */
static char *quote_big_numbers(const char *text)
{
    GString *out = g_string_new(NULL);
    bool in_string = false;

    while (*text) {
        size_t length = *text == '\\' && text[1] ? 2 : 1;
        size_t digits = in_string ? 0 : strspn(text, G_CSET_DIGITS);

        in_string ^= *text == '"';
        if (digits && g_ascii_strtoull(text, NULL, 10) > INT64_MAX) {
            g_string_append_printf(out, "\"%.*s\"", (int)digits, text);
        } else {
            g_string_append_len(out, text, (gssize)MAX(length, digits));
        }
        text += MAX(length, digits);
    }
    return g_string_free(out, false);
}

static json_t *parse_json(const char *text, Error **errp)
{
    g_autofree char *quoted = quote_big_numbers(text);
    json_error_t error;
    json_t *opts = json_loads(quoted, JSON_REJECT_DUPLICATES, &error);

    if (!opts) {
        /* Jansson goes on to quote the text, which may be a secret. */
        const char *quote = strstr(error.text, " near ");

        error_set(errp, 0, "bad JSON at character %d: %.*s", error.position,
                  (int)(quote ? (size_t)(quote - error.text) : strlen(error.text)), error.text);
        error_append_hint(errp, "put the whole object in single quotes, and its strings in double");
    }
    return opts;
}

json_t *keyval_parse_lists(const char *text, const char *implied, const char *const *lists,
                           Error **errp)
{
    g_autoptr(json_t) flat = NULL;

    if (*text == '{') {
        return parse_json(text, errp);
    }
    flat = parse_flat(text, implied, lists, errp);
    return flat ? keyval_nest(flat, errp) : NULL;
}

json_t *keyval_parse(const char *text, const char *implied, Error **errp)
{
    return keyval_parse_lists(text, implied, NULL, errp);
}
