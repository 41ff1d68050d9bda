/*
 * An iothread's io_uring: batched submission and completion.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/uring.h"

#include "util/iothread-internal.h"

#include <sys/syscall.h>

#define URING_ENTRIES 256
#define URING_CQ_ENTRIES 4096
#define URING_BATCH 64
/* Kernel workers for calls that block. With few, one stalled disk could hold them all. */
#define URING_MAX_WORKERS 1024

/* Completions wait for our next system call, and do not interrupt a thread that is polling. */
#ifdef IORING_SETUP_COOP_TASKRUN
#define URING_COOPERATIVE (IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG)
#else
#define URING_COOPERATIVE 0
#endif

static pthread_once_t probe_once = PTHREAD_ONCE_INIT;
static int probe_result;
static unsigned setup_flags;

static uint64_t operations =
    BIT(IORING_OP_READ) | BIT(IORING_OP_WRITE) | BIT(IORING_OP_READV) | BIT(IORING_OP_WRITEV);

/* liburing 2.3 declares its calls for restricting a ring, but does not export them. */
static int ring_register(const struct io_uring *ring, unsigned opcode, void *arg, unsigned count)
{
    return syscall(SYS_io_uring_register, ring->ring_fd, opcode, arg, count) < 0 ? -errno : 0;
}

int uring_create(struct io_uring *ring, unsigned entries, struct io_uring_params *params,
                 uint64_t allowed)
{
    struct io_uring_restriction rules[sizeof(allowed) * CHAR_BIT];
    unsigned workers[2] = { URING_MAX_WORKERS, 0 }, count = 0;

    params->flags |= IORING_SETUP_R_DISABLED;
    int ret = io_uring_queue_init_params(entries, ring, params);

    if (ret < 0) {
        return ret;
    }
    io_uring_register_iowq_max_workers(ring, workers); /* from Linux 5.15 */
    for (; allowed; allowed &= allowed - 1) {
        rules[count++] = (struct io_uring_restriction){ .opcode = IORING_RESTRICTION_SQE_OP,
                                                        .sqe_op = __builtin_ctzll(allowed) };
    }
    ret = ring_register(ring, IORING_REGISTER_RESTRICTIONS, rules, count)
              ?: ring_register(ring, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
    if (ret < 0) {
        io_uring_queue_exit(ring);
    }
    return ret;
}

void iothread_uring_allow(unsigned operation)
{
    operations |= BIT(operation);
}

static int try_ring(unsigned flags)
{
    struct io_uring_params params = { .flags = flags };
    struct io_uring ring;
    int ret = uring_create(&ring, 1, &params, operations);

    if (!ret) {
        io_uring_queue_exit(&ring);
        setup_flags = flags;
    }
    return ret;
}

static void probe(void)
{
    probe_result = try_ring(URING_COOPERATIVE);
    if (probe_result == -EINVAL) { /* before Linux 5.19 */
        probe_result = try_ring(0);
    }
}

int iothread_uring_probe(void)
{
    pthread_once(&probe_once, probe);
    return probe_result;
}

bool uring_init(Uring *uring, Error **errp)
{
    int ret = iothread_uring_probe();
    struct io_uring_params params = {
        .flags = setup_flags | IORING_SETUP_CQSIZE,
        .cq_entries = URING_CQ_ENTRIES,
    };

    ret = ret ?: uring->refused ?: uring_create(&uring->ring, URING_ENTRIES, &params, operations);
    if (ret < 0) {
        uring->refused = ret;
        error_setg_errno(errp, -ret, "cannot create an io_uring");
        error_append_hint(errp, "raise 'ulimit -l', which its memory may count against");
        return false;
    }
    uring->ready = true;
    return true;
}

void uring_exit(Uring *uring)
{
    if (uring->ready) {
        io_uring_queue_exit(&uring->ring);
    }
}

static void seal_last(Uring *uring)
{
    if (uring->last_sqe) {
        io_uring_sqe_set_data(uring->last_sqe, uring->last_op);
        uring->last_sqe = NULL;
    }
}

struct io_uring_sqe *uring_get_sqe(Uring *uring, UringOp *op)
{
    seal_last(uring);
    if (unlikely(!io_uring_sq_space_left(&uring->ring))) {
        io_uring_submit(&uring->ring);
    }
    uring->last_sqe = io_uring_get_sqe(&uring->ring);
    uring->last_op = op;
    uring->in_flight += uring->last_sqe != NULL;
    return uring->last_sqe;
}

bool uring_run(Uring *uring)
{
    struct io_uring_cqe *cqes[URING_BATCH];

    if (io_uring_sq_ready(&uring->ring)) {
        seal_last(uring);
        io_uring_submit(&uring->ring); /* what it does not take stays queued for the next turn */
    }
    unsigned count = io_uring_peek_batch_cqe(&uring->ring, cqes, URING_BATCH);

    uring->in_flight -= count;
    for (unsigned i = 0; i < count; i++) {
        UringOp *op = io_uring_cqe_get_data(cqes[i]);

        op->done(op, cqes[i]->res);
    }
    io_uring_cq_advance(&uring->ring, count);
    return count || io_uring_sq_ready(&uring->ring);
}
