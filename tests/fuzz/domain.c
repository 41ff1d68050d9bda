/*
 * Fuzzes libvirt's XML: explaining a domain, translating it to run, retuning and offloading it.
 *
 * Nothing that a domain names is opened, but for reading a -readconfig. Most mutations change the
 * tree rather than the bytes, so that they get past the XML parser.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/libvirt/xml-edit.h"
#include "system/offload.h"
#include "system/setup.h"
#include "tests/fuzz/guest-file.h"
#include "tools/retune/retune.h"

#define VALUE_MAX 128

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t max_size, unsigned seed);

/* Call xml_close() after a failure too. */
static bool open_bytes(Xml *xml, const void *data, size_t size)
{
    static const Import import = { .file = "input", .will_run = true }; /* so the tree can change */

    return xml_open(xml, &import, &(GByteArray){ (uint8_t *)data, size });
}

static void translate_to_run(const ConfigEntry *input, const Config *options)
{
    Error *err = NULL;
    g_autoptr(Config) config = input_load(input, options, true, &err);
    g_autoptr(Setup) setup = config ? setup_new(config, NULL, false, &err) : NULL;
    bool ok = setup && setup_realize_devices(setup, &err);

    check_outcome(ok, err);
}

/* What it prints can be retuned, and a second run changes nothing. */
static void retune(const Audit *audit, const void *data, size_t size)
{
    g_autoptr(GByteArray) bytes = g_byte_array_append(g_byte_array_new(), data, size);
    g_autoptr(json_t) first = NULL, second = NULL;
    Error *err = NULL;
    g_autoptr(GByteArray) once = size ? retune_domain(audit, "input", bytes, &first, &err) : NULL;
    g_autoptr(GByteArray) twice = once ? retune_domain(audit, "input", once, &second, NULL) : NULL;

    check_outcome(once || !size, err);
    g_assert(twice == once);
}

/* Whatever it prints is a domain again. Returns whether the domain has changed. */
static bool offload(const void *data, size_t size, bool undo, OffloadResult *result)
{
    OffloadRequest request = { guest_file(data, size), .ceph_key = "/key", .undo = undo };
    Error *err = NULL;
    bool ok = offload_domain(&request, result, &err);
    Xml xml;

    check_outcome(ok, err);
    if (ok) {
        open_bytes(&xml, result->domain->str, result->domain->len);
        g_assert(xml_close(&xml, NULL));
    }
    return ok && result->name;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(json_t) file = opts_with_text("domain", guest_file(data, size));
    g_autoptr(Config) no_options = config_new();
    g_auto(OffloadResult) moved = { 0 }, undone = { 0 };

    guest_explain(&(ConfigEntry){ file }, no_options);
    translate_to_run(&(ConfigEntry){ file }, no_options);
    retune(&(Audit){ no_options, .move_to = size % 2 ? "latest" : NULL, .assume_qemu = true }, data,
           size);
    if (offload(data, size, false, &moved)) {
        g_assert(json_array_size(moved.exports) == moved.sockets->len);
        /* Metadata that were there before may be damaged, which only the way back notices. */
        g_assert(offload(moved.domain->str, moved.domain->len, true, &undone) ||
                 memmem(data, size, "urn:virtlane", strlen("urn:virtlane")));
    } else {
        offload(data, size, true, &undone);
    }
    return 0;
}

static void collect(GPtrArray *list, xmlNode *node, const xmlChar *name)
{
    if (!name || xmlStrEqual(node->name, name)) {
        g_ptr_array_add(list, node);
    }
    XML_FOREACH (child, node, NULL) {
        collect(list, child, name);
    }
}

/* Any element that has @name (NULL: any name), or else the root. */
static xmlNode *pick(Xml *xml, const xmlChar *name, GRand *rand)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new();

    collect(list, xml->root, name);
    return list->len ? list->pdata[g_rand_int(rand) % list->len] : xml->root;
}

static xmlAttr *pick_attribute(xmlNode *node, GRand *rand)
{
    xmlAttr *chosen = NULL;
    unsigned seen = 0;

    for (xmlAttr *attr = node->properties; attr; attr = attr->next) {
        chosen = g_rand_int(rand) % ++seen ? chosen : attr;
    }
    return chosen;
}

/* Of an attribute, or of an element that has no others in it. */
static void mutate_value(Xml *xml, xmlNode *node, GRand *rand)
{
    char value[VALUE_MAX + 1] = "";

    if (g_rand_boolean(rand)) {
        g_strlcpy(value, xml_content(xml, node), sizeof(value));
    }
    value[LLVMFuzzerMutate((uint8_t *)value, strlen(value), VALUE_MAX)] = '\0';
    xmlNodeSetContent(node, NULL);
    xmlAddChild(node, xmlNewDocText(xml->doc, (xmlChar *)value));
}

/* Give @to an attribute or a child that an element of the same name has in @from. */
static void graft(Xml *to, Xml *from, GRand *rand)
{
    xmlNode *part = pick(from, NULL, rand), *parent, *copy, *old;
    xmlAttr *attr = pick_attribute(part, rand);

    if (attr && g_rand_boolean(rand)) {
        xml_set(pick(to, part->name, rand), (char *)attr->name, xml_content(from, (xmlNode *)attr));
    } else if (part != from->root) {
        parent = pick(to, part->parent->name, rand);
        old = xml_peek(parent, (char *)part->name);
        copy = xmlDocCopyNode(part, to->doc, true);
        if (old && g_rand_boolean(rand)) {
            xml_replace(old, copy);
        } else {
            xmlAddChild(parent, copy);
        }
    }
}

static void mutate_tree(Xml *xml, GRand *rand)
{
    xmlNode *node = pick(xml, NULL, rand);
    xmlAttr *attr = pick_attribute(node, rand);
    unsigned choice = g_rand_int(rand) % 8;

    if (choice == 0 && node != xml->root) {
        xml_remove(node);
    } else if (choice == 1 && attr) {
        xmlRemoveProp(attr);
    } else if (choice > 3 && (attr || !xml_peek(node, NULL))) {
        mutate_value(xml, attr ? (xmlNode *)attr : node, rand);
    } else {
        graft(xml, xml, rand);
    }
}

/* 0 if it does not fit. */
static size_t save(Xml *xml, uint8_t *out, size_t max_size)
{
    g_autoptr(GString) text = xml_to_text(xml);

    if (text->len > max_size) {
        return 0;
    }
    memcpy(out, text->str, text->len);
    return text->len;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    size_t saved = 0;
    Xml xml;

    if (open_bytes(&xml, data, size) && g_rand_int(rand) % 16) {
        mutate_tree(&xml, rand);
        saved = save(&xml, data, max_size);
    }
    xml_close(&xml, NULL);
    return saved ?: LLVMFuzzerMutate(data, size, max_size);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t max_size, unsigned seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    Xml to, from;
    bool first = open_bytes(&to, data, size), second = open_bytes(&from, other, other_size);
    size_t saved = 0;

    if (first && second) {
        graft(&to, &from, rand);
        saved = save(&to, out, max_size);
    }
    xml_close(&to, NULL);
    xml_close(&from, NULL);
    return saved;
}
