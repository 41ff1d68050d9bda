/*
 * What the parts of the block layer's core share, and what jobs and records build on.
 *
 * Context: control, in a BLOCK_SCOPE() that has claimed the nodes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"
#include "block/dirty.h"
#include "block/drive.h"
#include "block/tray.h"
#include "block/workers.h"

typedef struct BlockDrive {
    char *id;
    BlockEdge edge; /* has no node while the drive is empty */
    BlockDriveConf conf;
    BlockBackend *blk;       /* NULL while no device has its node */
    BlockTray *tray;         /* NULL unless its device has one */
    ThrottleGroup *throttle; /* may be NULL */
} BlockDrive;

typedef enum BlockIoStatus {
    BLOCK_IO_STATUS_OK,
    BLOCK_IO_STATUS_FAILED,
    BLOCK_IO_STATUS_NOSPACE,
} BlockIoStatus;

struct BlockBackend {
    BlockUser user; /* with the name copied, and no policy left at AUTO */
    BlockEdge edge;
    BlockDrive *drive; /* may be NULL */
    uint64_t size;
    BlockIoStatus io_status;
    unsigned drains;
    bool attached; /* and its user knows so */
    bool discard;
    BlockPace pace;
    ThrottleGroup *throttle; /* may be NULL */
    bool has_guest;          /* see blk_set_has_guest() */
    bool idle;               /* it would have given its image up, but for a lease or a tap */
    unsigned leases;
    bool keeps_throttle;        /* its limits outlive the process */
    BlockWorkers depth_workers; /* for BLOCK_WANT_DEPTH */
    LIST_HEAD(, BlockChannel) channels;
    TAILQ_ENTRY(BlockBackend) link;
};

struct BlockTray {
    BlockUser user;
    const BlockTrayOps *ops;
    BlockDrive *drive;       /* may be NULL */
    BlockBackend *blk;       /* NULL without a medium */
    ThrottleGroup *throttle; /* that of the last medium; may be NULL */
    Turn turn;               /* held around each change of the medium */
    bool announced_open;
    Work moved;
    RateLimit announcements;
    guint announce_timer;
    TAILQ_ENTRY(BlockTray) link;
};

/* Children come before their parents. */
extern TAILQ_HEAD(BlockNodeList, BlockNode) block_nodes;
extern TAILQ_HEAD(BlockBackendList, BlockBackend) block_backends;
extern TAILQ_HEAD(BlockTrayList, BlockTray) block_trays;
extern const char *const block_child_names[BLOCK_CHILD_COUNT];
extern const char *const block_detect_zeroes_names[], *const block_io_status_names[];

/* ---- claim.c ---- */

typedef enum BlockClaim {
    BLOCK_CLAIMED,    /* or there is no scope */
    BLOCK_WAITED,     /* the BQL was released, so look the node up again */
    BLOCK_DEADLOCKED, /* only in a scope that has claimed other nodes before */
    BLOCK_REFUSED,    /* the drive is empty */
} BlockClaim;

BlockClaim block_try_claim(BlockNode *node, Error **errp);
/* The node that is at @place once it is free, or NULL. The scope has claimed no other so far. */
BlockNode *block_claim_at(BlockNode *const *place);
/* Every node. The same holds. */
void block_claim_all(void);
void block_unclaim(BlockNode *node);
bool block_is_mine(const BlockNode *node);

static inline BlockNode *blk_claim(BlockBackend *blk)
{
    return block_claim_at(&blk->edge.node);
}

/* ---- drain.c ---- */

/*
 * A use of a node by threads that make blocking calls. A drain holds them up. While a node has a
 * tap, it keeps its size, its children and its right to write.
 */
struct BlockTap {
    BlockEdge edge;
    /* The node goes inactive, and the tap is about to be cut. Must not release the BQL. */
    void (*lost)(BlockTap *tap);
    void *opaque;
    bool exclusive;    /* the node is to have no other tap */
    BlockNode *feeder; /* a node whose requests may wait for these calls, or NULL */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned users, drains;
    bool cut;
    LIST_ENTRY(BlockTap) link; /* the feeder's */
};

void block_tap_attach(BlockTap *tap, BlockNode *node, BlockNode *feeder, const char *user);
/* Cuts it, and waits for the calls that are under way. Does nothing if it is not attached. */
void block_tap_detach(BlockTap *tap);
void block_tap_unfeed(BlockTap *tap);
/* From now on nobody enters. Context: any thread, as for the next three. */
void block_tap_cut(BlockTap *tap);
/* Returns the node, until block_tap_leave(); or NULL if the tap is cut. */
BlockNode *block_tap_enter(BlockTap *tap);
void block_tap_leave(BlockTap *tap);
/* block_execute() between those two, or -ECANCELED. */
int block_tap_execute(BlockTap *tap, BlockRequest *req);
/* Wait until no call is under way, or until the clock_ns() @deadline; false then. */
bool block_tap_await(BlockTap *tap, uint64_t deadline);
bool block_check_untapped(const BlockNode *node, Error **errp);
/* The same for exclusive taps only. */
bool block_check_tappable(const BlockNode *node, Error **errp);

