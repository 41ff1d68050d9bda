/*
 * What the jobs share. Context: control, with the nodes claimed, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/crypt/crypt.h"
#include "block/graph.h"
#include "block/job.h"
#include "block/record.h"
#include "util/range-lock.h"

/* ---- transaction.c ---- */

typedef void TransactionHook(void *opaque, bool committed);

/* For .reach: have @node drained while the actions run. */
void tx_drain(Transaction *tx, BlockNode *node);
/* Call @hook when all have run or one has failed: still drained, or afterwards. Undoing goes
 * backwards. */
void tx_on_outcome(Transaction *tx, TransactionHook *hook, void *opaque);
void tx_on_end(Transaction *tx, TransactionHook *hook, void *opaque);
/* Where the jobs that succeed or fail together are listed, or NULL if each is on its own. */
GPtrArray *tx_group(Transaction *tx);

bool check_active(const BlockNode *node, Error **errp);
/* Whether @target can take a copy of @source. It may have that as a backing file. */
bool check_target(BlockNode *source, BlockNode *target, Error **errp);
#define TARGET_PERM ((BlockPerm){ BLOCK_PERM_READ | BLOCK_PERM_WRITE, BLOCK_PERM_WRITE })

extern const BlockAction action_backup, action_mirror, action_commit, action_stream, action_create;
extern const BlockAction action_snapshot, action_snapshot_sync;
extern const BlockAction action_bitmap_add, action_bitmap_remove, action_bitmap_clear,
    action_bitmap_enable, action_bitmap_disable, action_bitmap_merge;

/* ---- job.c: QEMU's states and events ---- */

typedef enum JobStatus {
    JOB_UNDEFINED, /* its transaction is under way */
    JOB_CREATED,
    JOB_RUNNING,
    JOB_PAUSED,
    JOB_READY,
    JOB_STANDBY,
    JOB_WAITING,
    JOB_PENDING,
    JOB_ABORTING,
    JOB_CONCLUDED,
    JOB_NULL,
} JobStatus;

typedef enum JobOnError {
    JOB_ON_ERROR_REPORT,
    JOB_ON_ERROR_ENOSPC,
    JOB_ON_ERROR_STOP,
} JobOnError;

extern const char *const job_on_error_names[], *const job_status_names[], *const job_type_names[];

typedef struct JobOptions {
    char *id, *device;
    uint64_t speed; /* bytes per second; 0 for no limit */
    bool auto_finalize, auto_dismiss;
    JobOnError on_source_error, on_target_error;
} JobOptions;

/* The second adds the two policies, and the third one for both, as "on-error". */
extern const Prop job_option_props[], job_two_policies_props[], job_one_policy_props[];

typedef enum JobType {
    JOB_TYPE_BACKUP,
    JOB_TYPE_COMMIT,
    JOB_TYPE_CREATE,
    JOB_TYPE_MIRROR,
    JOB_TYPE_STREAM,
} JobType;

typedef struct Job Job;

/* Only .type, .size and .run are required. */
typedef struct JobOps {
    JobType type;
    size_t size; /* of its struct, which starts with its Job */
    /* 0 or -errno. Context: a thread of its own. */
    int (*run)(Job *job);
    /* It has just failed: let the guest's requests pass. Context: any thread but an iothread. */
    void (*failed)(Job *job);
    /* The run has succeeded: take effect. */
    bool (*finish)(Job *job, Error **errp);
    /* In any case, and also if it never started. The filter is gone. */
    void (*end)(Job *job, bool succeeded);
    /* The run has returned. Context: without the BQL. */
    void (*free)(Job *job);
    /* Its target is part of the disk, so it cannot end while that stalls. */
    bool needs_target;
} JobOps;

typedef struct JobTry {
    unsigned resumes; /* that came before it */
} JobTry;

struct Job {
    const JobOps *ops;
    JobOptions options;
    char *label;       /* for messages */
    BlockNode *filter; /* may be NULL */
    BlockTap *source, *target;
    GPtrArray *taps;      /* all of them */
    uint64_t done, total; /* atomic */
    bool write_blocking;  /* a mirror's; atomic */
    bool synced;          /* and it has been so since a whole pass; atomic */

    JobStatus status;
    GPtrArray *group; /* it, and those that succeed or fail with it */
    unsigned refs;
    bool was_ready, decided;
    uint64_t cancelled_ns; /* when a command first cancelled it, or 0 */
    BlockIoStatus io_status;
    unsigned resumes; /* also read without the BQL */

    pthread_mutex_t lock; /* for the rest, and for options.speed */
    pthread_cond_t changed;
    bool started, paused, has_run, all_waiting, finalizing;
    bool completing, no_pivot;
    int failure; /* -errno; -ECANCELED if it is cancelled. Also read without the lock. */
    char *error;
    uint64_t next_ns; /* when the speed limit lets it go on */
};

