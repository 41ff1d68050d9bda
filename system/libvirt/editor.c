/*
 * Sets properties of the disks in a libvirt domain, and its machine type.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/domain-editor.h"
#include "system/input.h"
#include "system/libvirt/offload-internal.h"
#include "system/libvirt/xml-patch.h"

#define USUAL_PREFIX "qemu"
#define NOT_RUNNING "-1"

struct DomainEditor {
    Import import;
    Domain dom;
    const GByteArray *bytes;
    XmlPatch *patch;       /* from the first change on */
    GHashTable *overrides; /* of domain_index_overrides() */
    GHashTable *offloaded; /* the set of the targets of the disks that virtlane serves */
    bool has_network;      /* an <interface> names one of libvirt's */
    const char *prefix;    /* of QEMU's namespace, once that is needed */
    GString *new_devices;  /* the lines of the <qemu:device>s that there is none for yet */
};

static GHashTable *index_offloaded(Xml *xml)
{
    GHashTable *targets = g_hash_table_new(g_str_hash, g_str_equal);
    const xmlNode *saved = offload_find_saved(xml);

    XML_FOREACH (disk, saved, "disk") {
        g_hash_table_add(targets, (char *)(offload_disk_name(xml, disk) ?: ""));
    }
    return targets;
}

/* A snapshot or a status file describes the hardware that the guest's memory relies on. */
static bool check_unwrapped(Xml *xml)
{
    const xmlNode *top = xmlDocGetRootElement(xml->doc);

    if (top != xml->root) {
        xml_fail(xml, top, "it records a state of the guest, and has to stay as it is");
        error_append_hint(&xml->error,
                          "take the definition: virsh dumpxml --inactive --security-info");
    }
    return !xml->error;
}

DomainEditor *domain_editor_new(const char *path, const GByteArray *bytes, const Config *options,
                                Error **errp)
{
    g_autoptr(DomainEditor) editor = g_new0(DomainEditor, 1);
    Xml *xml = &editor->dom.xml;

    editor->import = (Import){ NULL, options, input_name(path) };
    editor->bytes = bytes;
    editor->dom.elements = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    editor->new_devices = g_string_new(NULL);
    import_begin(&editor->import);
    if (xml_open(xml, &editor->import, bytes) && check_unwrapped(xml)) {
        domain_translate(&editor->dom);
    }
    if (xml->error) {
        error_propagate(errp, g_steal_pointer(&xml->error));
        return NULL;
    }
    import_finish(&editor->import);
    editor->overrides = domain_index_overrides(xml);
    editor->offloaded = index_offloaded(xml);
    XML_FOREACH (node, editor->dom.devices, "interface") {
        editor->has_network |= xml_has(xml, node, "type", "network");
    }
    return g_steal_pointer(&editor);
}

void domain_editor_free(DomainEditor *editor)
{
    g_clear_pointer(&editor->patch, xml_patch_free);
    g_clear_pointer(&editor->overrides, g_hash_table_unref);
    g_clear_pointer(&editor->offloaded, g_hash_table_unref);
    g_hash_table_unref(editor->dom.elements);
    g_string_free(editor->new_devices, true);
    xml_close(&editor->dom.xml, NULL);
    config_free(editor->import.config);
    g_free(editor);
}

Config *domain_editor_config(DomainEditor *editor)
{
    return editor->import.config;
}

bool domain_editor_is_live(DomainEditor *editor)
{
    Xml *xml = &editor->dom.xml;

    return strcmp(xml_text(xml, xml->root, "id") ?: NOT_RUNNING, NOT_RUNNING) != 0;
}

bool domain_editor_has(DomainEditor *editor, const char *id)
{
    return g_hash_table_contains(editor->dom.elements, id);
}

bool domain_editor_machine_is_overridden(DomainEditor *editor)
{
    const GPtrArray *entries = editor->import.config->entries[SECTION_MACHINE];
    unsigned types = 0;

    for (unsigned i = 0; i < entries->len; i++) {
        types += !!json_object_get(((ConfigEntry *)entries->pdata[i])->opts, "type");
    }
    return types > 1;
}

