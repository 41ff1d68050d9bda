/*
 * What the parts of snapshots and commits share. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/graph.h"
#include "block/snapshot.h"

/* ---- marker.c: a durable note on an image, which says that it is not the whole disk ---- */

typedef enum MarkerState {
    MARKER_NONE,
    MARKER_FROZEN,  /* the disk as it was; what came since is in the peer, its overlay */
    MARKER_MERGING, /* the same, but some of the peer has been written into it */
    MARKER_MERGED,  /* an overlay that has been committed; the disk is the peer, its base */
} MarkerState;

typedef struct Marker {
    MarkerState state;
    char *format;
    uint64_t identity, peer_identity;
    char *peer;  /* its absolute path */
    char *place; /* the file that holds the marker; NULL for an attribute */
} Marker;

void marker_clear(Marker *marker);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Marker, marker_clear)

bool marker_read(const BlockNode *node, Marker *marker, Error **errp);
/* These two are atomic, and on stable storage if they succeed. */
bool marker_write(const BlockNode *node, MarkerState state, const BlockNode *peer, Error **errp);
bool marker_remove(const BlockNode *node, Error **errp);
/* Whether the marker was written for this very @node, and not for a copy or another format. */
bool marker_is_of(const Marker *marker, const BlockNode *node);
bool marker_leads_to(const Marker *marker, const BlockNode *peer);
/* Hint at how the operator removes the marker, @when. */
void marker_hint(const Marker *marker, const BlockNode *node, const char *when, Error **errp);

/* The image's absolute path, or else its address. */
char *marker_image_name(const BlockNode *node);
/* "raw" or "qcow2"; NULL if @node is only a window into its image. */
const char *marker_image_format(const BlockNode *node);

/* ---- switch.c. The node's users are drained, unless said. ---- */

/* Whether only devices, exports and filters use @node. Needs no drain. */
bool block_check_movable(const BlockNode *node, Error **errp);
/* Give them @to instead. @to is above or below @from; it cannot fail if it is below. */
bool block_move_users(BlockNode *from, BlockNode *to, Error **errp);
/* Set or, with NULL, remove the backing node. Neither takes a lock. */
void block_set_backing(BlockNode *node, BlockNode *backing);
/* Stop or start writing to the image of an open node, and change its locks to match. */
bool block_set_read_only(BlockNode *node, bool read_only, Error **errp);

/* ---- overlay.c ---- */

/* Open @path, with no backing node, and with the settings of @base. The graph keeps the node. */
BlockNode *block_overlay_open(const BlockNode *base, const char *path, const char *name,
                              Error **errp);
/* Put @overlay in the place of @base. Writes no marker. The users are drained. */
bool block_overlay_insert(BlockNode *base, BlockNode *overlay, Error **errp);
/* Whether @node can be switched, or committed, now. */
bool block_check_live(const BlockNode *node, Error **errp);

/* ---- job.c: QEMU's states and events for a job that runs on a thread ---- */

typedef enum JobStatus {
    JOB_CREATED,
    JOB_RUNNING,
    JOB_READY,
    JOB_WAITING,
    JOB_PENDING,
    JOB_ABORTING,
    JOB_CONCLUDED,
    JOB_NULL,
} JobStatus;

typedef struct JobOps {
    const char *type;
    /* 0, or -errno. Context: the job's thread. */
    int (*run)(BlockJob *job);
    /* The thread has ended: take effect if @succeeded, and let go of the nodes in any case. */
    bool (*finish)(BlockJob *job, bool succeeded, Error **errp);
} JobOps;

/* It starts the struct of its type, which is freed with it. */
struct BlockJob {
    const JobOps *ops;
    char *id;
    uint64_t speed, total;
    uint64_t progress; /* written by the job's thread, read by any */
    bool auto_dismiss;

    JobStatus status;
    char *error;
    pthread_t thread;
    Work became_ready, ended;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool completing;
    int failure; /* -errno; -ECANCELED after job-cancel */
};

bool job_check_id(const char *id, Error **errp);
/* The first group is set. Takes @job; after a failure, it has been finished and freed. */
bool job_start(BlockJob *job, Error **errp);
/* Make the job fail with @ret, unless it has failed before. Context: any thread. */
void job_fail(BlockJob *job, int ret);
/* Sleep up to @deadline_ns. Returns the job's failure, or 0. Context: the job's thread. */
int job_pause(BlockJob *job, uint64_t deadline_ns);
/* Become ready, and wait for job-complete. Returns the same. Context: the job's thread. */
int job_wait_for_completion(BlockJob *job);
