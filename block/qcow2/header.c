/*
 * The first cluster of a qcow2 image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/header.h"

#include "block/encryption.h"
#include "block/qcow2.h"

uint64_t qcow2_l1_entries(const Qcow2Header *header, uint64_t size)
{
    unsigned entry_order = L2_ENTRY_ORDER + !!(header->incompatible & QCOW2_INCOMPAT_EXTENDED_L2);

    return DIV_ROUND_UP(size, BIT(2 * header->cluster_bits - entry_order));
}

/* Returns the header's length. */
static uint32_t decode(const RawHeader *raw, Qcow2Header *header)
{
    *header = (Qcow2Header){
        .version = be32toh(raw->version),
        .cluster_bits = be32toh(raw->cluster_bits),
        .refcount_order = V2_REFCOUNT_ORDER,
        .size = be64toh(raw->size),
        .l1_offset = be64toh(raw->l1_offset),
        .l1_size = be32toh(raw->l1_size),
        .reftable_offset = be64toh(raw->reftable_offset),
        .reftable_clusters = be32toh(raw->reftable_clusters),
        .snapshots_offset = be64toh(raw->snapshots_offset),
        .snapshots = be32toh(raw->snapshots),
        .encrypted = raw->crypt_method,
    };
    if (header->version == 2) {
        return offsetof(RawHeader, incompatible);
    }
    header->incompatible = be64toh(raw->incompatible);
    header->unclean = header->incompatible & QCOW2_INCOMPAT_DIRTY;
    header->compatible = be64toh(raw->compatible);
    header->autoclear = be64toh(raw->autoclear);
    header->refcount_order = be32toh(raw->refcount_order);
    if (be32toh(raw->length) > offsetof(RawHeader, compression)) {
        header->compression = raw->compression;
    }
    return be32toh(raw->length);
}

static bool refuse_feature(const char *feature, Error **errp)
{
    error_setg(errp, "%s is not supported", feature);
    error_append_hint(errp, "'qemu-img convert -O qcow2' makes a copy without it");
    return false;
}

static bool check_features(const RawHeader *raw, const Qcow2Header *header, Error **errp)
{
    if (header->version != 2 && header->version != 3) {
        return error_setg(errp, "qcow2 version %" PRIu32 " is not supported", header->version);
    }
    if (raw->crypt_method && be32toh(raw->crypt_method) != CRYPT_METHOD_LUKS) {
        return refuse_feature(be32toh(raw->crypt_method) == CRYPT_METHOD_AES
                                  ? "the old AES encryption, which is unsafe,"
                                  : "an unknown kind of encryption",
                              errp);
    }
    if (header->incompatible & QCOW2_INCOMPAT_DATA_FILE) {
        return refuse_feature("an external data file", errp);
    }
    if (header->incompatible & ~KNOWN_INCOMPAT) {
        return error_setg(errp, "it needs the unknown incompatible features %#" PRIx64,
                          header->incompatible & ~KNOWN_INCOMPAT);
    }
    if (header->compression > QCOW2_ZSTD) {
        return error_setg(errp, "its compression type %u is unknown", header->compression);
    }
#ifndef CONFIG_ZSTD
    if (header->compression == QCOW2_ZSTD) {
        return refuse_feature("zstd compression, in this build,", errp);
    }
#endif
    return !header->compression == !(header->incompatible & QCOW2_INCOMPAT_COMPRESSION) ||
           qcow2_damaged(errp, "the compression type and its feature bit disagree");
}

