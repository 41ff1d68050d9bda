/*
 * What a block driver provides, and what it may call.
 *
 * A driver serves requests in two ways. A channel's submit() runs on an iothread and never waits.
 * execute() blocks, and serves workers, control code and the drivers above. So submit() needs to
 * handle only the common cases: it can hand any other to block_workers_submit().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

#include <sys/stat.h>

typedef struct BlockDriver BlockDriver;
typedef struct NodeChannel NodeChannel;
typedef struct BlockBitmap BlockBitmap;
typedef struct BlockTap BlockTap;
typedef struct ThrottleGroup ThrottleGroup;
typedef struct Crypt Crypt;

/* Requests and changes recurse down the graph. The longest chain leaves room for filters. */
#define BLOCK_MAX_BACKING_FILES 1000
#define BLOCK_MAX_DEPTH 1024

/* The bits are those of QEMU's locking protocol. */
enum {
    BLOCK_PERM_READ = 1 << 0,
    BLOCK_PERM_WRITE = 1 << 1,
    BLOCK_PERM_WRITE_UNCHANGED = 1 << 2,
    BLOCK_PERM_RESIZE = 1 << 3,
};
#define BLOCK_PERM_BITS 4

/* The writes of a killed process can outlive it in io_uring, and its locks with them. */
#define BLOCK_LOCK_WAIT_NS (5 * NS_PER_S)
/* For fd_store_name(): an image's descriptor, for the sake of its locks. */
#define BLOCK_KEPT_LOCK "lock"

/* What a user does to a node, and what it lets nobody else do. */
typedef struct BlockPerm {
    unsigned use, forbid;
} BlockPerm;

/* One use of a node: by a parent node, a backend, a tap, a drive or a running command. */
typedef struct BlockEdge {
    BlockNode *node;   /* NULL while unattached */
    BlockNode *parent; /* NULL unless the user is a node */
    BlockBackend *blk; /* NULL unless it is a backend */
    BlockTap *tap;     /* NULL unless it is a tap */
    const char *user;  /* for messages */
    BlockPerm perm;
    bool fills_in; /* an export that writes the disk of a guest who has yet to arrive */
    const struct BlockEdge *despite; /* one whose user sees nothing of this one's writes, or NULL */
    LIST_ENTRY(BlockEdge) link;
} BlockEdge;

typedef enum BlockChildRole {
    BLOCK_CHILD_FILE,
    BLOCK_CHILD_BACKING,
    BLOCK_CHILD_COUNT,
} BlockChildRole;

/* A child as the options give it: inline, by name, or not at all. */
typedef struct BlockChildConf {
    BlockNode *unopened;
    char *name;
    bool none; /* null was given */
} BlockChildConf;

typedef enum BlockDetectZeroes {
    BLOCK_DETECT_ZEROES_OFF,
    BLOCK_DETECT_ZEROES_ON,
    BLOCK_DETECT_ZEROES_UNMAP,
} BlockDetectZeroes;

/* What one image of a chain has for a range. */
typedef enum BlockLayerStatus {
    BLOCK_LAYER_BACKING,
    BLOCK_LAYER_ZERO,
    BLOCK_LAYER_DATA,
} BlockLayerStatus;

/* Spare objects of one size, so that a busy channel does not call malloc. Starts zeroed. */
typedef struct BlockPool {
    void *first;
} BlockPool;

struct BlockNode {
    const BlockDriver *driver;
    void *state; /* the driver's: .state_size bytes, into which its options are parsed */
    char *name;
    bool read_only, auto_read_only, force_share;
    bool direct, no_flush;
    bool discard;
    bool active;
    BlockEdge children[BLOCK_CHILD_COUNT];

    /* What a driver may tell. */
    uint32_t cluster_size; /* the unit in which the image allocates, or 0 */
    uint32_t write_align;  /* a smaller write rewrites the bytes around it; 0 if none does */
    const Crypt *crypt;    /* if it encrypts what it stores */
    bool names_backing;    /* its header does, so what it lacks need not be zeroes to others */
    bool lacks_bitmaps;    /* it had persistent ones when it was last given up, and could not store
                              them */
    bool lacks_writes;     /* that a killed server has completed, but had not flushed */
    bool fenced;           /* its lock keeps every other writer out */
    bool inherited_lock;   /* and has done so without a gap since the last server held it */
    struct stat found;     /* its file as it was when it was taken */
    bool untouched;        /* since then, but for what a format writes as it opens the image */
    /* What a driver is told. */
    bool leave_locks; /* they stay with the descriptor, for the next server */