bool domain_editor_has_other_backend(DomainEditor *editor, const char *id)
{
    Xml *xml = &editor->dom.xml;
    xmlNode *node = g_hash_table_lookup(editor->dom.elements, id);

    return xml_has(xml, node, "type", "vhostuser") &&
           !g_hash_table_contains(editor->offloaded, offload_disk_name(xml, node));
}

/* A network may be a pool of host devices. Its NIC then takes the first alias of a <hostdev>. */
static bool has_uncertain_alias(DomainEditor *editor, const char *id)
{
    xmlNode *node = g_hash_table_lookup(editor->dom.elements, id);

    return editor->has_network && node && xml_is(node, "hostdev") &&
           !domain_device_id(&editor->dom, node, NULL);
}

const char *domain_editor_obstacle(DomainEditor *editor, const char *id)
{
    json_t *overridden = json_object_get(editor->import.config->facts.overridden, id);

    if (!domain_editor_has(editor, id)) {
        return "<qemu:commandline> makes it; set its queues there";
    }
    if (has_uncertain_alias(editor, id)) {
        return "its alias depends on the host's networks; give it <alias name='ua-NAME'/> first";
    }
    /* A count that an override sets is the user's, and needs no obstacle. */
    return json_object_get(overridden, "num-queues") || json_object_get(overridden, "num_queues")
               ? "<qemu:override> removes any count"
               : NULL;
}

/* ---- Changes. After an error, which domain_editor_finish() reports, they do nothing. ---- */

static bool begin_change(DomainEditor *editor)
{
    if (!editor->patch && !editor->dom.xml.error) {
        editor->patch = xml_patch_new(&editor->dom.xml, editor->bytes);
    }
    return editor->patch;
}

void domain_editor_set_machine(DomainEditor *editor, const char *name)
{
    Xml *xml = &editor->dom.xml;
    xmlNode *type = xml_peek(xml_peek(xml->root, "os"), "type");

    if (!type) {
        xml_fail(xml, NULL, "it has no <os> with a <type> to name the machine type in");
    } else if (begin_change(editor)) {
        xml_patch_set(editor->patch, type, "machine", name);
    }
}

/* libxml2 leaves a prefix in an element's name if nothing declares it. */
static const xmlNode *find_undeclared(const xmlNode *parent, const char *start)
{
    XML_FOREACH (node, parent, NULL) {
        const xmlNode *found =
            g_str_has_prefix((const char *)node->name, start) ? node : find_undeclared(node, start);

        if (found) {
            return found;
        }
    }
    return NULL;
}

/* libvirt ignores elements whose prefix is not declared, and none of them may come to life. */
static void declare_prefix(DomainEditor *editor)
{
    Xml *xml = &editor->dom.xml;
    const char *attribute = xml_printf(xml, "xmlns:%s", editor->prefix);
    const xmlNode *ignored = find_undeclared(xml->root, xml_printf(xml, "%s:", editor->prefix));

    if (ignored && !xml->error) {
        xml_fail(xml, ignored,
                 "libvirt ignores it, but would not with the %s that the new settings need",
                 attribute);
        error_append_hint(&xml->error, "remove it, or add %s='" QEMU_NAMESPACE "' to <domain>",
                          attribute);
    }
    xml_patch_set(editor->patch, xml->root, attribute, QEMU_NAMESPACE);
}

/* The prefix that the root has for QEMU's namespace, or else one that it is given now. */
static const char *qemu_prefix(DomainEditor *editor)
{
    Xml *xml = &editor->dom.xml;
    const xmlNs *ns;

    if (editor->prefix) {
        return editor->prefix;
    }
    ns = xmlSearchNsByHref(xml->doc, xml->root, (const xmlChar *)QEMU_NAMESPACE);
    if (ns && ns->prefix && g_str_is_ascii((const char *)ns->prefix)) {
        return editor->prefix = (const char *)ns->prefix;
    }
    editor->prefix = USUAL_PREFIX;
    for (unsigned n = 2; xmlSearchNs(xml->doc, xml->root, (const xmlChar *)editor->prefix); n++) {
        editor->prefix = xml_printf(xml, USUAL_PREFIX "%u", n);
    }
    declare_prefix(editor);
    return editor->prefix;
}

