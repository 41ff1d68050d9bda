/*
 * Translates a domain's serial console.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

/* The options of the chardev behind a serial port, or NULL if it has none of its own. */
static json_t *serial_chardev(Xml *xml, xmlNode *node, const char *type)
{
    xmlNode *source = xml_child(xml, node, "source");

    if (!strcmp(type, "file")) {
        return json_pack("{s:s, s:s, s:b}", "backend", "file", "path",
                         xml_required(xml, source ?: node, "path"), "append",
                         xml_flag(xml, source, "append"));
    }
    if (!strcmp(type, "unix")) {
        return json_pack("{s:s, s:s, s:b, s:b}", "backend", "socket", "path",
                         xml_required(xml, source ?: node, "path"), "server",
                         xml_has(xml, source, "mode", "bind"), "wait", false);
    }
    xml_use_all(source);
    return strcmp(type, "null") ? NULL : opts_with_text("backend", "null");
}

static void add_serial(Xml *xml, xmlNode *node)
{
    static const char *const types[] = { "pty", "stdio", "file", "unix", "null", NULL };
    const char *type = xml_text(xml, node, "type") ?: "pty";
    g_autoptr(json_t) chardev = NULL;

    if (!g_strv_contains(types, type)) {
        xml_unsupported(xml, node, xml_printf(xml, "a serial port of the type %s", type));
        return;
    }
    xml_use(node);
    xml_text(xml, node, "tty");
    xml_use_all(xml_peek(node, "target"));
    xml_use_all(xml_peek(node, "alias"));
    xml_use_all(xml_peek(node, "address"));
    chardev = serial_chardev(xml, node, type);
    if (config_last(xml->import->options, SECTION_PROCESS, "serial")) {
        return;
    }
    if (chardev) {
        opts_set_text(chardev, "id", "charserial0");
        xml_add(xml, node, SECTION_CHARDEV, json_incref(chardev));
    }
    xml_add(xml, node, SECTION_PROCESS,
            chardev ? opts_with_text("serial", "charserial0") : opts_with_text("console", "on"));
}

/* A <console> of the type serial is another view of the first <serial>, or stands for it. */
void domain_add_console(Domain *dom)
{
    Xml *xml = &dom->xml;
    xmlNode *first = xml_peek(dom->devices, "serial");

    XML_FOREACH (node, dom->devices, "console") {
        const char *type = xml_text(xml, xml_peek(node, "target"), "type") ?: "serial";

        if (strcmp(type, "serial") != 0) {
            xml_unsupported(xml, node, xml_printf(xml, "a %s console", type));
        } else if (first) {
            xml_use_all(node);
        } else {
            first = node;
        }
    }
    XML_FOREACH (node, dom->devices, "serial") {
        if (node != first) {
            xml_unsupported(xml, node, "a second serial port");
        }
    }
    if (first && dom->is_s390) {
        xml_unsupported(xml, first, "a console on s390x");
    } else if (first) {
        add_serial(xml, first);
    }
}
