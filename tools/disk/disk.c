/*
 * Finds the disks of a server, and their files.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/disk.h"

/* ---- Nodes ---- */

json_t *disk_child(const Disk *disk, json_t *node, const char *role)
{
    json_t *child = json_find(json_object_get(node, "children"), "child", role);

    return json_find(disk->nodes, "node-name", node_name(child));
}

uint64_t node_size(json_t *node)
{
    return json_integer_value(json_object_get(json_object_get(node, "image"), "virtual-size"));
}

const char *node_format(json_t *node)
{
    if (!g_strcmp0(opts_text(node, "drv"), "qcow2")) {
        return "qcow2";
    }
    return json_object_get(node, "encryption") ? "luks" : "raw";
}

json_t *disk_encryption(const Disk *disk)
{
    json_t *node = disk->image;

    for (size_t left = json_array_size(disk->nodes); node && left; left--) {
        json_t *encryption = json_object_get(node, "encryption");

        if (encryption_secret(encryption)) {
            return encryption;
        }
        node = disk_child(disk, node, "backing") ?: disk_child(disk, node, "file");
    }
    return NULL;
}

static json_t *host_file(json_t *node)
{
    return json_object_get(json_object_get(node, "image"), "host-file");
}

static bool has_number(json_t *node, const char *key, uint64_t number)
{
    json_t *value = json_object_get(host_file(node), key);

    return value && (uint64_t)json_integer_value(value) == number;
}

static bool leads_to(const char *path, json_t *node, struct stat *st)
{
    return path && !stat(path, st) && has_number(node, "device", st->st_dev) &&
           has_number(node, "inode", st->st_ino);
}

char *node_path(json_t *node, struct stat *st)
{
    const char *given = opts_text(node, "file"), *uri = opts_text(host_file(node), "uri");
    g_autofree char *real = uri ? g_filename_from_uri(uri, NULL, NULL) : NULL;

    /* The link that named a device is more stable than the kernel's name for it. */
    if (leads_to(given, node, st) && (!real || (S_ISBLK(st->st_mode) && *given == '/'))) {
        return g_strdup(given);
    }
    return leads_to(real, node, st) ? g_steal_pointer(&real) : NULL;
}

char *node_label(json_t *node)
{
    return node_path(node, &(struct stat){ 0 }) ?: g_strdup(opts_text(node, "file"));
}

bool node_is_beside(json_t *node, int fd)
{
    struct stat st;

    return !fstat(fd, &st) && has_number(node, "device", st.st_dev);
}

/* ---- Disks ---- */

void disk_free(Disk *disk)
{
    g_free(disk->id);
    json_decref(disk->entry);
    json_decref(disk->nodes);
    g_free(disk);
}

static const char *entry_id(json_t *entry)
{
    const char *drive = opts_text(entry, "device");

    return drive && *drive ? drive : opts_text(entry, "qdev") ?: "";
}

/* query-block has no type of device. The two chips take no id, and always have these names. */
static bool is_flash(json_t *entry)
{
    return g_strv_contains((const char *const[]){ "pflash0", "pflash1", NULL },
                           opts_text(entry, "qdev") ?: "");
}

/* UEFI's variables are backed up with the disks, but are never "the disk". */
static json_t *only_disk(json_t *entries)
{
    json_t *entry, *only = NULL;
    size_t i, count = 0;

    json_array_foreach (entries, i, entry) {
        if (!is_flash(entry)) {
            only = entry;
            count++;
        }
    }
    return count == 1 ? only : NULL;
}

static json_t *choose(json_t *entries, const char *id, Error **errp)
{
    json_t *entry = !id   ? only_disk(entries)
                    : *id ? json_find(entries, "device", id) ?: json_find(entries, "qdev", id)
                          : NULL;
    g_autoptr(GString) names = g_string_new(NULL);
    size_t i;

    if (entry) {
        return entry;
    }
    json_array_foreach (entries, i, entry) {
        g_string_append_printf(names, " %s", entry_id(entry));
    }
    if (id) {
        error_set(errp, 0, "the server has no disk '%s'", id);
    } else {
        error_set(errp, 0, "the server has %zu disks", json_array_size(entries));
    }
    if (names->len) {
        error_append_hint(errp, "give --disk, with one of:%s", names->str);
    }
    return NULL;
}

static bool describe(Disk *disk, json_t *entry, json_t *nodes, Error **errp)
{
    static const char *const filters[] = { "throttle", "copy-before-write", "mirror_top", NULL };

    json_decref(disk->entry);
    json_decref(disk->nodes);
    disk->entry = json_incref(entry);
    disk->nodes = json_incref(nodes);
    disk->image = json_find(nodes, "node-name", node_name(json_object_get(entry, "inserted")));
    for (size_t left = json_array_size(nodes);
         left && g_strv_contains(filters, opts_text(disk->image, "drv") ?: ""); left--) {
        disk->image = disk_child(disk, disk->image, "file");
    }
    return opts_text(disk->image, "file") ||
           error_setg(errp, "the server does not describe the disk '%s' as virtlane does",
                      disk->id);
}

static Disk *disk_new(json_t *entry, json_t *nodes, Error **errp)
{
    g_autoptr(Disk) disk = g_new0(Disk, 1);

    disk->id = g_strdup(entry_id(entry));
    return entry && describe(disk, entry, nodes, errp) ? g_steal_pointer(&disk) : NULL;
}