    /* The graph's own. */
    BlockChildConf child_conf[BLOCK_CHILD_COUNT];
    const BlockNode *opener; /* while it is being opened: the node that defines it, or NULL */
    json_t *options;         /* the driver's, as they were given */
    bool owned;              /* by blockdev-add; other nodes go with their last user */
    bool unasked;            /* owned only until a job leaves it behind, since no user added it */
    bool waking, leaving;    /* part of the activation that is under way, or of the opposite */
    bool opened_read_only;   /* and not just made so since */
    bool backing_given;      /* or that it has none: its header has no say */
    bool receiving;          /* see block_begin_receiving() */
    bool temporary;          /* no other process could open its image */
    bool is_view, invalid;   /* see block_set_view() */
    unsigned height;         /* the most nodes that there have been on one way down from it */
    bool watches_writes;     /* it has had a write threshold since that was last set to 0 */
    uint64_t write_threshold, highest_write; /* atomic; see block_note_write() */
    BlockDetectZeroes detect_zeroes;
    struct BlockScope *scope;   /* that has claimed it, or NULL */
    void *note;                 /* the observer's */
    GSList *bitmaps;            /* changed only while the node is drained */
    LIST_HEAD(, BlockTap) taps; /* those that it feeds */
    LIST_ENTRY(BlockNode) claim_link;
    LIST_HEAD(, BlockEdge) users;
    LIST_HEAD(, NodeChannel) channels;
    TAILQ_ENTRY(BlockNode) link;
};

/* A node as one iothread sees it. It starts the driver's own struct of .channel_size bytes. */
struct NodeChannel {
    /* Ends in block_complete(). Requests are valid; .scratch, .work and .link are the driver's. */
    void (*submit)(NodeChannel *channel, BlockRequest *req);
    BlockNode *node;
    IOThread *thread;
    NodeChannel *file, *backing; /* the channels of the children that there are */
    unsigned refs;
    /* The graph keeps the driver's .submit here, and may put its own in front. */
    void (*driver_submit)(NodeChannel *channel, BlockRequest *req);
    NodeChannel *served;   /* what to call that with: this, or .file if the node is transparent */
    const uint64_t *marks; /* the words of its one bitmap */
    unsigned mark_shift;
    BlockPool own_requests;
    LIST_ENTRY(NodeChannel) link;
};

/*
 * Only .size, .execute and .channel_open are required. The hooks that may wait for storage run
 * without the BQL, on a thread that has claimed the node: .open, .close, .activate, .look_again,
 * .deactivate, .read_only_changed, .resize, .open_for_writing, .change_file, .follow_header,
 * .set_backing_name and .accept_loss. The context of the others is control, unless said.
 */
struct BlockDriver {
    const char *name;
    const Prop *props;
    size_t state_size, channel_size;
    bool has_child[BLOCK_CHILD_COUNT];
    bool is_filter;   /* it shows its "file" child as it is, and stays on top of an overlay */
    bool is_past;     /* it shows what that child once was, and so is no disk of its own */
    bool is_implicit; /* a filter that no user adds, and that no writer may get past */

    /* Checks of the options that need no image. */
    bool (*check)(BlockNode *node, Error **errp);
    /* The children are attached. A failure cleans up after itself. The node may be inactive. */
    bool (*open)(BlockNode *node, Error **errp);
    /* The node is inactive by now, unless that failed. */
    void (*close)(BlockNode *node);

    /* What the users need in all; nothing while the node is inactive. Giving up cannot fail. */
    bool (*set_perm)(BlockNode *node, BlockPerm perm, Error **errp);
    /* The children are active and the locks are held: forget what was known of the image. */
    bool (*activate)(BlockNode *node, Error **errp);
    /* The same while it stays inactive, as far as its size goes. Without it, .activate does. */
    bool (*look_again)(BlockNode *node, Error **errp);
    /* The node is drained and flushed: leave the image fit for another process. */
    bool (*deactivate)(BlockNode *node, Error **errp);
    /* Follow node->read_only. Drained, and with the write lock. Reads work even after a failure. */
    bool (*read_only_changed)(BlockNode *node, Error **errp);

