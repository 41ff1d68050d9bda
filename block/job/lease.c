/*
 * What a client holds only as long as it lives.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"
#include "block/record.h"

bool block_lease_disk(const char *id, Error **errp)
{
    BLOCK_SCOPE();
    BlockDrive *drive;
    BlockBackend *blk;

    if (!block_find_disk(id, true, true, &drive, &blk, errp)) {
        return false;
    }
    if (!blk) {
        return error_setg(errp, "no device has the drive '%s'", id);
    }
    if (!guest_record_refresh(blk, errp)) {
        return false;
    }
    if (!blk_node(blk)->active) {
        /* A machine's are inactive only around a migration, when they are not its own. */
        if (!(blk->user.is_export ? blk_take_image(blk, errp)
                                  : check_active(blk_node(blk), errp))) {
            return false;
        }
        blk->idle = true;
    }
    blk->leases++;
    return true;
}

void block_unlease_disk(const char *id)
{
    BLOCK_SCOPE();
    BlockDrive *drive;
    BlockBackend *blk;

    if (block_find_disk(id, true, true, &drive, &blk, NULL) && blk && blk->leases) {
        blk->leases--;
        block_release_idle();
    }
}

void block_disown_node(const char *name)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_find(name, NULL);
    const BlockEdge *edge;
    bool in_disk = false;

    if (!node || node->driver->is_implicit) {
        return;
    }
    LIST_FOREACH (edge, &node->users, link) {
        in_disk |= !edge->tap;
    }
    node->unasked = true;
    node->owned &= in_disk;
}
