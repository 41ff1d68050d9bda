/*
 * Grows a qcow2 image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

static int grow_l1(Qcow2 *s, uint32_t entries)
{
    uint32_t old_entries = s->header.l1_size;
    Qcow2Extent old = qcow2_extent(s, s->header.l1_offset, old_entries * sizeof(uint64_t));
    uint64_t offset = 0;
    int ret = qcow2_allocate_table(s, entries * sizeof(uint64_t), &offset);

    ret = ret ? ret : qcow2_write_table(s, offset, s->l1, old_entries);
    ret = ret ? ret : qcow2_sync(s);
    if (ret) {
        return ret;
    }
    s->l1 = g_renew(uint64_t, s->l1, entries);
    memset(s->l1 + old_entries, 0, (entries - old_entries) * sizeof(uint64_t));
    ret = qcow2_header_set_l1(s, offset, entries);
    if (!ret) {
        qcow2_release(s, old);
    }
    return ret;
}

/*
 * The new part must not show the rest of the last cluster, nor a longer backing file, nor the saved
 * machine that QEMU leaves mapped past the end when it reverts to a snapshot.
 */
static int hide_old_content(Qcow2 *s, uint64_t size)
{
    uint64_t end = s->size + qcow2_backed_bytes(s, s->size, size - s->size);
    uint64_t offset = ALIGN_UP(end, s->cluster_size);
    int ret = qcow2_write_zeroes(s, s->size, offset - s->size, false);

    for (end = ALIGN_UP(size, s->cluster_size); offset < end && !ret;) {
        Qcow2Run run;

        ret = qcow2_map(s, offset, end - offset, true, &run);
        if (!ret && (run.kind == QCOW2_KIND_DATA || run.kind == QCOW2_KIND_COMPRESSED)) {
            ret = qcow2_write_zeroes(s, offset, run.bytes, true);
        }
        offset += run.bytes;
    }
    return ret ? ret : qcow2_flush(s);
}

static int grow(Qcow2 *s, uint64_t size)
{
    uint64_t entries = qcow2_l1_entries(&s->header, size);
    int ret = entries > s->header.l1_size ? grow_l1(s, entries) : 0;

    ret = ret ? ret : hide_old_content(s, size);
    ret = ret ? ret : qcow2_header_set_size(s, size);
    s->may_leak |= ret != 0;
    if (!ret) {
        store_relaxed(&s->size, size);
        qcow2_cache_reset(s);
    }
    return ret;
}

bool qcow2_resize(BlockNode *node, uint64_t size, Error **errp)
{
    Qcow2 *s = node->state;

    if (size < s->size) {
        error_setg(errp, "a qcow2 image cannot shrink while it is in use");
        error_append_hint(
            errp, "shrink the guest's partitions, stop it, and run 'qemu-img resize --shrink'");
        return false;
    }
    if (qcow2_l1_entries(&s->header, size) > QCOW2_MAX_L1_BYTES / sizeof(uint64_t)) {
        return error_setg(errp, "the size is too large for clusters of %" PRIu64 " bytes",
                          s->cluster_size);
    }
    if (s->header.version == 2 && s->header.snapshots) {
        error_setg(errp, "an image of version 2 with snapshots cannot be resized");
        error_append_hint(errp, "upgrade it with 'qemu-img amend -o compat=1.1'");
        return false;
    }
    if (!load_relaxed(&s->writable)) {
        return error_setg(errp, "the image takes no writes, after an earlier error");
    }
    return size == s->size || qcow2_succeeded(grow(s, size), "grow the image", errp);
}
