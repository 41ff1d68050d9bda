/*
 * What the parts of the drivers file and host_device share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/workers.h"
#include "util/range-lock.h"

#ifdef CONFIG_LINUX_AIO
#include <libaio.h>
#endif

/* Also the most that goes through a buffer at a time. */
#define FILE_MAX_ALIGN MiB

typedef struct FileChannel FileChannel;

/* A way for an iothread to reach a file without waiting. Only .name and .submit are required. */
typedef struct FileEngine {
    const char *name;
    bool needs_direct;
    /* 0 if this process may use it, else -errno. Context: control, as for the next two. */
    int (*probe)(void);
    bool (*attach)(FileChannel *channel, Error **errp);
    void (*detach)(FileChannel *channel);
    void (*submit)(NodeChannel *channel, BlockRequest *req);
} FileEngine;

extern const FileEngine file_engine_native;

/* Syncs run one at a time, and are numbered from 1. */
typedef struct FileSync {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t started; /* read without the lock too */
    uint64_t ended;
    int error; /* of the last one */
} FileSync;

typedef struct FileState {
    char *filename;
    int aio; /* the index into file_engine_names */
    bool has_aio;
    OnOffAuto locking;
    bool drop_cache;
    uint32_t aio_max_batch;

    int fd;
    GStringChunk *real_paths; /* those that a file from an fdset has had */
    const FileEngine *engine;
    bool is_device;
    uint64_t size;
    uint32_t align; /* of offsets and lengths: 1 without O_DIRECT */
    uint32_t memory_align;
    uint32_t zero_align; /* of the ranges that the kernel can zero or discard */
    bool no_nowait;      /* the file system does not know RWF_NOWAIT */
    BlockPerm locked;
    bool locks_fence; /* every writer of the image would see them */
    FileSync sync;
    /* If .align exceeds a sector, writes hold their blocks, and read-modify-write holds alone. */
    RangeLock writes;
    BlockWorkers workers, flusher;
} FileState;

typedef struct LinuxAio LinuxAio;

struct FileChannel {
    NodeChannel base;
    FileState *file;
    const FileEngine *engine; /* the file's, unless that could not be attached */
    LinuxAio *aio;
};

static inline FileChannel *file_channel(NodeChannel *base)
{
    return container_of(base, FileChannel, base);
}

/* A request's scratch space. */
typedef struct FileRequest {
    union {
        UringOp uring;
#ifdef CONFIG_LINUX_AIO
        struct iocb iocb;
#endif
        uint64_t sync_ticket;
    };
    LockedRange range;
} FileRequest;

static inline bool file_needs_rmw(const FileState *s)
{
    return s->align > BLOCK_SECTOR_SIZE;
}

/* ---- alignment.c ---- */

bool file_in_memory(const FileState *s);
bool file_read_alignment(BlockNode *node, Error **errp);

/* ---- blocking.c. Context: no iothread, unless the file is memory. ---- */

/* Whether the kernel takes @req, a read or a write, as it is. Context: any thread. */
bool file_request_aligned(const FileState *s, const BlockRequest *req);
int file_execute(BlockNode *node, BlockRequest *req);
/* Names the first sync that covers every write that has completed. Context: any thread. */
uint64_t file_sync_ticket(FileState *s);
/* Returns once the sync @ticket has ended. */
int file_sync(BlockNode *node, uint64_t ticket);
int file_sync_attributes(const BlockNode *node);

/* ---- engine.c ---- */

/* What aio= takes in this build. */
extern const char *const file_engine_names[];

/* Context: control. */
bool file_check_engine(const BlockNode *node, Error **errp);
bool file_start_engine(BlockNode *node, Error **errp);
bool file_channel_open(NodeChannel *base, Error **errp);
void file_channel_close(NodeChannel *base);

/* Context: the channel's iothread. */
void file_submit_to_workers(NodeChannel *base, BlockRequest *req);
/* Whether the kernel can have @req as it is. If so, file_transfer_done() must follow. */
bool file_transfer_begin(FileChannel *channel, BlockRequest *req);
/* @result is the kernel's: a length or -errno. */
void file_transfer_done(BlockRequest *req, long result);

/* ---- fence.c ---- */

/* Whether every writer of the file or the device would see a lock on it. */
bool file_locks_fence(int fd);

/* ---- lock.c. Context: control. ---- */

bool file_set_perm(BlockNode *node, BlockPerm perm, Error **errp);
/* Lock on @fd, another description of the same file, what is locked now. */
bool file_copy_locks(const FileState *s, int fd, Error **errp);
/* Set the node's .found. */
void file_note_found(BlockNode *node);
