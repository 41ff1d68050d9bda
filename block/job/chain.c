/*
 * What the jobs that shorten a backing chain share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

bool chain_find(BlockNode *top, const char *name, const char *file, BlockNode **found, Error **errp)
{
    *found = NULL;
    if (!name && !file) {
        return true;
    }
    BlockNode *node = top;

    do {
        if ((!name || g_str_equal(name, node->name)) &&
            (!file || g_str_equal(file, block_node_filename(node)))) {
            *found = node;
            return true;
        }
    } while ((node = block_backing_child(node)));
    return error_setg(errp, "'%s' is not in the backing chain of '%s'", name ?: file, top->name);
}

bool chain_pin(Job *job, BlockNode *top, const BlockNode *base, Error **errp)
{
    for (BlockNode *node = top; node != base; node = block_backing_child(node)) {
        if (node->driver->is_filter) {
            return error_setg(errp, "the node '%s' is a filter, and not an image", node->name);
        }
        if (!block_check_untapped(node, errp)) {
            return false;
        }
        job_add_tap(job, node, true);
    }
    return true;
}

/* NULL for a part of an image, unless the caller has a @name for it. */
static const char *header_format(const BlockNode *base, const char *name, bool mask_protocol)
{
    if (!block_file_child(base) && !mask_protocol) {
        return base->driver->name;
    }
    return record_image_format(base) ?: name && base->driver == &block_driver_raw ? "raw" : NULL;
}

bool chain_write_backing(BlockNode *overlay, const BlockNode *base, const char *name,
                         bool mask_protocol, Error **errp)
{
    g_autofree char *own_name = base && !name ? record_image_name(base) : NULL;
    const char *format = base ? header_format(base, name, mask_protocol) : NULL;

    if (base && !format) {
        return error_setg(errp, "no header can name the node '%s', which is part of an image",
                          base->name);
    }
    if (!block_node_flush(overlay, errp)) {
        return false;
    }
    WITHOUT_BQL();

    return overlay->driver->set_backing_name(overlay, base ? name ?: own_name : NULL, format, errp);
}

void chain_drop(BlockNode *first, const BlockNode *base, BlockNode *successor)
{
    for (BlockNode *node = first; node && node != base; node = block_backing_child(node)) {
        record_drop(node, successor);
        node->owned &= !node->unasked;
        block_node_apply_perm(node, NULL);
    }
}

void chain_refreeze(BlockNode *node)
{
    BlockNode *overlay = block_overlay_of(node);
    Error *err = NULL;

    if (!block_set_read_only(node, true, &err)) {
        error_report_err(err);
    }
    if (overlay) {
        record_restamp(node, overlay);
    }
}
