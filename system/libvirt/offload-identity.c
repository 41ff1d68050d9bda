/*
 * Whose an offloaded domain's disks are. A clone has the XML of the original, metadata and all.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/offload-internal.h"

#define ID_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-"
#define ID_MAX 64
#define ID_HASH_DIGITS 8

xmlNode *offload_find_saved(Xml *xml)
{
    XML_FOREACH (node, xml_peek(xml->root, "metadata"), NULL) {
        if (node->ns && !g_strcmp0((const char *)node->ns->href, OFFLOAD_METADATA_URI)) {
            return node;
        }
    }
    return NULL;
}

/* A name that has to be changed gets a hash, so that two domains never share a server. */
char *offload_plain_id(const char *name)
{
    g_autofree char *id = g_strcanon(g_strndup(name, ID_MAX), ID_CHARACTERS, '_');
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);

    if (*id == '.') {
        *id = '_';
    }
    return strcmp(id, name) ? g_strdup_printf("%s-%.*s", id, ID_HASH_DIGITS, hash)
                            : g_steal_pointer(&id);
}

static const char *child_text(Xml *xml, const char *name)
{
    return xml_text(xml, xml_peek(xml->root, name), NULL);
}

/* libvirt takes a UUID in any case, and with dashes anywhere. */
static char *uuid_digits(const char *uuid)
{
    GString *digits = g_string_new(NULL);

    for (; *uuid; uuid++) {
        if (g_ascii_isxdigit(*uuid)) {
            g_string_append_c(digits, g_ascii_tolower(*uuid));
        }
    }
    return g_string_free(digits, false);
}

bool offload_is_copy(Xml *xml, xmlNode *saved)
{
    const char *owner = xml_text(xml, saved, "uuid"), *uuid = child_text(xml, "uuid");
    g_autofree char *then =
        owner && uuid ? uuid_digits(owner) : g_strdup(xml_required(xml, saved, "id"));
    g_autofree char *now =
        owner && uuid ? uuid_digits(uuid) : offload_plain_id(child_text(xml, "name") ?: "");

    return !g_str_equal(then, now);
}

void offload_explain_copy(Xml *xml, xmlNode *saved, Error **errp)
{
    error_set(errp, 0, "this domain has the disks of the domain '%s', as a clone would",
              xml_required(xml, saved, "id"));
    error_append_hint(errp,
                      "copy each image, and give its XML to 'virtlane offload --image vda=COPY'");
    error_append_hint(
        errp, "only if it is that domain, under a new name, use 'virtlane offload --adopt'");
}
