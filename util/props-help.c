/*
 * Describes properties to people.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/props.h"

const char *prop_type_name(const Prop *prop)
{
    static const char *const unsigned_names[] = {
        [1] = "uint8", [2] = "uint16", [4] = "uint32", [8] = "uint64"
    };
    static const char *const names[] = {
        [PROP_KIND_BOOL] = "bool",
        [PROP_KIND_SIZE] = "size",
        [PROP_KIND_STRING] = "str",
        [PROP_KIND_ENUM] = "enum",
        [PROP_KIND_ON_OFF_AUTO] = "OnOffAuto",
        [PROP_KIND_NUMBER] = "number",
        [PROP_KIND_NIL] = "null",
        [PROP_KIND_UNION] = "enum",
        [PROP_KIND_REGISTRY] = "enum",
        [PROP_KIND_ANY] = "any",
        [PROP_KIND_FIXED] = "fixed",
    };

    if (prop->list) {
        return "list";
    }
    if (prop->tuning) {
        return "any";
    }
    if (prop->type) {
        return prop->type->name;
    }
    if (prop->kind == PROP_KIND_INT) {
        return prop->size == sizeof(int32_t) ? "int32" : "int64";
    }
    return prop->kind == PROP_KIND_UINT ? unsigned_names[prop->size] : names[prop->kind];
}

void props_print_help(const Prop *props, FILE *out)
{
    for (const Prop *prop = props; prop->name; prop++) {
        bool fixed = prop->kind == PROP_KIND_FIXED && !prop->tuning;

        if (prop->kind == PROP_KIND_INCLUDE) {
            props_print_help(prop->type->props, out);
            continue;
        }
        if (fixed && !prop->def) {
            continue;
        }
        g_autofree char *values = prop->kind == PROP_KIND_ENUM
                                      ? g_strjoinv("|", (char **)prop->choices)
                                      : g_strdup(prop_type_name(prop));
        g_autofree char *left = fixed ? g_strdup_printf("%s=%s", prop->name, prop->def)
                                      : g_strdup_printf("%s=<%s>", prop->name, values);

        fprintf(out, "  %-30s - %s", left, prop->help);
        if (fixed) {
            fputs(" (no other value)", out);
        } else if (prop->required) {
            fputs(" (required)", out);
        } else if (prop->def) {
            fprintf(out, " (default: %s)", prop->def);
        }
        fputc('\n', out);
    }
}
