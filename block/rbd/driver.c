/*
 * The driver rbd: an image in a Ceph cluster.
 *
 * librbd has no cache here, so a write is stable when it completes, and FUA asks for nothing more.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/rbd/rbd.h"

#define STARTED 1

struct LibRbd librbd;

static const Prop rbd_props[] = {
    PROP(STRING, "pool", RbdState, pool, NULL, "the pool", .required = true),
    PROP(STRING, "namespace", RbdState, namespace, "", "the namespace in the pool"),
    PROP(STRING, "image", RbdState, image_name, NULL, "the image", .required = true),
    PROP(STRING, "snapshot", RbdState, snapshot, NULL, "a snapshot of it, which is read-only"),
    PROP(STRING, "conf", RbdState, conf, NULL, "the path of ceph.conf"),
    PROP(STRING, "user", RbdState, user, NULL, "the client's name, without 'client.'"),
    PROP(STRING, "key-secret", RbdState, key_secret, NULL, "the secret that has the user's key"),
    PROP(STRING, "password-secret", RbdState, key_secret, NULL, "an older name of key-secret"),
    PROP_LIST(STRUCT, "server", RbdState, servers, "the monitors, each with a host and a port",
              .type = &rbd_monitor_type),
    PROP_LIST(ENUM, "auth-client-required", RbdState, auth_modes, "a list of cephx and none",
              .choices = rbd_auth_modes),
    PROP(ANY, "=keyvalue-pairs", RbdState, settings, NULL, "the settings in a -drive's file="),
    PROP_FIXED("encrypt", NULL, "encrypted images cannot be opened"),
    {},
};

/* ---- Requests ---- */

/* req->ret has the bytes that are due. If a read has fewer, somebody has shrunk the image. */
static int result_of(const BlockRequest *req, rbd_completion_t completion)
{
    ssize_t ret = librbd.rbd_aio_get_return_value(completion);

    librbd.rbd_aio_release(completion);
    if (ret < 0) {
        return (int)ret;
    }
    return ret < req->ret ? -EIO : 0;
}

static int call(rbd_image_t image, const BlockRequest *req, rbd_completion_t completion)
{
    int zero_flags = req->flags & BLOCK_MAY_UNMAP ? 0 : RBD_WRITE_ZEROES_FLAG_THICK_PROVISION;

    switch (req->op) {
    case BLOCK_OP_READ:
        return librbd.rbd_aio_readv(image, req->iov, (int)req->niov, req->offset, completion);
    case BLOCK_OP_WRITE:
        return librbd.rbd_aio_writev(image, req->iov, (int)req->niov, req->offset, completion);
    case BLOCK_OP_DISCARD:
        return librbd.rbd_aio_discard(image, req->offset, req->bytes, completion);
    case BLOCK_OP_WRITE_ZEROES:
        return librbd.rbd_aio_write_zeroes(image, req->offset, req->bytes, completion, zero_flags,
                                           0);
    default:
        return librbd.rbd_aio_flush(image, completion);
    }
}

/* Returns STARTED if @done will be called on a thread of librbd's, or else the result. */
static int start(const BlockNode *node, BlockRequest *req, rbd_callback_t done)
{
    const RbdState *s = node->state;
    uint64_t inside = block_request_within(req, load_relaxed(&s->size)).bytes;
    rbd_completion_t completion;
    int ret;

    if (req->op == BLOCK_OP_STATUS) {
        req->flags |= BLOCK_ALLOCATED;
        return 0;
    }
    if (inside < req->bytes && req->op != BLOCK_OP_READ && req->op != BLOCK_OP_FLUSH) {
        return -ENOSPC;
    }
    if (req->op == BLOCK_OP_FLUSH ? node->no_flush || node->read_only : !inside) {
        return 0;
    }
    req->ret = req->op == BLOCK_OP_READ ? (int)inside : 0;
    ret = librbd.rbd_aio_create_completion(req, done, &completion);
    if (ret == 0 && (ret = call(s->image, req, completion)) < 0) {
        librbd.rbd_aio_release(completion);
    }
    return ret < 0 ? ret : STARTED;
}

static void submitted_done(rbd_completion_t completion, void *req)
{
    block_complete_remote(req, result_of(req, completion));
}

static void rbd_node_submit(NodeChannel *channel, BlockRequest *req)
{
    int ret;

    block_begin_remote(channel, req);
    ret = start(channel->node, req, submitted_done);
    if (ret != STARTED) {
        block_complete_remote(req, ret);
    }
}

static void executed_done(rbd_completion_t completion, void *req)
{
    block_wake(req, result_of(req, completion));
}

static int rbd_node_execute(BlockNode *node, BlockRequest *req)
{
    BlockRequest own = block_request_within(req, UINT64_MAX);
    int ret;

    block_wait_prepare(&own);
    ret = start(node, &own, executed_done);
    req->flags = own.flags;
    return ret == STARTED ? block_wait(&own) : ret;
}

