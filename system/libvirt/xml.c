/*
 * Typed access to the elements and attributes of a domain.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/xml.h"

#define SIZE_MAX_BYTES (UINT64_C(1) << 62)

const char *xml_printf(Xml *xml, const char *fmt, ...)
{
    g_autofree char *text = NULL;
    va_list args;

    va_start(args, fmt);
    text = g_strdup_vprintf(fmt, args);
    va_end(args);
    return g_string_chunk_insert(xml->strings, text);
}

const char *xml_source(Xml *xml, const xmlNode *node)
{
    const char *prefix = node->ns ? (const char *)node->ns->prefix : NULL;

    return xml_printf(xml, "%s:%ld: <%.*s%s%.*s>", xml->import->file, xmlGetLineNo(node),
                      QUOTED_NAME_MAX, prefix ?: "", prefix ? ":" : "", QUOTED_NAME_MAX,
                      node->name);
}

void xml_fail(Xml *xml, const xmlNode *node, const char *fmt, ...)
{
    g_autofree char *cause = NULL;
    va_list args;

    if (xml->error) {
        return;
    }
    va_start(args, fmt);
    cause = g_strdup_vprintf(fmt, args);
    va_end(args);
    error_set(&xml->error, 0, "%s: %s", xml_source(xml, node ?: xml->root), cause);
}

void xml_add(Xml *xml, const xmlNode *node, Section section, json_t *opts)
{
    config_add(xml->import->config, section, opts, xml_source(xml, node ?: xml->root));
}

bool xml_is(const xmlNode *node, const char *name)
{
    return *node->name == (xmlChar)*name && !strcmp((const char *)node->name, name) &&
           !(node->ns && node->ns->prefix);
}

xmlNode *xml_next(xmlNode *node, const char *name)
{
    while (node && (node->type != XML_ELEMENT_NODE || (name && !xml_is(node, name)))) {
        node = node->next;
    }
    return node;
}

xmlNode *xml_peek(const xmlNode *parent, const char *name)
{
    return parent ? xml_next(parent->children, name) : NULL;
}

void xml_use(xmlNode *node)
{
    if (node) {
        node->_private = node;
    }
}

void xml_use_all(xmlNode *node)
{
    if (!node) {
        return;
    }
    xml_use(node);
    for (xmlAttr *attr = node->properties; attr; attr = attr->next) {
        attr->_private = attr;
    }
    XML_FOREACH (child, node, NULL) {
        xml_use_all(child);
    }
}

xmlNode *xml_child(Xml *xml, const xmlNode *parent, const char *name)
{
    xmlNode *child = xml_peek(parent, name);

    if (child && xml_next(child->next, name)) {
        xml_fail(xml, xml_next(child->next, name), "there is one at line %ld already",
                 xmlGetLineNo(child));
    }
    xml_use(child);
    return child;
}

char *xml_content(Xml *xml, xmlNode *node)
{
    xmlChar *content;
    char *text;

    if (!node) {
        return NULL;
    }
    xml_use(node);
    if (node->children && node->children == node->last && xmlNodeIsText(node->children)) {
        return g_string_chunk_insert(xml->strings, (const char *)node->children->content ?: "");
    }
    content = xmlNodeGetContent(node);
    text = g_string_chunk_insert(xml->strings, content ? (const char *)content : "");
    xmlFree(content);
    return text;
}

const char *xml_text(Xml *xml, xmlNode *node, const char *name)
{
    xmlNode *holder = node;
    char *text;

    if (node && name) {
        xmlAttr *attr = node->properties;

        while (attr && (attr->ns || *attr->name != (xmlChar)*name ||
                        strcmp((const char *)attr->name, name) != 0)) {
            attr = attr->next;
        }
        holder = (xmlNode *)attr;
    }
    text = xml_content(xml, holder);
    return name || !text ? text : g_strstrip(text);
}

bool xml_has(Xml *xml, xmlNode *node, const char *name, const char *value)
{
    return !g_strcmp0(xml_text(xml, node, name), value);
}

const char *xml_required(Xml *xml, xmlNode *node, const char *name)
{
    const char *text = xml_text(xml, node, name);

    if (!text || !*text) {
        xml_fail(xml, node, "%s is missing", name ?: "its text");
    }
    return text ?: "";
}

/* To libvirt, a leading zero means octal only in a place on a bus such as PCI. */
static bool may_be_octal(Xml *xml, xmlNode *node)
{
    return xml_is(node, "address") ? !xml_has(xml, node, "type", "drive")
                                   : xml_is(node, "target") && xml_is(node->parent, "controller");
}

