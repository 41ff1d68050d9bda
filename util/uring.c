/*
 * An iothread's io_uring: batched submission and completion.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/iothread-internal.h"

#define URING_ENTRIES 256
#define URING_CQ_ENTRIES 4096
#define URING_BATCH 64
/* Kernel workers for calls that block. With few, one stalled disk could hold them all. */
#define URING_MAX_WORKERS 1024
/* Linux 5.7: no lost completions, and every operation that the file driver uses. */
#define URING_FEATURES (IORING_FEAT_NODROP | IORING_FEAT_FAST_POLL)

/* Completions wait for our next system call, and do not interrupt a thread that is polling. */
#ifdef IORING_SETUP_COOP_TASKRUN
#define URING_COOPERATIVE (IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG)
#else
#define URING_COOPERATIVE 0
#endif

static pthread_once_t probe_once = PTHREAD_ONCE_INIT;
static int probe_result;
static unsigned setup_flags;

static int try_ring(unsigned flags)
{
    struct io_uring_params params = { .flags = flags };
    struct io_uring ring;
    int ret = io_uring_queue_init_params(1, &ring, &params);

    if (ret < 0) {
        return ret;
    }
    io_uring_queue_exit(&ring);
    setup_flags = flags;
    return (params.features & URING_FEATURES) == URING_FEATURES ? 0 : -ENOSYS;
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
    if (iothread_uring_probe()) {
        return true;
    }
    struct io_uring_params params = {
        .flags = setup_flags | IORING_SETUP_CQSIZE,
        .cq_entries = URING_CQ_ENTRIES,
    };
    int ret = io_uring_queue_init_params(URING_ENTRIES, &uring->ring, &params);

    if (ret < 0) {
        error_setg_errno(errp, -ret, "cannot create an io_uring");
        error_append_hint(errp, "its memory may count against 'ulimit -l'");
        return false;
    }
    unsigned workers[2] = { URING_MAX_WORKERS, 0 };

    io_uring_register_iowq_max_workers(&uring->ring, workers); /* from Linux 5.15 */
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
