/*
 * A device's or an export's use of a node, and the requests that it submits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/node.h"
#include "util/iothread.h"
#include "util/iov.h"

#define BLOCK_SECTOR_SIZE 512
#define BLOCK_SECTOR_BITS 9
/* Of one read, write, discard or write-zeroes request. */
#define BLOCK_REQUEST_MAX_BYTES ((uint64_t)INT32_MAX + 1 - BLOCK_SECTOR_SIZE)

typedef struct BlockBackend BlockBackend;
/* A backend as one iothread sees it. */
typedef struct BlockChannel BlockChannel;

/* ---- Requests. Context: the channel's iothread. ---- */

typedef enum BlockOp {
    BLOCK_OP_READ,
    BLOCK_OP_WRITE,
    BLOCK_OP_FLUSH,   /* covers the writes that have completed on every channel */
    BLOCK_OP_DISCARD, /* succeeds and does nothing where the node ignores discards */
    BLOCK_OP_WRITE_ZEROES,
    BLOCK_OP_STATUS, /* is .offset allocated? Lowers .bytes to the length of that run */
    BLOCK_OP_COUNT,
} BlockOp;

enum {
    BLOCK_FUA = 1 << 0,         /* write and write-zeroes: stable before completion */
    BLOCK_MAY_UNMAP = 1 << 1,   /* write-zeroes */
    BLOCK_ALLOCATED = 1 << 2,   /* the answer of BLOCK_OP_STATUS */
    BLOCK_ROUGH = 1 << 3,       /* status: an allocated run may take in the holes after it */
    BLOCK_SERIALISING = 1 << 4, /* write and write-zeroes: wait for the reads that began before */
    BLOCK_WANT_DEPTH = 1 << 5,  /* status: answer with block_status_depth() instead */
    BLOCK_SETTLE = 1 << 6,      /* flush: the disk is idle, or has much to write */
    BLOCK_VOUCH = 1 << 7,       /* read, by a blocking call: fail if a copied cluster was lost */
};

#define BLOCK_DEPTH_SHIFT 16

/* Which image of a chain has the run: 1 for the top, or 0 if none has. */
static inline unsigned block_status_depth(unsigned flags)
{
    return flags >> BLOCK_DEPTH_SHIFT;
}

#define BLOCK_REQUEST_SCRATCH 128

/* Embedded in the caller's request. The caller sets the first group, and need not zero the rest. */
typedef struct BlockRequest BlockRequest;
struct BlockRequest {
    BlockOp op;
    unsigned flags;
    uint64_t offset, bytes;  /* multiples of 512 inside the node, else EIO; 0 for a flush */
    const struct iovec *iov; /* .bytes long in all, of any count and alignment; never changed */
    unsigned niov;
    /* Called exactly once, on the channel's thread, with 0 or -errno. */
    void (*done)(BlockRequest *req, int ret);

    /* The block layer's, until done() is called. */
    BlockChannel *channel, *origin;
    struct NodeChannel *at;
    STAILQ_ENTRY(BlockRequest) link;
    Work work;
    int ret;
    uint64_t scratch[BLOCK_REQUEST_SCRATCH / sizeof(uint64_t)];
    struct { /* only if it is timed */
        void (*done)(BlockRequest *req, int ret);
        uint64_t start_ns;
        unsigned weight;
    } timed;
};

/* The result of a request that block_pace() has called back. A part of it may have been done. */
#define BLOCK_RECALLED (-ERESTART)

/* done() may be called before this returns, when the storage is memory. */
void blk_submit(BlockChannel *channel, BlockRequest *req);
/* The same, but done() is called later. For chains of requests, which would otherwise recurse. */
void blk_submit_later(BlockChannel *channel, BlockRequest *req);

/* For tools, which have no iothreads: carry out a valid @req on @node, and return its result. */
int block_node_execute(BlockNode *node, BlockRequest *req);

/* False while requests fail because the node is inactive. */
bool blk_channel_is_active(const BlockChannel *channel);

/* ---- Error policies ---- */

typedef enum BlockOnError {
    BLOCK_ON_ERROR_AUTO, /* the drive's, else enospc for writes and report for reads */
    BLOCK_ON_ERROR_REPORT,
    BLOCK_ON_ERROR_IGNORE,
    BLOCK_ON_ERROR_ENOSPC,
    BLOCK_ON_ERROR_STOP,
} BlockOnError;

