/*
 * The passphrases of offloaded disks. libvirt gives them only to its own emulator, so the server
 * reads each from a file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "system/libvirt/offload-internal.h"

static const char *supply(Offload *offload, const char *id)
{
    Xml *xml = &offload->dom.xml;
    g_autofree char *name = g_uri_escape_string(id, NULL, false);
    const char *path = xml_printf(xml, "%s/%s", offload->key_dir ?: "DIR", name);

    if (!offload->key_dir || (access(path, F_OK) && errno == ENOENT)) {
        return xml_printf(xml,
                          "it is encrypted, and libvirt keeps its passphrase; put that into %s, in "
                          "base64%s",
                          path, offload->key_dir ? "" : ", and give --key-dir DIR");
    }
    if (!offload_has_object(offload, id)) {
        json_array_append_new(offload->result->objects,
                              json_pack("{s:s, s:s, s:s, s:s}", "qom-type", "secret", "id", id,
                                        "file", path, "format", "base64"));
    }
    return NULL;
}

const char *offload_supply_passphrases(Offload *offload, json_t *node)
{
    const char *id = block_opts_secret(node), *obstacle = id ? supply(offload, id) : NULL;

    if (obstacle || !json_is_object(node)) {
        return obstacle;
    }
    return offload_supply_passphrases(offload, json_object_get(node, "file"))
               ?: offload_supply_passphrases(offload, json_object_get(node, "backing"));
}