static bool check_sizes(const Qcow2Header *header, uint32_t length, Error **errp)
{
    bool extended = header->incompatible & QCOW2_INCOMPAT_EXTENDED_L2;

    if (header->cluster_bits < (extended ? MIN_EXTENDED_CLUSTER_BITS : MIN_CLUSTER_BITS) ||
        header->cluster_bits > MAX_CLUSTER_BITS) {
        return qcow2_damaged(errp, "the cluster size is 2^%" PRIu32, header->cluster_bits);
    }
    if (header->version > 2 && (length < offsetof(RawHeader, compression) ||
                                length % EXTENSION_ALIGN || length > BIT(header->cluster_bits))) {
        return qcow2_damaged(errp, "the header's length is %" PRIu32, length);
    }
    if (header->refcount_order > MAX_REFCOUNT_ORDER) {
        return qcow2_damaged(errp, "the refcount width is 2^%" PRIu32, header->refcount_order);
    }
    if (header->l1_size > QCOW2_MAX_L1_BYTES / sizeof(uint64_t)) {
        return qcow2_damaged(errp, "the L1 table is too large");
    }
    if (header->size > INT64_MAX || qcow2_l1_entries(header, header->size) > header->l1_size) {
        return qcow2_damaged(errp, "the L1 table is too small for the disk's size");
    }
    if (!header->reftable_clusters ||
        header->reftable_clusters > QCOW2_MAX_REFTABLE_BYTES >> header->cluster_bits) {
        return qcow2_damaged(errp, "the refcount table has %" PRIu32 " clusters",
                             header->reftable_clusters);
    }
    return true;
}

static bool parse_extension(Qcow2Header *header, uint32_t type, const char *data, uint32_t length,
                            Error **errp)
{
    if (type == EXTENSION_BACKING_FORMAT) {
        if (length > MAX_BACKING_FORMAT || header->backing_format) {
            return qcow2_damaged(errp, "the backing format is too long, or given twice");
        }
        header->backing_format = g_strndup(data, length);
    } else if (type == EXTENSION_TOKEN && length == sizeof(header->token)) {
        memcpy(&header->token, data, length);
    } else if (type == EXTENSION_LUKS) {
        const RawLuks *raw = (const RawLuks *)data;

        if (length != sizeof(*raw) || !header->encrypted || header->luks_bytes) {
            return qcow2_damaged(errp,
                                 "the extension for encryption is malformed, or out of place");
        }
        header->luks_offset = be64toh(raw->offset);
        header->luks_bytes = be64toh(raw->bytes);
    } else if (type == EXTENSION_UNCLEAN) {
        header->unclean = true;
    } else if (type == EXTENSION_BITMAPS && (header->autoclear & QCOW2_AUTOCLEAR_BITMAPS)) {
        const RawBitmaps *raw = (const RawBitmaps *)data;

        if (length != sizeof(*raw) || header->bitmaps || !raw->count) {
            return qcow2_damaged(errp, "the bitmaps extension is malformed");
        }
        header->bitmaps = be32toh(raw->count);
        header->bitmap_directory_bytes = be64toh(raw->directory_bytes);
        header->bitmap_directory_offset = be64toh(raw->directory_offset);
    }
    return true;
}

static bool parse_extensions(Qcow2Header *header, const char *cluster, uint64_t at, uint64_t end,
                             Error **errp)
{
    while (at + sizeof(RawExtension) <= end) {
        const RawExtension *extension = (const RawExtension *)(cluster + at);
        uint32_t type = be32toh(extension->type), length = be32toh(extension->length);

        at += sizeof(*extension);
        if (type == EXTENSION_END) {
            break;
        }
        if (length > end - at) {
            return qcow2_damaged(errp, "the header extension %#" PRIx32 " is too long", type);
        }
        if (!parse_extension(header, type, cluster + at, length, errp)) {
            return false;
        }
        at += ALIGN_UP(length, EXTENSION_ALIGN);
    }
    return true;
}

