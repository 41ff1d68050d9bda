/*
 * blockdev-snapshot and blockdev-snapshot-sync: switch a disk to an overlay.
 *
 * The marker is written while the disk is drained and both images are synced. Before it the base
 * is the disk, and the overlay has no write; after it, an export that opens the base is led to the
 * overlay.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"
#include "block/qcow2.h"
#include "util/file.h"

#define PERMISSION_BITS 0666

typedef enum ImageMode {
    IMAGE_NEW,
    IMAGE_EXISTING,
} ImageMode;

typedef struct SnapshotArgs {
    char *device, *node, *overlay_name, *path;
    ImageMode mode;

    BlockNode *base, *overlay;
    BlockSwitch *change;
    bool backs_target, created, recorded;
} SnapshotArgs;

static BlockNode *find_base(const SnapshotArgs *args, Error **errp)
{
    BlockNode *node = args->path ? block_lookup_either(args->device, args->node, errp)
                                 : block_lookup(args->node, errp);

    return node ? block_skip_filters(node) : NULL;
}

static bool check_writable(const BlockNode *node, Error **errp)
{
    if (node->read_only || node->temporary) {
        return error_setg(errp, "the node '%s' is %s", node->name,
                          node->temporary ? "the temporary overlay of snapshot=on" : "read-only");
    }
    return check_active(node, errp);
}

static bool check_free(const BlockNode *node, Error **errp)
{
    return block_check_untapped(node, errp) && block_check_movable(node, errp);
}

/*
 * The caller's own overlay asks less, if no marker is needed. Its header may name a part of an
 * image. libvirt also adds one to a read-only template, and to the inactive disks of a saved guest.
 */
static bool check_base(const SnapshotArgs *args, const BlockNode *base, Error **errp)
{
    bool is_strict = args->path || base->temporary || block_is_exported(base);

    if ((is_strict && !record_image_format(base)) ||
        g_str_has_prefix(block_node_filename(base), "null-")) {
        return error_setg(errp, "the node '%s' is not a whole image, so it cannot be frozen",
                          base->name);
    }
    return (!is_strict || check_active(base, errp)) && record_check_current(base, errp) &&
           (!is_strict || check_writable(base, errp)) && check_free(base, errp);
}

/* Its only user is a job that writes to it, and that takes nothing in it for zeroes. */
static bool is_shallow_target(const BlockNode *node)
{
    const BlockEdge *edge = LIST_FIRST(&node->users);

    return node->names_backing && block_node_users(node) == 1 && edge->tap &&
           (edge->perm.use & BLOCK_PERM_WRITE);
}

static bool check_overlay(const BlockNode *base, const BlockNode *overlay, Error **errp)
{
    if (!overlay->driver->backing_changed) {
        return error_setg(errp, "the overlay '%s' is not a qcow2 node", overlay->name);
    }
    if (block_backing_child(overlay)) {
        error_setg(errp, "the overlay '%s' has a backing image already", overlay->name);
        error_append_hint(errp, "add it with backing=null");
        return false;
    }
    if (overlay == base || (block_node_users(overlay) && !is_shallow_target(overlay))) {
        return error_setg(errp, "the overlay '%s' is in use", overlay->name);
    }
    return true;
}

static bool check_same_size(const BlockNode *base, const BlockNode *overlay, Error **errp)
{
    return block_node_size(overlay) == block_node_size(base) ||
           error_setg(errp, "the overlay has %" PRIu64 " bytes, and the disk %" PRIu64,
                      block_node_size(overlay), block_node_size(base));
}

static bool check_successor(const BlockNode *base, const BlockNode *overlay, Error **errp)
{
    return check_overlay(base, overlay, errp) && check_same_size(base, overlay, errp) &&
           check_writable(overlay, errp) && check_free(overlay, errp) &&
           block_check_overlay_key(base, overlay, errp) && record_check_successor(overlay, errp);
}

/* ---- A new overlay ---- */

/* It will hold the guest's data, so it is no more readable than the base. */
static int create_file(const BlockNode *base, const char *path)
{
    struct stat st;
    bool is_file = stat(block_node_filename(base), &st) == 0 && S_ISREG(st.st_mode);

    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                S_IRUSR | S_IWUSR | (is_file ? st.st_mode & PERMISSION_BITS : 0));
}

static bool create_overlay(SnapshotArgs *args, const BlockNode *base, Error **errp)
{
    const Crypt *crypt = block_find_crypt(base);
    g_autoptr(GBytes) luks = crypt ? crypt_new_header_like(crypt, errp) : NULL;

    if (crypt && !luks) {
        return false;
    }
    WITHOUT_BQL();
    const char *path = args->path;
    g_autofree char *backing = record_image_name(base), *directory = g_path_get_dirname(path);
    AUTO_CLOSE int directory_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = directory_fd < 0 ? -1 : create_file(base, path);
    int code = errno;

    if (fd < 0) {
        error_setg_errno(errp, code, "cannot create the overlay '%s'", path);
        if (code == EEXIST) {
            error_append_hint(errp, "choose a new name");
        }
        return false;
    }
    args->created = true;
    return qcow2_create_encrypted(fd, block_node_size(base), backing, record_image_format(base),
                                  luks, errp) &&
           ((fsync(fd) == 0 && fsync(directory_fd) == 0) ||
            error_setg_errno(errp, errno, "cannot sync the overlay '%s'", path));
}

static void remove_overlay(void *opaque, bool committed)
{
    SnapshotArgs *args = opaque;

    if (!committed && args->overlay) {
        args->overlay->owned = false;
    }
    if (!committed && args->created) {
        WITHOUT_BQL();

        unlink(args->path);
    }
}

