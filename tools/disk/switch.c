/*
 * "virtlane disk move", "snapshot" and "commit": the commands after which a disk has another image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/commands.h"
#include "tools/disk/new-image.h"

static bool check_writable(const Disk *disk, Error **errp)
{
    if (json_is_true(json_object_get(disk->image, "ro"))) {
        error_setg(errp, "the image of '%s' is read-only, so other disks may have it too",
                   disk->id);
        error_append_hint(errp, "copy it, and name the copy in the server's options");
        return false;
    }
    return true;
}

/* An image as private as the disk's, with its owner and its passphrase. */
static NewFile *make_image(Session *s, const Disk *disk, const char *path, const char *format,
                           const char *backing, Error **errp)
{
    g_autoptr(NewFile) file = check_writable(disk, errp) ? new_file_for(path, true, errp) : NULL;
    struct stat st;
    g_autofree char *old = node_path(disk->image, &st);
    NewImage image = { format, node_size(disk->image), backing, node_format(disk->image),
                       disk_encryption(disk) };

    if (!file || !new_image_make(s, file, &image, errp)) {
        return NULL;
    }
    if (old) {
        new_file_inherit(file, old, &st);
    }
    return g_steal_pointer(&file);
}

/* A node with the disk's settings. */
static const char *add_image(Session *s, const Disk *disk, const NewFile *file, const char *format,
                             Error **errp)
{
    json_t *cache = json_object_get(disk->image, "cache");

    return session_add_node(s, format, encryption_secret(disk_encryption(disk)), file->fd,
                            json_pack("{s{sO sO} sO sO}", "cache", "direct",
                                      json_object_get(cache, "direct"), "no-flush",
                                      json_object_get(cache, "no-flush"), "discard",
                                      json_object_get(disk->image, "discard"), "detect-zeroes",
                                      json_object_get(disk->image, "detect_zeroes")),
                            errp);
}

/* After the command that switches. If that has failed, the file goes only once it is surely unused.
 */
static bool settle(Session *s, Disk *disk, NewFile *file, const char *node, bool ok, Error **errp)
{
    g_autofree char *name = g_strdup(node);
    bool known;

    session_tidy(s);
    if (ok) {
        file->keep = true;
        return true;
    }
    qmp_client_set_deadline(s->client, deadline_in(SESSION_TIDY_TIMEOUT_S));
    known = disk_refresh(s, disk, NULL);
    file->keep = !known || json_find(disk->nodes, "node-name", name);
    if (file->keep) {
        error_append_hint(
            errp, "the disk may be in '%s' by now, so keep that until its server says otherwise",
            file->label);
    }
    return false;
}

static void advise(Session *s, const Disk *disk, const char *image, const char *format)
{
    if (!disk_is_export(s, disk)) {
        warn_report(
            "start this machine with '%s' as %s from now on: nothing else knows of the change",
            image, format);
    }
}

/* ---- move ---- */

static const char *choose_format(const DiskOptions *options, const Disk *disk, Error **errp)
{
    const char *path = *options->operands;
    const char *flat = disk_encryption(disk) ? "luks" : "raw";
    const char *format = options->format                    ? options->format
                         : g_str_has_suffix(path, ".qcow2") ? "qcow2"
                         : g_str_has_suffix(path, ".raw")   ? flat
                                                            : node_format(disk->image);

    if (!g_str_equal(format, flat) && !g_str_equal(format, "qcow2")) {
        error_set(errp, 0, "--format takes %s or qcow2%s", flat,
                  disk_encryption(disk) ? ", since the disk is encrypted" : "");
        return NULL;
    }
    return format;
}

bool disk_move_command(DiskOptions *options, Disk *disk, Error **errp)
{
    Session *s = &options->session;
    const char *format = choose_format(options, disk, errp), *node, *job;
    g_autoptr(NewFile) file =
        format ? make_image(s, disk, *options->operands, format, NULL, errp) : NULL;
    g_autofree char *old = node_label(disk->image);

    if (!file || !(node = add_image(s, disk, file, format, errp)) ||
        !(job = session_new_job(s, errp))) {
        return false;
    }
    if (!qmp_client_run(s->client, "blockdev-mirror",
                        json_pack("{ss ss ss ss so* sb}", "job-id", job, "device",
                                  node_name(disk->image), "target", node, "sync", "full", "speed",
                                  options->speed ? json_text(options->speed) : NULL, "auto-dismiss",
                                  false),
                        errp) ||
        !session_wait(s, "ready", "moving", errp) || !new_file_publish(file, errp) ||
        !settle(s, disk, file, node, session_complete(s, job, errp), errp)) {
        return false;
    }
    for (json_t *image = disk->image; image; image = disk_child(disk, image, "backing")) {
        disk_drop_node(s, disk, image);
    }
    note_report("%s is now in '%s', and no longer needs '%s'", disk->id, file->label, old);
    if (disk_encryption(disk)) {
        note_report("'%s' has a new key, and only the passphrase that the server has opens it",
                    file->label);
    }
    advise(s, disk, file->label, format);
    return true;
}

/* ---- snapshot and commit ---- */

bool disk_snapshot_command(DiskOptions *options, Disk *disk, Error **errp)
{
    Session *s = &options->session;
    g_autofree char *base = node_label(disk->image);
    g_autoptr(NewFile) file = make_image(s, disk, *options->operands, "qcow2", base, errp);
    const char *node = file ? add_image(s, disk, file, "qcow2", errp) : NULL;

    if (!node || !new_file_publish(file, errp) ||
        !settle(s, disk, file, node,
                qmp_client_run(
                    s->client, "blockdev-snapshot",
                    json_pack("{ss ss}", "node", node_name(disk->image), "overlay", node), errp),
                errp)) {
        return false;
    }
    note_report("%s now writes to '%s', which needs '%s' as it is", disk->id, file->label, base);
    advise(s, disk, file->label, "qcow2");
    return true;
}

static bool is_encrypted(const Disk *disk, json_t *node)
{
    for (size_t left = json_array_size(disk->nodes); node && left; left--) {
        if (json_object_get(node, "encryption")) {
            return true;
        }
        node = disk_child(disk, node, "file");
    }
    return false;
}

bool disk_commit_command(DiskOptions *options, Disk *disk, Error **errp)
{
    json_t *backing = disk_child(disk, disk->image, "backing");
    g_autofree char *top = node_label(disk->image), *base = backing ? node_label(backing) : NULL;
    bool decrypts = is_encrypted(disk, disk->image) && !is_encrypted(disk, backing);

    if (!backing) {
        return error_setg(errp, "'%s' has no backing file to commit into", top);
    }
    if (!json_object_get(backing, "frozen") && !options->force) {
        error_setg(errp,
                   "'%s' may be the backing file of other images too, which a commit would ruin",
                   base);
        error_append_hint(errp, "if it is this disk's alone, give --force");
        return false;
    }
    if (decrypts && !options->plain) {
        error_setg(errp, "'%s' is encrypted, and '%s' would get its plain text", top, base);
        error_append_hint(errp, "'virtlane disk move' merges both into a new encrypted image; "
                                "to decrypt the disk, give --plain");
        return false;
    }
    if (!disk_commit(&options->session, disk, errp)) {
        return false;
    }
    note_report("%s is now in '%s', and no longer needs '%s'", disk->id, base, top);
    if (decrypts) {
        warn_report("%s is plain text now: name '%s' in its options, with no passphrase", disk->id,
                    base);
    }
    advise(&options->session, disk, base, node_format(disk->image));
    return true;
}