static bool parse_cluster(const char *cluster, const RawHeader *raw, uint32_t length,
                          Qcow2Header *header, Error **errp)
{
    uint64_t size = BIT(header->cluster_bits), name_at = be64toh(raw->backing_offset);
    uint32_t name_length = name_at ? be32toh(raw->backing_length) : 0;

    if (name_at > size || name_length > MIN(MAX_BACKING_NAME, size - name_at)) {
        return qcow2_damaged(errp, "the backing file's name is too long, or outside the header");
    }
    if (name_length && cluster[name_at]) {
        header->backing_name = g_strndup(cluster + name_at, name_length);
    }
    return parse_extensions(header, cluster, length, name_at ? name_at : size, errp);
}

/* From the file of @s, or without that from @fd. */
static bool read_start(Qcow2 *s, int fd, void *buf, size_t bytes, Error **errp)
{
    int ret = s ? qcow2_read_bytes(s, 0, buf, bytes) : pread(fd, buf, bytes, 0) < 0 ? -errno : 0;

    return qcow2_succeeded(ret, "read the header", errp);
}

static bool refuse_other_format(const Qcow2 *s, Error **errp)
{
    const char *found = s ? block_probe_node(s->file) : NULL;
    g_autofree char *remedy =
        found ? block_probe_remedy(found, block_node_filename(s->file)) : NULL;

    if (remedy) {
        error_setg(errp, "it is not a qcow2 image, but a %s file", found);
        error_append_hint(errp, "first run: %s", remedy);
    } else {
        error_setg(errp, "it is not a qcow2 image");
        error_append_hint(errp, "'qemu-img info' shows its format");
    }
    return false;
}

static bool read_header(Qcow2 *s, int fd, Qcow2Header *header, Error **errp)
{
    g_autofree char *cluster = NULL;
    RawHeader raw = { 0 };
    uint32_t length;

    if (!read_start(s, fd, &raw, sizeof(raw), errp)) {
        return false;
    }
    length = decode(&raw, header);
    if (be32toh(raw.magic) != MAGIC) {
        return refuse_other_format(s, errp);
    }
    if (!check_features(&raw, header, errp) || !check_sizes(header, length, errp)) {
        return false;
    }
    cluster = g_malloc0(BIT(header->cluster_bits));
    if (!read_start(s, fd, cluster, BIT(header->cluster_bits), errp) ||
        !parse_cluster(cluster, &raw, length, header, errp)) {
        qcow2_header_free(header);
        return false;
    }
    return true;
}

bool qcow2_header_read(Qcow2 *s, Qcow2Header *header, Error **errp)
{
    return read_header(s, -1, header, errp);
}

bool qcow2_header_peek(int fd, Qcow2Header *header)
{
    return read_header(NULL, fd, header, NULL);
}

bool qcow2_check_header(int fd, char **backing_format, Error **errp)
{
    Qcow2Header header = { 0 };
    bool ok = read_header(NULL, fd, &header, errp) &&
              (!header.encrypted || block_check_luks_cipher(fd, header.luks_offset, errp));

    *backing_format = ok && header.backing_name ? g_steal_pointer(&header.backing_format) : NULL;
    qcow2_header_free(&header);
    return ok;
}

void qcow2_header_free(Qcow2Header *header)
{
    g_clear_pointer(&header->backing_name, g_free);
    g_clear_pointer(&header->backing_format, g_free);
}

/* ---- Updates. The header lock is held. ---- */

/* Write the bytes of @raw from the field @first to the field @last. */
#define WRITE_FIELDS(s, raw, first, last)                                                          \
    write_fields(s, &(raw), offsetof(RawHeader, first),                                            \
                 offsetof(RawHeader, last) + sizeof((raw).last))

static int write_start(Qcow2 *s, const GByteArray *bytes)
{
    return qcow2_patch(s, 0, bytes->data, bytes->len) ?: qcow2_sync(s);
}

static int settle(Qcow2 *s)
{
    int ret = s->header_undo ? write_start(s, s->header_undo) : 0;

    if (!ret && s->header_undo) {
        g_byte_array_unref(atomic_swap(&s->header_undo, NULL));
    }
    return ret;
}