/* The @lines inside an element of QEMU's namespace. */
static const char *wrap(DomainEditor *editor, const char *name, const char *attributes,
                        const char *lines)
{
    const char *prefix = qemu_prefix(editor);
    g_autoptr(GString) inner = g_string_new(NULL);

    for (const char *c = lines; *c; c++) {
        if (c == lines || c[-1] == '\n') {
            g_string_append_c(inner, '\t');
        }
        g_string_append_c(inner, *c);
    }
    return xml_printf(&editor->dom.xml, "<%s:%s%s>\n%s</%s:%s>\n", prefix, name, attributes,
                      inner->str, prefix, name);
}

static const char *property_line(DomainEditor *editor, const char *name, unsigned value)
{
    return value ? xml_printf(&editor->dom.xml,
                              "<%s:property name='%s' type='unsigned' value='%u'/>\n",
                              qemu_prefix(editor), name, value)
                 : "";
}

/* The last of a device's properties with one name wins. */
static void add_override(DomainEditor *editor, const char *id, const char *properties)
{
    const GPtrArray *known = g_hash_table_lookup(editor->overrides, id);
    const xmlNode *device = known ? known->pdata[known->len - 1] : NULL;
    const xmlNode *frontend = device ? xml_next_qemu(device->children, "frontend") : NULL;
    g_autofree char *alias = g_markup_printf_escaped(" alias='%s'", id);

    if (frontend) {
        xml_patch_append(editor->patch, frontend, properties);
    } else if (device) {
        xml_patch_append(editor->patch, device, wrap(editor, "frontend", "", properties));
    } else {
        g_string_append(editor->new_devices,
                        wrap(editor, "device", alias, wrap(editor, "frontend", "", properties)));
    }
}

/* @node is NULL for a SCSI controller that libvirt would add. */
static void set_driver_queues(DomainEditor *editor, const char *id, const xmlNode *node,
                              unsigned queues)
{
    Xml *xml = &editor->dom.xml;
    const xmlNode *driver = xml_peek(node, "driver");

    if (driver) {
        xml_patch_set(editor->patch, driver, "queues", xml_printf(xml, "%u", queues));
    } else if (node) {
        xml_patch_append(editor->patch, node, xml_printf(xml, "<driver queues='%u'/>\n", queues));
    } else {
        xml_patch_append(editor->patch, editor->dom.devices,
                         xml_printf(xml,
                                    "<controller type='scsi' index='%s' model='virtio-scsi'>\n"
                                    "\t<driver queues='%u'/>\n"
                                    "</controller>\n",
                                    id + strlen("scsi"), queues));
    }
}

/* libvirt has no attribute for vectors, nor for the queues of a vhost-scsi <hostdev>. */
void domain_editor_set_queues(DomainEditor *editor, const char *id, const char *count_property,
                              unsigned queues, unsigned vectors)
{
    const xmlNode *node = g_hash_table_lookup(editor->dom.elements, id);
    bool has_attribute = !node || !xml_is(node, "hostdev");
    const char *properties;

    if (!begin_change(editor)) {
        return;
    }
    if (queues && has_attribute) {
        set_driver_queues(editor, id, node, queues);
    }
    properties = xml_printf(&editor->dom.xml, "%s%s",
                            property_line(editor, count_property, has_attribute ? 0 : queues),
                            property_line(editor, "vectors", vectors));
    if (*properties) {
        add_override(editor, id, properties);
    }
}

GByteArray *domain_editor_finish(DomainEditor *editor, Error **errp)
{
    Xml *xml = &editor->dom.xml;
    const xmlNode *override = xml_next_qemu(xml->root->children, "override");
    const char *devices = editor->new_devices->str;

    if (xml->error) {
        error_propagate(errp, g_steal_pointer(&xml->error));
        return NULL;
    }
    if (*devices) {
        xml_patch_append(editor->patch, override ?: xml->root,
                         override ? devices : wrap(editor, "override", "", devices));
    }
    return editor->patch ? xml_patch_apply(editor->patch)
                         : g_byte_array_ref((GByteArray *)editor->bytes);
}
