/*
 * Translates a domain's SCSI controllers and vhost-scsi adapters, and what all virtio devices
 * share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

#define SCSI_CONTROLLERS_MAX 1024
#define ALIAS_MAX 1024
#define ALIAS_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-"

const char *domain_device_id(Domain *dom, xmlNode *device, const char *fallback)
{
    const char *alias = xml_text(&dom->xml, xml_child(&dom->xml, device, "alias"), "name");

    if (alias && strlen(alias) > ALIAS_MAX) {
        xml_fail(&dom->xml, device, "its alias is over %d bytes", ALIAS_MAX);
        return fallback;
    }
    /* libvirt drops any other in silence. */
    return alias && g_str_has_prefix(alias, "ua-") && !alias[strspn(alias, ALIAS_CHARACTERS)]
               ? alias
               : fallback;
}

void domain_add_storage_device(Domain *dom, xmlNode *node, json_t *opts)
{
    Xml *xml = &dom->xml;
    const char *id = opts_text(opts, "id");

    import_place(xml->import, id, xml_text(xml, xml_peek(node, "target"), "dev"), id,
                 node ? xmlGetLineNo(node) : 0);
    if (dom->elements) {
        g_hash_table_insert(dom->elements, g_strdup(id), node);
    }
    import_device(xml->import, opts, xml_source(xml, node ?: dom->devices ?: xml->root));
}

static void set_ccw_address(Xml *xml, xmlNode *address, json_t *opts)
{
    unsigned cssid = xml_number(xml, address, "cssid", 0, UINT8_MAX);
    unsigned ssid = xml_number(xml, address, "ssid", 0, UINT8_MAX);
    unsigned devno = xml_number(xml, address, "devno", 0, UINT16_MAX);

    if (xml_text(xml, address, "devno")) {
        json_object_set_new(opts, "devno", json_sprintf("%x.%x.%04x", cssid, ssid, devno));
    }
}

json_t *domain_virtio_opts(Domain *dom, xmlNode *device, const char *base, const char *model,
                           const char *id)
{
    enum {
        ADDRESS_PCI,
        ADDRESS_CCW,
        ADDRESS_MMIO
    };
    static const char *const address_types[] = { "pci", "ccw", "virtio-mmio", NULL };
    static const char *const transports[] = { "pci", "ccw", "device" };
    static const XmlRename switches[] = {
        { "ioeventfd", "ioeventfd" },
        { "event_idx", "event_idx" },
        { "iommu", "iommu_platform" },
        { "ats", "ats" },
        { "packed", "packed" },
        { "page_per_vq", "page-per-vq" },
        {},
    };
    Xml *xml = &dom->xml;
    xmlNode *address = xml_child(xml, device, "address");
    int usual = dom->is_s390 ? ADDRESS_CCW : dom->is_mmio ? ADDRESS_MMIO : ADDRESS_PCI;
    int type = xml_choice(xml, address, "type", address_types, usual);
    const char *form = type == ADDRESS_PCI && model && g_str_has_suffix(model, "-transitional")
                           ? strchr(model, '-')
                           : "";
    json_t *opts =
        json_pack("{s:s, s:s}", "driver", xml_printf(xml, "%s-%s%s", base, transports[type], form),
                  "id", domain_device_id(dom, device, id));

    if (type == ADDRESS_PCI) {
        domain_pci_place(dom, device, !strcmp(form, "-transitional"), opts);
    } else if (type == ADDRESS_CCW) {
        set_ccw_address(xml, address, opts);
    }
    xml_copy_switches(xml, xml_child(xml, device, "driver"), switches, opts);
    return opts;
}

static json_t *iothread_name(Xml *xml, xmlNode *node, const char *attribute)
{
    uint64_t id = xml_number(xml, node, attribute, 0, UINT32_MAX);

    return id ? json_sprintf("iothread%" PRIu64, id) : NULL;
}

void domain_copy_iothreads(Domain *dom, xmlNode *driver, json_t *opts)
{
    Xml *xml = &dom->xml;
    xmlNode *threads = xml_child(xml, driver, "iothreads");
    g_autoptr(json_t) mapping = json_array();

    json_object_set_new(opts, "iothread", iothread_name(xml, driver, "iothread"));
    XML_FOREACH (thread, threads, "iothread") {
        json_t *entry = json_pack("{s:o*}", "iothread", iothread_name(xml, thread, "id"));
        g_autoptr(json_t) queues = json_array();

        xml_use(thread);
        XML_FOREACH (queue, thread, "queue") {
            xml_use(queue);
            xml_required(xml, queue, "id");
            json_array_append_new(
                queues, json_integer((json_int_t)xml_number(xml, queue, "id", 0, UINT16_MAX)));
        }
        if (json_array_size(queues)) {
            json_object_set(entry, "vqs", queues);
        }
        json_array_append_new(mapping, entry);
    }
    if (json_array_size(mapping)) {
        json_object_set(opts, "iothread-vq-mapping", mapping);
    }
}

