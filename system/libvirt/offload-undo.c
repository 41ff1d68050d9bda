/*
 * Puts back the <disk>s that an earlier run has replaced: for good, or to move them once more.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2.h"
#include "block/record.h"
#include "system/libvirt/offload-internal.h"
#include "util/file.h"
#include "util/main-loop.h"

/* In the metadata: a disk that stayed, and its attribute "snapshot" if it had one. */
#define BARRED "barredSnapshot"

/* ---- Images ---- */

const char *offload_current_image(Xml *xml, xmlNode *disk, const char **format)
{
    xmlNode *source = xml_peek(disk, "source");
    const char *named = xml_text(xml, source, "file") ?: xml_text(xml, source, "dev");
    g_autofree char *path = g_strdup(named), *found = NULL;
    g_autoptr(Error) err = NULL;
    WITH_BQL();

    *format = NULL;
    if (named && !record_resolve(&path, &found, &err)) {
        xml_fail(xml, NULL, "%s: %s", offload_disk_name(xml, disk), err->message);
    } else if (found && !g_utf8_validate(path, -1, NULL)) {
        xml_fail(xml, NULL, "%s has moved to a path that is not UTF-8",
                 offload_disk_name(xml, disk));
    } else if (found) {
        *format = xml_printf(xml, "%s", found);
        return xml_printf(xml, "%s", path);
    }
    return named;
}

static xmlNode *driver_of(Xml *xml, xmlNode *disk)
{
    return xml_peek(disk, "driver")
               ?: xml_append(disk, xml_element(xml, "driver", "name", "qemu", NULL));
}

/* @format may be NULL. */
static void name_image(Xml *xml, xmlNode *disk, const char *path, const char *format)
{
    bool is_file = !g_str_has_prefix(path, "/dev/") || g_file_test(path, G_FILE_TEST_IS_REGULAR);
    xmlNode *encryption = xml_peek(xml_peek(disk, "source"), "encryption");
    xmlNode *kept = encryption ? xml_copy(encryption) : NULL;

    xml_set(disk, "type", is_file ? "file" : "block");
    xml_put(disk, xml_element(xml, "source", is_file ? "file" : "dev", path, NULL));
    if (kept) {
        xml_append(xml_peek(disk, "source"), kept);
    }
    format = g_strcmp0(format, "luks") ? format : "raw";
    if (format) {
        xml_set(driver_of(xml, disk), "type", format);
    }
    xml_remove(xml_peek(disk, "backingStore")); /* it is read from the image */
    xml_remove(xml_peek(disk, "auth"));
}

/* libvirt would find an encrypted backing file by itself, but not its secret. */
static void follow_encryption(Xml *xml, xmlNode *disk, const char *path, const char *format)
{
    g_auto(GStrv) chain = NULL;

    if (!domain_disk_encryption(disk) || g_str_equal(format, "luks")) {
        return;
    }
    if (g_str_equal(format, "raw")) {
        xml_remove(domain_disk_encryption(disk));
    } else if (*(chain = qcow2_read_chain(path))) {
        xml_fail(xml, NULL, "%s is encrypted, and has the overlay '%s'; run 'virtlane disk commit'",
                 offload_disk_name(xml, disk), path);
    }
}

static const char *given_image(const OffloadRequest *request, const char *name)
{
    for (char *const *image = request->images; image && *image; image++) {
        if (g_str_has_prefix(*image, name) && (*image)[strlen(name)] == '=') {
            return *image + strlen(name) + 1;
        }
    }
    return NULL;
}

static bool is_same_image(const char *one, const char *other)
{
    AUTO_CLOSE int handle = open(one, O_PATH | O_CLOEXEC);
    struct stat st;

    return other && (g_str_equal(one, other) || (!stat(other, &st) && file_is_same(handle, &st)));
}