static bool rbd_node_channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = rbd_node_submit;
    return true;
}

/* ---- The image ---- */

static bool rbd_node_check(BlockNode *node, Error **errp)
{
    return rbd_cluster_check(node->state, errp);
}

static bool read_size(RbdState *s, Error **errp)
{
    uint64_t size;
    int ret = librbd.rbd_get_size(s->image, &size);

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot read the size of the image");
    }
    store_relaxed(&s->size, ALIGN_DOWN(size, BLOCK_SECTOR_SIZE));
    return true;
}

static bool open_image(BlockNode *node, Error **errp)
{
    RbdState *s = node->state;
    int ret = librbd.rados_ioctx_create(s->cluster, s->pool, &s->ioctx);
    rbd_image_t image;

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot open the pool");
    }
    librbd.rados_ioctx_set_namespace(s->ioctx, s->namespace);
    /* Also for a reader, since only this watches the image, so that it cannot be removed. */
    ret = librbd.rbd_open(s->ioctx, s->image_name, &image, s->snapshot);
    if (ret == -EPERM && node->read_only) {
        ret = librbd.rbd_open_read_only(s->ioctx, s->image_name, &image, s->snapshot);
        if (!ret) {
            warn_report("%s: this user may not watch the image, so Ceph would let it be removed; "
                        "give it 'profile rbd', or use a protected snapshot",
                        s->filename);
        }
    }
    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot open the image");
    }
    s->image = image;
    return rbd_check_overrides(s, errp) && read_size(s, errp);
}

static void rbd_node_close(BlockNode *node)
{
    RbdState *s = node->state;

    if (s->image) {
        librbd.rbd_close(s->image);
    }
    g_clear_pointer(&s->ioctx, librbd.rados_ioctx_destroy);
    g_clear_pointer(&s->cluster, librbd.rados_shutdown);
    g_free(s->identity);
    g_free(s->filename);
}

typedef struct Opening {
    BlockNode *node;
    Error **errp;
    bool ok;
} Opening;

static void *connect_and_open(void *opaque)
{
    Opening *opening = opaque;

    opening->ok = rbd_cluster_connect(opening->node->state, opening->errp) &&
                  open_image(opening->node, opening->errp);
    return NULL;
}

/* Ceph's threads inherit the sandbox of their maker, and at start-up the main thread has none. */
static bool open_on_a_thread(BlockNode *node, Error **errp)
{
    Opening opening = { node, errp };
    pthread_t thread;

    return thread_start(&thread, "rbd", connect_and_open, &opening, errp) &&
           !pthread_join(thread, NULL) && opening.ok;
}

static bool rbd_node_open(BlockNode *node, Error **errp)
{
    static const char *const names[] = { LIBRBD_FUNCTIONS(LIBRARY_NAME) NULL };
    RbdState *s = node->state;

    s->filename = g_strconcat("rbd:", s->pool, "/", s->namespace, *s->namespace ? "/" : "",
                              s->image_name, s->snapshot ? "@" : "", s->snapshot, NULL);
    if ((s->snapshot && !block_node_make_read_only(node, "a snapshot", errp)) ||
        !library_load("librbd.so.1", names, &librbd, errp) || !open_on_a_thread(node, errp)) {
        error_prepend(errp, "%s: ", s->filename);
        rbd_node_close(node);
        return false;
    }
    return true;
}

/* librbd hands the image's exclusive lock over by itself, at the next write. */
static bool rbd_node_activate(BlockNode *node, Error **errp)
{
    RbdState *s = node->state;
    int ret = librbd.rbd_invalidate_cache(s->image);

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "%s: cannot drop what is cached", s->filename);
    }
    return read_size(s, errp);
}

static uint64_t rbd_node_size(const BlockNode *node)
{
    const RbdState *s = node->state;

    return load_relaxed(&s->size);
}

static bool rbd_node_resize(BlockNode *node, uint64_t size, Error **errp)
{
    RbdState *s = node->state;
    int ret = librbd.rbd_resize(s->image, size);

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot resize '%s'", s->filename);
    }
    store_relaxed(&s->size, size);
    return true;
}

static const char *rbd_node_filename(const BlockNode *node)
{
    const RbdState *s = node->state;

    return s->filename;
}

static const char *rbd_node_identity(const BlockNode *node)
{
    const RbdState *s = node->state;

    return s->identity;
}

static const BlockDriver block_driver_rbd = {
    .name = "rbd",
    .props = rbd_props,
    .state_size = sizeof(RbdState),
    .channel_size = sizeof(NodeChannel),
    .check = rbd_node_check,
    .open = rbd_node_open,
    .close = rbd_node_close,
    .activate = rbd_node_activate,
    .size = rbd_node_size,
    .resize = rbd_node_resize,
    .execute = rbd_node_execute,
    .channel_open = rbd_node_channel_open,
    .filename = rbd_node_filename,
    .identity = rbd_node_identity,
};

BLOCK_DRIVER_REGISTER(block_driver_rbd)
