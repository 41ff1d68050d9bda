/*
 * Applies the rules of "adopt" to a domain's elements.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/adopt-internal.h"
#include "util/quote.h"

/* More than any option takes. A parent's options are tried again for each child. */
#define VALUE_MAX 255

static void add_line(Adopt *adopt, GPtrArray *list, const xmlNode *node, const char *fmt,
                     va_list args) G_GNUC_PRINTF(4, 0);

static void add_line(Adopt *adopt, GPtrArray *list, const xmlNode *node, const char *fmt,
                     va_list args)
{
    g_autofree char *what = g_strdup_vprintf(fmt, args);

    g_ptr_array_add(list, g_strconcat(xml_source(&adopt->dom.xml, node), ": ", what, NULL));
}

void adopt_obstacle(Adopt *adopt, const xmlNode *node, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    add_line(adopt, adopt->result->obstacles, node, fmt, args);
    va_end(args);
}

void adopt_note(Adopt *adopt, const xmlNode *node, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    add_line(adopt, adopt->result->notes, node, fmt, args);
    va_end(args);
}

/* ---- Conditions ---- */

const char *adopt_value(Adopt *adopt, xmlNode *node, const char *path)
{
    const char *slash = strchr(path, '/'), *value;

    if (slash) {
        g_autofree char *child = g_strndup(path, slash - path);

        return adopt_value(adopt, xml_peek(node, child), slash + 1);
    }
    if (!strcmp(path, "*")) {
        return node ? (const char *)node->name : NULL;
    }
    value = xml_text(&adopt->dom.xml, node, strcmp(path, ".") ? path : NULL);
    return value && *value ? value : NULL;
}

/* Whether one of the words of @list, which may be NULL, is @word. */
static bool list_has(const char *list, char separator, const char *word)
{
    while (list) {
        const char *end = strchrnul(list, separator);

        if (!strncmp(list, word, end - list) && !word[end - list]) {
            return true;
        }
        list = *end ? end + 1 : NULL;
    }
    return false;
}

bool adopt_holds(Adopt *adopt, xmlNode *node, const char *conditions)
{
    g_auto(GStrv) list = g_strsplit(conditions ?: "", " ", -1);

    for (char **condition = list; *condition; condition++) {
        g_auto(GStrv) sides = g_strsplit(*condition, "=", 2);
        const char *value = adopt_value(adopt, node, sides[0]);

        if (!list_has(sides[1], '|', value ?: "") && !(value && list_has(sides[1], '|', "*"))) {
            return false;
        }
    }
    return true;
}

/* From @rule on. */
static const AdoptRule *find_rule(Adopt *adopt, xmlNode *node, const AdoptRule *rule)
{
    if (!xml_is(node, (const char *)node->name)) { /* it has a prefix */
        return NULL;
    }
    while (rule && !(list_has(rule->names, ' ', (const char *)node->name) &&
                     adopt_holds(adopt, node, rule->when))) {
        rule = rule->names ? rule + 1 : rule->children;
    }
    return rule;
}

/* ---- Options ---- */

/* False if a value is absent. */
static bool fill_parameter(Adopt *adopt, xmlNode *node, const char *form, GString *out)
{
    g_auto(GStrv) parts = g_strsplit_set(form, "{}", -1);

    for (unsigned i = 0; parts[i]; i++) {
        const char *value = i % 2 ? adopt_value(adopt, node, parts[i]) : parts[i];
        g_autofree char *start = g_strndup(value, VALUE_MAX);
        g_autofree char *text = i % 2 && value ? quote_commas(start) : NULL;

        if (!value) {
            return false;
        }
        g_string_append(out, text ?: value);
    }
    return true;
}

static char *fill_options(Adopt *adopt, xmlNode *node, const char *form, const char *parents)
{
    GString *out = g_string_new(*form == ',' ? parents : NULL);

    while (*form) {
        size_t length = 1 + strcspn(form + 1, ", "), start = out->len;
        g_autofree char *parameter = g_strndup(form, length);

        if (!fill_parameter(adopt, node, g_strdelimit(parameter, " ", *ADOPT_SEPARATOR), out)) {
            g_string_truncate(out, start + (*form == ' '));
        }
        form += length;
    }
    return g_string_free(out, false);
}

/* ---- Verdicts ---- */

static bool knows_attribute(const AdoptRule *rule, const char *name)
{
    g_autofree char *value = g_strconcat("{", name, "}", NULL);
    g_autofree char *condition = g_strconcat(" ", name, "=", NULL);
    const char *when = rule->when ?: "";

    return list_has(rule->attributes, ' ', "*") || list_has(rule->attributes, ' ', name) ||
           strstr(rule->options ?: "", value) || strstr(when, condition) ||
           g_str_has_prefix(when, condition + 1);
}

/* Returns whether there is no obstacle. *@options is set if the rule has any. */
static bool apply(Adopt *adopt, xmlNode *node, const AdoptRule *rule, const char *parents,
                  char **options)
{
    const char *refusal = rule->lacks;

    if (rule->options && (parents || *rule->options != ',')) {
        *options = fill_options(adopt, node, rule->options, parents);
        refusal = adopt_try(adopt, *options);
    }
    if (refusal) {
        adopt_obstacle(adopt, node, "%s", rule->lacks ?: refusal);
    } else if (rule->check) {
        rule->check(adopt, node);
    }
    return !refusal;
}

static void judge(Adopt *adopt, xmlNode *node, const AdoptRule *rules, const char *parents)
{
    const AdoptRule *rule = find_rule(adopt, node, rules);
    g_autofree char *options = NULL;

    for (; rule && rule->goes_on; rule = find_rule(adopt, node, rule + 1)) {
        apply(adopt, node, rule, parents, &options);
        g_clear_pointer(&options, g_free);
    }
    if (!rule) {
        adopt_obstacle(adopt, node, "virtlane does not know this element");
        return;
    }
    if (!apply(adopt, node, rule, parents, &options) || rule->is_opaque) {
        return;
    }
    for (const xmlAttr *attr = node->properties; attr; attr = attr->next) {
        if (attr->ns || !knows_attribute(rule, (const char *)attr->name)) {
            adopt_obstacle(adopt, node, "virtlane does not know the attribute %.*s",
                           QUOTED_NAME_MAX, attr->name);
        }
    }
    XML_FOREACH (child, node, NULL) {
        judge(adopt, child, rule->children, options ?: parents);
    }
}

void adopt_judge(Adopt *adopt, xmlNode *node, const AdoptRule *rules)
{
    judge(adopt, node, rules, NULL);
}
