/*
 * Translates the host's side of each <disk> into the options of -blockdev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "system/libvirt/domain.h"

#define NBD_PORT "10809"
#define RBD_PORT "6789"

/* What the <driver> says about every node of a disk. */
typedef struct Storage {
    Xml *xml;
    bool direct, no_flush;
    const char *aio;
    bool usable; /* false once something is found without which the data would be misread */
} Storage;

static const char *const cache_names[] = { "default",   "none",       "writethrough",
                                           "writeback", "directsync", "unsafe",
                                           NULL };

/* In the order of cache_names. */
static const struct {
    const char *write_cache;
    bool direct, no_flush;
} cache_modes[] = {
    { NULL }, { "on", true }, { "off" }, { "on" }, { "off", true }, { "on", false, true },
};

static json_t *refuse(Storage *storage, xmlNode *node, const char *what)
{
    xml_unsupported(storage->xml, node, what);
    storage->usable = false;
    return json_object();
}

static json_t *nbd_opts(Storage *storage, xmlNode *source)
{
    Xml *xml = storage->xml;
    xmlNode *host = xml_child(xml, source, "host");
    json_t *server;

    if (xml_has(xml, host, "transport", "unix")) {
        server = json_pack("{s:s, s:s}", "type", "unix", "path", xml_required(xml, host, "socket"));
    } else {
        server = json_pack("{s:s, s:s, s:s}", "type", "inet", "host",
                           xml_text(xml, host, "name") ?: "localhost", "port",
                           xml_text(xml, host, "port") ?: NBD_PORT);
    }
    json_t *opts = json_pack("{s:s, s:o, s:s*}", "driver", "nbd", "server", server, "export",
                             xml_text(xml, source, "name"));

    if (xml_flag(xml, source, "tls")) {
        opts_set_text(opts, "tls-creds", DOMAIN_NBD_TLS_ID);
        opts_set_text(opts, "tls-hostname", xml_text(xml, source, "tlsHostname"));
    }
    xml_copy_numbers(xml, xml_child(xml, source, "reconnect"),
                     (const XmlRename[]){ { "delay", "reconnect-delay" }, {} }, opts);
    return opts;
}

/* libvirt keeps the key itself, so it has to come from an -object secret with this id. */
static const char *secret_id(Xml *xml, xmlNode *parent, const char *type)
{
    xmlNode *secret;

    xml_use(parent);
    secret = xml_child(xml, parent, "secret");
    xml_choice(xml, secret, "type", (const char *const[]){ type, NULL }, 0);
    return xml_text(xml, secret, "uuid") ?: xml_text(xml, secret, "usage");
}

/* The name is POOL/IMAGE or POOL/NAMESPACE/IMAGE. */
static json_t *rbd_opts(Storage *storage, xmlNode *source)
{
    Xml *xml = storage->xml;
    g_auto(GStrv) parts = g_strsplit(xml_required(xml, source, "name"), "/", 3);
    xmlNode *auth = xml_peek(source, "auth") ?: xml_peek(source->parent, "auth");
    g_autoptr(json_t) servers = json_array();
    unsigned count = g_strv_length(parts);

    if (count < 2) {
        xml_fail(xml, source, "name must be POOL/IMAGE");
        return json_object();
    }
    XML_FOREACH (host, source, "host") {
        xml_use(host);
        xml_choice(xml, host, "transport", (const char *const[]){ "tcp", NULL }, 0);
        json_array_append_new(servers,
                              json_pack("{s:s, s:s}", "host", xml_required(xml, host, "name"),
                                        "port", xml_text(xml, host, "port") ?: RBD_PORT));
    }
    return json_pack("{s:s, s:s, s:s*, s:s, s:s*, s:s*, s:s*, s:s*, s:O*}", "driver", "rbd", "pool",
                     parts[0], "namespace", count > 2 ? parts[1] : NULL, "image", parts[count - 1],
                     "snapshot", xml_text(xml, xml_child(xml, source, "snapshot"), "name"), "conf",
                     xml_text(xml, xml_child(xml, source, "config"), "file"), "user",
                     xml_text(xml, auth, "username"), "key-secret", secret_id(xml, auth, "ceph"),
                     "server", json_array_size(servers) ? servers : NULL);
}

static json_t *network_opts(Storage *storage, xmlNode *source)
{
    const char *protocol = xml_required(storage->xml, source, "protocol");

    if (!strcmp(protocol, "nbd")) {
        return nbd_opts(storage, source);
    }
    if (!strcmp(protocol, "rbd")) {
        return rbd_opts(storage, source);
    }
    xml_use_all(xml_peek(source->parent, "auth"));
    return refuse(storage, source, xml_printf(storage->xml, "the protocol %s", protocol));
}

