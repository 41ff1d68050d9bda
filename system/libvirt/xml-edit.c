/*
 * Changes a domain's XML, and keeps its indentation.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/xml-edit.h"

#include <libxml/xmlsave.h>

#define INDENT "  "

xmlNode *xml_check_definition(Xml *xml)
{
    xmlNode *name = xml_child(xml, xml->root, "name");

    xml_choice(xml, xml->root, "type", (const char *const[]){ "kvm", "qemu", NULL }, 0);
    if (xml->root != xmlDocGetRootElement(xml->doc)) {
        xml_fail(xml, NULL, "it is inside another element; use 'virsh dumpxml --inactive'");
    } else if (!*(xml_text(xml, name, NULL) ?: "")) {
        xml_fail(xml, name, "the domain needs a <name>");
    }
    return name;
}

xmlNode *xml_element(Xml *xml, const char *name, ...)
{
    xmlNode *node = xmlNewDocNode(xml->doc, NULL, (const xmlChar *)name, NULL);
    const char *attribute;
    va_list args;

    va_start(args, name);
    while ((attribute = va_arg(args, const char *))) {
        xml_set(node, attribute, va_arg(args, const char *));
    }
    va_end(args);
    return node;
}

xmlNode *xml_copy(const xmlNode *node)
{
    return xmlDocCopyNode((xmlNode *)node, node->doc, true);
}

void xml_set(xmlNode *node, const char *name, const char *value)
{
    xmlSetProp(node, (const xmlChar *)name, (const xmlChar *)value);
}

/* A line break, and the indentation of a child of @parent. */
static xmlNode *new_line(xmlDoc *doc, const xmlNode *parent)
{
    g_autoptr(GString) text = g_string_new("\n");

    for (; parent && parent->type == XML_ELEMENT_NODE; parent = parent->parent) {
        g_string_append(text, INDENT);
    }
    return xmlNewDocText(doc, (const xmlChar *)text->str);
}

xmlNode *xml_insert_after(xmlNode *sibling, xmlNode *node)
{
    xmlAddNextSibling(sibling, node);
    xmlAddPrevSibling(node, new_line(node->doc, node->parent));
    return node;
}

xmlNode *xml_append(xmlNode *parent, xmlNode *node)
{
    xmlNode *last = xmlLastElementChild(parent);

    if (last) {
        return xml_insert_after(last, node);
    }
    xmlAddChild(parent, new_line(parent->doc, parent));
    xmlAddChild(parent, node);
    xmlAddChild(parent, new_line(parent->doc, parent->parent));
    return node;
}

xmlNode *xml_replace(xmlNode *old, xmlNode *node)
{
    xmlFreeNode(xmlReplaceNode(old, node));
    return node;
}

xmlNode *xml_put(xmlNode *parent, xmlNode *node)
{
    xmlNode *old = xml_peek(parent, (const char *)node->name);

    return old ? xml_replace(old, node) : xml_append(parent, node);
}

static void free_node(xmlNode *node)
{
    xmlUnlinkNode(node);
    xmlFreeNode(node);
}

void xml_remove(xmlNode *node)
{
    if (!node) {
        return;
    }
    if (xmlIsBlankNode(node->prev)) {
        free_node(node->prev);
    }
    free_node(node);
}

static int append_text(void *text, const char *bytes, int count)
{
    g_string_append_len(text, bytes, count);
    return count;
}

GString *xml_to_text(Xml *xml)
{
    GString *text = g_string_new(NULL);
    xmlSaveCtxt *output = xmlSaveToIO(append_text, NULL, text, "UTF-8", XML_SAVE_NO_DECL);

    if (!output || xmlSaveDoc(output, xml->doc) < 0) {
        xml_fail(xml, NULL, "it cannot be written back");
    }
    xmlSaveClose(output);
    return text;
}
