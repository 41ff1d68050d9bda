/*
 * Serving one queue of a ublk device on an iothread.
 *
 * Each tag always has one command with the kernel or one request with us. The command completes
 * when a request has come; the next one carries the result and waits for another.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/ublk/ublk.h"

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define RETRY_NS (200 * NS_PER_MS)
#define OP_MASK 0xff

typedef struct UblkTag {
    UblkQueue *queue;
    UringOp command;
    BlockRequest request;
    struct iovec iov;
    IOTimer timer;
    unsigned op;
    int result; /* of the command that is yet to be sent */
} UblkTag;

struct UblkQueue {
    int fd;
    unsigned index, depth;
    bool fua;
    IOThread *thread;
    BlockChannel *channel;
    const struct ublksrv_io_desc *descs;
    uint8_t *buffers;

    /* Context: the iothread. */
    unsigned live; /* tags that the kernel has not ended */
    unsigned busy; /* tags at the storage */
    bool giving_up, abandoned;
    sem_t settled;
    UblkTag tags[];
};

static GSList *abandoned_queues;

static void serve(UblkTag *tag);

static unsigned tag_number(const UblkTag *tag)
{
    return tag - tag->queue->tags;
}

static size_t descs_size(unsigned depth)
{
    return ALIGN_UP(depth * sizeof(struct ublksrv_io_desc), getpagesize());
}

static void retry_later(UblkTag *tag, void (*fn)(IOTimer *timer))
{
    tag->timer.fn = fn;
    iothread_timer_start(tag->queue->thread, &tag->timer, clock_ns() + RETRY_NS);
}

static void send_command(IOTimer *timer)
{
    UblkTag *tag = container_of(timer, UblkTag, timer);
    UblkQueue *queue = tag->queue;
    struct io_uring_sqe *sqe = iothread_get_sqe(queue->thread, &tag->command);
    struct ublksrv_io_cmd command = {
        .q_id = queue->index,
        .tag = tag_number(tag),
        .result = tag->result,
        .addr = (uintptr_t)tag->iov.iov_base,
    };

    if (!sqe) {
        retry_later(tag, send_command);
        return;
    }
    io_uring_prep_rw(IORING_OP_URING_CMD, sqe, queue->fd, NULL, 0, 0);
    sqe->cmd_op = tag->op;
    memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), &command, sizeof(command));
    iothread_count_io(queue->thread, -1); /* it waits for the next request, not for storage */
}

static void complete(UblkTag *tag, int result)
{
    tag->op = UBLK_ENCODE_IO(UBLK_IO_COMMIT_AND_FETCH_REQ);
    tag->result = result;
    send_command(&tag->timer);
}

static void serve_again(IOTimer *timer)
{
    serve(container_of(timer, UblkTag, timer));
}

static void request_done(BlockRequest *req, int ret)
{
    UblkTag *tag = container_of(req, UblkTag, request);
    UblkQueue *queue = tag->queue;
    /* Wait until the image is ours again. */
    BlockErrorAction action = !ret ? BLOCK_ERROR_IGNORE
                              : !blk_channel_is_active(queue->channel)
                                  ? BLOCK_ERROR_STOP
                                  : blk_handle_error(queue->channel, req, ret);

    if (action == BLOCK_ERROR_IGNORE) {
        complete(tag, req->op <= BLOCK_OP_WRITE ? (int)req->bytes : 0);
    } else if (action == BLOCK_ERROR_REPORT || queue->giving_up) {
        complete(tag, ret);
    } else {
        retry_later(tag, serve_again);
    }
    if (!--queue->busy && queue->abandoned) {
        sem_post(&queue->settled);
    }
}

