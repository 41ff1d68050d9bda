/*
 * virtlane backup: has the server copy its disks, as they are at one instant, into new files.
 *
 * The guest stays on its images, and the files get their names when they are whole. So a run that
 * fails or is killed leaves nothing to recover.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "tools/disk/agent.h"
#include "tools/disk/chains.h"
#include "tools/disk/new-image.h"
#include "tools/tool-options.h"
#include "tools/tools.h"

#include <fcntl.h>
#include <sys/statvfs.h>

/* Ends the name of the overlay that a backup by virtlane 1.0 put a disk on. */
#define OLD_OVERLAY_SUFFIX ".virtlane-backup.qcow2"

/* The copy of one disk. */
typedef struct Part {
    Disk *disk;
    NewFile *file, *scratch;
    char *name;         /* of its file in a chain */
    json_t *base;       /* for an increment, the entry of the backup before */
    char *bitmap;       /* that will continue it */
    const char *node;   /* of its file */
    json_t *encryption; /* that its file gets, or NULL */
} Part;

typedef struct Backup {
    Session session;
    char **disk_ids, *to, *scratch_dir, *nbd, *agent, **files;
    gboolean full, plain;

    GPtrArray *disks;
    Part *parts; /* one for each of them */
    Chains chains;
    bool started; /* the bitmaps are there */
} Backup;

#define FOREACH_PART(part, b)                                                                      \
    for (Part * (part) = (b)->parts; (part) && (part) < (b)->parts + (b)->disks->len; (part)++)

static void backup_clear(Backup *b)
{
    session_close(&b->session);
    FOREACH_PART (part, b) {
        g_clear_pointer(&part->file, new_file_free);
        g_clear_pointer(&part->scratch, new_file_free);
        g_free(part->name);
        g_free(part->bitmap);
    }
    chains_close(&b->chains);
    g_free(b->parts);
    g_clear_pointer(&b->disks, g_ptr_array_unref);
    g_strfreev(b->disk_ids);
    g_strfreev(b->files);
    g_free(b->to);
    g_free(b->scratch_dir);
    g_free(b->nbd);
    g_free(b->agent);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Backup, backup_clear)

static bool parse_options(Backup *b, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        SESSION_OPTION_QMP(&b->session),
        { "to", 0, 0, G_OPTION_ARG_FILENAME, &b->to, "The directory of the chains", "DIR" },
        { "full", 0, 0, G_OPTION_ARG_NONE, &b->full, "Start a new chain" },
        { "plain", 0, 0, G_OPTION_ARG_NONE, &b->plain, "Back encrypted disks up as plain text" },
        { "disk", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &b->disk_ids,
          "The id of a drive, a device or an export [all; for FILE, the only one]", "ID" },
        { "agent", 0, 0, G_OPTION_ARG_FILENAME, &b->agent,
          "Freeze the guest's file systems for that instant, through its agent", "SOCKET" },
        { "overlay-dir", 0, 0, G_OPTION_ARG_FILENAME, &b->scratch_dir,
          "Where old data wait, so that the guest need not [next to the image, if there is room]",
          "DIR" },
        { "nbd", 0, 0, G_OPTION_ARG_FILENAME, &b->nbd,
          "Not needed: the server writes the copy itself", "PATH" },
        SESSION_OPTION_PROGRESS(&b->session),
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &b->files, NULL, "[FILE]" },
        { 0 },
    };
    const ToolUsage usage = {
        "backup",
        NULL,
        "Copy disks that are in use, as they are at one instant. With --to, the first run makes a\n"
        "full copy and later ones add increments, as qcow2 chains. With FILE, one disk is copied\n"
        "into that new raw file. The backup of an encrypted disk is encrypted with its passphrase.",
        entries,
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (b->session.qmp && (b->to ? !b->files : b->files && !b->files[1])) {
        return b->to || !b->disk_ids || !b->disk_ids[1] ||
               error_setg(errp, "backup: a file takes one disk; --to takes several");
    }
    error_setg(errp, "backup: it needs --qmp, and --to or one file");
    error_append_hint(errp, "usage: virtlane backup --qmp PATH --to DIR; --help has more");
    return false;
}