/* It starts when @tx commits. Otherwise it ends then, however far the caller has set it up. */
Job *job_new(Transaction *tx, const JobOps *ops, const JobOptions *options, Error **errp);
/* For .set_perm: once anybody relies on a filter, nobody may write past it, in any process. */
bool job_filter_set_perm(BlockNode *node, BlockPerm perm, Error **errp);
/* What the drivers of the jobs' filters have in common. */
#define JOB_FILTER                                                                                 \
    .is_filter = true, .is_implicit = true, .set_perm = job_filter_set_perm, .size = block_pass_size
/* Put a filter above @node whose state is @job. Before the taps. */
bool job_add_filter(Job *job, BlockNode *node, const BlockDriver *driver, const char *name,
                    Error **errp);
/* Give it a tap on @node, with no permission so far. */
BlockTap *job_add_tap(Job *job, BlockNode *node, bool exclusive);

/* Context: any thread but an iothread, for the rest. */

/* Make it fail, unless it has before. With no @why, the errno's text is its error. */
void job_fail(Job *job, int ret, const char *why);
/* Wait while it is paused or too fast. Returns its failure, or 0. */
int job_pause_point(Job *job);
/* Count against its speed limit. */
void job_charge(Job *job, uint64_t bytes);
/* Before each try of a request. @job may be NULL, here and in job_retries(). */
JobTry job_begin_try(const Job *job);
/* After @ret from the source or not: whether to try again, which may take a job-resume. */
bool job_retries(Job *job, JobTry try, int ret, bool of_source);
/* Sleep until @deadline, until it fails, or until it is to complete. Returns the last. */
bool job_sleep(Job *job, uint64_t deadline);
void job_become_ready(Job *job);

static inline int job_failure(const Job *job)
{
    return load_acquire(&job->failure);
}

/* ---- job-info.c ---- */

/* Every Job, the oldest first. */
extern GList *all_jobs;

void job_set_status(Job *job, JobStatus status);
/* One of the BLOCK_JOB events that show its progress. */
void job_emit(const Job *job, const char *event, const char *error);
void job_emit_pending(const Job *job);
void job_emit_error(const Job *job, bool of_source, bool stops);

/* ---- copy.c: the engine. Context: threads that may block. They return 0 or -errno. ---- */

/* The most that one step reads. */
#define COPY_CHUNK MiB
/* What the jobs copy in at least, since a smaller piece costs as much. */
#define COPY_USUAL_SHIFT 16

typedef enum CopyKind {
    COPY_SKIP, /* it is not in the layers that are copied */
    COPY_ZERO,
    COPY_DATA,
} CopyKind;

typedef struct Copy {
    Job *job; /* for its policies; may be NULL */
    BlockTap *from, *to;
    const BlockNode *base; /* only what lies above it is copied; NULL for all */
    uint64_t size, granule;
    unsigned flags; /* for the writes */
    bool vouched;   /* the reads have BLOCK_VOUCH */
    bool cached;    /* both go through the page cache */
    uint32_t unit;  /* in which the target allocates, or 0 */
    Bits *written;  /* if the target began as zeroes, else NULL */
} Copy;

/* Set .to, and what follows from that. Context: control. */
void copy_aim(Copy *copy, BlockTap *to, bool is_blank);
void copy_clear(Copy *copy);

/* A granule from 2^@shift on that suits @target too, which may be NULL. Returns its shift. */
unsigned copy_shift(uint64_t size, unsigned shift, const BlockNode *target);
/*
 * Whether @target reads as zeroes, to others too, as the user may have @promised.
 * Context: control.
 */
bool copy_is_blank(BlockNode *target, bool promised);
/* For any of the steps. */
void *copy_buffer(uint64_t granule);
void copy_buffer_free(void *buf, uint64_t granule);

/* A run of whole granules, and the buffer that holds its data. */
typedef struct CopyPiece {
    uint64_t offset, bytes;
    CopyKind kind;
    void *buf;
} CopyPiece;

/* Lower .bytes to a run of one kind, and set that. Unless it @is_data, the source is asked. */
int copy_look(const Copy *copy, CopyPiece *piece, bool is_data);
/* Read it, if it is data. */
int copy_fetch(const Copy *copy, const CopyPiece *piece);
/* What reads as zeroes takes no room in the target. */
int copy_write(const Copy *copy, const CopyPiece *piece);
int copy_flush(const Copy *copy, BlockTap *tap);

/* Deal with a range that had its bits set, and whose .kind was as given, a moment ago. */
typedef int CopyStep(Job *job, CopyPiece *piece);

/* One pass over @todo, on several threads if it has about the @cost of so many bytes. */
int copy_sweep(const Copy *copy, const Bits *todo, uint64_t cost, CopyStep *step);

/* ---- copy-pool.c: copies that a guest's request waits for, but not for ever ---- */

/* Well below the 30 s after which a guest gives a command up. */
#define COPY_TIMEOUT_S 10