static BlockNode *open_overlay(Transaction *tx, SnapshotArgs *args, BlockNode *base, Error **errp)
{
    tx_on_end(tx, remove_overlay, args);
    if (args->mode == IMAGE_NEW && !create_overlay(args, base, errp)) {
        return NULL;
    }
    args->overlay = block_open_like(base, args->path, "qcow2", true, args->overlay_name, errp);
    if (args->overlay) {
        args->overlay->owned = args->overlay->unasked = true;
    }
    return args->overlay;
}

/* ---- The backing file of a mirror's target, which libvirt opens just before the pivot ---- */

static bool check_backing(const BlockNode *base, const BlockNode *target, Error **errp)
{
    if (!base->read_only || block_chain_contains(base, target) ||
        block_backing_depth(base) >= BLOCK_MAX_BACKING_FILES) {
        return error_setg(errp, "the node '%s' is writable, or its chain too long", base->name);
    }
    return check_active(base, errp) && check_overlay(base, target, errp);
}

static void end_backing(void *opaque, bool committed)
{
    SnapshotArgs *args = opaque;

    if (!committed) {
        block_set_backing(args->overlay, NULL);
        block_node_apply_perm(args->base, NULL);
    }
}

static bool give_backing(Transaction *tx, SnapshotArgs *args, Error **errp)
{
    if (!check_backing(args->base, args->overlay, errp)) {
        return false;
    }
    block_set_backing(args->overlay, args->base);
    tx_on_outcome(tx, end_backing, args);
    return block_node_apply_perm(args->overlay, errp);
}

/* ---- The switch ---- */

static bool reach_switch(Transaction *tx, SnapshotArgs *args, BlockNode *base, Error **errp)
{
    /* The flushes keep the one for which the guest waits short. */
    return check_base(args, base, errp) && (!args->path || open_overlay(tx, args, base, errp)) &&
           check_successor(base, args->overlay, errp) && block_node_flush(args->overlay, errp) &&
           (!base->active || block_node_flush(base, errp));
}

static bool snapshot_reach(Transaction *tx, void *opaque, Error **errp)
{
    SnapshotArgs *args = opaque;
    BlockNode *base = find_base(args, errp);

    if (!base || (!args->path && !(args->overlay = block_node_find(args->overlay_name, errp)))) {
        return false;
    }
    args->backs_target = args->overlay && is_shallow_target(args->overlay);
    if (!args->backs_target && !reach_switch(tx, args, base, errp)) {
        return false;
    }
    tx_drain(tx, base);
    tx_drain(tx, args->overlay);
    return true;
}

static void end_switch(void *opaque, bool committed)
{
    SnapshotArgs *args = opaque;

    if (committed) {
        record_follow_users(args->base, args->overlay);
    } else if (args->recorded) {
        record_thaw(args->base);
    }
    block_switch_end(args->change, !committed);
}

/* After a restart, the bitmaps of the overlay alone would pass for all that has changed. */
static bool check_bitmaps_stored(const BlockNode *base, Error **errp)
{
    if (base->lacks_bitmaps) {
        error_setg(errp,
                   "the bitmaps of '%s' could not be stored in it; make room there, or remove them",
                   block_node_filename(base));
    }
    return !base->lacks_bitmaps;
}

/* An earlier action may have changed either node. */
static bool switch_disk(Transaction *tx, SnapshotArgs *args, Error **errp)
{
    BlockNode *base = args->base, *overlay = args->overlay;
    bool continues_bitmaps = overlay->bitmaps;

    if (!check_base(args, base, errp) || !check_successor(base, overlay, errp) ||
        !block_node_set_active(overlay, base->active, errp) ||
        !(args->change = block_overlay_insert(base, overlay, errp))) {
        return false;
    }
    tx_on_outcome(tx, end_switch, args);
    args->recorded = (!continues_bitmaps || check_bitmaps_stored(base, errp)) &&
                     record_freeze(base, overlay, errp);
    return args->recorded;
}

static bool snapshot_run(Transaction *tx, void *opaque, Error **errp)
{
    SnapshotArgs *args = opaque;

    args->base = find_base(args, NULL);
    return (args->backs_target ? give_backing : switch_disk)(tx, args, errp);
}

static const Prop snapshot_args[] = {
    PROP(STRING, "node", SnapshotArgs, node, NULL, "a drive or a node", .required = true),
    PROP(STRING, "overlay", SnapshotArgs, overlay_name, NULL, "the node that takes its place",
         .required = true),
    {},
};

const BlockAction action_snapshot = {
    "blockdev-snapshot",
    snapshot_args,
    sizeof(SnapshotArgs),
    snapshot_reach,
    snapshot_run,
    "Switch a disk to an unused qcow2 node, and freeze its image as the backing file.",
    .feature = "allow-write-only-overlay",
};

static const char *const mode_names[] = { "absolute-paths", "existing", NULL };

static const Prop snapshot_sync_args[] = {
    PROP(STRING, "device", SnapshotArgs, device, NULL, "the id of a drive"),
    PROP(STRING, "node-name", SnapshotArgs, node, NULL, "the name of a node"),
    PROP(STRING, "snapshot-file", SnapshotArgs, path, NULL, "the overlay", .required = true),
    PROP(STRING, "snapshot-node-name", SnapshotArgs, overlay_name, NULL, "the name of its node"),
    PROP(ENUM, "mode", SnapshotArgs, mode, "absolute-paths", "make the overlay, or use an image",
         .choices = mode_names),
    PROP_FIXED("format", "qcow2", "no other format has a backing file"),
    {},
};

const BlockAction action_snapshot_sync = {
    "blockdev-snapshot-sync",
    snapshot_sync_args,
    sizeof(SnapshotArgs),
    snapshot_reach,
    snapshot_run,
    "Switch a disk to an overlay that is given by its file.",
};