int qcow2_header_settle(Qcow2 *s)
{
    if (likely(!load_relaxed(&s->header_undo))) {
        return 0;
    }
    MUTEX_GUARD(&s->header_lock);

    return settle(s);
}

static int write_fields(Qcow2 *s, const RawHeader *raw, size_t from, size_t to)
{
    g_autoptr(GByteArray) old = g_byte_array_set_size(g_byte_array_new(), to);
    g_autoptr(GByteArray) new = g_byte_array_new();
    int ret = settle(s) ?: qcow2_read_bytes(s, 0, old->data, to);

    if (ret) {
        return ret;
    }
    g_byte_array_append(new, old->data, from);
    g_byte_array_append(new, (const uint8_t *)raw + from, to - from);
    ret = write_start(s, new);
    if (ret) {
        store_relaxed(&s->may_leak, true);
        store_relaxed(&s->header_undo, g_steal_pointer(&old));
    }
    return ret;
}

static int set_features(Qcow2 *s, uint64_t incompatible, uint64_t autoclear)
{
    RawHeader raw = { .incompatible = htobe64(incompatible),
                      .compatible = htobe64(s->header.compatible),
                      .autoclear = htobe64(autoclear) };
    int ret = WRITE_FIELDS(s, raw, incompatible, autoclear);

    if (!ret) {
        store_relaxed(&s->header.incompatible, incompatible);
        s->header.autoclear = autoclear;
    }
    return ret;
}

int qcow2_header_set_features(Qcow2 *s, uint64_t set_incompatible, uint64_t clear_autoclear)
{
    MUTEX_GUARD(&s->header_lock);

    return set_features(s, s->header.incompatible | set_incompatible,
                        s->header.autoclear & ~clear_autoclear);
}

int qcow2_header_set_size(Qcow2 *s, uint64_t size)
{
    MUTEX_GUARD(&s->header_lock);
    RawHeader raw = { .size = htobe64(size) };
    int ret = WRITE_FIELDS(s, raw, size, size);

    if (!ret) {
        s->header.size = size;
    }
    return ret;
}

int qcow2_header_set_l1(Qcow2 *s, uint64_t offset, uint32_t entries)
{
    MUTEX_GUARD(&s->header_lock);
    RawHeader raw = { .l1_size = htobe32(entries), .l1_offset = htobe64(offset) };
    int ret = WRITE_FIELDS(s, raw, l1_size, l1_offset);

    if (!ret) {
        s->header.l1_offset = offset;
        s->header.l1_size = entries;
    }
    return ret;
}

int qcow2_header_set_reftable(Qcow2 *s, uint64_t offset, uint32_t clusters)
{
    MUTEX_GUARD(&s->header_lock);
    RawHeader raw = { .reftable_offset = htobe64(offset), .reftable_clusters = htobe32(clusters) };
    int ret = WRITE_FIELDS(s, raw, reftable_offset, reftable_clusters);

    if (!ret) {
        s->header.reftable_offset = offset;
        s->header.reftable_clusters = clusters;
    }
    return ret;
}

/* ---- The extensions ---- */

void qcow2_append_extension(GByteArray *cluster, uint32_t type, const void *data, uint32_t length)
{
    static const uint8_t padding[EXTENSION_ALIGN];
    RawExtension extension = { htobe32(type), htobe32(length) };

    g_byte_array_append(cluster, (uint8_t *)&extension, sizeof(extension));
    g_byte_array_append(cluster, data ?: padding, length);
    g_byte_array_append(cluster, padding, ALIGN_UP(length, EXTENSION_ALIGN) - length);
}