typedef struct CopyPool CopyPool;
typedef struct CopyTask CopyTask;

typedef struct CopyPoolOps {
    /* Do what is needed for the range. Context: a worker, whose buffer is @buf. */
    void (*run)(void *opaque, CopyTask *task, uint64_t offset, uint64_t bytes, void *buf);
    /* One has waited too long. It has to call copy_pool_cancel(). Context: no iothread. */
    void (*expired)(void *opaque);
    /* The request may go on. Context: its iothread. */
    void (*resume)(NodeChannel *channel, BlockRequest *req);
} CopyPoolOps;

/* A @timeout_s of 0 is none. */
CopyPool *copy_pool_new(const CopyPoolOps *ops, void *opaque, uint64_t granule, uint32_t timeout_s,
                        Error **errp);
/* Waits for the workers. Context: without the BQL. */
void copy_pool_free(CopyPool *pool);
/* Context: @channel's iothread. */
void copy_pool_submit(CopyPool *pool, NodeChannel *channel, BlockRequest *req);
/* The same for a caller who blocks. Context: any other thread, as for the rest. */
void copy_pool_execute(CopyPool *pool, const BlockRequest *req);
/* For .run: let the request go on before the task is done. */
void copy_task_release(CopyTask *task);
/* Let every request go on, now and from now on. */
void copy_pool_cancel(CopyPool *pool);
/* Wait until none is queued or running. */
void copy_pool_settle(CopyPool *pool);

/* ---- before-write.c: keeps a past state of a node, while that is written ---- */

typedef struct Past Past;
struct Past {
    Copy aside;        /* from the node to where its old data go */
    Bits *exposed;     /* what only the node has, and is still needed */
    Bits *saved;       /* what can be read back from there; NULL if nobody will */
    BlockNode *view;   /* that image, if others read the past through it; else NULL */
    bool view_invalid; /* and so may be gone */
    /* Context: no iothread. */
    void (*delivered)(Past *past, const CopyPiece *piece); /* it needs nothing more; may be NULL */
    void (*broke)(Past *past, int ret, const char *why);

    RangeLock ranges;
    CopyPool *pool;
    bool broken; /* atomic */
};

/* The first group is set. */
bool past_start(Past *past, uint32_t timeout_s, Error **errp);
/* Context: without the BQL, after the last request. */
void past_free(Past *past);
/* Give the past up, so that no write waits any more. Context: no iothread. */
void past_break(Past *past);

/* For the driver of a filter whose state has a Past. */
typedef struct PastChannel {
    NodeChannel base;
    Past *past;
} PastChannel;

void past_channel_open(NodeChannel *channel, Past *past);
int past_execute(Past *past, BlockNode *filter, BlockRequest *req);
/*
 * Read the first run of @piece as it was, for the one and last time. Returns 1, or 0 if that is not
 * kept, or -errno. Context: no iothread, as for the next.
 */
int past_take(Past *past, CopyPiece *piece, bool is_data);
/* Carry out a read or a status request on the past. What is not kept gives -EACCES. */
int past_look(Past *past, BlockRequest *req);

/* ---- mirror.c ---- */

typedef struct Mirror {
    Job job;
    Copy copy;
    Bits *dirty;
    RangeLock ranges;
    CopyPool *pool;
    /* What writes have left to the next pass, and how much they may. As costs, and atomic. */
    uint64_t debt, allowance;
} Mirror;

/* For the ops of a job whose struct starts with a Mirror. */
int mirror_run(Job *job);
void mirror_failed(Job *job);
void mirror_free(Job *job);
/* Add the filter and the taps. @base is as in Copy. */
bool mirror_set_up(Mirror *mirror, BlockNode *source, BlockNode *target, const BlockNode *base,
                   unsigned shift, const char *filter_name, Error **errp);
/* For .finish: drain both, with the target equal to the source and on stable storage. */
BlockDrain *mirror_settle(Mirror *mirror, Error **errp);

/* ---- chain.c: for the jobs that shorten a backing chain ---- */

/* The image below @top (or itself) that has the node name @name or the @file; with neither, NULL.
 */
bool chain_find(BlockNode *top, const char *name, const char *file, BlockNode **found,
                Error **errp);
/* Give @job an exclusive tap on each image from @top down to, and without, @base. */
bool chain_pin(Job *job, BlockNode *top, const BlockNode *base, Error **errp);
/* Let the header of the writable @overlay name @base (may be NULL), as @name unless that is NULL.
 */
bool chain_write_backing(BlockNode *overlay, const BlockNode *base, const char *name,
                         bool mask_protocol, Error **errp);
/* The images from @first down to @base are no longer part of the disk in @successor. */
void chain_drop(BlockNode *first, const BlockNode *base, BlockNode *successor);
/* Make @node read-only again, and say so if that fails. */
void chain_refreeze(BlockNode *node);