/* ---- The disks ---- */

static bool merge_old_overlay(Session *s, Disk *disk, Error **errp)
{
    g_autofree char *overlay = node_label(disk->image);

    if (!g_str_has_suffix(overlay, OLD_OVERLAY_SUFFIX) ||
        !json_object_get(disk_child(disk, disk->image, "backing"), "frozen")) {
        return true;
    }
    if (!disk_commit(s, disk, errp)) {
        error_prepend(errp, "cannot merge '%s', which an older backup has left: ", overlay);
        return false;
    }
    note_report("'%s', which an older backup had left, has been merged, and can be deleted",
                overlay);
    return true;
}

static bool find_disks(Backup *b, Error **errp)
{
    Session *s = &b->session;

    if (b->to) {
        b->disks = disk_find_all(s, b->disk_ids, errp);
    } else {
        Disk *disk = disk_find(s, b->disk_ids ? *b->disk_ids : NULL, errp);

        b->disks = disk ? g_ptr_array_new_with_free_func((GDestroyNotify)disk_free) : NULL;
        if (disk) {
            g_ptr_array_add(b->disks, disk);
        }
    }
    for (unsigned i = 0; b->disks && i < b->disks->len; i++) {
        if (!disk_hold(s, b->disks->pdata[i], errp) ||
            !merge_old_overlay(s, b->disks->pdata[i], errp)) {
            return false;
        }
    }
    if (!b->disks) {
        return false;
    }
    b->parts = g_new0(Part, b->disks->len);
    FOREACH_PART (part, b) {
        part->disk = b->disks->pdata[part - b->parts];
        part->encryption = b->plain ? NULL : disk_encryption(part->disk);
        if (disk_encryption(part->disk)) {
            note_report(b->plain ? "%s: the disk is encrypted, but its backup is plain text"
                                 : "%s: the backup is encrypted, with the disk's passphrase",
                        part->disk->id);
        }
    }
    return true;
}

/* ---- The files ---- */

/* So that one passphrase restores a whole chain. Returns a new string unless it does. */
static char *try_passphrase(Backup *b, const Part *part)
{
    AUTO_CLOSE int fd =
        openat(b->chains.directory, chains_entry_file(part->base), O_RDONLY | O_CLOEXEC);
    g_autoptr(Error) err = NULL;

    if (fd < 0) {
        return g_strdup_printf("the last one cannot be read: %s", strerror(errno));
    }
    session_add_node(&b->session, "qcow2", encryption_secret(part->encryption), fd,
                     json_pack("{sb}", "read-only", true), &err);
    session_tidy(&b->session);
    return err ? g_strdup_printf("the server cannot open the last one: %s", err->message) : NULL;
}

static bool choose_chain(Backup *b, Error **errp)
{
    const char *reason = b->full ? "--full is given" : NULL;
    bool continues = false;

    chains_find(&b->chains, b->disks);
    reason = reason ?: chains_is_long(&b->chains) ? "its chain is long enough" : NULL;
    FOREACH_PART (part, b) {
        g_autofree char *why = g_strdup(reason);

        part->base = why ? NULL : chains_base(&b->chains, part->disk, part->encryption, &why);
        if (part->base && part->encryption && (why = try_passphrase(b, part))) {
            part->base = NULL;
        }
        continues |= part->base != NULL;
        if (why) {
            note_report("%s: a full copy, since %s", part->disk->id, why);
        }
    }
    return continues || chains_start(&b->chains, errp);
}

static bool make_chain_files(Backup *b, Error **errp)
{
    FOREACH_PART (part, b) {
        NewImage image = { "qcow2", node_size(part->disk->image), chains_entry_file(part->base),
                           "qcow2", part->encryption };
        g_autofree char *label = NULL;

        part->name = chains_file_name(&b->chains, part->disk);
        part->bitmap = chains_new_bitmap(&b->chains);
        label = chains_path(&b->chains, part->name);
        part->file = new_file_in(b->chains.directory, label, false, errp);
        if (!part->file || !new_image_make(&b->session, part->file, &image, errp)) {
            return false;
        }
    }
    return true;
}