/* libvirt takes an LSI adapter wherever QEMU has one, and RHEL's, for the audit, has none. */
static const char *default_scsi_model(const Domain *dom)
{
    if (g_str_has_prefix(dom->machine, "pseries")) {
        return "ibmvscsi";
    }
    if (dom->is_s390 || dom->is_loongarch) {
        return "virtio-scsi";
    }
    return strstr(dom->machine, "rhel") && !dom->xml.import->will_run ? "virtio-scsi" : "lsilogic";
}

/* @node is NULL for one that libvirt adds. */
static void add_scsi_controller(Domain *dom, xmlNode *node, unsigned index)
{
    static const XmlRename numbers[] = { { "queues", "num_queues" },
                                         { "cmd_per_lun", "cmd_per_lun" },
                                         { "max_sectors", "max_sectors" },
                                         {} };
    Xml *xml = &dom->xml;
    const char *model = xml_text(xml, node, "model") ?: "auto";
    const char *key = xml_printf(xml, "%u", index);
    xmlNode *driver = xml_peek(node, "driver");
    json_t *opts;

    json_object_set_new(dom->scsi_buses, key, json_null());
    if (!strcmp(model, "auto")) {
        model = default_scsi_model(dom);
    }
    if (!g_str_has_prefix(model, "virtio-")) {
        if (node) {
            domain_pci_reserve(dom, node);
            xml_unsupported(xml, node, xml_printf(xml, "the SCSI controller %s", model));
        }
        return;
    }
    xml_use(node);
    dom->has_virtio_scsi = true;
    opts = domain_virtio_opts(dom, node, "virtio-scsi", model, xml_printf(xml, "scsi%u", index));
    xml_copy_numbers(xml, driver, numbers, opts);
    domain_copy_iothreads(dom, driver, opts);
    json_object_set_new(dom->scsi_buses, key, json_sprintf("%s.0", opts_text(opts, "id")));
    domain_add_storage_device(dom, node, opts);
}

const char *domain_scsi_bus(Domain *dom, unsigned index)
{
    const char *key = xml_printf(&dom->xml, "%u", index);

    if (!json_object_get(dom->scsi_buses, key)) {
        add_scsi_controller(dom, NULL, index);
    }
    return opts_text(dom->scsi_buses, key);
}

/* In the order of their indexes. One that has none gets the lowest that is free. */
static void add_scsi_controllers(Domain *dom)
{
    g_autofree xmlNode **nodes = g_new0(xmlNode *, SCSI_CONTROLLERS_MAX);
    Xml *xml = &dom->xml;

    for (int numbered = 1; numbered >= 0; numbered--) {
        XML_FOREACH (node, dom->devices, "controller") {
            unsigned index = 0;

            if (!xml_has(xml, node, "type", "scsi") || !!xml_text(xml, node, "index") != numbered) {
                continue;
            }
            while (!numbered && nodes[index] && index < SCSI_CONTROLLERS_MAX - 1) {
                index++;
            }
            index = xml_number(xml, node, "index", index, SCSI_CONTROLLERS_MAX - 1);
            if (nodes[index]) {
                xml_fail(xml, node, "there is a SCSI controller with the index %u already", index);
            }
            nodes[index] = node;
        }
    }
    for (unsigned index = 0; index < SCSI_CONTROLLERS_MAX; index++) {
        if (nodes[index]) {
            add_scsi_controller(dom, nodes[index], index);
        }
    }
}

/*
 * When it defines a domain, libvirt adds the controllers that SCSI devices of the host lack, with
 * the model of another. Which those are depends on the addresses that it gives out.
 */
static bool may_add_controllers(Domain *dom, xmlNode *hostdev, unsigned devices)
{
    Xml *xml = &dom->xml;
    xmlNode *address = xml_peek(hostdev, "address");

    if (!dom->has_virtio_scsi && strcmp(default_scsi_model(dom), "virtio-scsi") != 0) {
        return false;
    }
    return address ? !json_object_get(dom->scsi_buses, xml_text(xml, address, "controller") ?: "0")
                   : devices > json_object_size(dom->scsi_buses) * DISKS_PER_CONTROLLER;
}

