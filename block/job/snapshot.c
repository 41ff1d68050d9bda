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
    bool created, recorded;
} SnapshotArgs;

static BlockNode *find_base(const SnapshotArgs *args, Error **errp)
{
    BlockNode *node = args->path ? block_lookup_either(args->device, args->node, errp)
                                 : block_lookup(args->node, errp);

    return node ? block_skip_filters(node) : NULL;
}

static bool check_live(const BlockNode *node, Error **errp)
{
    if (node->read_only || node->temporary) {
        return error_setg(errp, "the node '%s' is %s", node->name,
                          node->temporary ? "the temporary overlay of snapshot=on" : "read-only");
    }
    return check_active(node, errp) && block_check_untapped(node, errp) &&
           block_check_movable(node, errp);
}

static bool check_base(const BlockNode *base, Error **errp)
{
    if (!record_image_format(base) || g_str_has_prefix(block_node_filename(base), "null-")) {
        return error_setg(errp, "the node '%s' is not a whole image, so it cannot be frozen",
                          base->name);
    }
    return check_active(base, errp) && record_check_current(base, errp) && check_live(base, errp);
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
    if (overlay == base || block_node_users(overlay)) {
        return error_setg(errp, "the overlay '%s' is in use", overlay->name);
    }
    if (block_node_size(overlay) != block_node_size(base)) {
        return error_setg(errp, "the overlay has %" PRIu64 " bytes, and the disk %" PRIu64,
                          block_node_size(overlay), block_node_size(base));
    }
    return check_live(overlay, errp) && record_check_successor(overlay, errp);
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
    return qcow2_create(fd, block_node_size(base), backing, record_image_format(base), errp) &&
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

/* ---- The switch ---- */

static bool snapshot_reach(Transaction *tx, void *opaque, Error **errp)
{
    SnapshotArgs *args = opaque;
    BlockNode *base = find_base(args, errp);

    if (!base || !check_base(base, errp)) {
        return false;
    }
    args->overlay =
        args->path ? open_overlay(tx, args, base, errp) : block_node_find(args->overlay_name, errp);
    if (!args->overlay || !check_overlay(base, args->overlay, errp)) {
        return false;
    }
    tx_drain(tx, base);
    tx_drain(tx, args->overlay);
    /* So that the flush for which the guest waits is short. */
    return block_node_flush(args->overlay, errp) && block_node_flush(base, errp);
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

/* An earlier action may have changed either node. */
static bool snapshot_run(Transaction *tx, void *opaque, Error **errp)
{
    SnapshotArgs *args = opaque;

    args->base = find_base(args, NULL);
    if (!check_live(args->base, errp) || !check_overlay(args->base, args->overlay, errp) ||
        !(args->change = block_overlay_insert(args->base, args->overlay, errp))) {
        return false;
    }
    tx_on_outcome(tx, end_switch, args);
    args->recorded = record_freeze(args->base, args->overlay, errp);
    return args->recorded;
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
