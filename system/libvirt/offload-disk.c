/*
 * Splits a <disk> in two: the guest's side stays in the domain as a vhostuser disk, and the host's
 * side, which libvirt refuses on those, becomes the options of a server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/node.h"
#include "block/qcow2.h"
#include "system/libvirt/offload-internal.h"
#include "system/qemu-releases.h"

#define VHOST_USER_QUEUES_MAX 256
#define VIRTIO_DISKS_MAX 1024

const char *const offload_guest_elements[] = { "target", "boot", "alias", "acpi", "address", NULL };
static const char *const guest_driver_attributes[] = { "queues",      "queue_size", "event_idx",
                                                       "packed",      "iommu",      "ats",
                                                       "page_per_vq", NULL };

const char *offload_disk_name(Xml *xml, xmlNode *disk)
{
    return xml_text(xml, xml_peek(disk, "target"), "dev");
}

GHashTable *offload_index_disks(Domain *dom)
{
    GHashTable *disks = g_hash_table_new(g_str_hash, g_str_equal);
    unsigned on_virtio = 0;

    XML_FOREACH (disk, dom->devices, "disk") {
        const char *name = offload_disk_name(&dom->xml, disk);
        const char *bus = xml_text(&dom->xml, xml_peek(disk, "target"), "bus");

        if (name && !g_hash_table_contains(disks, name)) {
            g_hash_table_insert(disks, (char *)name, disk);
        }
        on_virtio += bus ? !strcmp(bus, "virtio") : name && g_str_has_prefix(name, "vd");
        if (on_virtio > VIRTIO_DISKS_MAX) {
            xml_fail(&dom->xml, disk, "a server takes %d virtio disks at most", VIRTIO_DISKS_MAX);
        }
    }
    return disks;
}

static xmlNode *os_type(Xml *xml)
{
    return xml_peek(xml_peek(xml->root, "os"), "type");
}

static bool is_on_pci(Xml *xml, xmlNode *disk)
{
    const char *fallback = xml_has(xml, os_type(xml), "arch", "s390x") ? "ccw" : "pci";

    return !strcmp(xml_text(xml, xml_peek(disk, "address"), "type") ?: fallback, "pci");
}

static uint64_t queue_count(Xml *xml, xmlNode *driver)
{
    xmlNode *vcpu = xml_peek(xml->root, "vcpu");
    uint64_t vcpus = xml_number(xml, vcpu, NULL, 1, UINT32_MAX);

    return xml_number(xml, driver, "queues", 0, UINT32_MAX)
               ?: xml_number(xml, vcpu, "current", vcpus, UINT32_MAX);
}

/* A vhostuser disk has "vectors" too, which "virtlane retune" sets. */
static bool overrides_only_vectors(Xml *xml, const xmlNode *device)
{
    bool found = false;

    XML_FOREACH_QEMU (frontend, device, "frontend") {
        XML_FOREACH_QEMU (property, frontend, "property") {
            if (!xml_has(xml, property, "name", "vectors")) {
                return false;
            }
            found = true;
        }
    }
    return found;
}

static bool has_override(Offload *offload, const char *alias)
{
    const GPtrArray *devices = g_hash_table_lookup(offload->overrides, alias);

    for (unsigned i = 0; devices && i < devices->len; i++) {
        if (!overrides_only_vectors(&offload->dom.xml, devices->pdata[i])) {
            return true;
        }
    }
    return false;
}