/* @holder is a <disk> or a <backingStore>. */
static json_t *protocol_opts(Storage *storage, xmlNode *holder)
{
    Xml *xml = storage->xml;
    const char *type = xml_text(xml, holder, "type") ?: "file";
    xmlNode *source = xml_child(xml, holder, "source");
    bool is_file = !strcmp(type, "file");

    if (!source) {
        xml_fail(xml, holder, "it has no <source>");
        return json_object();
    }
    if (is_file || !strcmp(type, "block")) {
        return json_pack("{s:s, s:s, s:s*}", "driver", is_file ? "file" : "host_device", "filename",
                         xml_required(xml, source, is_file ? "file" : "dev"), "aio", storage->aio);
    }
    if (!strcmp(type, "network")) {
        return network_opts(storage, source);
    }
    return refuse(storage, source,
                  strcmp(type, "volume") ? xml_printf(xml, "a disk of the type %s", type)
                                         : "a pool volume");
}

static void refuse_transforms(Storage *storage, xmlNode *parent)
{
    static const struct {
        const char *element, *what;
    } transforms[] = {
        { "slices", "a slice of an image" },
        { "dataStore", "an external data file" },
        { "throttlefilters", "a chain of throttle filters" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(transforms); i++) {
        xmlNode *node = xml_peek(parent, transforms[i].element);

        if (node) {
            json_decref(refuse(storage, node, transforms[i].what));
        }
    }
}

xmlNode *domain_disk_encryption(const xmlNode *holder)
{
    return xml_peek(xml_peek(holder, "source"), "encryption") ?: xml_peek(holder, "encryption");
}

static void add_encryption(Storage *storage, xmlNode *encryption, json_t *node)
{
    Xml *xml = storage->xml;
    const char *engine = xml_text(xml, encryption, "engine") ?: "qemu", *id;

    if (!xml_has(xml, encryption, "format", "luks") || strcmp(engine, "qemu") != 0) {
        json_decref(refuse(storage, encryption,
                           "an image that is encrypted otherwise than with "
                           "format='luks' and engine='qemu'"));
        return;
    }
    if (!g_strcmp0(opts_text(node, "driver"), "raw")) {
        opts_set_text(node, "driver", "luks");
    }
    id = secret_id(xml, encryption, "passphrase");
    if (!id || !block_opts_set_secret(node, id)) {
        json_decref(refuse(storage, encryption,
                           id ? "an encrypted image of this format"
                              : "an encrypted image without a <secret>"));
    }
}

static void set_common(const Storage *storage, json_t *node, bool read_only)
{
    json_object_set_new(node, "read-only", json_boolean(read_only));
    json_object_set_new(
        node, "cache",
        json_pack("{s:b, s:b}", "direct", storage->direct, "no-flush", storage->no_flush));
}

/* A format node with its protocol node, and its backing chain as far as the XML gives it. */
static json_t *format_opts(Storage *storage, xmlNode *holder, const char *format, bool read_only)
{
    Xml *xml = storage->xml;
    json_t *file = protocol_opts(storage, holder);
    json_t *node = json_pack("{s:s, s:o}", "driver", format, "file", file);
    xmlNode *backing = xml_child(xml, holder, "backingStore");

    refuse_transforms(storage, holder);
    refuse_transforms(storage, xml_peek(holder, "source"));
    if (domain_disk_encryption(holder)) {
        add_encryption(storage, domain_disk_encryption(holder), node);
    }
    set_common(storage, node, read_only);
    set_common(storage, file, read_only);
    opts_set_text(file, "discard", "unmap"); /* the format node decides */
    if (xml_peek(backing, NULL)) {
        xmlNode *below = xml_child(xml, backing, "format");

        if (!below) {
            xml_fail(xml, backing, "it has no <format>");
        }
        json_object_set_new(node, "backing",
                            format_opts(storage, backing, xml_required(xml, below, "type"), true));
    } else if (backing && strcmp(format, "raw") != 0) {
        json_object_set_new(node, "backing", json_null());
    }
    return node;
}

/* Such as read_iops_sec_max_length, which is iops-read-max-length. */
static json_t *throttle_limits(Xml *xml, xmlNode *iotune)
{
    static const XmlRename kinds[] = {
        { "total_bytes_sec", "bps-total" }, { "read_bytes_sec", "bps-read" },
        { "write_bytes_sec", "bps-write" }, { "total_iops_sec", "iops-total" },
        { "read_iops_sec", "iops-read" },   { "write_iops_sec", "iops-write" },
        { "size_iops_sec", "iops-size" },
    };
    static const XmlRename endings[] = { { "", "" },
                                         { "_max", "-max" },
                                         { "_max_length", "-max-length" } };
    json_t *limits = json_object();

    for (size_t k = 0; iotune && k < G_N_ELEMENTS(kinds); k++) {
        for (size_t e = 0; e < G_N_ELEMENTS(endings); e++) {
            const char *name = xml_printf(xml, "%s%s", kinds[k].attribute, endings[e].attribute);
            uint64_t value = xml_number(xml, xml_child(xml, iotune, name), NULL, 0, INT64_MAX);

            if (value) {
                json_object_set_new(limits,
                                    xml_printf(xml, "%s%s", kinds[k].option, endings[e].option),
                                    json_integer((json_int_t)value));
            }
        }
    }
    return limits;
}

/* Put a throttle node on top of @node, if the disk has limits. Takes @node. */
static json_t *add_throttle(Domain *dom, xmlNode *disk, const char *id, json_t *node)
{
    Xml *xml = &dom->xml;
    xmlNode *iotune = xml_child(xml, disk, "iotune");
    const char *name = xml_text(xml, xml_child(xml, iotune, "group_name"), NULL);
    const char *group = xml_printf(xml, "throttle-%s", name ?: id);
    g_autoptr(json_t) limits = throttle_limits(xml, iotune);

    if (json_object_size(limits) && !json_object_get(dom->throttle_groups, group)) {
        json_object_set_new(dom->throttle_groups, group, json_true());
        xml_add(xml, iotune, SECTION_OBJECT,
                json_pack("{s:s, s:s, s:O}", "qom-type", "throttle-group", "id", group, "limits",
                          limits));
    }
    if (!json_object_get(dom->throttle_groups, group)) {
        return node;
    }
    return json_pack("{s:s, s:s, s:O, s:O*, s:o}", "driver", "throttle", "throttle-group", group,
                     "read-only", json_object_get(node, "read-only"), "discard",
                     json_object_get(node, "discard"), "file", node);
}

/* The choice, or NULL for "default" or none, which is the first. */
static const char *driver_setting(Xml *xml, xmlNode *driver, const char *name,
                                  const char *const *choices)
{
    int choice = xml_choice(xml, driver, name, choices, 0);

    return choice ? choices[choice] : NULL;
}

bool domain_add_storage(Domain *dom, xmlNode *disk, json_t *opts)
{
    static const char *const engines[] = { "default", "threads", "native", "io_uring", NULL };
    static const char *const discards[] = { "default", "unmap", "ignore", NULL };
    static const char *const zeroes[] = { "default", "off", "on", "unmap", NULL };
    Xml *xml = &dom->xml;
    xmlNode *driver = xml_peek(disk, "driver");
    int cache = xml_choice(xml, driver, "cache", cache_names, 0);
    Storage storage = { xml, cache_modes[cache].direct, cache_modes[cache].no_flush,
                        driver_setting(xml, driver, "io", engines), true };
    const char *discard = driver_setting(xml, driver, "discard", discards);
    const char *detect = driver_setting(xml, driver, "detect_zeroes", zeroes);
    const char *name = xml_printf(xml, "libvirt-%u-format", ++dom->nodes);
    bool read_only = xml_child(xml, disk, "readonly");
    /* Only a drive has a temporary overlay, which makes no difference to what the guest sees. */
    bool transient = xml_child(xml, disk, "transient") && !read_only && xml->import->will_run;
    json_t *node =
        format_opts(&storage, disk, xml_text(xml, driver, "type") ?: "raw", read_only || transient);

    if (!g_strcmp0(detect, "unmap") && g_strcmp0(discard, "unmap") != 0) {
        detect = "on";
    }
    opts_set_text(node, "discard", discard);
    opts_set_text(node, "detect-zeroes", detect);
    node = add_throttle(dom, disk, opts_text(opts, "id"), node);
    if (!storage.usable && xml->import->will_run) {
        json_decref(node);
        return false;
    }
    opts_set_text(node, transient ? "id" : "node-name", name);
    if (transient) {
        json_object_update_new(
            node, json_pack("{s:s, s:b, s:b}", "if", "none", "snapshot", true, "read-only", false));
    }
    xml_add(xml, disk, transient ? SECTION_DRIVE : SECTION_BLOCKDEV, node);
    opts_set_text(opts, "drive", name);
    opts_set_text(opts, "write-cache", cache_modes[cache].write_cache);
    return true;
}
