/*
 * Offloads a domain as a whole, and keeps what it replaces in <metadata>.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/libvirt/offload-internal.h"

#include <sys/un.h>

void offload_note(Offload *offload, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    g_ptr_array_add(offload->result->notes, g_strdup_vprintf(fmt, args));
    va_end(args);
}

const char *offload_socket_path(Offload *offload, const char *name)
{
    Xml *xml = &offload->dom.xml;
    const char *path = xml_printf(xml, "%s/%s.sock", offload->socket_dir, name);
    const size_t limit = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

    if (strlen(path) > limit && !xml->error) {
        error_set(&xml->error, 0, "the socket path '%s' is over %zu bytes", path, limit);
        error_append_hint(&xml->error, "give a shorter --socket-dir");
    }
    return path;
}

/* The label is USER:GROUP, with a plus before a number. */
static char *static_user(Xml *xml)
{
    XML_FOREACH (node, xml->root, "seclabel") {
        const char *label = xml_text(xml, xml_peek(node, "label"), NULL);

        if (label && xml_has(xml, node, "model", "dac") && xml_has(xml, node, "type", "static")) {
            label += *label == '+';
            return g_strndup(label, strcspn(label, ":"));
        }
    }
    return NULL;
}

static xmlNode *add_saved(Xml *xml, xmlNode *name)
{
    xmlNode *metadata = xml_peek(xml->root, "metadata")
                            ?: xml_insert_after(xml_peek(xml->root, "uuid") ?: name,
                                                xml_element(xml, "metadata", NULL));
    xmlNode *saved = xml_append(metadata, xml_element(xml, "offload", NULL));

    xmlSetNs(saved,
             xmlNewNs(saved, (const xmlChar *)OFFLOAD_METADATA_URI, (const xmlChar *)"virtlane"));
    return saved;
}

static bool has_vhost_user_disk(Domain *dom)
{
    XML_FOREACH (disk, dom->devices, "disk") {
        if (xml_has(&dom->xml, disk, "type", "vhostuser")) {
            return true;
        }
    }
    return false;
}

static bool is_copy(Offload *offload)
{
    return offload->saved && !offload->request->adopt &&
           offload_is_copy(&offload->dom.xml, offload->saved);
}

/* The option @given, which is noted for the next run; or else that of the last. */
static const char *remembered(Offload *offload, const char *key, const char *given)
{
    if (given) {
        xml_set(offload->saved, key, given);
    }
    return xml_text(&offload->dom.xml, offload->saved, key);
}

/* Where an earlier run has put the sockets, or NULL. */
static const char *earlier_socket_dir(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    g_autoptr(GList) frontends = g_hash_table_get_values(offload->frontends);
    g_autofree char *directory =
        frontends
            ? g_path_get_dirname(xml_required(xml, xml_peek(frontends->data, "source"), "path"))
            : NULL;

    return directory ? xml_printf(xml, "%s", directory) : NULL;
}

static void choose_socket_dir(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    const char *earlier = earlier_socket_dir(offload);
    bool again = offload->result->again;

    offload->socket_dir = offload->request->socket_dir
                              ?: again && earlier
                                 ? earlier
                                 : xml_printf(xml, OFFLOAD_SOCKET_ROOT "/%s", offload->result->id);
    if (!again && !g_strcmp0(earlier, offload->socket_dir)) {
        xml_fail(xml, NULL, "the other domain has its sockets in '%s'; give another --socket-dir",
                 earlier);
    }
}