/* Beside the image, if the copy goes elsewhere, and a full one would leave the guest its room. */
static char *usual_scratch_dir(const Part *part, uint64_t *needed)
{
    struct stat st;
    g_autofree char *image = node_path(part->disk->image, &st);
    struct statvfs fs;

    if (!image || !S_ISREG(st.st_mode) || node_is_beside(part->disk->image, part->file->fd) ||
        statvfs(image, &fs) ||
        (uint64_t)fs.f_bavail * fs.f_frsize < *needed + node_size(part->disk->image)) {
        return NULL;
    }
    *needed += node_size(part->disk->image);
    return g_path_get_dirname(image);
}

static NewFile *make_scratch(Session *s, const char *path, uint64_t size, Error **errp)
{
    g_autofree char *label = g_build_filename(path, "(scratch)", NULL);
    AUTO_CLOSE int directory = directory_open(AT_FDCWD, path, errp);
    g_autoptr(NewFile) file = directory < 0 ? NULL : new_file_in(directory, label, false, errp);

    return file && new_image_make(s, file, &(NewImage){ "qcow2", size }, errp)
               ? g_steal_pointer(&file)
               : NULL;
}

static bool make_scratch_files(Backup *b, Error **errp)
{
    uint64_t needed = 0;

    FOREACH_PART (part, b) {
        g_autofree char *path = g_strdup(b->scratch_dir) ?: usual_scratch_dir(part, &needed);

        part->scratch = path ? make_scratch(&b->session, path, node_size(part->disk->image),
                                            b->scratch_dir ? errp : NULL)
                             : NULL;
        if (b->scratch_dir && !part->scratch) {
            error_prepend(errp, "--overlay-dir: ");
            return false;
        }
    }
    return true;
}

/* ---- The jobs ---- */

static const char *format_of(const Backup *b, const Part *part)
{
    return b->to ? "qcow2" : part->encryption ? "luks" : "raw";
}

/* We sync a file ourselves, and only if all has gone well. */
static json_t *without_flushes(void)
{
    return json_pack("{s{sb}}", "cache", "no-flush", true);
}

static const char *add_target(Backup *b, const Part *part, Error **errp)
{
    const char *format = format_of(b, part);

    return session_add_node(&b->session, g_str_equal(format, "raw") ? "file" : format,
                            encryption_secret(part->encryption), part->file->fd, without_flushes(),
                            errp);
}

static const char *add_scratch(Backup *b, const Part *part, Error **errp)
{
    json_t *opts = without_flushes();

    if (disk_encryption(part->disk)) {
        block_opts_set_ephemeral(opts);
    }
    return session_add_node(&b->session, "qcow2", NULL, part->scratch->fd, opts, errp);
}

static bool add_actions(Backup *b, Part *part, json_t *actions, Error **errp)
{
    Session *s = &b->session;
    const char *image = node_name(part->disk->image), *scratch = NULL, *job;
    json_t *args;

    if (!(part->node = add_target(b, part, errp)) ||
        (part->scratch && !(scratch = add_scratch(b, part, errp))) ||
        !(job = session_new_job(s, errp))) {
        return false;
    }
    args = json_pack("{ss ss ss ss* ss sb}", "job-id", job, "device", image, "target", part->node,
                     "scratch", scratch, "sync", part->base ? "bitmap" : "full", "auto-dismiss",
                     false);
    if (part->base) {
        json_object_update_new(args, json_pack("{ss ss}", "bitmap", opts_text(part->base, "bitmap"),
                                               "bitmap-mode", "never"));
    }
    json_array_append_new(actions, json_pack("{ss so}", "type", "blockdev-backup", "data", args));
    if (part->bitmap) {
        json_array_append_new(actions, json_pack("{ss s{ss ss sb}}", "type",
                                                 "block-dirty-bitmap-add", "data", "node", image,
                                                 "name", part->bitmap, "recorded", true));
    }
    return true;
}

static bool needs_freeze(Backup *b)
{
    FOREACH_PART (part, b) {
        if (b->agent && disk_has_guest(&b->session, part->disk)) {
            return true;
        }
    }
    if (b->agent) {
        note_report("the guest is off, so there is nothing to freeze");
    }
    return false;
}

