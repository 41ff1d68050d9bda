/*
 * Changes a domain's XML, and keeps its indentation.
 *
 * The tree itself changes, so elements can be moved or removed, and later steps read the result.
 * xml-patch.h keeps every byte of the text instead, but can only add to it and set attributes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/libvirt/xml.h"

/* Fail unless the document is a named domain of libvirt's QEMU driver. Returns its <name>. */
xmlNode *xml_check_definition(Xml *xml);

/* A new element with the attributes that follow, as names and values, up to a NULL. */
xmlNode *xml_element(Xml *xml, const char *name, ...) G_GNUC_NULL_TERMINATED;
xmlNode *xml_copy(const xmlNode *node);
void xml_set(xmlNode *node, const char *name, const char *value);

/* These take @node, and return it. */
xmlNode *xml_append(xmlNode *parent, xmlNode *node);
xmlNode *xml_insert_after(xmlNode *sibling, xmlNode *node);
/* @node replaces the child of its name, or is appended if there is none. */
xmlNode *xml_put(xmlNode *parent, xmlNode *node);
/* Frees @old. */
xmlNode *xml_replace(xmlNode *old, xmlNode *node);

/* Frees @node, which may be NULL. */
void xml_remove(xmlNode *node);

/* The document, in UTF-8. */
GString *xml_to_text(Xml *xml);
