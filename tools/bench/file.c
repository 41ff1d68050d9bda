/*
 * The baseline: the same load as plain system calls on a file, with no backend in between.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"

#include <fcntl.h>
#include <liburing.h>
#include <sys/mman.h>

typedef struct FileTarget {
    int fd;
    char *buffers;
} FileTarget;

static bool file_open(Bench *bench, Error **errp)
{
    BenchOptions *opts = &bench->opts;
    FileTarget *file = bench->target_state = g_new0(FileTarget, 1);
    /* O_EXCL refuses a block device that is mounted, and O_NONBLOCK a wait for a FIFO's writer. */
    int mode = opts->pattern->writes ? O_RDWR | O_EXCL : O_RDONLY;
    char *buffer;
    off_t size;

    file->fd = open(opts->file, mode | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0 || (size = lseek(file->fd, 0, SEEK_END)) < 0 ||
        fcntl(file->fd, F_SETFL, opts->direct ? O_DIRECT : 0) < 0) {
        return error_setg_errno(errp, errno, "cannot open it%s", opts->direct ? " O_DIRECT" : "");
    }
    bench->capacity = size;
    bench->sector_size = BENCH_SECTOR;
    bench->server_pid = getpid();
    opts->queues = opts->queues ? opts->queues : BENCH_USUAL_QUEUES;
    bench_create_queues(bench);

    buffer = mmap(NULL, bench->num_slots * bench_buffer_size(bench), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        return error_setg_errno(errp, errno, "cannot allocate the buffers");
    }
    file->buffers = buffer;
    for (int q = 0; q < opts->queues; q++) {
        for (int s = 0; s < opts->depth; s++, buffer += bench_buffer_size(bench)) {
            bench->queues[q].slots[s].data = buffer;
        }
    }
    return true;
}

static void file_close(Bench *bench)
{
    FileTarget *file = bench->target_state;

    if (file->buffers) {
        munmap(file->buffers, bench->num_slots * bench_buffer_size(bench));
    }
    close_fd(&file->fd);
    g_free(file);
}

static BenchSlot *nth_slot(const BenchWorker *worker, unsigned n)
{
    return &worker->queues[n % worker->num_queues].slots[n / worker->num_queues];
}

static unsigned count_slots(const BenchWorker *worker)
{
    return worker->num_queues * worker->bench->opts.depth;
}

static void transfer(BenchWorker *worker, BenchSlot *slot)
{
    const FileTarget *file = worker->bench->target_state;
    ssize_t size = worker->bench->opts.block_size;
    ssize_t done = slot->write ? pwrite(file->fd, slot->data, size, slot->block * size)
                               : pread(file->fd, slot->data, size, slot->block * size);

    bench_slot_complete(worker, slot, done == size, clock_ns());
}

/* One call at a time, but on each buffer in turn, so that the caches have the same work. */
static void work_buffered(BenchWorker *worker)
{
    unsigned idle = 0;

    for (unsigned n = 0; idle < count_slots(worker); n = (n + 1) % count_slots(worker)) {
        worker->phase = load_relaxed(&worker->bench->phase);
        if (worker->phase != BENCH_ABORT &&
            bench_slot_start(worker, nth_slot(worker, n), clock_ns())) {
            transfer(worker, nth_slot(worker, n));
            idle = 0;
        } else {
            idle++;
        }
    }
}

static void start_direct(BenchWorker *worker, struct io_uring *ring, BenchSlot *slot, uint64_t now)
{
    const FileTarget *file = worker->bench->target_state;
    uint64_t size = worker->bench->opts.block_size;

    if (bench_slot_start(worker, slot, now)) {
        struct io_uring_sqe *sqe = io_uring_get_sqe(ring);

        io_uring_prep_rw(slot->write ? IORING_OP_WRITE : IORING_OP_READ, sqe, file->fd, slot->data,
                         size, slot->block * size);
        io_uring_sqe_set_data(sqe, slot);
    }
}

static void reap_direct(BenchWorker *worker, struct io_uring *ring)
{
    uint64_t now = clock_ns();
    struct io_uring_cqe *cqe;

    while (io_uring_peek_cqe(ring, &cqe) == 0) {
        BenchSlot *slot = io_uring_cqe_get_data(cqe);

        bench_slot_complete(worker, slot, cqe->res == (int)worker->bench->opts.block_size, now);
        io_uring_cqe_seen(ring, cqe);
        start_direct(worker, ring, slot, now);
    }
}

static bool work_direct(BenchWorker *worker, Error **errp)
{
    struct io_uring ring;
    int ret = io_uring_queue_init(count_slots(worker), &ring, 0);

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "--direct needs an io_uring of %u entries",
                                count_slots(worker));
    }
    for (unsigned n = 0; n < count_slots(worker); n++) {
        start_direct(worker, &ring, nth_slot(worker, n), clock_ns());
    }
    while ((ret >= 0 || ret == -EINTR) && bench_worker_continues(worker)) {
        ret = io_uring_submit_and_wait(&ring, 1);
        reap_direct(worker, &ring);
    }
    io_uring_queue_exit(&ring);
    return ret >= 0 || ret == -EINTR || error_setg_errno(errp, -ret, "cannot submit to io_uring");
}

static bool file_work(BenchWorker *worker, Error **errp)
{
    if (worker->bench->opts.direct) {
        return work_direct(worker, errp);
    }
    work_buffered(worker);
    return true;
}

const BenchTarget bench_file_target = {
    .open = file_open,
    .work = file_work,
    .close = file_close,
};