static const char *digits_of(Xml *xml, xmlNode *node, const char *text)
{
    text += strspn(text, " ");
    while (*text == '0' && g_ascii_isdigit(text[1]) && !may_be_octal(xml, node)) {
        text++;
    }
    return text;
}

uint64_t xml_number(Xml *xml, xmlNode *node, const char *name, uint64_t absent, uint64_t max)
{
    const char *text = xml_text(xml, node, name);
    uint64_t value;

    if (!text) {
        return absent;
    }
    if (!parse_uint(digits_of(xml, node, text), &value) || value > max) {
        xml_fail(xml, node, "%s must be a whole number up to %" PRIu64 ", not '%s'", name ?: "it",
                 max, text);
        return absent;
    }
    return value;
}

int xml_choice(Xml *xml, xmlNode *node, const char *name, const char *const *choices, int absent)
{
    const char *text = xml_text(xml, node, name);
    g_autofree char *list = NULL;

    for (int i = 0; text && choices[i]; i++) {
        if (!strcmp(text, choices[i])) {
            return i;
        }
    }
    if (text) {
        list = g_strjoinv(", ", (char **)choices);
        xml_fail(xml, node, "%s must be one of %s; not '%s'", name ?: "it", list, text);
    }
    return absent;
}

bool xml_flag(Xml *xml, xmlNode *node, const char *name)
{
    static const char *const words[] = { "no", "yes", "off", "on", "default", NULL };

    return xml_choice(xml, node, name, words, 0) % 2;
}

/* "b" or "bytes"; or k, M, G, T, P or E: alone or with "iB" by 1024, with "B" by 1000. 0 if bad. */
static uint64_t unit_size(const char *unit)
{
    static const char prefixes[] = "kmgtpe";
    g_autofree char *lower = g_ascii_strdown(unit, -1);
    const char *prefix = *lower ? strchr(prefixes, *lower) : NULL;
    uint64_t size = 1, base;

    if (!prefix) {
        return !strcmp(lower, "b") || !strcmp(lower, "byte") || !strcmp(lower, "bytes");
    }
    base = !lower[1] || !strcmp(lower + 1, "ib") ? KiB : !strcmp(lower + 1, "b") ? 1000 : 0;
    for (; prefix >= prefixes; prefix--) {
        size *= base;
    }
    return size;
}

uint64_t xml_size(Xml *xml, xmlNode *node, const char *name)
{
    const char *unit = xml_text(xml, node, "unit");
    uint64_t scale = unit && *unit ? unit_size(unit) : KiB;

    if (!scale) {
        xml_fail(xml, node, "'%s' is not a unit; use bytes, KiB, MiB, GiB or the like", unit);
        return 0;
    }
    return xml_number(xml, node, name, 0, SIZE_MAX_BYTES / scale) * scale;
}

void xml_copy_switches(Xml *xml, xmlNode *node, const XmlRename *names, json_t *opts)
{
    for (; names->attribute; names++) {
        const char *text = xml_text(xml, node, names->attribute);

        if (text && strcmp(text, "default") != 0) {
            json_object_set_new(opts, names->option,
                                json_boolean(xml_flag(xml, node, names->attribute)));
        }
    }
}

void xml_copy_numbers(Xml *xml, xmlNode *node, const XmlRename *names, json_t *opts)
{
    for (; names->attribute; names++) {
        uint64_t value = xml_number(xml, node, names->attribute, 0, INT64_MAX);

        if (value) {
            json_object_set_new(opts, names->option, json_integer((json_int_t)value));
        }
    }
}

void xml_unsupported(Xml *xml, xmlNode *node, const char *what)
{
    import_unsupported(xml->import, xml_source(xml, node), "%s", what);
    xml_use_all(node);
}

void xml_skip(Xml *xml, xmlNode *node, const char *what)
{
    json_array_append_new(xml->import->config->skipped,
                          json_text(xml_printf(xml, "%s (line %ld)", what, xmlGetLineNo(node))));
    xml_use_all(node);
}
