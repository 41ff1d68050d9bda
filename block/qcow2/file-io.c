/*
 * Reads and writes of metadata in the image's file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define BUFFER_ALIGN 4096

static size_t buffer_size(size_t bytes)
{
    return ALIGN_UP(MAX(bytes, 1), BUFFER_ALIGN);
}

void *qcow2_dirty_buffer(size_t bytes)
{
    void *buffer = aligned_alloc(BUFFER_ALIGN, buffer_size(bytes));

    if (!buffer) {
        g_error("out of memory"); /* as g_malloc() does */
    }
    return buffer;
}

void *qcow2_buffer(size_t bytes)
{
    return memset(qcow2_dirty_buffer(bytes), 0, buffer_size(bytes));
}

int qcow2_occupy(Qcow2 *s, uint64_t offset)
{
    g_autofree void *zeroes = qcow2_buffer(s->cluster_size);

    return block_pwrite(s->file, offset, zeroes, s->cluster_size);
}

static int access_bytes(Qcow2 *s, uint64_t offset, size_t bytes, void *buf, bool write)
{
    size_t skip = offset % BLOCK_SECTOR_SIZE, span = ALIGN_UP(skip + bytes, BLOCK_SECTOR_SIZE);
    g_autofree char *sectors = qcow2_buffer(span);
    int ret = block_pread(s->file, offset - skip, sectors, span);

    if (ret < 0) {
        return ret;
    }
    if (!write) {
        memcpy(buf, sectors + skip, bytes);
        return 0;
    }
    memcpy(sectors + skip, buf, bytes);
    return block_pwrite(s->file, offset - skip, sectors, span);
}

int qcow2_read_bytes(Qcow2 *s, uint64_t offset, void *buf, size_t bytes)
{
    return access_bytes(s, offset, bytes, buf, false);
}

int qcow2_patch(Qcow2 *s, uint64_t offset, const void *buf, size_t bytes)
{
    return access_bytes(s, offset, bytes, (void *)buf, true);
}

int qcow2_patch_word(Qcow2 *s, uint64_t offset, uint64_t word)
{
    word = htobe64(word);
    return qcow2_patch(s, offset, &word, sizeof(word));
}

uint64_t *qcow2_read_table(Qcow2 *s, uint64_t offset, uint64_t entries, Error **errp)
{
    size_t bytes = ALIGN_UP(entries * sizeof(uint64_t), BLOCK_SECTOR_SIZE);
    g_autofree uint64_t *table = qcow2_buffer(bytes);

    if (bytes &&
        !qcow2_succeeded(block_pread(s->file, offset, table, bytes), "read a table", errp)) {
        return NULL;
    }
    for (uint64_t i = 0; i < entries; i++) {
        table[i] = be64toh(table[i]);
    }
    return g_steal_pointer(&table);
}

int qcow2_write_table(Qcow2 *s, uint64_t offset, const uint64_t *table, uint64_t entries)
{
    size_t bytes = ALIGN_UP(entries * sizeof(uint64_t), BLOCK_SECTOR_SIZE);
    g_autofree uint64_t *raw = qcow2_buffer(bytes);

    for (uint64_t i = 0; i < entries; i++) {
        raw[i] = htobe64(table[i]);
    }
    return bytes ? block_pwrite(s->file, offset, raw, bytes) : 0;
}

int qcow2_sync(Qcow2 *s)
{
    uint64_t fills = load_relaxed(&s->reserve.fills);
    int ret = block_run(s->file, BLOCK_OP_FLUSH, 0, 0, 0);

    /* A slower sync may take this back, which only costs another. */
    if (!ret) {
        store_relaxed(&s->reserve.stable_fills, fills);
    } else if (block_descriptor(s->file) >= 0 &&
               block_sync_loses_writes(block_protocol(s->node), -ret)) {
        /* A network client repeats its unflushed writes, or has no cache. */
        store_relaxed(&s->waiting.in_doubt, true);
    }
    return ret;
}

void qcow2_discard_clusters(Qcow2 *s, Qcow2Extent extent)
{
    uint64_t size = block_node_size(s->file), start = extent.first << s->cluster_bits;

    if (s->node->discard && start < size) {
        block_run(s->file, BLOCK_OP_DISCARD, start,
                  MIN(extent.count << s->cluster_bits, size - start), 0);
    }
}

int qcow2_resize_file(Qcow2 *s, uint64_t size)
{
    g_autoptr(Error) err = NULL;

    if (s->file->driver->resize(s->file, size, &err)) {
        return 0;
    }
    /* A block device that is too small gives no errno. */
    return err->code && err->code != EFBIG ? -err->code : -ENOSPC;
}

bool qcow2_succeeded(int ret, const char *what, Error **errp)
{
    return ret == 0 || error_setg_errno(errp, -ret, "cannot %s", what);
}