bool qcow2_end_header(GByteArray *cluster, const char *name, Error **errp)
{
    size_t length = name ? strlen(name) : 0;
    RawHeader *raw;

    qcow2_append_extension(cluster, EXTENSION_END, NULL, 0);
    raw = (RawHeader *)cluster->data;
    raw->backing_offset = htobe64(length ? cluster->len : 0);
    raw->backing_length = htobe32(length);
    if (length > MAX_BACKING_NAME || cluster->len + length > BIT(be32toh(raw->cluster_bits))) {
        return error_setg_errno(errp, ENAMETOOLONG, "the header has no room for the backing file");
    }
    g_byte_array_append(cluster, (const uint8_t *)(name ?: ""), length);
    return true;
}

/* The first cluster with what @header says of the backing file and the bitmaps, or NULL. */
static GByteArray *rebuild(const Qcow2 *s, const char *old, const Qcow2Header *header, Error **errp)
{
    const RawHeader *raw = (const RawHeader *)old;
    uint64_t at = decode(raw, &(Qcow2Header){ 0 }), name_at = be64toh(raw->backing_offset);
    uint64_t end = name_at ? MIN(name_at, s->cluster_size) : s->cluster_size;
    RawBitmaps bitmaps = { htobe32(header->bitmaps), 0, htobe64(header->bitmap_directory_bytes),
                           htobe64(header->bitmap_directory_offset) };
    g_autoptr(GByteArray) cluster = g_byte_array_new();

    g_byte_array_append(cluster, (const uint8_t *)old, MIN(at, s->cluster_size));
    if (header->version > 2) {
        ((RawHeader *)cluster->data)->autoclear = htobe64(header->autoclear);
    }
    if (header->bitmaps) {
        qcow2_append_extension(cluster, EXTENSION_BITMAPS, &bitmaps, sizeof(bitmaps));
    }
    if (header->token.serial) {
        qcow2_append_extension(cluster, EXTENSION_TOKEN, &header->token, sizeof(header->token));
    }
    if (header->unclean && header->version == 2) {
        qcow2_append_extension(cluster, EXTENSION_UNCLEAN, NULL, 0);
    }
    if (header->backing_name && header->backing_format) {
        qcow2_append_extension(cluster, EXTENSION_BACKING_FORMAT, header->backing_format,
                               strlen(header->backing_format));
    }
    while (at + sizeof(RawExtension) <= end) {
        const RawExtension *extension = (const RawExtension *)(old + at);
        uint32_t type = be32toh(extension->type), length = be32toh(extension->length);

        at += sizeof(*extension);
        if (type == EXTENSION_END || length > end - at) {
            break;
        }
        /* Without the names, which serve only messages, it fits one sector and cannot be torn. */
        if (type != EXTENSION_BITMAPS && type != EXTENSION_BACKING_FORMAT &&
            type != EXTENSION_FEATURE_NAMES && type != EXTENSION_UNCLEAN &&
            type != EXTENSION_TOKEN) {
            qcow2_append_extension(cluster, type, old + at, length);
        }
        at += ALIGN_UP(length, EXTENSION_ALIGN);
    }
    return qcow2_end_header(cluster, header->backing_name, errp) ? g_steal_pointer(&cluster) : NULL;
}

/* The same from the file. */
static GByteArray *rebuild_from_file(Qcow2 *s, const Qcow2Header *header, Error **errp)
{
    g_autofree char *old = qcow2_buffer(s->cluster_size);

    return qcow2_succeeded(settle(s), "write the header", errp) &&
                   qcow2_succeeded(block_pread(s->file, 0, old, s->cluster_size), "read the header",
                                   errp)
               ? rebuild(s, old, header, errp)
               : NULL;
}

static bool rewrite(Qcow2 *s, const Qcow2Header *header, Error **errp)
{
    g_autoptr(GByteArray) cluster = rebuild_from_file(s, header, errp);

    return cluster && qcow2_succeeded(write_fields(s, (RawHeader *)cluster->data, 0, cluster->len),
                                      "write the header", errp);
}

