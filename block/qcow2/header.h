/*
 * The first cluster of a qcow2 image, as it is in the file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/qcow2/qcow2.h"

#define MAGIC 0x514649fb
#define MIN_CLUSTER_BITS 9
#define MIN_EXTENDED_CLUSTER_BITS 14
#define MAX_CLUSTER_BITS 21
#define MAX_REFCOUNT_ORDER 6
#define V2_REFCOUNT_ORDER 4
#define MAX_BACKING_NAME 1023
#define MAX_BACKING_FORMAT 15
#define L2_ENTRY_ORDER 3

#define CRYPT_METHOD_AES 1
#define CRYPT_METHOD_LUKS 2

#define EXTENSION_END 0
#define EXTENSION_BACKING_FORMAT 0xe2792aca
#define EXTENSION_BITMAPS 0x23852875
#define EXTENSION_LUKS 0x0537be77
#define EXTENSION_FEATURE_NAMES 0x6803f857
/* Our own, with no data. Version 2 has no dirty bit, and other programs leave this as it is. */
#define EXTENSION_UNCLEAN 0x766c7563
#define EXTENSION_TOKEN 0x766c746b /* our own too: a Qcow2Token */
#define EXTENSION_ALIGN 8

#define KNOWN_INCOMPAT                                                                             \
    (QCOW2_INCOMPAT_DIRTY | QCOW2_INCOMPAT_CORRUPT | QCOW2_INCOMPAT_COMPRESSION |                  \
     QCOW2_INCOMPAT_EXTENDED_L2)

/* Big-endian, as are the next three. */
typedef struct RawHeader {
    uint32_t magic, version;
    uint64_t backing_offset;
    uint32_t backing_length, cluster_bits;
    uint64_t size;
    uint32_t crypt_method, l1_size;
    uint64_t l1_offset, reftable_offset;
    uint32_t reftable_clusters, snapshots;
    uint64_t snapshots_offset;
    /* Version 3. */
    uint64_t incompatible, compatible, autoclear;
    uint32_t refcount_order, length;
    uint8_t compression; /* if .length includes it */
} RawHeader;

typedef struct RawExtension {
    uint32_t type, length;
} RawExtension;

typedef struct RawBitmaps {
    uint32_t count, reserved;
    uint64_t directory_bytes, directory_offset;
} RawBitmaps;

typedef struct RawLuks {
    uint64_t offset, bytes;
} RawLuks;

/* Append to the header @cluster. */
void qcow2_append_extension(GByteArray *cluster, uint32_t type, const void *data, uint32_t length);
/* End the extensions, and append the backing file's @name, which may be NULL. */
bool qcow2_end_header(GByteArray *cluster, const char *name, Error **errp);