static bool start_jobs(Backup *b, Error **errp)
{
    g_autoptr(json_t) actions = json_array();
    Freeze freeze = { 0 };
    Error *err = NULL;

    FOREACH_PART (part, b) {
        if (!add_actions(b, part, actions, errp)) {
            return false;
        }
    }
    b->started = (!needs_freeze(b) || freeze_begin(&freeze, b->agent, errp)) &&
                 qmp_client_run(b->session.client, "transaction",
                                json_pack("{sO s{ss}}", "actions", actions, "properties",
                                          "completion-mode", "grouped"),
                                errp);
    if (!freeze_end(&freeze, b->started ? errp : &err) && err) {
        error_report_err(err);
    }
    return b->started && !*errp;
}

static bool copy(Backup *b, Error **errp)
{
    if (!make_scratch_files(b, errp) || !start_jobs(b, errp) ||
        !session_wait(&b->session, "concluded", "copying", errp)) {
        return false;
    }
    FOREACH_PART (part, b) {
        if (!session_del_node(&b->session, part->node, errp)) {
            return false;
        }
    }
    return true;
}

static void remove_bitmap(Backup *b, const Part *part, const char *name)
{
    qmp_client_run(b->session.client, "block-dirty-bitmap-remove",
                   json_pack("{ss ss}", "node", node_name(part->disk->image), "name", name), NULL);
}

/* ---- The two forms ---- */

static bool publish_chain(Backup *b, Error **errp)
{
    FOREACH_PART (part, b) {
        if (!interrupt_check(errp) ||
            !new_file_publish_as(part->file, b->chains.directory, part->name, errp)) {
            return false;
        }
        chains_add(&b->chains, part->disk, part->file, part->base, part->bitmap, part->encryption);
    }
    return chains_finish(&b->chains, errp);
}

/* A bitmap goes only when the backup that replaces it is on stable storage. */
static bool back_up_to_chain(Backup *b, Error **errp)
{
    bool ok = chains_open(&b->chains, b->to, errp) && choose_chain(b, errp) &&
              make_chain_files(b, errp) && copy(b, errp) && publish_chain(b, errp);

    session_tidy(&b->session);
    qmp_client_set_deadline(b->session.client, deadline_in(SESSION_TIDY_TIMEOUT_S));
    FOREACH_PART (part, b) {
        g_autoptr(GPtrArray) spent =
            ok ? chains_spent_bitmaps(&b->chains, part->disk, opts_text(part->base, "bitmap"))
               : NULL;

        for (unsigned i = 0; ok && i < spent->len; i++) {
            remove_bitmap(b, part, spent->pdata[i]);
        }
        if (ok) {
            part->file->keep = true;
            puts(part->file->label);
        } else if (b->started) {
            remove_bitmap(b, part, part->bitmap);
        }
    }
    return ok;
}

static bool back_up_to_file(Backup *b, NewFile *file, Error **errp)
{
    const Disk *disk = b->disks->pdata[0];
    Part *part = b->parts;
    NewImage image = { format_of(b, part), node_size(disk->image), .encryption = part->encryption };

    part->file = file;
    file->keep = new_image_make(&b->session, file, &image, errp) && copy(b, errp) &&
                 interrupt_check(errp) && new_file_publish(file, errp);
    return file->keep;
}

static bool run(Backup *b, Error **errp)
{
    g_autoptr(NewFile) file = b->to ? NULL : new_file_for(*b->files, false, errp);

    if (b->nbd) {
        note_report("--nbd is not needed: the server writes the copy itself");
    }
    if ((!b->to && !file) || !session_open(&b->session, errp) || !find_disks(b, errp)) {
        return false;
    }
    return b->to ? back_up_to_chain(b, errp) : back_up_to_file(b, g_steal_pointer(&file), errp);
}

int backup_main(int argc, char **argv)
{
    g_auto(Backup) b = { 0 };
    Error *err = NULL;

    interrupt_catch();
    if (!parse_options(&b, argc, argv, &err) || !run(&b, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
