/*
 * Judges a domain as a whole, and makes the two changes that it needs.
 *
 * The machine type stays, so libvirt chooses the same addresses and the same firmware as before.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/libvirt/adopt-internal.h"
#include "system/libvirt/offload-internal.h"

static void check_document(Xml *xml)
{
    xml_check_definition(xml);
    xml_required(xml, xml->root, "type");
    if (!xml_child(xml, xml_child(xml, xml->root, "os"), "type")) {
        xml_fail(xml, NULL, "the domain needs an <os> with a <type>");
    } else if (!xml->error && offload_find_saved(xml)) {
        xml_fail(xml, offload_find_saved(xml), "the domain's disks are offloaded");
        error_append_hint(&xml->error, "take that back first: virtlane offload --undo DOMAIN.xml | "
                                       "virtlane adopt -");
    }
}

/* The rest is judged on a type that is near, if virtlane lacks the domain's. */
static void choose_type(Adopt *adopt, xmlNode *node)
{
    const char *name = adopt_value(adopt, node, "machine") ?: "pc";

    adopt->type = machine_type_find(name, NULL);
    if (!adopt->type || strcmp(adopt->type->board, adopt->type->family->board) != 0 ||
        !machine_type_is_x86(adopt->type)) {
        const MachineType *guess = machine_type_guess(name);

        adopt->type = machine_type_is_x86(guess) ? guess : machine_type_find("q35", NULL);
        adopt_obstacle(adopt, node, "libvirt cannot run the type '%.*s' on virtlane; '%s' is near",
                       QUOTED_NAME_MAX, name, adopt->type->name);
    }
    adopt->dom.is_express = adopt->type->family == &machine_families[FAMILY_Q35];
}

static void survey(Adopt *adopt, const char *emulator)
{
    Xml *xml = &adopt->dom.xml;
    xmlNode *os = xml_peek(xml->root, "os");
    const char *present = xml_text(xml, xml_child(xml, adopt->dom.devices, "emulator"), NULL) ?: "";

    choose_type(adopt, xml_peek(os, "type"));
    adopt->is_ours = !strcmp(present, emulator) || g_str_has_suffix(present, "/virtlane");
    adopt->is_uefi =
        adopt_holds(adopt, os, "firmware=efi") || adopt_holds(adopt, os, "loader/type=pflash");
    adopt->boots_directly = adopt_holds(adopt, os, "kernel/.=* firmware= loader/.=");
    XML_FOREACH (controller, adopt->dom.devices, "controller") {
        adopt->has_scsi |= xml_has(xml, controller, "type", "scsi");
    }
    if (adopt_value(adopt, xml->root, "id")) {
        adopt_note(adopt, xml->root,
                   "this is a running domain's XML, which lacks changes that "
                   "wait for its next start; use 'virsh dumpxml --inactive'");
    }
}

/* The rules look for a disk's bus, which the name of its target may imply. */
static void judge(Adopt *adopt)
{
    g_autoptr(GPtrArray) implied = g_ptr_array_new();

    XML_FOREACH (disk, adopt->dom.devices, "disk") {
        const char *bus = domain_disk_bus(&adopt->dom, disk);
        xmlNode *target = xml_peek(disk, "target");

        if (target && !xml_text(&adopt->dom.xml, target, "bus")) {
            xml_set(target, "bus", bus);
            g_ptr_array_add(implied, target);
        }
    }
    adopt_judge(adopt, adopt->dom.xml.root, adopt_domain_rules);
    for (unsigned i = 0; i < implied->len; i++) {
        xmlUnsetProp(implied->pdata[i], (const xmlChar *)"bus");
    }
}

/* This and the next return whether there was something to change. */
static bool rename_type(Adopt *adopt)
{
    xmlNode *node = xml_peek(xml_peek(adopt->dom.xml.root, "os"), "type");
    const char *name = adopt_value(adopt, node, "machine");

    if (!name || !strcmp(name, adopt->type->name) || !strcmp(name, adopt->type->family->alias)) {
        return false;
    }
    adopt_note(adopt, node, "%s becomes %s, which is virtlane's name for it", name,
               adopt->type->name);
    xml_set(node, "machine", adopt->type->name);
    return true;
}

static bool set_emulator(Adopt *adopt, const char *path)
{
    Xml *xml = &adopt->dom.xml;
    xmlNode *devices =
        adopt->dom.devices ?: xml_append(xml->root, xml_element(xml, "devices", NULL));
    xmlNode *node;

    if (xml_has(xml, xml_peek(devices, "emulator"), NULL, path)) {
        return false;
    }
    node = xml_put(devices, xml_element(xml, "emulator", NULL));
    xmlAddChild(node, xmlNewDocText(xml->doc, (const xmlChar *)path));
    return true;
}

static void rewrite(Adopt *adopt, const char *emulator, const GByteArray *bytes)
{
    Xml *xml = &adopt->dom.xml;
    AdoptResult *result = adopt->result;
    bool renamed;

    check_document(xml);
    adopt->dom.devices = xml_child(xml, xml->root, "devices");
    if (xml->error) {
        return;
    }
    survey(adopt, emulator);
    judge(adopt);
    if (xml->error || result->obstacles->len) {
        return;
    }
    renamed = rename_type(adopt);
    if (set_emulator(adopt, emulator) || renamed) {
        result->name = g_strdup(adopt_value(adopt, xml->root, "name/."));
        result->domain = xml_to_text(xml);
    } else {
        result->domain = g_string_new_len((const char *)bytes->data, bytes->len);
    }
}

bool adopt_domain(const char *path, const char *emulator, AdoptResult *result, Error **errp)
{
    g_autoptr(GByteArray) bytes = input_read(path, errp);
    g_autoptr(GHashTable) tried = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    const Import import = { .file = input_name(path), .will_run = true }; /* so blanks stay */
    Adopt adopt = { .result = result, .tried = tried };

    *result = (AdoptResult){ .obstacles = g_ptr_array_new_with_free_func(g_free),
                             .notes = g_ptr_array_new_with_free_func(g_free) };
    if (!bytes) {
        return false;
    }
    if (xml_open(&adopt.dom.xml, &import, bytes)) {
        rewrite(&adopt, emulator, bytes);
    }
    return xml_close(&adopt.dom.xml, errp);
}

void adopt_result_clear(AdoptResult *result)
{
    if (result->domain) {
        g_string_free(result->domain, true);
    }
    g_clear_pointer(&result->obstacles, g_ptr_array_unref);
    g_clear_pointer(&result->notes, g_ptr_array_unref);
    g_free(result->name);
}
