/*
 * New qcow2 images, with qemu-img's defaults.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2.h"
#include "block/qcow2/header.h"

#define USUAL_CLUSTER_SIZE (64 * KiB)

/* In clusters, and in this order after the header's. */
typedef struct Tables {
    uint64_t reftable, refblocks, l1, luks;
} Tables;

static uint64_t l1_cluster(const Tables *tables)
{
    return 1 + tables->reftable + tables->refblocks;
}

static uint64_t all_clusters(const Tables *tables)
{
    return l1_cluster(tables) + tables->l1 + tables->luks;
}

/* The refcounts count themselves too. */
static Tables plan_tables(uint64_t cluster, uint64_t l1_entries, bool encrypted)
{
    Tables tables = { .l1 = DIV_ROUND_UP(l1_entries * sizeof(uint64_t), cluster),
                      .luks = encrypted ? LUKS_NEW_HEADER_BYTES / cluster : 0 };

    while (tables.refblocks * (cluster / sizeof(uint16_t)) < all_clusters(&tables)) {
        tables.refblocks++;
        tables.reftable = DIV_ROUND_UP(tables.refblocks * sizeof(uint64_t), cluster);
    }
    return tables;
}

static bool check_layout(const Qcow2Layout *layout, uint64_t cluster, Error **errp)
{
    uint64_t least = BIT(layout->extended_l2 ? MIN_EXTENDED_CLUSTER_BITS : MIN_CLUSTER_BITS);

    if (!is_power_of_2(cluster) || cluster < least || cluster > BIT(MAX_CLUSTER_BITS)) {
        return error_setg(errp, "cluster-size must be a power of 2 from %" PRIu64 " to 2M", least);
    }
    if (layout->size % BLOCK_SECTOR_SIZE) {
        return error_setg(errp, "the size must be a multiple of %d", BLOCK_SECTOR_SIZE);
    }
    if (layout->version_2 && (layout->extended_l2 || layout->zstd)) {
        return error_setg(errp, "extended-l2 and zstd need version v3");
    }
    return !layout->backing_format ||
           (layout->backing && strlen(layout->backing_format) <= MAX_BACKING_FORMAT) ||
           error_setg(errp, "backing-fmt has to be a format's name, and needs backing-file");
}

static GByteArray *encode_header(const Qcow2Layout *layout, const Qcow2Header *header,
                                 const Tables *tables, Error **errp)
{
    uint64_t cluster = BIT(header->cluster_bits);
    uint32_t length = layout->version_2 ? offsetof(RawHeader, incompatible)
                      : layout->zstd    ? sizeof(RawHeader)
                                        : offsetof(RawHeader, compression);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autofree RawHeader *raw = g_new0(RawHeader, 1); /* with its padding */

    raw->magic = htobe32(MAGIC);
    raw->version = htobe32(layout->version_2 ? 2 : 3);
    raw->cluster_bits = htobe32(header->cluster_bits);
    raw->size = htobe64(layout->size);
    raw->crypt_method = htobe32(layout->encrypted ? CRYPT_METHOD_LUKS : 0);
    raw->l1_size = htobe32(header->l1_size);
    raw->l1_offset = htobe64(tables->l1 ? l1_cluster(tables) * cluster : 0);
    raw->reftable_offset = htobe64(cluster);
    raw->reftable_clusters = htobe32(tables->reftable);
    raw->incompatible = htobe64(header->incompatible);
    raw->refcount_order = htobe32(V2_REFCOUNT_ORDER);
    raw->length = htobe32(length);
    raw->compression = layout->zstd ? QCOW2_ZSTD : QCOW2_ZLIB;
    g_byte_array_append(bytes, (uint8_t *)raw, length);
    if (layout->encrypted) {
        RawLuks luks = { htobe64((l1_cluster(tables) + tables->l1) * cluster),
                         htobe64(LUKS_NEW_HEADER_BYTES) };

        qcow2_append_extension(bytes, EXTENSION_LUKS, &luks, sizeof(luks));
    }
    if (layout->backing_format) {
        qcow2_append_extension(bytes, EXTENSION_BACKING_FORMAT, layout->backing_format,
                               strlen(layout->backing_format));
    }
    return qcow2_end_header(bytes, layout->backing, errp) ? g_steal_pointer(&bytes) : NULL;
}

static GBytes *encode_image(const GByteArray *header, const Tables *tables, uint64_t cluster)
{
    size_t bytes = l1_cluster(tables) * cluster;
    char *image = memcpy(qcow2_buffer(bytes), header->data, header->len);
    uint64_t *reftable = (uint64_t *)(image + cluster);
    uint16_t *counts = (uint16_t *)(image + (1 + tables->reftable) * cluster);

    for (uint64_t i = 0; i < tables->refblocks; i++) {
        reftable[i] = htobe64((1 + tables->reftable + i) * cluster);
    }
    for (uint64_t i = 0; i < all_clusters(tables); i++) {
        counts[i] = htobe16(1);
    }
    return g_bytes_new_take(image, bytes);
}

GBytes *qcow2_new_image(const Qcow2Layout *layout, uint64_t *file_size, Error **errp)
{
    uint64_t cluster = layout->cluster_size ?: USUAL_CLUSTER_SIZE, l1_entries;
    Qcow2Header header = {
        .cluster_bits = __builtin_ctzll(cluster),
        .incompatible = (layout->extended_l2 ? QCOW2_INCOMPAT_EXTENDED_L2 : 0) |
                        (layout->zstd ? QCOW2_INCOMPAT_COMPRESSION : 0),
    };
    g_autoptr(GByteArray) first = NULL;
    Tables tables;

    if (!check_layout(layout, cluster, errp)) {
        return NULL;
    }
    l1_entries = qcow2_l1_entries(&header, layout->size);
    if (l1_entries > QCOW2_MAX_L1_BYTES / sizeof(uint64_t)) {
        error_set(errp, 0, "the disk is too large for clusters of %" PRIu64 " bytes", cluster);
        return NULL;
    }
    header.l1_size = l1_entries;
    tables = plan_tables(cluster, l1_entries, layout->encrypted);
    first = encode_header(layout, &header, &tables, errp);
    *file_size = all_clusters(&tables) * cluster;
    return first ? encode_image(first, &tables, cluster) : NULL;
}

/* Sets errno if it fails. */
static bool write_all(int fd, GBytes *content, uint64_t offset)
{
    size_t bytes;
    const char *data = g_bytes_get_data(content, &bytes);

    for (ssize_t done; bytes; data += done, offset += done, bytes -= done) {
        errno = ENOSPC; /* if nothing is written */
        done = TEMP_FAILURE_RETRY(pwrite(fd, data, bytes, (off_t)offset));
        if (done <= 0) {
            return false;
        }
    }
    return true;
}

bool qcow2_create_encrypted(int fd, uint64_t size, const char *backing, const char *format,
                            GBytes *luks, Error **errp)
{
    Qcow2Layout layout = { size, (char *)backing, backing ? (char *)format : NULL,
                           .encrypted = luks };
    uint64_t file_size;
    g_autoptr(GBytes) image = qcow2_new_image(&layout, &file_size, errp);

    return image && ((write_all(fd, image, 0) && ftruncate(fd, (off_t)file_size) == 0 &&
                      (!luks || write_all(fd, luks, file_size - LUKS_NEW_HEADER_BYTES))) ||
                     error_setg_errno(errp, errno, "cannot write a new qcow2 image"));
}

bool qcow2_create(int fd, uint64_t size, const char *backing, const char *format, Error **errp)
{
    return qcow2_create_encrypted(fd, size, backing, format, NULL, errp);
}
