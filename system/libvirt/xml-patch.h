/*
 * Adds to the text of a domain, and keeps every other byte of it.
 *
 * The tree that libxml2 has parsed says what to change, and stays as it is. Writing that tree out
 * would lose the quotes, the line ends, the encoding and the spaces inside tags.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/libvirt/xml.h"

typedef struct XmlPatch XmlPatch;

/* For the @bytes that @xml was opened with. NULL after an error, which goes to @xml. */
XmlPatch *xml_patch_new(Xml *xml, const GByteArray *bytes);
void xml_patch_free(XmlPatch *patch);

/* Add the attribute, or change its value. Once for each attribute. */
void xml_patch_set(XmlPatch *patch, const xmlNode *node, const char *name, const char *value);
/*
 * Add the markup @lines at the end of @parent, in the file's own style. In it, a newline ends each
 * line, a tab is a level of indentation, and attributes have single quotes.
 */
void xml_patch_append(XmlPatch *patch, const xmlNode *parent, const char *lines);

/* The new file, in the encoding of the old. */
GByteArray *xml_patch_apply(XmlPatch *patch);
