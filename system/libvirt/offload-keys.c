/*
 * The passphrases, Ceph keys and certificates of offloaded disks. libvirt gives them only to its
 * own emulator, so the server reads each from a file.
 *
 * Each function here that supplies something returns what prevents that, or NULL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "system/libvirt/offload-internal.h"

#define CEPH_KEY_ID "ceph-key"

/* For one node, without those below it. */
typedef const char *Supply(Offload *offload, json_t *node);

static void add_secret(Offload *offload, const char *id, const char *path)
{
    if (!offload_has_object(offload, id)) {
        json_array_append_new(offload->result->objects,
                              json_pack("{s:s, s:s, s:s, s:s}", "qom-type", "secret", "id", id,
                                        "file", path, "format", "base64"));
    }
}

static const char *supply_ceph_key(Offload *offload, json_t *node)
{
    const char *secret = opts_text(node, "key-secret");

    if (!secret || g_strcmp0(opts_text(node, "driver"), "rbd") != 0) {
        return NULL;
    }
    if (!offload->ceph_key) {
        return "libvirt keeps its Ceph key; name a file that has the key with --ceph-key";
    }
    offload->ceph_secret = offload->ceph_secret ?: xml_printf(&offload->dom.xml, "%s", secret);
    if (strcmp(secret, offload->ceph_secret) != 0) {
        return "its Ceph key is another than that of the first disk, and --ceph-key gives one";
    }
    add_secret(offload, CEPH_KEY_ID, offload->ceph_key);
    opts_set_text(node, "key-secret", CEPH_KEY_ID);
    return NULL;
}

static const char *supply_certificates(Offload *offload, json_t *node)
{
    if (!opts_text(node, "tls-creds") || offload_has_object(offload, DOMAIN_NBD_TLS_ID)) {
        return NULL;
    }
    if (!offload->nbd_tls) {
        return "it uses TLS; name the directory of its certificates with --nbd-tls";
    }
    json_array_append_new(offload->result->objects,
                          json_pack("{s:s, s:s, s:s}", "qom-type", "tls-creds-x509", "id",
                                    DOMAIN_NBD_TLS_ID, "dir", offload->nbd_tls));
    return NULL;
}

static const char *supply_passphrase(Offload *offload, json_t *node)
{
    Xml *xml = &offload->dom.xml;
    const char *id = block_opts_secret(node), *path;
    g_autofree char *name = NULL;

    if (!id) {
        return NULL;
    }
    name = g_uri_escape_string(id, NULL, false);
    path = xml_printf(xml, "%s/%s", offload->key_dir ?: "DIR", name);
    if (!offload->key_dir || (access(path, F_OK) && errno == ENOENT)) {
        return xml_printf(xml,
                          "it is encrypted, and libvirt keeps its passphrase; put that into %s, in "
                          "base64%s",
                          path, offload->key_dir ? "" : ", and give --key-dir DIR");
    }
    add_secret(offload, id, path);
    return NULL;
}

static const char *supply_tree(Offload *offload, json_t *node, Supply *supply)
{
    const char *obstacle;

    if (!json_is_object(node)) {
        return NULL;
    }
    obstacle = supply(offload, node) ?: supply_tree(offload, json_object_get(node, "file"), supply);
    return obstacle ?: supply_tree(offload, json_object_get(node, "backing"), supply);
}

const char *offload_supply_keys(Offload *offload, json_t *node)
{
    static Supply *const kinds[] = { supply_ceph_key, supply_certificates, supply_passphrase };
    const char *obstacle = NULL;

    for (size_t i = 0; !obstacle && i < G_N_ELEMENTS(kinds); i++) {
        obstacle = supply_tree(offload, node, kinds[i]);
    }
    return obstacle;
}
