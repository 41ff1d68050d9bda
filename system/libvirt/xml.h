/*
 * Reads a domain's XML, and keeps track of what has been read.
 *
 * Each function marks what it finds as used, and xml_list_unused() reports the rest, so nothing
 * can be dropped in silence. The first error sticks. A node may be NULL, and then has no children,
 * attributes or text.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/input/import.h"

#include <libxml/tree.h>

typedef struct Xml {
    const Import *import;
    xmlDoc *doc;
    xmlNode *root; /* <domain> */
    GStringChunk *strings;
    Error *error;
} Xml;

/* Call xml_close() after a failure too. */
bool xml_open(Xml *xml, const Import *import, const GByteArray *bytes);
/* Hands the error on, if there was one. */
bool xml_close(Xml *xml, Error **errp);

/* Text that lives as long as @xml. */
const char *xml_printf(Xml *xml, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
/* "FILE:LINE: <NAME>" */
const char *xml_source(Xml *xml, const xmlNode *node);
void xml_fail(Xml *xml, const xmlNode *node, const char *fmt, ...) G_GNUC_PRINTF(3, 4);
/* Add an entry that comes from @node. Takes @opts. */
void xml_add(Xml *xml, const xmlNode *node, Section section, json_t *opts);

/* The first element of that name (NULL: any) from @node on. Marks nothing. */
xmlNode *xml_next(xmlNode *node, const char *name);
#define XML_FOREACH(child, parent, name)                                                           \
    for (xmlNode * (child) = xml_next((parent) ? (parent)->children : NULL, name); (child);        \
         (child) = xml_next((child)->next, name))
bool xml_is(const xmlNode *node, const char *name);
/* The first child of that name. Marks nothing. */
xmlNode *xml_peek(const xmlNode *parent, const char *name);
/* The same, marked; a second one is an error. */
xmlNode *xml_child(Xml *xml, const xmlNode *parent, const char *name);
void xml_use(xmlNode *node);
/* Mark all that is inside it too. */
void xml_use_all(xmlNode *node);

/* All the text in @node, or NULL if there is no such node. */
char *xml_content(Xml *xml, xmlNode *node);
/* The attribute @name, or with NULL the element's text less the space around it. NULL if absent. */
const char *xml_text(Xml *xml, xmlNode *node, const char *name);
bool xml_has(Xml *xml, xmlNode *node, const char *name, const char *value);
/* Decimal, or hexadecimal with 0x. */
uint64_t xml_number(Xml *xml, xmlNode *node, const char *name, uint64_t absent, uint64_t max);
/* The index into @choices (NULL-terminated). */
int xml_choice(Xml *xml, xmlNode *node, const char *name, const char *const *choices, int absent);
bool xml_flag(Xml *xml, xmlNode *node, const char *name);
/* The same number, scaled by the attribute "unit", which is KiB unless it is given. */
uint64_t xml_size(Xml *xml, xmlNode *node, const char *name);
/* It is an error if the text is absent or empty; the result is then "". */
const char *xml_required(Xml *xml, xmlNode *node, const char *name);

/* Pairs of an attribute and the option that it sets, up to a NULL. */
typedef struct XmlRename {
    const char *attribute, *option;
} XmlRename;

/* Copy on/off attributes, or numbers. To libvirt "default" and 0 mean that there is none. */
void xml_copy_switches(Xml *xml, xmlNode *node, const XmlRename *names, json_t *opts);
void xml_copy_numbers(Xml *xml, xmlNode *node, const XmlRename *names, json_t *opts);

/* These use up all of @node: the guest would miss it, or would not. */
void xml_unsupported(Xml *xml, xmlNode *node, const char *what);
void xml_skip(Xml *xml, xmlNode *node, const char *what);
/* Sort every element and attribute in @node that has not been used into one of the two. */
void xml_list_unused(Xml *xml, xmlNode *node);
