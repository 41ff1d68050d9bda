/*
 * What libvirt's hook needs to know of an offloaded domain.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/libvirt/offload-internal.h"

static void inspect(Domain *dom, xmlNode *saved, OffloadedDomain *domain)
{
    Xml *xml = &dom->xml;
    xmlNode *identity = xml_peek(xml->root, "uuid") ?: xml_peek(xml->root, "name");
    g_autoptr(GHashTable) disks = offload_index_disks(dom);

    domain->uuid = g_strdup(xml_text(xml, identity, NULL) ?: "");
    XML_FOREACH (original, saved, "disk") {
        xmlNode *disk = g_hash_table_lookup(disks, offload_disk_name(xml, original) ?: "");
        const char *format, *path;

        if (!xml_has(xml, disk, "type", "vhostuser")) {
            continue;
        }
        g_ptr_array_add(domain->sockets,
                        g_strdup(xml_required(xml, xml_peek(disk, "source"), "path")));
        path = domain->wants_files && !xml_peek(original, "readonly") &&
                       !xml_peek(original, "shareable")
                   ? offload_current_image(xml, original, &format)
                   : NULL;
        if (path) {
            g_ptr_array_add(domain->files, g_strdup(path));
        }
    }
    if (domain->sockets->len && offload_is_copy(xml, saved)) {
        offload_explain_copy(xml, saved, &domain->is_copy);
    }
}

bool offload_inspect(OffloadedDomain *domain, Error **errp)
{
    g_autoptr(GByteArray) bytes = input_read("-", NULL);
    g_autoptr(Config) config = config_new();
    Import import = { config, NULL, "the domain", true };
    Domain dom = { 0 };

    domain->sockets = g_ptr_array_new_with_free_func(g_free);
    domain->files = g_ptr_array_new_with_free_func(g_free);
    /* Nothing in another's domain may make the hook fail. */
    if (!bytes || !bytes->len ||
        !memmem(bytes->data, bytes->len, OFFLOAD_METADATA_URI, strlen(OFFLOAD_METADATA_URI))) {
        return true;
    }
    if (xml_open(&dom.xml, &import, bytes) && offload_find_saved(&dom.xml)) {
        dom.devices = xml_peek(dom.xml.root, "devices");
        inspect(&dom, offload_find_saved(&dom.xml), domain);
    }
    return xml_close(&dom.xml, errp);
}

void offloaded_domain_clear(OffloadedDomain *domain)
{
    g_free(domain->uuid);
    error_free(domain->is_copy);
    g_clear_pointer(&domain->sockets, g_ptr_array_unref);
    g_clear_pointer(&domain->files, g_ptr_array_unref);
}