/* QEMU follows no disk to another image. A server does, if it has the old one or its own record. */
static void choose_image(Offload *offload, xmlNode *disk, const char *name, bool is_copy)
{
    Xml *xml = &offload->dom.xml;
    const char *given = given_image(offload->request, name), *format = NULL;
    const char *named = xml_text(xml, xml_peek(disk, "source"), "file");
    bool is_gone = named && !g_file_test(named, G_FILE_TEST_EXISTS);
    const char *current = given || offload->request->undo || is_gone
                              ? offload_current_image(xml, disk, &format)
                              : NULL;

    if (given && is_copy && (is_same_image(given, current) || is_same_image(given, named))) {
        xml_fail(xml, NULL, "--image: '%s' is the other domain's image, and no copy of it", given);
    } else if (given) {
        name_image(xml, disk, given, block_format_by_name(given) ?: format);
    } else if (is_copy && !xml_peek(disk, "readonly") && !xml_peek(disk, "shareable") &&
               !xml->error) {
        offload_explain_copy(xml, offload->saved, &xml->error);
        error_prepend(&xml->error, "%s: ", name);
    } else if (format) {
        offload_note(offload, "%s is now in '%s', which the domain will name", name, current);
        follow_encryption(xml, disk, current, format);
        name_image(xml, disk, current, format);
    }
}

/* ---- Snapshots ---- */

void offload_bar_snapshots(Offload *offload)
{
    Xml *xml = &offload->dom.xml;

    XML_FOREACH (disk, offload->dom.devices, "disk") {
        const char *name = offload_disk_name(xml, disk), *before = xml_text(xml, disk, "snapshot");

        if (name && !xml_has(xml, disk, "type", "vhostuser") && !xml_peek(disk, "readonly") &&
            !xml_has(xml, disk, "device", "cdrom") && g_strcmp0(before, "no") != 0) {
            xml_append(offload->saved,
                       xml_element(xml, BARRED, "dev", name, before ? "was" : NULL, before, NULL));
            xml_set(disk, "snapshot", "no");
            offload_note(offload,
                         "%s gets snapshot='no': libvirt would take a snapshot of it, and "
                         "leave the offloaded disks out in silence",
                         name);
        }
    }
}

static void allow_snapshots(Offload *offload, GHashTable *disks)
{
    Xml *xml = &offload->dom.xml;

    for (xmlNode *mark; (mark = xml_peek(offload->saved, BARRED)); xml_remove(mark)) {
        xmlNode *disk = g_hash_table_lookup(disks, xml_required(xml, mark, "dev"));
        const char *before = xml_text(xml, mark, "was");

        if (xml_has(xml, disk, "snapshot", "no") && before) {
            xml_set(disk, "snapshot", before);
        } else if (xml_has(xml, disk, "snapshot", "no")) {
            xmlUnsetProp(disk, (const xmlChar *)"snapshot");
        }
    }
}

/* ---- The disks ---- */

/* libvirt has given the disk an address since, or the user queues or another place to boot in. */
static xmlNode *restore_disk(Xml *xml, xmlNode *place, xmlNode *frontend, const xmlNode *original)
{
    xmlNode *disk = xml_replace(place, xml_copy(original));
    const char *queues = xml_text(xml, xml_peek(frontend, "driver"), "queues");

    if (queues) {
        xml_set(driver_of(xml, disk), "queues", queues);
    }
    for (const char *const *name = offload_guest_elements; *name; name++) {
        if (xml_peek(frontend, *name)) {
            xml_put(disk, xml_copy(xml_peek(frontend, *name)));
        } else {
            xml_remove(xml_peek(disk, *name));
        }
    }
    return disk;
}

static void check_images_used(Offload *offload)
{
    for (char *const *image = offload->request->images; image && *image; image++) {
        g_autofree char *name = g_strndup(*image, strcspn(*image, "="));

        if (!g_hash_table_contains(offload->frontends, name)) {
            xml_fail(&offload->dom.xml, NULL, "--image: it has no offloaded disk '%s'", name);
        }
    }
}

void offload_restore_disks(Offload *offload, bool is_copy)
{
    Xml *xml = &offload->dom.xml;
    g_autoptr(GHashTable) disks = offload_index_disks(&offload->dom);

    allow_snapshots(offload, disks);
    for (xmlNode *original; (original = xml_peek(offload->saved, "disk")); xml_remove(original)) {
        const char *name = xml_required(xml, xml_peek(original, "target"), "dev");
        xmlNode *current = g_hash_table_lookup(disks, name), *frontend;

        g_hash_table_remove(disks, name);
        if (!xml_has(xml, current, "type", "vhostuser")) {
            offload_note(offload, "%s has been removed or replaced since, and stays so", name);
            continue;
        }
        frontend = xml_copy(current);
        g_hash_table_insert(offload->frontends, g_strdup(name), frontend);
        choose_image(offload, restore_disk(xml, current, frontend, original), name, is_copy);
    }
    check_images_used(offload);
}