/* Why QEMU has no vhost-user device to put in the disk's place, or NULL. */
static const char *device_obstacle(Offload *offload, GHashTable *disks, xmlNode *disk)
{
    Domain *dom = &offload->dom;
    Xml *xml = &dom->xml;
    const char *bus = domain_disk_bus(dom, disk), *name = offload_disk_name(xml, disk) ?: "";
    const char *device = xml_text(xml, disk, "device") ?: "disk";
    xmlNode *driver = xml_peek(disk, "driver");

    if (xml_has(xml, disk, "type", "vhostuser")) {
        return "another server has it already";
    }
    if (strcmp(device, "disk") != 0) {
        return xml_printf(xml, "it is a %s, not a disk", device);
    }
    if (strcmp(bus, "virtio") != 0) {
        return xml_printf(xml, "libvirt has no vhostuser disk on the %s bus", bus);
    }
    if (name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS)] ||
        g_hash_table_lookup(disks, name) != disk) {
        xml_fail(xml, disk, "the target '%s' is not a name such as vda, or is used twice", name);
    }
    if (has_override(offload, domain_virtio_disk_id(dom, disk))) {
        return "a <qemu:override> sets properties that a vhostuser disk may not have";
    }
    if (!is_on_pci(xml, disk)) {
        return "libvirt's vhostuser disks are PCI devices";
    }
    if (xml_flag(xml, driver, "iommu") || xml_peek(xml->root, "launchSecurity")) {
        return "it is behind an IOMMU or in a confidential guest, which the server cannot serve";
    }
    if (queue_count(xml, driver) > VHOST_USER_QUEUES_MAX) {
        return "vhost-user has at most " G_STRINGIFY(VHOST_USER_QUEUES_MAX) " queues; set queues=";
    }
    return NULL;
}

/* Translate the host's side into @opts and the configuration. Returns what prevents it, or NULL. */
static const char *translate(Domain *dom, xmlNode *disk, json_t *opts)
{
    Xml *xml = &dom->xml;
    Config *config = xml->import->config;
    xmlNode *driver = xml_child(xml, disk, "driver");

    json_array_clear(config->unsupported);
    json_array_clear(config->skipped);
    for (const char *const *name = offload_guest_elements; *name; name++) {
        xml_use_all(xml_peek(disk, *name));
    }
    for (const char *const *name = guest_driver_attributes; *name; name++) {
        xml_text(xml, driver, *name);
    }
    xml_text(xml, disk, "model");
    xml_flag(xml, driver, "ioeventfd"); /* vhost-user has no other way to pass a kick */
    domain_copy_iothreads(dom, driver, opts);
    domain_disk_opts(dom, disk, opts);
    if (xml_flag(xml, driver, "copy_on_read")) {
        return "the server does not copy on read";
    }
    xml_list_unused(xml, disk);
    if (json_array_size(config->unsupported)) {
        return xml_printf(xml, "unsupported: %s",
                          json_string_value(json_array_get(config->unsupported, 0)));
    }
    if (xml_peek(disk, "geometry") || json_object_get(opts, "discard_granularity")) {
        return "the server cannot show the guest its <geometry> or discard_granularity";
    }
    return NULL;
}

bool offload_has_object(const Offload *offload, const char *id)
{
    json_t *object;
    size_t i;

    json_array_foreach (offload->result->objects, i, object) {
        if (!g_strcmp0(opts_text(object, "id"), id)) {
            return true;
        }
    }
    return false;
}

static const char *storage_obstacle(Offload *offload, json_t *node)
{
    g_autoptr(Error) err = NULL;

    if (!block_node_check(node, &err)) {
        return xml_printf(&offload->dom.xml, "%s", err->message);
    }
    return offload_supply_keys(offload, node);
}

/* Give the server the iothread or throttle group @id of the domain. */
static void need_object(Offload *offload, xmlNode *disk, const char *id)
{
    const GPtrArray *known = offload->dom.xml.import->config->entries[SECTION_OBJECT];

    if (offload_has_object(offload, id)) {
        return;
    }
    for (unsigned i = 0; i < known->len; i++) {
        const ConfigEntry *entry = known->pdata[i];

        if (!g_strcmp0(opts_text(entry->opts, "id"), id)) {
            json_array_append(offload->result->objects, entry->opts);
            return;
        }
    }
    xml_fail(&offload->dom.xml, disk, "it uses %s, which the domain does not have", id);
}

static void copy_iothreads(Offload *offload, xmlNode *disk, json_t *opts, json_t *export)
{
    g_autoptr(json_t) names = json_array();
    bool by_queue = false;
    json_t *item;
    size_t i;

    json_array_append(names, json_object_get(opts, "iothread"));
    json_array_foreach (json_object_get(opts, "iothread-vq-mapping"), i, item) {
        json_array_append(names, json_object_get(item, "iothread"));
        by_queue |= json_object_get(item, "vqs") != NULL;
    }
    json_array_foreach (names, i, item) {
        need_object(offload, disk, json_string_value(item));
    }
    if (json_array_size(names)) {
        json_object_set(export, "iothread", names);
    }
    if (by_queue) {
        offload_note(offload, "%s: its queues take turns on its iothreads, whatever <queue> says",
                     opts_text(opts, "id"));
    }
}

