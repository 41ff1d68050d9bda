/*
 * The block graph: named nodes, as -blockdev describes them.
 *
 * Context: control. Whatever waits for storage releases the BQL, and claims the nodes instead.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef struct BlockNode BlockNode;

void block_scope_begin(void);
void block_scope_end(const int *unused);

/*
 * To the end of the scope, each node that this thread looks up or opens is its own, with all that
 * are connected to it. Other threads may still describe them, but wait if they look one up in a
 * scope of theirs. Scopes nest, and only the outermost counts.
 */
#define BLOCK_SCOPE()                                                                              \
    const int block_scope __attribute__((cleanup(block_scope_end), unused)) =                      \
        (block_scope_begin(), 0)

/* The arguments of blockdev-add. */
extern const Prop block_node_props[];
extern const PropType block_node_type;

/*
 * Open a node from blockdev-add's arguments (@opts is borrowed). Children are nested objects or
 * node names. The graph keeps the node until block_node_del().
 */
BlockNode *block_node_add(json_t *opts, Error **errp);
/* Check @opts as block_node_add() would, but open nothing and look up no node name. */
bool block_node_check(json_t *opts, Error **errp);
/* Fails while the node is in use. */
bool block_node_del(const char *name, Error **errp);
BlockNode *block_node_find(const char *name, Error **errp);
const char *block_node_name(const BlockNode *node);
/* Of the image behind it, as the user gave it. */
const char *block_node_filename(const BlockNode *node);
uint64_t block_node_bytes(const BlockNode *node);
/* How many backends and other nodes are attached to it. */
unsigned block_node_users(const BlockNode *node);
/* Sync the image. */
bool block_node_flush(BlockNode *node, Error **errp);

/* blockdev-reopen, for a list of its @options. All or none take effect. */
bool block_reopen(json_t *const *options, size_t count, Error **errp);

/* Flush and close every node, once no backend is attached. False if data may be lost. */
bool block_close_all(Error **errp);

/* Drain, grow or shrink the image, and tell its users. */
bool block_node_resize(BlockNode *node, uint64_t size, Error **errp);

/* Send BLOCK_WRITE_THRESHOLD once, when a write to the node @name passes @threshold. 0 is off. */
bool block_set_write_threshold(const char *name, uint64_t threshold, Error **errp);

/*
 * An inactive node (and its children) holds no lock and nothing cached, so that another process
 * may use the image; requests fail with EPERM. Going inactive drains and flushes first. Going
 * active drops cached pages and reads the size again; it does not wait for the lock, and the
 * error's code is EAGAIN if that is held elsewhere.
 */
bool block_node_set_active(BlockNode *node, bool active, Error **errp);
bool block_node_is_active(const BlockNode *node);
/* Going active, it takes every image or none. */
bool block_set_all_active(bool active, Error **errp);
/* Read the sizes of the inactive nodes again, once whoever had their images has flushed them. */
bool block_read_sizes(Error **errp);
/* Whether a node has the file @fd open, or any process has a lock on it. Context: no iothread. */
bool block_file_is_in_use(int fd);
/* From now on a guest may go on after this process is killed, as an export's does. */
void block_expect_exports(void);
/* Whether nodes that are opened from now on start inactive, as on a migration's destination. */
void block_set_start_inactive(bool inactive);
/*
 * On a destination, take the image of the claimed @node early. A writable export may then share it
 * with the devices, since their guest does not run yet.
 */
bool block_begin_receiving(BlockNode *node, Error **errp);
void block_cancel_receiving(BlockNode *node);
/* The guest has arrived: such exports take no more writes. Returns whether any node was taken so.
 */
bool block_end_receiving(void);

/*
 * The format or the kind of archive that the first bytes of a file claim, or NULL. A guest
 * can write any header to a raw image: this is a ground to refuse, never to open.
 */
const char *block_probe_fd(int fd);
/* The same for an open node. */
const char *block_probe_node(BlockNode *node);
bool block_probe_is_archive(const char *kind);
/* Whether the file ends like a VHD of fixed size, which is raw up to there. */
bool block_probe_vhd_footer(int fd);
/* The command that makes an image for us of @path, which may be NULL. NULL if none is needed. */
char *block_probe_remedy(const char *kind, const char *path);
/* The format that the ending of @path settles, which no guest can change; or NULL. */
const char *block_format_by_name(const char *path);

/* Follow no header to a backing file outside these files and directories. NULL: no limit. */
void block_confine_backing_files(char *const *paths, size_t count);