    /* In bytes, a multiple of 512. Context: any thread. */
    uint64_t (*size)(const BlockNode *node);
    /* Context: control with the node drained, or its one parent while that grows. */
    bool (*resize)(BlockNode *node, uint64_t size, Error **errp);
    /* Carry out @req; 0 or -errno. Only .op to .niov are used. Context: no iothread. */
    int (*execute)(BlockNode *node, BlockRequest *req);

    /* For a node that touches only a part of its "file" child: from *@start to before *@end. */
    void (*window)(const BlockNode *node, uint64_t *start, uint64_t *end);
    /* True if requests may go straight to the "file" child, so that the node needs no channel. */
    bool (*transparent)(const BlockNode *node);
    /* Set .submit. Without @errp it must not fail, since a disk is being moved to it. */
    bool (*channel_open)(NodeChannel *channel, Error **errp);
    void (*channel_close)(NodeChannel *channel);

    /* For formats with a backing child: that has been attached or detached. No channel is open. */
    void (*backing_changed)(BlockNode *node);
    /* And what the image itself has at @offset. Lowers *@bytes. Context: no iothread. */
    int (*layer_status)(BlockNode *node, uint64_t offset, uint64_t *bytes,
                        BlockLayerStatus *status);
    /* Copy into the image what it has only from its backing child. Context: no iothread. */
    int (*populate)(BlockNode *node, uint64_t offset, uint64_t bytes);
    /* Write this to the header; NULL for no backing file. Drained, and writable. */
    bool (*set_backing_name)(BlockNode *node, const char *name, const char *format, Error **errp);
    /* Clear .lacks_writes for good, since the guest that made them is gone. */
    bool (*accept_loss)(BlockNode *node, Error **errp);
    /* Whether it could store @bitmap when it gives the image up. Without it, it can store none. */
    bool (*can_store)(BlockNode *node, const BlockBitmap *bitmap, Error **errp);
    /* For protocols: get the right to write to an image that was opened read-only. Drained. */
    bool (*open_for_writing)(BlockNode *node, Error **errp);
    /* For local images: use the file @path from now on. Inactive and drained, as for the next. */
    bool (*change_file)(BlockNode *node, const char *path, Error **errp);
    /* As .look_again, but take the backing file that the header names now, if that is another. */
    bool (*follow_header)(BlockNode *node, bool backing_replaced, Error **errp);
    /* The descriptor of a local image. Never sync it: that could use up the news of a lost write.
     */
    int (*descriptor)(const BlockNode *node);
    /* With .descriptor: a flush that covers the file's attributes, even if it is read-only. */
    int (*sync_attributes)(const BlockNode *node);

    /* The name of the image's file. Without it, that of the "file" child is used. */
    const char *(*filename)(const BlockNode *node);
    /* For network images: a name that no other has, and that no other spelling changes. */
    const char *(*identity)(const BlockNode *node);
    /* Add to QMP's BlockDeviceInfo and its ImageInfo. A format's call follows its file's. */
    void (*describe)(const BlockNode *node, json_t *info, json_t *image);
};

extern const BlockDriver block_driver_file, block_driver_host_device, block_driver_raw;
extern const BlockDriver block_driver_luks, block_driver_qcow2, block_driver_throttle;

/* Offer it to blockdev-add. */
void block_driver_register(const BlockDriver *driver);
#define BLOCK_DRIVER_REGISTER(driver) AT_STARTUP(driver, block_driver_register(&(driver)))

/* ---- The graph ---- */

static inline BlockNode *block_file_child(const BlockNode *node)
{
    return node->children[BLOCK_CHILD_FILE].node;
}

static inline BlockNode *block_backing_child(const BlockNode *node)
{
    return node->children[BLOCK_CHILD_BACKING].node;
}

/* The last of its "file" children, or itself. */
static inline BlockNode *block_protocol(const BlockNode *node)
{
    while (block_file_child(node)) {
        node = block_file_child(node);
    }
    return (BlockNode *)node;
}

/* The descriptor of a local image, or -1. */
static inline int block_descriptor(const BlockNode *node)
{
    node = block_protocol(node);
    return node->driver->descriptor ? node->driver->descriptor(node) : -1;
}

/* Of a file's sync that ended with the errno @code. O_DIRECT leaves no pages for ENOSPC to lose. */
static inline bool block_sync_loses_writes(const BlockNode *file, int code)
{
    return code && !(file->direct && (code == ENOSPC || code == EDQUOT));
}

