/*
 * Offloads a domain as a whole, and keeps what it replaces in <metadata>.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/libvirt/offload-internal.h"

#include <sys/un.h>

/* Users' domains keep this name, and the form of what is in it, for ever. */
#define METADATA_URI "urn:virtlane:offload:1"
#define ID_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-"
#define ID_MAX 64
#define ID_HASH_DIGITS 8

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

/* A name that has to be changed gets a hash, so that two domains never share a server. */
static char *plain_id(const char *name)
{
    g_autofree char *id = g_strcanon(g_strndup(name, ID_MAX), ID_CHARACTERS, '_');
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);

    if (*id == '.') {
        *id = '_';
    }
    return strcmp(id, name) ? g_strdup_printf("%s-%.*s", id, ID_HASH_DIGITS, hash)
                            : g_steal_pointer(&id);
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

static xmlNode *find_saved(Xml *xml)
{
    XML_FOREACH (node, xml_peek(xml->root, "metadata"), NULL) {
        if (node->ns && !g_strcmp0((const char *)node->ns->href, METADATA_URI)) {
            return node;
        }
    }
    return NULL;
}

static xmlNode *add_saved(Xml *xml, xmlNode *name, const char *id)
{
    xmlNode *metadata = xml_peek(xml->root, "metadata")
                            ?: xml_insert_after(xml_peek(xml->root, "uuid") ?: name,
                                                xml_element(xml, "metadata", NULL));
    xmlNode *saved = xml_append(metadata, xml_element(xml, "offload", "id", id, NULL));

    xmlSetNs(saved, xmlNewNs(saved, (const xmlChar *)METADATA_URI, (const xmlChar *)"virtlane"));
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

/* This and undo() return whether there was something to change. */
static bool move(Offload *offload, xmlNode *name)
{
    Xml *xml = &offload->dom.xml;
    OffloadResult *result = offload->result;

    if (offload->saved) {
        offload_note(offload, "the domain is offloaded already, and is left as it is; to take in "
                              "new disks, use --undo first");
        return false;
    }
    result->id = plain_id(xml_text(xml, name, NULL));
    result->user = static_user(xml);
    offload->socket_dir =
        offload->request->socket_dir ?: xml_printf(xml, OFFLOAD_SOCKET_ROOT "/%s", result->id);
    result->monitor = g_strdup(offload_socket_path(offload, "qmp"));
    offload->saved = add_saved(xml, name, result->id);
    offload_disks(offload);
    if (result->sockets->len) {
        offload_share_memory(offload);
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

    if (!metadata) {
        offload_note(offload, "the domain is not offloaded, and is left as it is");
        return false;
    }
    /* The domain may have been renamed since. */
    offload->result->id = plain_id(xml_required(&offload->dom.xml, offload->saved, "id"));
    offload_restore_disks(offload);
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
    xmlNode *name = xml_child(xml, xml->root, "name");

    xml_choice(xml, xml->root, "type", (const char *const[]){ "kvm", "qemu", NULL }, 0);
    if (xml->root != xmlDocGetRootElement(xml->doc)) {
        xml_fail(xml, NULL, "it is inside another element; use 'virsh dumpxml --inactive'");
    } else if (!*(xml_text(xml, name, NULL) ?: "")) {
        xml_fail(xml, name, "the domain needs a <name>");
    }
    offload->dom.devices = xml_child(xml, xml->root, "devices");
    offload->saved = find_saved(xml);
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
                               .objects = json_array(),
                               .blockdevs = json_array(),
                               .exports = json_array() };
    if (!bytes) {
        return false;
    }
    if (xml_open(&offload.dom.xml, &import, bytes)) {
        rewrite(&offload, bytes);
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
    g_free(result->name);
    g_free(result->id);
    g_free(result->user);
    g_free(result->monitor);
    json_decref(result->objects);
    json_decref(result->blockdevs);
    json_decref(result->exports);
}