/* What the headers name today, QEMU would open too. So that is what they may name from now on. */
static void allow_present_chain(Offload *offload, const char *name, json_t *node)
{
    const char *path = opts_text(json_object_get(node, "file"), "filename");
    json_t *backing = json_object_get(node, "backing");
    g_auto(GStrv) chain = NULL;

    if (json_is_object(backing)) {
        allow_present_chain(offload, name, backing);
    } else if (!backing && path && !g_strcmp0(opts_text(node, "driver"), "qcow2")) {
        chain = qcow2_read_chain(path);
        if (access(path, R_OK) && errno == EACCES) {
            offload_note(offload,
                         "%s: cannot read '%s' to find its backing files; run this as root", name,
                         path);
        }
    }
    for (char **file = chain; file && *file && g_utf8_validate(*file, -1, NULL); file++) {
        g_autofree char *printable = g_strescape(*file, NULL);

        if (file == chain) {
            json_object_set_new(node, "allow-backing", json_array());
        }
        json_array_append_new(json_object_get(node, "allow-backing"), json_string(*file));
        offload_note(offload, "%s has the backing file '%s'", name, printable);
    }
}

static void add_export(Offload *offload, xmlNode *disk, json_t *opts, json_t *node,
                       const char *socket)
{
    static const XmlRename same[] = {
        { "serial", "serial" },
        { "share-rw", "share-rw" },
        { "werror", "werror" },
        { "rerror", "rerror" },
        { "logical_block_size", "logical-block-size" },
        { "physical_block_size", "physical-block-size" },
    };
    OffloadResult *result = offload->result;
    const char *name = opts_text(opts, "id"), *group = opts_text(node, "throttle-group");
    json_t *export =
        json_pack("{s:s, s:s, s:s, s:{s:s, s:s}, s:s, s:b}", "type", "vhost-user-blk", "id", name,
                  "node-name", name, "addr", "type", "fd", "str", socket, "announce",
                  xml_printf(&offload->dom.xml, "%s/" OFFLOAD_ANNOUNCEMENT, offload->socket_dir),
                  "writable", !opts_is_on(node, "read-only"));

    for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
        json_object_set(export, same[i].option, json_object_get(opts, same[i].attribute));
    }
    if (!g_strcmp0(opts_text(opts, "write-cache"), "off")) {
        json_object_set_new(export, "writethrough", json_true());
    }
    copy_iothreads(offload, disk, opts, export);
    if (group) {
        need_object(offload, disk, group);
    }
    allow_present_chain(offload, name, node);
    opts_set_text(node, "node-name", name);
    json_object_set_new(node, "active", json_false());
    json_array_append(result->blockdevs, node);
    json_array_append_new(result->exports, export);
}

static void note_changes(Offload *offload, xmlNode *disk, json_t *opts)
{
    Xml *xml = &offload->dom.xml;
    const char *name = opts_text(opts, "id");
    json_t *item;
    size_t i;

    json_array_foreach (xml->import->config->skipped, i, item) {
        offload_note(offload, "%s: the server has no use for %s", name, json_string_value(item));
    }
    if (xml_has(xml, xml_peek(disk, "source"), "startupPolicy", "optional")) {
        offload_note(offload, "%s: it is no longer optional: the server needs its image", name);
    }
    if (!g_strcmp0(opts_text(opts, "werror"), "stop") ||
        !g_strcmp0(opts_text(opts, "rerror"), "stop")) {
        offload_note(offload, "%s: a failed request is held and retried; the guest is not paused",
                     name);
    }
}

/* That of QEMU's virtio-blk. Its vhost-user-blk has 128 on every machine type. */
static const char *default_queue_size(Xml *xml)
{
    const char *name = xml_text(xml, os_type(xml), "machine");
    const MachineType *type = qemu_type_find(name, QEMU_NEWEST);

    return type && machine_type_is_qemu(type) && type->version <= QEMU_VERSION(4, 2) ? "128"
                                                                                     : "256";
}

static void copy_attribute(Xml *xml, xmlNode *from, xmlNode *to, const char *name)
{
    const char *value = xml_text(xml, from, name);

    if (value) {
        xml_set(to, name, value);
    }
}