extern const char *const block_on_error_names[];

typedef enum BlockErrorAction {
    BLOCK_ERROR_REPORT, /* fail the request */
    BLOCK_ERROR_IGNORE, /* complete it as if it had worked */
    BLOCK_ERROR_STOP,   /* hold it, to be retried */
} BlockErrorAction;

/*
 * What to do about @req, which failed with @ret. Also logs it, emits BLOCK_IO_ERROR (both at a
 * bounded rate) and sets the I/O status. Context: the channel's iothread.
 */
BlockErrorAction blk_handle_error(BlockChannel *channel, const BlockRequest *req, int ret);

/*
 * ---- Backends. Context: control, unless said. ----
 *
 * Those that attach, detach, or take or release the image wait without the BQL.
 */

typedef struct BlockUser {
    const char *name;    /* the device's or the export's id, for messages, events and queries */
    bool read_only;      /* never writes, even if the node could */
    bool removable;      /* the backend is a tray's */
    bool share_rw;       /* others may write to the image too */
    bool saves_content;  /* its saved state has all of the image, which it writes back */
    uint32_t block_size; /* its writes are whole ones; 0 for sectors */
    BlockOnError rerror, werror;
    void *opaque;
    bool is_export; /* its guest outlives the process, so changes to its disk have to as well */
    /* The size has changed. Both callbacks may release the BQL, but not call the block layer. */
    void (*resized)(void *opaque);
    /* The node is about to go inactive, or has become active. May be NULL. */
    void (*active_changed)(void *opaque, bool active);
    const void *owner; /* for block_pace() */
    const char *path;  /* if queries are to show that in place of the name, else NULL */
} BlockUser;

/*
 * Attach to the -drive with the id @name, or else to the node of that name. Takes the image locks
 * that @user needs, unless the node is inactive, waiting up to 5 s for a process that is dying.
 * Copies @user.
 */
BlockBackend *blk_attach(const char *name, const BlockUser *user, Error **errp);
/* No request is in flight. Frees the channels. */
void blk_detach(BlockBackend *blk);

/* The channel for @thread, which is made on first use. */
BlockChannel *blk_channel(BlockBackend *blk, IOThread *thread, Error **errp);

/* What a throttle does with a request that is not yet due. */
typedef enum BlockPace {
    BLOCK_PACE_KEEP,   /* holds it */
    BLOCK_PACE_BYPASS, /* lets it go, at the cost of later ones; for what no guest can bring about
                        */
    BLOCK_PACE_RECALL, /* ends it with BLOCK_RECALLED, at no cost */
} BlockPace;

/* For whoever waits for the requests of @owner's backends. */
void block_pace(const void *owner, BlockPace pace);

/* A snapshot or a job changes it, so do not keep it beyond the BQL. */
BlockNode *blk_node(const BlockBackend *blk);
/* False while the node is inactive, or on its way there. */
bool blk_is_active(const BlockBackend *blk);
/* Make the node active, as block_node_set_active() does. */
bool blk_take_image(BlockBackend *blk, Error **errp);
/*
 * Make it inactive, unless others use it too. A @handover to another process cancels its jobs and
 * overrides a lease. Otherwise the image goes when those have ended.
 */
bool blk_release_image(BlockBackend *blk, bool handover, Error **errp);
/* Whether a guest runs on the disk, and would wait for another server if this one died. */
void blk_set_has_guest(BlockBackend *blk, bool has_guest);
/* Do now what the drivers have left for an idle moment. Errors are left to the next flush. */
void blk_settle(BlockBackend *blk, bool wait);
/* Forget the I/O status, before held requests are retried. */
void blk_clear_error(BlockBackend *blk);

/* Context: any thread. The size is in bytes, a multiple of 512. */
uint64_t blk_size(const BlockBackend *blk);
bool blk_read_only(const BlockBackend *blk);
/* Whether discards reach the image (discard=unmap). */
bool blk_can_discard(const BlockBackend *blk);
/* Whether the -drive's cache mode asks for a write-back cache. True for a plain node. */
bool blk_default_write_cache(const BlockBackend *blk);