static inline uint64_t block_node_size(const BlockNode *node)
{
    return node->driver->size(node);
}

/* The .write_align of a node whose bytes are those of @file from @offset on. */
static inline uint32_t block_window_align(const BlockNode *file, uint64_t offset)
{
    return offset % (file->write_align ?: 1) ? UINT32_MAX : file->write_align;
}

/* Open a child that the image names, not the options. Context: the parent's open(). */
bool block_node_open_child(BlockNode *parent, BlockChildRole role, json_t *opts, Error **errp);

/* The error's code is EAGAIN if another process holds a lock. Context: control. */
bool block_edge_set_perm(BlockEdge *edge, BlockPerm perm, Error **errp);

/* For filters: these hooks pass all on to the "file" child. */
bool block_pass_perm(BlockNode *node, BlockPerm perm, Error **errp);
uint64_t block_pass_size(const BlockNode *node);
bool block_pass_resize(BlockNode *node, uint64_t size, Error **errp);

/*
 * A write to @node is about to reach @end. The graph sees that itself only for blocking calls and
 * under a threshold, so a driver that chooses places in its file tells it. Context: any thread.
 */
void block_note_write(BlockNode *node, uint64_t end);

/* Whether a completed write has to be there for the next server, even if it is not flushed. */
bool block_writes_outlive_us(void);

/* ---- Blocking I/O. Each returns 0 or -errno. Context: no iothread. ---- */

static inline bool block_op_writes(BlockOp op)
{
    return op == BLOCK_OP_WRITE || op == BLOCK_OP_WRITE_ZEROES;
}

static inline bool block_op_changes(BlockOp op)
{
    return block_op_writes(op) || op == BLOCK_OP_DISCARD;
}

/* The caller does not hold the BQL. The others release it. */
int block_execute(BlockNode *node, BlockRequest *req);

/* How far below @node the run at @offset is: 0 for @node itself, or -ENOENT from @base on. */
int block_find_layer(BlockNode *node, const BlockNode *base, uint64_t offset, uint64_t *bytes,
                     BlockLayerStatus *status);

/* An operation without data. */
int block_run(BlockNode *node, BlockOp op, uint64_t offset, uint64_t bytes, unsigned flags);
int block_pread(BlockNode *node, uint64_t offset, void *buf, size_t bytes);
int block_pwrite(BlockNode *node, uint64_t offset, const void *buf, size_t bytes);

/* ---- Requests on an iothread ---- */

/* The driver's part of @req, as a @type. */
#define BLOCK_SCRATCH(req, type)                                                                   \
    ({                                                                                             \
        static_assert(sizeof(type) <= BLOCK_REQUEST_SCRATCH, #type " is too large");               \
        (type *)(req)->scratch;                                                                    \
    })

static inline BlockRequest *block_request_of(void *scratch)
{
    return container_of(scratch, BlockRequest, scratch);
}

/* Make @child ask for the same as @req. */
static inline void block_request_copy(BlockRequest *child, const BlockRequest *req)
{
    child->op = req->op;
    child->flags = req->flags;
    child->offset = req->offset;
    child->bytes = req->bytes;
    child->iov = req->iov;
    child->niov = req->niov;
}

/* The channel of the backend's request that @req is, or serves. */
static inline BlockChannel *block_request_origin(const BlockRequest *req)
{
    return req->channel ?: req->origin;
}

/* Make @req a driver's own request, which no backend counts, for the sake of @parent. */
static inline void block_adopt_child(BlockRequest *req, const BlockRequest *parent)
{
    req->channel = NULL;
    req->origin = block_request_origin(parent);
}

static inline void block_submit_child(NodeChannel *channel, BlockRequest *req,
                                      const BlockRequest *parent)
{
    block_adopt_child(req, parent);
    channel->submit(channel, req);
}

/* The contents are undefined. */
static inline void *block_pool_get(BlockPool *pool, size_t size)
{
    void *object = pool->first;

    if (unlikely(!object)) {
        return g_malloc(size);
    }
    pool->first = *(void **)object;
    return object;
}

static inline void block_pool_put(BlockPool *pool, void *object)
{
    *(void **)object = pool->first;
    pool->first = object;
}

void block_pool_destroy(BlockPool *pool);