/* Built up from what libvirt is known to allow, so that nothing else can slip in. */
static void add_frontend(Xml *xml, xmlNode *place, xmlNode *original, const char *socket)
{
    xmlNode *disk = xml_replace(place, xml_element(xml, "disk", "type", "vhostuser", "device",
                                                   "disk", "snapshot", "no", NULL));
    xmlNode *driver = xml_append(disk, xml_element(xml, "driver", "name", "qemu", "type", "raw",
                                                   "queue_size", default_queue_size(xml), NULL));
    xmlNode *source =
        xml_append(disk, xml_element(xml, "source", "type", "unix", "path", socket, NULL));

    xml_append(source, xml_element(xml, "reconnect", "enabled", "yes", "timeout", "1", NULL));
    copy_attribute(xml, original, disk, "model");
    for (const char *const *name = guest_driver_attributes; *name; name++) {
        copy_attribute(xml, xml_peek(original, "driver"), driver, *name);
    }
    for (const char *const *name = offload_guest_elements; *name; name++) {
        if (xml_peek(original, *name)) {
            xml_append(disk, xml_copy(xml_peek(original, *name)));
        }
    }
}

/* Returns why the disk stays, or NULL. */
static const char *move_disk(Offload *offload, GHashTable *disks, xmlNode *disk)
{
    Xml *xml = &offload->dom.xml;
    const char *name = offload_disk_name(xml, disk), *socket;
    g_autoptr(json_t) opts = opts_with_text("id", name);
    const char *obstacle = device_obstacle(offload, disks, disk);
    xmlNode *frontend = g_hash_table_lookup(offload->frontends, name ?: ""), *original;
    json_t *node;

    if (!obstacle && xml_peek(disk, "transient")) {
        obstacle = "a server would keep the writes of a transient disk from one boot to the next";
    }
    obstacle = obstacle ?: translate(&offload->dom, disk, opts);
    if (obstacle || xml->error) {
        return obstacle;
    }
    node = config_last(xml->import->config, SECTION_BLOCKDEV, NULL)->opts;
    obstacle = storage_obstacle(offload, node);
    if (obstacle) {
        return obstacle;
    }
    socket = offload_socket_path(offload, name);
    g_ptr_array_add(offload->result->sockets, g_strdup(socket));
    add_export(offload, disk, opts, node, socket);
    original = xml_append(offload->saved, xml_copy(disk));
    if (frontend) {
        xml_set(xml_peek(xml_replace(disk, xml_copy(frontend)), "source"), "path", socket);
        return NULL;
    }
    g_ptr_array_add(offload->result->added, g_strdup(name));
    note_changes(offload, disk, opts);
    add_frontend(xml, disk, original, socket);
    return NULL;
}

static void note_split_groups(Offload *offload)
{
    Xml *xml = &offload->dom.xml;

    XML_FOREACH (disk, offload->dom.devices, "disk") {
        const char *group = xml_text(xml, xml_peek(xml_peek(disk, "iotune"), "group_name"), NULL);

        if (group && offload_has_object(offload, xml_printf(xml, "throttle-%s", group))) {
            offload_note(offload,
                         "%s: it no longer shares the limits of the group '%s' with the "
                         "disks that moved",
                         offload_disk_name(xml, disk), group);
        }
    }
}

void offload_disks(Offload *offload)
{
    Xml *xml = &offload->dom.xml;
    g_autoptr(GHashTable) disks = offload_index_disks(&offload->dom);
    g_autoptr(GHashTable) overrides = domain_index_overrides(xml);
    xmlNode *next;

    offload->overrides = overrides;
    domain_add_iothreads(xml);
    for (xmlNode *disk = xml_peek(offload->dom.devices, "disk"); disk && !xml->error; disk = next) {
        const char *name = offload_disk_name(xml, disk), *obstacle;

        next = xml_next(disk->next, "disk");
        obstacle = move_disk(offload, disks, disk);
        if (obstacle && g_hash_table_contains(offload->frontends, name ?: "")) {
            xml_fail(xml, NULL, "%s cannot stay offloaded: %s; --undo gives the disks back", name,
                     obstacle);
        } else if (obstacle && !xml->error) {
            offload_note(offload, "%s is left alone: %s", name, obstacle);
        }
    }
    note_split_groups(offload);
}
