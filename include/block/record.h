/*
 * Records: what has to be known of a disk beyond the life of one process. See docs/records.md.
 *
 * Context: control. They wait for storage without the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

/* Ends the name of a marker that is a file. */
#define RECORD_MARKER_SUFFIX ".virtlane-marker"

#define RECORD_DIRECTORY_MODE 0755

/* Where the markers of block devices and network images are. */
const char *record_marker_directory(void);
/* Where the other records are: the same, unless only root could write there. */
const char *record_directory(void);
/* Use @path for those. Context: before the first call of that. */
void record_set_directory(const char *path);
/*
 * Make what the open images will need the server's own files. Returns the directories where the
 * inactive ones have their successors, and where a snapshot would be: beside them. Context:
 * start-up.
 */
GPtrArray *record_prepare_successors(void);

/* Until this is called, even a reader that names a frozen node gets its overlay. */
void record_end_start(void);
/* As block_node_add(), or if the file of @opts cannot lead to its disk any more, for the new one.
 */
BlockNode *record_add_node(json_t *opts, Error **errp);

/*
 * Whether an image that was given no format may be opened as raw; if so, it may for good. @option,
 * such as "format=", is for the hint. The second is for a network image.
 */
bool record_settle_raw_file(const char *path, bool writable, const char *option, Error **errp);
bool record_settle_raw_node(BlockNode *node, const char *option, Error **errp);

/* ---- For a driver: what a running guest's next server needs. Context: no iothread. ---- */

typedef struct RecordPages RecordPages;

typedef struct RecordPagesId {
    uint64_t words[2];
} RecordPagesId;

const char *record_pages_directory(void);
/* False in a unit until it has become its user, who could not read what root makes now. */
bool record_pages_are_ours(void);
/* @size bytes of zeroes. NULL after a warning. */
RecordPages *record_pages_new(size_t size);
/* They stay on the host for as long as they are needed. */
void record_pages_free(RecordPages *pages);
void *record_pages_data(const RecordPages *pages);
RecordPagesId record_pages_id(const RecordPages *pages);
/* From now on they belong to the image of @node. False if the next server could not find them. */
bool record_pages_need(RecordPages *pages, const BlockNode *node);
void record_pages_spare(RecordPages *pages);
/* An untrusted copy of those that an earlier server on this boot needed for that image, or NULL. */
void *record_pages_recover(const RecordPagesId *id, const BlockNode *node, size_t size);
void record_pages_discard(const RecordPagesId *id);

/* ---- For an export: which files its guest was given ---- */

typedef struct GuestRecord GuestRecord;

/* For the guests that connect to @socket, and get the borrowed BlockBackends in @disks. */
GuestRecord *guest_record_open(const char *socket, GPtrArray *disks);
/* For the kernel's device @name. If that @resumes, it fails unless @blk has the same files. */
GuestRecord *guest_record_of_device(const char *name, BlockBackend *blk, bool resumes,
                                    Error **errp);
void guest_record_close(GuestRecord *record);
/*
 * The process @pid has connected. Unless it is the guest that runs, the disks get the files that
 * have their names now. It then needs a new file at @announcement, if that is not NULL.
 */
bool guest_record_greet(GuestRecord *record, pid_t pid, const char *announcement, Error **errp);
/* The disks are active, and about to be served to it. Fails if it has had other files, or if it
 * has run before and they lack writes. Its rings may show that it @resumes. */
bool guest_record_admit(GuestRecord *record, bool resumes, Error **errp);
/* After that has failed: see whether the names lead to the right files by now. */
void guest_record_look_again(GuestRecord *record);
/* Unless a guest or a job is on the claimed @blk, give it the files that a new guest would get. */
bool guest_record_refresh(BlockBackend *blk, Error **errp);
/* It has hung up of its own accord; if @tidily, then after stopping the device. */
void guest_record_part(GuestRecord *record, bool tidily);

/* ---- For a machine whose guest is saved, or handed over ---- */

/* Which images its disks have, and in what state. They are inactive. */
json_t *record_list_images(bool for_file);
/* From now on, taking images fails if they contradict that untrusted list. NULL ends it. */
void record_expect_images(json_t *disks);
/* The same check at once, without taking them. */
bool record_check_images(Error **errp);
/*
 * A saved guest knows an image's content by this time. When a job has rearranged a chain, it gives
 * each read-only image the time of the one whose content that shows. The nodes are claimed.
 */
struct timespec record_content_time(const BlockNode *node);
void record_set_content_time(const BlockNode *node, struct timespec time);

/* ---- For the tools, on a local image that no server writes to ---- */

/* The image that has the disk of *@path now. Changes both strings if it is another. */
bool record_resolve(char **path, char **format, Error **errp);
/* From now on the name stands for the image itself. *@found tells whether it did not before. */
bool record_forget(const char *path, bool *found, Error **errp);
/* Take the image and its successor, as they are now, for those that the record means. */
bool record_trust(const char *path, Error **errp);

/* ---- For snapshots and jobs. The nodes are claimed and drained. ---- */

/* How a header names the image of @node. */
char *record_image_name(const BlockNode *node);
/* "raw", "luks" or "qcow2"; NULL if @node is only a window into its image, or a format in another.
 */
const char *record_image_format(const BlockNode *node);

/* Whether @node is a current disk that could get a successor. */
bool record_check_current(const BlockNode *node, Error **errp);
/* The same for an image that is to become one. It may have been left before. */
bool record_check_successor(const BlockNode *node, Error **errp);

/* @base has become the read-only backing file of @top, and has been flushed. */
bool record_freeze(BlockNode *base, BlockNode *top, Error **errp);
/* Take that back. */
void record_thaw(BlockNode *base);
/* A commit is about to write to @base, a backing file of the disk @top. */
bool record_begin_merge(BlockNode *base, BlockNode *top, Error **errp);
/* After that or another write, @base is the read-only backing file of @overlay, and flushed. */
void record_restamp(BlockNode *base, BlockNode *overlay);
/* The disk is about to go on in @successor, without @old. Both are flushed. This decides. */
bool record_leave(BlockNode *old, BlockNode *successor, Error **errp);
/* Take that back. */
void record_stay(BlockNode *old);
/* @node, which was a backing file, is no longer part of the disk that @successor has. */
void record_drop(BlockNode *node, BlockNode *successor);
/* The users of @old have been moved to @successor: so are its recorded bitmaps and limits. */
void record_follow_users(BlockNode *old, BlockNode *successor);

/* Whether @node can have a recorded bitmap; and why that would be worthless, or NULL. */
bool record_check_tracking(const BlockNode *node, const char **doubt, Error **errp);
/* Keep the present limits of the export @id beyond the process. */
bool record_keep_limits(const char *id, Error **errp);