typedef struct BlockDrain BlockDrain;

/* Hold back whatever could reach the storage of @nodes, and wait for the rest. Drains nest. */
BlockDrain *block_drain_nodes(BlockNode *const *nodes, size_t count);
/* The same for what passes @filter, and for no other user of its child. */
BlockDrain *block_drain_filter(BlockNode *filter);
/* Also tells the backends whose size has changed. */
void block_drain_end(BlockDrain *drain);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockDrain, block_drain_end)

/* Drain to the end of the scope. */
#define BLOCK_DRAIN(...)                                                                           \
    g_autoptr(BlockDrain) block_drain G_GNUC_UNUSED =                                              \
        block_drain_nodes((BlockNode *[]){ __VA_ARGS__ },                                          \
                          sizeof((BlockNode *[]){ __VA_ARGS__ }) / sizeof(BlockNode *))

/* The backends whose requests pass @node. Needs no claim. */
GPtrArray *block_backends_above(const BlockNode *node);
/* Whether an export serves @node, or a disk that has it as a backing file. */
bool block_is_exported(const BlockNode *node);

/* ---- rewire.c. The nodes are drained, but for the checks. None of these takes a lock. ---- */

typedef struct BlockRewiring BlockRewiring;

/* Around a change to what the channels at or above @node depend on. The BQL stays held. */
BlockRewiring *block_rewire_begin(const BlockNode *node);
void block_rewire_end(BlockRewiring *rewiring);

/* Whether no node but a filter uses @node. */
bool block_check_movable(const BlockNode *node, Error **errp);
/* Give @to the users of @from, but for its taps and overlays. Returns their edges. */
GPtrArray *block_move_users(BlockNode *from, BlockNode *to);
void block_move_edges(const GPtrArray *edges, BlockNode *to);

/* Put an implicit filter right above @node. @state stays the caller's. @name may be NULL. */
BlockNode *block_insert_filter(BlockNode *node, const BlockDriver *driver, void *state,
                               const char *name, Error **errp);
/* Drains it by itself. */
void block_remove_filter(BlockNode *filter);
/* The highest implicit filter right above @node, or itself. */
BlockNode *block_above_implicit(BlockNode *node);

/* Set, change or with NULL remove it. The old one keeps its locks until its next apply_perm. */
void block_set_backing(BlockNode *node, BlockNode *backing);
/* Whether @node is @top, or lies below it among filters and backing files. */
bool block_chain_contains(const BlockNode *top, const BlockNode *node);
/* The image in the chain of @top that has @base, or with NULL no node, as its backing file. */
BlockNode *block_image_above(BlockNode *top, const BlockNode *base);
/* One of the nodes that have @base as their backing file, or NULL. */
BlockNode *block_overlay_of(const BlockNode *base);

/* ---- overlay.c ---- */

/* The backing files that @top has, and whatever else the options of its chain allow. */
json_t *block_list_allowed(const BlockNode *top);
/*
 * Open the local image @path with the settings and the secret of @like. A @bare qcow2 image gets no
 * backing node.
 */
BlockNode *block_open_like(const BlockNode *like, const char *path, const char *format, bool bare,
                           const char *name, Error **errp);

typedef struct BlockSwitch BlockSwitch;

/* Put @overlay in the place of the drained @base, which becomes its read-only backing file. */
BlockSwitch *block_overlay_insert(BlockNode *base, BlockNode *overlay, Error **errp);
/* Free @change. With @undo, take it back first; no request has come since. */
void block_switch_end(BlockSwitch *change, bool undo);
/* Give @to the users of @from, and their locks. Both are drained. */
bool block_replace_node(BlockNode *from, BlockNode *to, Error **errp);
/* Put an overlay that lasts as long as the process under @edge, its node's only user. */
bool block_add_temporary_overlay(BlockEdge *edge, Error **errp);

/* ---- reopen.c ---- */

/* Stop or start writing to the image of a drained node, and change its locks to match. */
bool block_set_read_only(BlockNode *node, bool read_only, Error **errp);

/* ---- options.c ---- */

/* An unopened node with its inline children. @parent, if any, supplies the defaults. */
BlockNode *block_node_parse(json_t *opts, const BlockNode *parent, BlockChildRole role,
                            Error **errp);
/* Free a node that is not open. */
void block_node_free(BlockNode *node);
bool block_name_check(const char *key, const char *name, Error **errp);

/* ---- graph.c ---- */