/* This and undo() return whether there was something to change. */
static bool move(Offload *offload, xmlNode *name)
{
    Xml *xml = &offload->dom.xml;
    OffloadResult *result = offload->result;
    bool was_offloaded = offload->saved, copy = is_copy(offload);

    result->again = was_offloaded && !copy;
    offload->saved = offload->saved ?: add_saved(xml, name);
    offload_restore_disks(offload, copy);
    result->id = offload_plain_id(result->again ? xml_required(xml, offload->saved, "id")
                                                : xml_text(xml, name, NULL));
    remembered(offload, "id", result->id);
    if (!xml_peek(xml->root, "uuid")) {
        xmlUnsetProp(offload->saved, (const xmlChar *)"uuid");
    }
    remembered(offload, "uuid", xml_text(xml, xml_peek(xml->root, "uuid"), NULL));
    offload->ceph_key = remembered(offload, "ceph-key", offload->request->ceph_key);
    offload->nbd_tls = remembered(offload, "nbd-tls", offload->request->nbd_tls);
    result->user =
        g_strdup(remembered(offload, "user", offload->request->user)) ?: static_user(xml);
    offload->key_dir = remembered(offload, "key-dir", offload->request->key_dir);
    choose_socket_dir(offload);
    result->monitor = g_strdup(offload_socket_path(offload, "qmp"));
    offload_disks(offload);
    if (result->sockets->len) {
        offload_share_memory(offload);
        offload_bar_snapshots(offload);
    } else if (was_offloaded) {
        xml_fail(xml, NULL, "it has no offloaded disk left; --undo ends the rest");
    } else if (has_vhost_user_disk(&offload->dom)) {
        offload_note(offload, "no further disk can be offloaded, so the domain is left as it is");
    } else {
        xml_fail(xml, NULL, "it has no virtio disk that can be offloaded");
    }
    return result->sockets->len;
}

static bool undo(Offload *offload)
{
    xmlNode *metadata = offload->saved ? offload->saved->parent : NULL;
    bool copy = is_copy(offload);

    if (!metadata) {
        offload_note(offload, "the domain is not offloaded, and is left as it is");
        return false;
    }
    /* The domain may have been renamed since. A clone has no server of its own. */
    offload->result->id =
        copy ? NULL : offload_plain_id(xml_required(&offload->dom.xml, offload->saved, "id"));
    offload_restore_disks(offload, copy);
    offload_restore_memory(offload);
    xml_remove(offload->saved);
    if (!xml_peek(metadata, NULL)) {
        xml_remove(metadata);
    }
    return true;
}

static void rewrite(Offload *offload, const GByteArray *bytes)
{
    Xml *xml = &offload->dom.xml;
    OffloadResult *result = offload->result;
    xmlNode *name = xml_check_definition(xml);

    offload->dom.devices = xml_child(xml, xml->root, "devices");
    offload->saved = offload_find_saved(xml);
    if (xml->error) {
        return;
    }
    if (offload->request->undo ? undo(offload) : move(offload, name)) {
        result->name = g_strdup(xml_text(xml, name, NULL));
        result->domain = xml_to_text(xml);
    } else {
        result->domain = g_string_new_len((const char *)bytes->data, bytes->len);
    }
}

bool offload_domain(const OffloadRequest *request, OffloadResult *result, Error **errp)
{
    g_autoptr(GByteArray) bytes = input_read(request->path, errp);
    g_autoptr(Config) config = config_new();
    g_autoptr(json_t) throttle_groups = json_object();
    Import import = { config, NULL, input_name(request->path), true };
    Offload offload = { .dom.throttle_groups = throttle_groups,
                        .request = request,
                        .result = result };

    *result = (OffloadResult){ .notes = g_ptr_array_new_with_free_func(g_free),
                               .sockets = g_ptr_array_new_with_free_func(g_free),
                               .added = g_ptr_array_new_with_free_func(g_free),
                               .objects = json_array(),
                               .blockdevs = json_array(),
                               .exports = json_array() };
    if (!bytes) {
        return false;
    }
    if (xml_open(&offload.dom.xml, &import, bytes)) {
        offload.frontends =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)xmlFreeNode);
        rewrite(&offload, bytes);
        g_hash_table_unref(offload.frontends);
    }
    return xml_close(&offload.dom.xml, errp);
}

void offload_result_clear(OffloadResult *result)
{
    if (result->domain) {
        g_string_free(result->domain, true);
    }
    g_clear_pointer(&result->notes, g_ptr_array_unref);
    g_clear_pointer(&result->sockets, g_ptr_array_unref);
    g_clear_pointer(&result->added, g_ptr_array_unref);
    g_free(result->name);
    g_free(result->id);
    g_free(result->user);
    g_free(result->monitor);
    json_decref(result->objects);
    json_decref(result->blockdevs);
    json_decref(result->exports);
}
