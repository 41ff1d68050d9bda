/*
 * Makes a domain's RAM shared, so that a vhost-user backend can map it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/offload-internal.h"

/* In the metadata: the domain had no <memoryBacking>; the NUMA cell at a position was private. */
#define NO_BACKING "noMemoryBacking"
#define PRIVATE_CELL "privateCell"

static xmlNode *numa_cells(Xml *xml)
{
    return xml_peek(xml_peek(xml->root, "cpu"), "numa");
}

static void share_backing(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    xmlNode *backing = xml_child(xml, xml->root, "memoryBacking");
    xmlNode *source = xml_peek(backing, "source");
    bool anonymous = !source || xml_has(xml, source, "type", "anonymous");

    if (xml_has(xml, xml_peek(backing, "access"), "mode", "shared")) {
        return;
    }
    xml_remove(xml_peek(offload->saved, "memoryBacking") ?: xml_peek(offload->saved, NO_BACKING));
    xml_append(offload->saved, backing ? xml_copy(backing) : xml_element(xml, NO_BACKING, NULL));
    if (!backing) {
        xmlNode *place = xml_peek(xml->root, "currentMemory") ?: xml_peek(xml->root, "memory");

        backing = xml_insert_after(place ?: xml_peek(xml->root, "name"),
                                   xml_element(xml, "memoryBacking", NULL));
    }
    /* Left to itself, libvirt would put shared RAM into a file on the host's disk. */
    if (anonymous && !xml_peek(backing, "hugepages")) {
        xml_put(backing, xml_element(xml, "source", "type", "memfd", NULL));
    }
    xml_put(backing, xml_element(xml, "access", "mode", "shared", NULL));
}

void offload_share_memory(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    unsigned position = 0;

    share_backing(offload);
    XML_FOREACH (cell, numa_cells(xml), "cell") {
        if (xml_has(xml, cell, "memAccess", "private")) {
            xml_set(cell, "memAccess", "shared");
            xml_append(offload->saved, xml_element(xml, PRIVATE_CELL, "position",
                                                   xml_printf(xml, "%u", position), NULL));
        }
        position++;
    }
    XML_FOREACH (module, offload->dom.devices, "memory") {
        if (xml_has(xml, module, "access", "private")) {
            xml_fail(xml, module,
                     "the server cannot reach private memory; give it access='shared'");
        }
    }
}

static bool needs_shared_memory(Domain *dom)
{
    XML_FOREACH (device, dom->devices, NULL) {
        xmlNode *driver = xml_peek(device, "driver");

        if (xml_has(&dom->xml, device, "type", "vhostuser") ||
            xml_has(&dom->xml, driver, "name", "vhostuser") ||
            xml_has(&dom->xml, driver, "type", "virtiofs")) {
            return true;
        }
    }
    return false;
}

static void restore_cell(Xml *xml, xmlNode *mark)
{
    xmlNode *cell = xml_peek(numa_cells(xml), "cell");

    for (uint64_t left = xml_number(xml, mark, "position", 0, UINT16_MAX); cell && left; left--) {
        cell = xml_next(cell->next, "cell");
    }
    if (cell) {
        xml_set(cell, "memAccess", "private");
    }
}

void offload_restore_memory(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    xmlNode *original = xml_peek(offload->saved, "memoryBacking");
    bool added = xml_peek(offload->saved, NO_BACKING);

    if (needs_shared_memory(&offload->dom)) {
        if (original || added) {
            offload_note(offload, "the memory stays shared, as another device needs that");
        }
        return;
    }
    if (original) {
        xml_put(xml->root, xml_copy(original));
    } else if (added) {
        xml_remove(xml_peek(xml->root, "memoryBacking"));
    }
    XML_FOREACH (mark, offload->saved, PRIVATE_CELL) {
        restore_cell(xml, mark);
    }
}