/* For marks, which are not worth a write that could be torn. */
static int rewrite_sector(Qcow2 *s, const Qcow2Header *header)
{
    g_autoptr(Error) err = NULL;
    g_autoptr(GByteArray) cluster = rebuild_from_file(s, header, &err);

    if (!cluster || cluster->len > BLOCK_SECTOR_SIZE) {
        return cluster ? -ENAMETOOLONG : -err->code;
    }
    return write_fields(s, (RawHeader *)cluster->data, 0, cluster->len);
}

static int set_unclean_extension(Qcow2 *s, bool unclean)
{
    Qcow2Header header = s->header;
    int ret;

    header.unclean = unclean;
    ret = rewrite_sector(s, &header);
    return ret == -ENAMETOOLONG ? 0 : ret;
}

int qcow2_header_set_token(Qcow2 *s, Qcow2Token token)
{
    MUTEX_GUARD(&s->header_lock);
    Qcow2Header header = s->header;
    g_autoptr(Error) err = NULL;
    int ret;

    header.token = token;
    header.autoclear =
        (header.autoclear & ~QCOW2_AUTOCLEAR_TOKEN) | (token.serial ? QCOW2_AUTOCLEAR_TOKEN : 0);
    ret = token.serial ? rewrite_sector(s, &header) : rewrite(s, &header, &err) ? 0 : -err->code;
    if (!ret) {
        s->header.token = token;
        s->header.autoclear = header.autoclear;
    }
    return ret;
}

int qcow2_header_set_unclean(Qcow2 *s, bool unclean)
{
    MUTEX_GUARD(&s->header_lock);
    uint64_t others = s->header.incompatible & ~QCOW2_INCOMPAT_DIRTY;
    int ret = 0;

    if (s->header.unclean != unclean) {
        ret = s->header.version > 2 ? set_features(s, others | (unclean ? QCOW2_INCOMPAT_DIRTY : 0),
                                                   s->header.autoclear)
                                    : set_unclean_extension(s, unclean);
    }
    if (!ret) {
        store_release(&s->header.unclean, unclean);
    }
    return ret;
}

int qcow2_header_set_bitmaps(Qcow2 *s, uint32_t count, uint64_t offset, uint64_t bytes)
{
    MUTEX_GUARD(&s->header_lock);
    Qcow2Header header = s->header;
    g_autoptr(Error) err = NULL;

    header.bitmaps = count;
    header.bitmap_directory_offset = offset;
    header.bitmap_directory_bytes = bytes;
    header.autoclear =
        (header.autoclear & ~QCOW2_AUTOCLEAR_BITMAPS) | (count ? QCOW2_AUTOCLEAR_BITMAPS : 0);
    if (!rewrite(s, &header, &err)) {
        return -err->code;
    }
    s->header.bitmaps = count;
    s->header.bitmap_directory_offset = offset;
    s->header.bitmap_directory_bytes = bytes;
    s->header.autoclear = header.autoclear;
    return 0;
}

static bool write_backing_name(Qcow2 *s, const char *name, const char *format, Error **errp)
{
    MUTEX_GUARD(&s->header_lock);
    Qcow2Header header = s->header;

    header.backing_name = (char *)name;
    header.backing_format = (char *)format;
    return rewrite(s, &header, errp);
}

bool qcow2_set_backing_name(BlockNode *node, const char *name, const char *format, Error **errp)
{
    Qcow2 *s = node->state;

    if (!load_relaxed(&s->writable)) {
        return error_setg(errp, "'%s' takes no writes", block_node_filename(node));
    }
    if (!qcow2_succeeded(qcow2_flush(s), "flush it", errp) ||
        !write_backing_name(s, name, format, errp)) {
        error_prepend(errp, "'%s': ", block_node_filename(node));
        return false;
    }
    WITH_BQL(); /* for the queries */

    qcow2_header_free(&s->header);
    s->header.backing_name = g_strdup(name);
    s->header.backing_format = name ? g_strdup(format) : NULL;
    node->names_backing = name;
    return true;
}