static void doubt_implied_controllers(Domain *dom)
{
    Xml *xml = &dom->xml;
    unsigned devices = dom->scsi_disks;

    XML_FOREACH (node, dom->devices, "hostdev") {
        if (xml_has(xml, node, "type", "scsi") && may_add_controllers(dom, node, ++devices)) {
            import_unknown(xml->import, xml_source(xml, node),
                           "libvirt may add a controller for it; 'virsh dumpxml' would show that");
            return;
        }
    }
}

/* libvirt numbers the NICs that are passed through first, and no device that has a user's alias. */
static unsigned first_hostdev_index(Domain *dom)
{
    unsigned index = 0;

    XML_FOREACH (node, dom->devices, "interface") {
        index += xml_has(&dom->xml, node, "type", "hostdev") && !domain_device_id(dom, node, NULL);
    }
    return index;
}

static void add_hostdevs(Domain *dom)
{
    Xml *xml = &dom->xml;
    unsigned index = first_hostdev_index(dom);

    XML_FOREACH (node, dom->devices, "hostdev") {
        xmlNode *source = xml_peek(node, "source");
        const char *id = domain_device_id(dom, node, NULL) ?: xml_printf(xml, "hostdev%u", index++);
        json_t *opts;

        if (!xml_has(xml, node, "type", "scsi_host") ||
            !xml_has(xml, source, "protocol", "vhost")) {
            continue;
        }
        if (dom->is_s390) {
            xml_unsupported(xml, node, "vhost-scsi on CCW");
            import_unknown_device(xml->import, xml_source(xml, node), id, "vhost-scsi-ccw");
            continue;
        }
        xml_use(node);
        xml_use(source);
        xml_text(xml, node, "mode");
        opts = domain_virtio_opts(dom, node, "vhost-scsi", xml_text(xml, node, "model"), id);
        opts_set_text(opts, "wwpn", xml_required(xml, source, "wwpn"));
        domain_add_storage_device(dom, node, opts);
    }
}

/* Leave slots for the other controllers that come before the first SCSI one, or after it. */
static void reserve_controllers(Domain *dom, bool after_scsi)
{
    Xml *xml = &dom->xml;
    bool seen_scsi = false;

    XML_FOREACH (node, dom->devices, "controller") {
        const char *model = xml_text(xml, node, "model") ?: "";

        seen_scsi |= xml_has(xml, node, "type", "scsi");
        if (seen_scsi == after_scsi &&
            (xml_has(xml, node, "type", "virtio-serial") || g_str_has_suffix(model, "-xhci") ||
             (!dom->is_express && !strcmp(model, "ich9-ehci1")))) {
            domain_pci_reserve(dom, node);
        }
    }
}

/* libvirt adds a virtio-serial controller for the ports that need one. */
static void reserve_implied_controller(Domain *dom)
{
    Xml *xml = &dom->xml;
    bool needed = false;

    XML_FOREACH (node, dom->devices, NULL) {
        if (xml_is(node, "controller") && xml_has(xml, node, "type", "virtio-serial")) {
            return;
        }
        needed |= (xml_is(node, "channel") || xml_is(node, "console")) &&
                  xml_has(xml, xml_peek(node, "target"), "type", "virtio");
    }
    if (needed) {
        domain_pci_reserve(dom, NULL);
    }
}

/* On Arm and RISC-V, one device on virtio-mmio takes those without an address along. */
static bool defaults_to_mmio(Domain *dom)
{
    if (dom->is_x86 || dom->is_s390) {
        return false;
    }
    XML_FOREACH (node, dom->devices, NULL) {
        if (xml_has(&dom->xml, xml_peek(node, "address"), "type", "virtio-mmio")) {
            return true;
        }
    }
    return g_str_has_prefix(dom->machine, "vexpress-");
}

/* libvirt hands out addresses in this order. */
void domain_add_devices(Domain *dom)
{
    static const char *const earlier[] = { "filesystem", "interface" };

    dom->is_mmio = defaults_to_mmio(dom);
    for (size_t i = 0; i < G_N_ELEMENTS(earlier); i++) {
        XML_FOREACH (node, dom->devices, earlier[i]) {
            domain_pci_reserve(dom, node);
        }
    }
    reserve_controllers(dom, false);
    add_scsi_controllers(dom);
    reserve_controllers(dom, true);
    reserve_implied_controller(dom);
    domain_add_disks(dom);
    add_hostdevs(dom);
    doubt_implied_controllers(dom);
    domain_add_console(dom);
}
