/*
 * The shapes of what query.c and the drivers tell QMP.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/query.h"
#include "block/throttle.h"

static const PropType qcow2_type =
    PROP_TYPE("ImageInfoSpecificQCow2", MEMBER(STRING, "compat", "0.10 or 1.1"),
              MEMBER(UINT, "refcount-bits", "the width of a refcount"),
              MEMBER(STRING, "compression-type", "zlib or zstd"),
              MEMBER(BOOL, "lazy-refcounts", "the header allows them"),
              MEMBER(BOOL, "corrupt", "it takes no writes until it is repaired"),
              MEMBER(BOOL, "extended-l2", "it has subclusters"));

static const PropType specific_type =
    PROP_TYPE("ImageInfoSpecific", MEMBER(STRING, "type", "qcow2"),
              MEMBER(STRUCT, "data", "what its header says", .type = &qcow2_type));

static const PropType host_file_type =
    PROP_TYPE("HostFile", MEMBER(UINT, "device", "its st_dev"), MEMBER(UINT, "inode", "its st_ino"),
              MEMBER_OPT(STRING, "uri", "its present absolute path, as a file: URI"));

static const PropType snapshot_type = PROP_TYPE("SnapshotInfo", MEMBER(STRING, "id", "its number"),
                                                MEMBER(STRING, "name", "its name"));

static const PropType image_type = PROP_TYPE(
    "ImageInfo", MEMBER(STRING, "filename", "its path or its address"),
    MEMBER(STRING, "format", "the driver"), MEMBER(UINT, "virtual-size", "the disk's bytes"),
    MEMBER_OPT(UINT, "actual-size", "those that its file takes"),
    MEMBER_OPT(STRUCT, "host-file", "which file that is", .type = &host_file_type),
    MEMBER_OPT(BOOL, "encrypted", "true, if it is"),
    MEMBER_OPT(UINT, "cluster-size", "the unit in which it allocates"),
    MEMBER_OPT(BOOL, "dirty-flag", "its refcounts need to be rebuilt"),
    MEMBER_OPT(STRING, "backing-filename", "as its header has it"),
    MEMBER_OPT(STRING, "backing-filename-format", "as its header has it"),
    MEMBER_OPT(STRUCT, "backing-image", "the backing file that is open", .type = &image_type),
    MEMBER_OPT(STRUCT, "snapshots", "its internal snapshots", .type = &snapshot_type, .list = true),
    MEMBER_OPT(STRUCT, "format-specific", "more", .type = &specific_type));

static const PropType cache_type = PROP_TYPE(
    "BlockdevCacheInfo", MEMBER(BOOL, "writeback", "writes complete before they are stable"),
    MEMBER(BOOL, "direct", "the host's page cache is bypassed"),
    MEMBER(BOOL, "no-flush", "flushes are ignored"));

static const PropType encryption_type = PROP_TYPE(
    "BlockEncryptionInfo", MEMBER(STRING, "format", "luks or ephemeral"),
    MEMBER(UINT, "sector-size", "the bytes that share a tweak"),
    MEMBER_OPT(UINT, "version", "of LUKS"),
    MEMBER_OPT(STRING, "key-secret", "the id of the secret that has opened it"),
    MEMBER_OPT(UINT, "iterations", "for a new key slot like that secret's, if it uses PBKDF2"));

static const PropType child_type =
    PROP_TYPE("BlockdevChild", MEMBER(STRING, "child", "file or backing"),
              MEMBER(STRING, "node-name", "its node"));

static const PropType bitmap_type = PROP_TYPE(
    "BlockDirtyInfo", MEMBER(STRING, "name", "its name"), MEMBER(UINT, "count", "the dirty bytes"),
    MEMBER(UINT, "granularity", "the bytes for each bit"),
    MEMBER(BOOL, "recording", "it notes writes"),
    MEMBER(BOOL, "busy", "a job or an export uses it"),
    MEMBER(BOOL, "persistent", "the image stores it"),
    MEMBER_OPT(BOOL, "recorded", "the disk's record stores it"),
    MEMBER_OPT(BOOL, "inconsistent", "it may lack writes, and can only be removed"),
    MEMBER_OPT(STRING, "reason", "why"));

const PropType block_device_info_type = PROP_TYPE(
    "BlockDeviceInfo", MEMBER(STRING, "node-name", "the node"),
    MEMBER(STRING, "file", "its image's path or address"), MEMBER(STRING, "drv", "its driver"),
    MEMBER(BOOL, "ro", "it is read-only"), MEMBER(BOOL, "active", "it has its image"),
    MEMBER(BOOL, "encrypted", "what is written to it gets encrypted"),
    MEMBER_OPT(STRUCT, "encryption", "if so: how", .type = &encryption_type),
    MEMBER(ENUM, "detect_zeroes", "its option", .choices = block_detect_zeroes_names),
    MEMBER(STRING, "discard", "its option: ignore or unmap"),
    MEMBER(STRUCT, "cache", "its cache mode", .type = &cache_type),
    MEMBER_OPT(STRING, "aio", "the engine of its file"),
    MEMBER(STRUCT, "image", "its image", .type = &image_type),
    MEMBER(STRUCT, "children", "the nodes right below it", .type = &child_type, .list = true),
    MEMBER_OPT(STRING, "backing_file", "the name of its backing file"),
    MEMBER(UINT, "backing_file_depth", "how many of those it has"),
    MEMBER_OPT(BOOL, "frozen", "if an overlay has taken its place: no commit has written to it"),
    MEMBER_OPT(STRUCT, "dirty-bitmaps", "if it has any", .type = &bitmap_type, .list = true),
    MEMBER(UINT, "write_threshold", "the offset that a write has yet to pass, or 0"),
    MEMBER_OPT(STRING, "group", "its throttle group"), PROP_BASE(throttle_qmp_props));

static const Prop user_members[] = {
    MEMBER_OPT(
        STRING, "qdev",
        "the id of its device or export, or the path of a virtio-blk device on a node libvirt-*"),
    MEMBER_OPT(STRING, "id", "if that is a path: the device's id"),
    {},
};

const PropType block_info_type = PROP_TYPE(
    "BlockInfo", MEMBER(STRING, "device", "the drive's id, or empty"), PROP_BASE(user_members),
    MEMBER(STRING, "type", "unknown"),
    MEMBER(BOOL, "removable", "its device has a tray, or it is empty"),
    MEMBER(BOOL, "locked", "the guest has locked the tray"),
    MEMBER_OPT(BOOL, "tray_open", "if it has a tray: that is open"),
    MEMBER(ENUM, "io-status", "the error that has stopped it", .choices = block_io_status_names),
    MEMBER_OPT(STRUCT, "inserted", "its node, below the filters of jobs; not without a medium",
               .type = &block_device_info_type));

#define COUNTERS(op, what)                                                                         \
    MEMBER(UINT, op "_operations", what " that succeeded"),                                        \
        MEMBER(UINT, "failed_" op "_operations", "those that failed in storage"),                  \
        MEMBER(UINT, "invalid_" op "_operations", "those that were refused"),                      \
        MEMBER(UINT, op "_total_time_ns", "their time; from a sample above 1,000 a second")
#define DATA_COUNTERS(op, what)                                                                    \
    COUNTERS(op, what), MEMBER(UINT, op "_bytes", "the bytes of those that succeeded"),            \
        MEMBER(UINT, op "_merged", "0")

static const PropType device_stats_type =
    PROP_TYPE("BlockDeviceStats", DATA_COUNTERS("rd", "reads"), DATA_COUNTERS("wr", "writes"),
              DATA_COUNTERS("unmap", "discards"), COUNTERS("flush", "flushes"),
              DATA_COUNTERS("zone_append", "appends"),
              MEMBER(UINT, "wr_highest_offset", "the end of the highest write"),
              MEMBER(BOOL, "account_invalid", "true"), MEMBER(BOOL, "account_failed", "true"),
              MEMBER(ANY, "timed_stats", "empty", .list = true));

const PropType block_stats_type = PROP_TYPE(
    "BlockStats", MEMBER_OPT(STRING, "device", "the drive's id, or empty"), PROP_BASE(user_members),
    MEMBER_OPT(STRING, "node-name", "its node, unless it has no medium"),
    MEMBER(STRUCT, "stats", "the counters", .type = &device_stats_type),
    MEMBER_OPT(STRUCT, "parent", "those of its file's node", .type = &block_stats_type));