static void serve(UblkTag *tag)
{
    static const BlockOp ops[] = {
        [UBLK_IO_OP_READ] = BLOCK_OP_READ,        [UBLK_IO_OP_WRITE] = BLOCK_OP_WRITE,
        [UBLK_IO_OP_FLUSH] = BLOCK_OP_FLUSH,      [UBLK_IO_OP_DISCARD] = BLOCK_OP_DISCARD,
        [UBLK_IO_OP_WRITE_SAME] = BLOCK_OP_COUNT, [UBLK_IO_OP_WRITE_ZEROES] = BLOCK_OP_WRITE_ZEROES,
    };
    UblkQueue *queue = tag->queue;
    const struct ublksrv_io_desc *desc = &queue->descs[tag_number(tag)];
    BlockRequest *req = &tag->request;

    if (queue->abandoned) {
        return;
    }
    req->op = (desc->op_flags & OP_MASK) < G_N_ELEMENTS(ops) ? ops[desc->op_flags & OP_MASK]
                                                             : BLOCK_OP_COUNT;
    req->offset = req->op == BLOCK_OP_FLUSH ? 0 : desc->start_sector << BLOCK_SECTOR_BITS;
    req->bytes = req->op == BLOCK_OP_FLUSH ? 0 : (uint64_t)desc->nr_sectors << BLOCK_SECTOR_BITS;
    if (req->op == BLOCK_OP_COUNT ||
        (req->op <= BLOCK_OP_WRITE && req->bytes > UBLK_MAX_REQUEST_BYTES)) {
        complete(tag, -EOPNOTSUPP);
        return;
    }
    req->flags = 0;
    if (req->op == BLOCK_OP_WRITE || req->op == BLOCK_OP_WRITE_ZEROES) {
        req->flags |= queue->fua || desc->op_flags & UBLK_IO_F_FUA ? BLOCK_FUA : 0;
    }
    if (req->op == BLOCK_OP_WRITE_ZEROES && !(desc->op_flags & UBLK_IO_F_NOUNMAP)) {
        req->flags |= BLOCK_MAY_UNMAP;
    }
    tag->iov.iov_len = req->bytes;
    req->iov = &tag->iov;
    req->niov = req->op <= BLOCK_OP_WRITE;
    req->done = request_done;
    queue->busy++;
    blk_submit(queue->channel, req);
}

static void command_done(UringOp *op, int result)
{
    UblkTag *tag = container_of(op, UblkTag, command);
    UblkQueue *queue = tag->queue;

    iothread_count_io(queue->thread, 1);
    if (result == UBLK_IO_RES_OK) {
        serve(tag);
    } else if (!--queue->live && !queue->abandoned) {
        sem_post(&queue->settled);
    }
}

/* The kernel binds a queue to the thread that fetches first. */
static void start_fetching(void *opaque)
{
    UblkQueue *queue = opaque;

    /* Or reclaiming memory for this thread could wait for writes to the device that it serves. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    for (; queue->live < queue->depth; queue->live++) {
        UblkTag *tag = &queue->tags[queue->live];

        tag->queue = queue;
        tag->command.done = command_done;
        tag->iov.iov_base = queue->buffers + queue->live * UBLK_MAX_REQUEST_BYTES;
        tag->op = UBLK_ENCODE_IO(UBLK_IO_FETCH_REQ);
        send_command(&tag->timer);
    }
}

static void unmap(UblkQueue *queue)
{
    munmap((void *)queue->descs, descs_size(queue->depth));
    munmap(queue->buffers, queue->depth * UBLK_MAX_REQUEST_BYTES);
}

UblkQueue *ublk_queue_new(int fd, unsigned index, unsigned depth, BlockBackend *blk,
                          IOThread *thread, bool fua, Error **errp)
{
    g_autofree UblkQueue *queue = g_malloc0(sizeof(*queue) + depth * sizeof(UblkTag));

    *queue = (UblkQueue){ .fd = fd, .index = index, .depth = depth, .fua = fua, .thread = thread };
    queue->channel = blk_channel(blk, thread, errp);
    if (!queue->channel || !iothread_use_uring(thread, errp)) {
        return NULL;
    }
    queue->descs = mmap(NULL, descs_size(depth), PROT_READ, MAP_SHARED, fd,
                        (off_t)(UBLKSRV_CMD_BUF_OFFSET + index * descs_size(UBLK_MAX_QUEUE_DEPTH)));
    queue->buffers = mmap(NULL, depth * UBLK_MAX_REQUEST_BYTES, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (queue->descs == MAP_FAILED || queue->buffers == MAP_FAILED) {
        error_setg_errno(errp, errno, "cannot map the memory of queue %u", index);
        unmap(queue);
        return NULL;
    }
    sem_init(&queue->settled, 0, 0);
    iothread_call(thread, start_fetching, queue);
    iothread_sync(thread); /* now they are submitted */
    return g_steal_pointer(&queue);
}

static void give_up(void *opaque)
{
    ((UblkQueue *)opaque)->giving_up = true;
}

void ublk_queue_give_up(UblkQueue *queue)
{
    iothread_call(queue->thread, give_up, queue);
}

static void wait_until_settled(UblkQueue *queue)
{
    bql_sem_wait(&queue->settled);
    iothread_sync(queue->thread);
}

void ublk_queue_free(UblkQueue *queue)
{
    wait_until_settled(queue);
    sem_destroy(&queue->settled);
    unmap(queue);
    g_free(queue);
}

static void abandon(void *opaque)
{
    UblkQueue *queue = opaque;

    queue->abandoned = true;
    if (!queue->busy) {
        sem_post(&queue->settled);
    }
}

void ublk_queue_abandon(UblkQueue *queue)
{
    iothread_call(queue->thread, abandon, queue);
    wait_until_settled(queue);
    abandoned_queues = g_slist_prepend(abandoned_queues, queue);
}