/* A CD-ROM drive is no disk, and may be empty. Neither is the firmware's code. */
static json_t *query_disks(Session *s, Error **errp)
{
    json_t *entries = qmp_client_call(s->client, "query-block", NULL, errp);

    for (size_t i = json_array_size(entries); i-- > 0;) {
        json_t *entry = json_array_get(entries, i);

        if (json_object_get(entry, "id")) { /* users know a disk by that, and not by its path */
            json_object_set(entry, "qdev", json_object_get(entry, "id"));
        }
        if (json_is_true(json_object_get(entry, "removable")) ||
            (is_flash(entry) &&
             json_is_true(json_object_get(json_object_get(entry, "inserted"), "ro")))) {
            json_array_remove(entries, i);
        }
    }
    return entries;
}

static bool query(Session *s, json_t **entries, json_t **nodes, Error **errp)
{
    return (*entries = query_disks(s, errp)) &&
           (*nodes = qmp_client_call(s->client, "query-named-block-nodes",
                                     json_pack("{sb}", "flat", true), errp));
}

Disk *disk_find(Session *s, const char *id, Error **errp)
{
    g_autoptr(json_t) entries = NULL, nodes = NULL;

    return query(s, &entries, &nodes, errp) ? disk_new(choose(entries, id, errp), nodes, errp)
                                            : NULL;
}

static gboolean share_image(const void *one, const void *other)
{
    return ((const Disk *)one)->image == ((const Disk *)other)->image;
}

static bool check_all_served(Session *s, Error **errp)
{
    g_autoptr(json_t) exports = qmp_client_call(s->client, "query-block-exports", NULL, NULL);
    json_t *export;
    size_t i;

    json_array_foreach (exports, i, export) {
        if (opts_text(export, "error")) {
            error_setg(errp, "the disk '%s' is not served: %s", opts_text(export, "id"),
                       opts_text(export, "error"));
            error_append_hint(errp, "mend that, or name the other disks with --disk");
            return false;
        }
    }
    return true;
}

GPtrArray *disk_find_all(Session *s, char **ids, Error **errp)
{
    g_autoptr(GPtrArray) disks = g_ptr_array_new_with_free_func((GDestroyNotify)disk_free);
    g_autoptr(json_t) entries = NULL, nodes = NULL;

    if ((!ids && !check_all_served(s, errp)) || !query(s, &entries, &nodes, errp)) {
        return NULL;
    }
    for (size_t i = 0; i < (ids ? g_strv_length(ids) : json_array_size(entries)); i++) {
        g_autoptr(Disk) disk =
            disk_new(ids ? choose(entries, ids[i], errp) : json_array_get(entries, i), nodes, errp);

        if (!disk) {
            return NULL;
        }
        if (!g_ptr_array_find_with_equal_func(disks, disk, share_image, NULL)) {
            g_ptr_array_add(disks, g_steal_pointer(&disk));
        }
    }
    return disks->len || error_setg(errp, "the server has no disk") ? g_steal_pointer(&disks)
                                                                    : NULL;
}

bool disk_refresh(Session *s, Disk *disk, Error **errp)
{
    g_autoptr(json_t) entries = NULL, nodes = NULL;
    json_t *entry = query(s, &entries, &nodes, errp) ? choose(entries, disk->id, errp) : NULL;

    return entry && describe(disk, entry, nodes, errp);
}

bool disk_hold(Session *s, Disk *disk, Error **errp)
{
    if (!session_lease(s, "disks", disk->id, errp)) {
        error_prepend(errp, "the server cannot take the image of '%s': ", disk->id);
        return false;
    }
    return disk_refresh(s, disk, errp);
}

/* Its entry of query-block-exports as a new reference, or NULL. */
static json_t *find_export(Session *s, const Disk *disk)
{
    g_autoptr(json_t) exports = qmp_client_call(s->client, "query-block-exports", NULL, NULL);
    const char *user = opts_text(disk->entry, "qdev") ?: "";
    g_autofree char *stem = g_strdup(user);

    /* A SCSI export calls its disks ID.TARGET.LUN. */
    for (int parts = 2; parts-- && strrchr(stem, '.');) {
        *strrchr(stem, '.') = '\0';
    }
    return json_incref(json_find(exports, "id", user) ?: json_find(exports, "id", stem));
}

bool disk_is_export(Session *s, const Disk *disk)
{
    g_autoptr(json_t) export = find_export(s, disk);

    return export;
}

bool disk_has_guest(Session *s, const Disk *disk)
{
    g_autoptr(json_t) export = find_export(s, disk);
    g_autoptr(json_t) status =
        export ? NULL : qmp_client_call(s->client, "query-status", NULL, NULL);

    return export ? !json_is_false(json_object_get(export, "connected"))
                  : g_strcmp0(opts_text(status, "status"), "prelaunch") &&
                        g_strcmp0(opts_text(status, "status"), "shutdown");
}

void disk_drop_node(Session *s, const Disk *disk, json_t *node)
{
    for (; node; node = disk_child(disk, node, "file")) {
        session_del_node(s, node_name(node), NULL);
    }
}

bool disk_commit(Session *s, Disk *disk, Error **errp)
{
    const char *job = session_new_job(s, errp);
    bool ok =
        job &&
        qmp_client_run(s->client, "block-commit",
                       json_pack("{ss ss ss sb}", "job-id", job, "device", node_name(disk->image),
                                 "base-node", node_name(disk_child(disk, disk->image, "backing")),
                                 "auto-dismiss", false),
                       errp) &&
        session_wait(s, "ready", "committing", errp) && session_complete(s, job, errp);

    session_tidy(s);
    if (ok) {
        disk_drop_node(s, disk, disk->image);
    }
    return ok && disk_refresh(s, disk, errp);
}