/* Takes @node, also when it fails. It is closed when the last edge to it is detached. */
bool block_node_open(BlockNode *node, Error **errp);
/* The same for the node that the borrowed @opts describe. It needs no name. */
BlockNode *block_node_open_options(json_t *opts, Error **errp);
/* It has no user. */
void block_node_close(BlockNode *node);
/* Make it known by its name. */
void block_node_list(BlockNode *node);
/* Let the two swap their names. */
void block_node_swap_names(BlockNode *one, BlockNode *other);
char *block_new_name(void);
/* Fails if a node or a drive has @name. */
bool block_name_free(const char *name, Error **errp);
void block_edge_attach(BlockEdge *edge, BlockNode *node, const char *user);
void block_edge_detach(BlockEdge *edge);
/* How many backing files @node has below it. */
unsigned block_backing_depth(const BlockNode *node);
/* The first node from @node down that is no filter. */
BlockNode *block_skip_filters(BlockNode *node);
BlockNode *block_skip_implicit(const BlockNode *node);

NodeChannel *block_node_channel_get(BlockNode *node, IOThread *thread, Error **errp);
void block_node_channel_put(NodeChannel *channel);

/* ---- perm.c ---- */

/* Tell the driver what the users need now. */
bool block_node_apply_perm(BlockNode *node, Error **errp);
/* Run @attempt until it stops failing with EAGAIN, for as long as a dying process may take. */
bool block_wait_for_locks(bool (*attempt)(void *opaque, Error **errp), void *opaque, Error **errp);

/* block_edge_set_perm(), in that way. */
bool block_edge_wait_for_perm(BlockEdge *edge, BlockPerm perm, Error **errp);

/* ---- intercept.c ---- */

bool block_node_intercepts(const BlockNode *node);
/* Put what the node's present settings need in front of the driver's .submit; also again. */
void block_node_route(NodeChannel *channel);
/*
 * The drained @node is a view: it shows a past state of its backing file, until its .invalid is
 * set. From then on its reads fail.
 */
void block_set_view(BlockNode *node);
/* Answer BLOCK_WANT_DEPTH. Context: no iothread. */
int block_execute_depth(BlockNode *node, BlockRequest *req);

/* ---- resize.c ---- */

/* Resize the drained @node, for whoever has the permission. */
bool block_node_set_size(BlockNode *node, uint64_t size, Error **errp);

/* ---- state.c ---- */

/* Flush and release @node alone, which has no request in flight. */
bool block_node_deactivate(BlockNode *node, Error **errp);

/* Let the backends of this scope give up the images that only a lease or a tap had kept. */
void block_release_idle(void);

/* ---- drive.c ---- */

BlockDrive *block_drive_find(const char *id);
/* The image of the drive or the node @name, below its filters. */
BlockNode *block_lookup_image(const char *name, Error **errp);
/* Every BlockDrive, in the order of creation. */
const GList *block_drive_list(void);
void block_drive_remove_all(void);
/* Whether no device has @drive, which may be NULL. */
bool block_drive_check_unused(const BlockDrive *drive, Error **errp);
/* block_try_claim() for its node. */
BlockClaim block_drive_try_claim(BlockDrive *drive, Error **errp);

/* ---- tray.c ---- */

BlockTrayStatus block_tray_status(const BlockTray *tray);

/* ---- backend.c ---- */

/* The three steps of a drain. */
void blk_drain_begin(BlockBackend *blk);
void blk_drain_wait(BlockBackend *blk);
void blk_drain_end(BlockBackend *blk);
/* Claim the disk @name: a drive's if @drives, or a device or an export if @users. Sets one or both.
 */
bool block_find_disk(const char *name, bool drives, bool users, BlockDrive **drive,
                     BlockBackend **blk, Error **errp);
/* The error for a @name that is no drive's, nor if @users a device's or an export's. */
void block_set_no_disk_error(const char *name, bool users, Error **errp);
/* Put @blk into @group, or with NULL into none. */
void blk_set_throttle(BlockBackend *blk, ThrottleGroup *group);
void blk_pace(BlockBackend *blk, BlockPace pace);

/* ---- The observer: whoever keeps records of images, outside the process ---- */

typedef struct BlockObserver {
    /* The node that a new @user of @node is to get. */
    BlockNode *(*resolve)(BlockNode *node, const BlockUser *user, Error **errp);
    /* Whether @node is a whole disk, and not one that has gone on elsewhere. */
    bool (*check_whole)(const BlockNode *node, Error **errp);
    /* The user at @edge holds the locks of its active image. It may be moved to another. */
    bool (*taken)(BlockEdge *edge, Error **errp);
    /* @blk is about to be detached, and with it may go the locks. */
    void (*leaving)(BlockBackend *blk);
    /* The flushed @node is about to drop its locks. */
    void (*releasing)(BlockNode *node);
    /* Its bitmaps, its size, or whether a guest runs on it have changed. */
    void (*changed)(BlockNode *node);
    void (*closing)(BlockNode *node);
    /* Add to QMP's BlockDeviceInfo. Needs no claim. */
    void (*describe)(const BlockNode *node, json_t *info);
} BlockObserver;

extern const BlockObserver block_observer;
