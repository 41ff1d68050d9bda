/*
 * Load on a vhost-user backend: the guest's memory and queues, and the loop that drives them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "disk.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

/* QEMU's default, and the most that it allows. */
#define MIN_RING_SIZE 128
#define MAX_RING_SIZE 1024
#define MAX_FIXED_RINGS 2
#define RETRY_PAUSE_US 2000
/* How soon a worker without completions notices that the run has been given up. */
#define WAIT_MS 100

#define RING_FEATURES (BIT(VIRTIO_RING_F_INDIRECT_DESC) | BIT(VIRTIO_RING_F_EVENT_IDX))

static_assert(BENCH_MAX_DEPTH * DRIVER_CHAIN_SEGS <= MAX_RING_SIZE, "every chain must fit");

typedef struct Guest {
    const DiskType *disk;
    Session session;
    uint64_t features;
    unsigned ring_size;
    int ram_fd;
    char *ram;
    size_t ram_size;
    BenchQueue fixed[MAX_FIXED_RINGS]; /* they run, and stay empty */
} Guest;

static unsigned count_rings(const Bench *bench)
{
    const Guest *guest = bench->target_state;

    return guest->disk->fixed_rings + bench->opts.queues;
}

static BenchQueue *nth_ring(const Bench *bench, unsigned index)
{
    Guest *guest = bench->target_state;
    unsigned fixed = guest->disk->fixed_rings;

    return index < fixed ? &guest->fixed[index] : &bench->queues[index - fixed];
}

static bool choose_queues(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state;
    BenchOptions *opts = &bench->opts;
    unsigned fixed = guest->disk->fixed_rings;
    unsigned most = CLAMP(guest->session.link->queues, fixed + 1, VHOST_USER_MAX_RINGS) - fixed;

    if (guest->disk->read_config &&
        !guest->disk->read_config(bench, &guest->session, &most, errp)) {
        return false;
    }
    opts->queues = opts->queues ? opts->queues : CLAMP((int)most, 1, BENCH_USUAL_QUEUES);
    return opts->queues <= (int)most ||
           error_setg(errp, "--queues is %d, but the backend has %u", opts->queues, most);
}

static bool choose_features(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state;
    uint64_t unwanted = bench->opts.no_indirect ? BIT(VIRTIO_RING_F_INDIRECT_DESC) : 0;
    uint64_t offered = guest->session.link->features & ~unwanted;
    unsigned descs = offered & BIT(VIRTIO_RING_F_INDIRECT_DESC) ? 1 : DRIVER_CHAIN_SEGS;

    if (bench->opts.packed && !(offered & BIT(VIRTIO_F_RING_PACKED))) {
        return error_setg(errp, "--packed: the backend has only split rings");
    }
    /* Guessing wrong would make a disk take one kind of request for another. */
    if (bench->opts.scsi && offered & BIT(VIRTIO_BLK_F_BLK_SIZE)) {
        return error_setg(errp, "--scsi: this is a vhost-user-blk backend");
    }
    guest->features = BIT(VIRTIO_F_VERSION_1) |
                      (offered & (RING_FEATURES | guest->disk->features)) |
                      (bench->opts.packed ? BIT(VIRTIO_F_RING_PACKED) : 0);

    /* Spare entries are what lets the ring tell a second completion from the next request's. */
    guest->ring_size = MIN_RING_SIZE;
    while (guest->ring_size < MIN(2 * descs * bench->opts.depth, MAX_RING_SIZE)) {
        guest->ring_size *= 2;
    }
    return true;
}

static bool create_ram(Guest *guest, size_t size, Error **errp)
{
    void *ram;

    guest->ram_fd = memfd_create("bench-guest", MFD_CLOEXEC);
    if (guest->ram_fd < 0 || ftruncate(guest->ram_fd, size) < 0 ||
        (ram = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, guest->ram_fd, 0)) ==
            MAP_FAILED) {
        return error_setg_errno(errp, errno, "cannot allocate %zu bytes of guest memory", size);
    }
    guest->ram = ram;
    guest->ram_size = size;
    return true;
}

/* Guest memory holds the rings, then the requests, then the data. */
static bool create_guest(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state;
    size_t ring_bytes = ALIGN_UP(driver_ring_bytes(guest->ring_size), BENCH_PAGE);
    size_t requests = count_rings(bench) * ring_bytes;
    size_t data = requests + ALIGN_UP(bench->num_slots * sizeof(BenchRequest), BENCH_PAGE);
    /* Some backends map only whole huge pages. */
    size_t end = ALIGN_UP(data + bench->num_slots * bench_buffer_size(bench), 2 * MiB);

    if (!create_ram(guest, end, errp)) {
        return false;
    }
    for (unsigned i = 0; i < count_rings(bench); i++) {
        BenchQueue *queue = nth_ring(bench, i);

        driver_ring_init(&queue->ring, guest->ram, guest->ram + i * ring_bytes, guest->ring_size,
                         guest->features);
        queue->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        queue->call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (queue->kick_fd < 0 || queue->call_fd < 0) {
            return error_setg_errno(errp, errno, "cannot create two eventfds for each queue");
        }
        for (int s = 0; queue->slots && s < bench->opts.depth; s++) {
            BenchSlot *slot = &queue->slots[s];

            slot->request = (BenchRequest *)(guest->ram + requests) + slot->number;
            slot->data = guest->ram + data + slot->number * bench_buffer_size(bench);
        }
    }
    return true;
}

static bool connect_backend(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state;

    return session_connect(&guest->session, bench->opts.socket,
                           bench_seconds_to_ns(bench->opts.timeout), errp);
}

static bool start_backend(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state;
    Session *session = &guest->session;

    if (!session_set_features(session, guest->features, count_rings(bench), guest->ring_size,
                              errp) ||
        !session_set_memory(session, guest->ram_fd, guest->ram, guest->ram_size, errp)) {
        return false;
    }
    for (unsigned i = 0; i < count_rings(bench); i++) {
        BenchQueue *queue = nth_ring(bench, i);

        if (!session_start_ring(session, i, &queue->ring, queue->kick_fd, queue->call_fd, errp)) {
            return false;
        }
    }
    bench->watch_fd = session->link->sock;
    bench->server_pid = session->link->pid;
    return true;
}

static bool guest_open(Bench *bench, Error **errp)
{
    Guest *guest = bench->target_state = g_aligned_alloc0(1, sizeof(Guest), CACHE_LINE);

    guest->disk = bench->opts.scsi ? &bench_scsi_disk : &bench_blk_disk;
    guest->session.inflight_fd = guest->ram_fd = -1;
    for (unsigned i = 0; i < MAX_FIXED_RINGS; i++) {
        guest->fixed[i].kick_fd = guest->fixed[i].call_fd = -1;
    }
    if (!connect_backend(bench, errp) || !choose_features(bench, errp) ||
        !choose_queues(bench, errp)) {
        return false;
    }
    bench_create_queues(bench);
    if (!create_guest(bench, errp) || !start_backend(bench, errp)) {
        return false;
    }
    if (bench->opts.reconnect && bench->opts.packed && guest->session.inflight_fd < 0) {
        return error_setg(errp,
                          "--reconnect with --packed needs a backend with an inflight region");
    }
    return !guest->disk->probe || guest->disk->probe(bench, errp);
}

static bool guest_recover(Bench *bench, Error **errp)
{
    uint64_t deadline = clock_ns() + bench_seconds_to_ns(bench->opts.timeout);

    bench->watch_fd = -1;
    if (!bench->opts.reconnect) {
        error_set(errp, 0, "the backend closed the connection");
        error_append_hint(errp, "--reconnect carries on after a restart");
        return false;
    }
    for (;;) {
        Error **last_chance = clock_ns() >= deadline ? errp : NULL;

        if (connect_backend(bench, last_chance) && start_backend(bench, last_chance)) {
            bench->reconnects++;
            return true;
        }
        if (last_chance) {
            error_prepend(errp, "the backend has not come back in %g s: ", bench->opts.timeout);
            return false;
        }
        g_usleep(RETRY_PAUSE_US);
    }
}

/* So that the backend does not take the end of the run for a crash. */
static void stop_backend(Bench *bench)
{
    Guest *guest = bench->target_state;
    unsigned index = 0;

    while (index < count_rings(bench) && session_stop_ring(&guest->session, index, NULL)) {
        index++;
    }
}

static void guest_close(Bench *bench)
{
    Guest *guest = bench->target_state;

    if (bench->watch_fd >= 0 && bench->phase != BENCH_ABORT) {
        stop_backend(bench);
    }
    session_disconnect(&guest->session);
    close_fd(&guest->session.inflight_fd);
    close_fd(&guest->ram_fd);
    if (guest->ram) {
        for (unsigned i = 0; i < count_rings(bench); i++) {
            BenchQueue *queue = nth_ring(bench, i);

            driver_ring_destroy(&queue->ring);
            close_fd(&queue->kick_fd);
            close_fd(&queue->call_fd);
        }
        munmap(guest->ram, guest->ram_size);
    }
    g_aligned_free(guest);
}

bool bench_run_one(Bench *bench, const DriverSeg *segs, Error **errp)
{
    uint64_t deadline = clock_ns() + bench_seconds_to_ns(bench->opts.timeout);
    BenchQueue *queue = &bench->queues[0];

    driver_ring_add(&queue->ring, segs, &queue->slots->request->table, queue->slots);
    driver_ring_publish(&queue->ring);
    eventfd_write(queue->kick_fd, 1);
    while (!driver_ring_has_used(&queue->ring)) {
        if (clock_ns() >= deadline) {
            return error_setg(errp, "the first request has had no answer for %g s",
                              bench->opts.timeout);
        }
        g_usleep(RETRY_PAUSE_US);
    }
    return driver_ring_take_used(&queue->ring) ||
           error_setg(errp, "the backend completed a request that was never made");
}

/* ---- The workers ---- */

static void submit(const Bench *bench, BenchQueue *queue, BenchSlot *slot)
{
    const Guest *guest = bench->target_state;
    DriverSeg segs[DRIVER_CHAIN_SEGS];

    guest->disk->build(bench, slot, segs);
    driver_ring_add(&queue->ring, segs, &slot->request->table, slot);
}

static void refill(BenchWorker *worker, BenchQueue *queue, BenchSlot **slots, unsigned count,
                   uint64_t now)
{
    for (unsigned i = 0; i < count; i++) {
        if (bench_slot_start(worker, slots[i], now)) {
            submit(worker->bench, queue, slots[i]);
        }
    }
    if (driver_ring_publish(&queue->ring)) {
        eventfd_write(queue->kick_fd, 1);
        worker->counts.kicks += worker->phase == BENCH_MEASURE;
    }
}

/* Collect a batch of completions, and replace them. */
static void serve(BenchWorker *worker, BenchQueue *queue)
{
    const Guest *guest = worker->bench->target_state;
    BenchSlot *done[BENCH_MAX_DEPTH];
    unsigned taken = 0, count = 0;
    uint64_t now;

    for (int n = 0; n < worker->bench->opts.depth && driver_ring_has_used(&queue->ring); n++) {
        done[taken] = driver_ring_take_used(&queue->ring);
        worker->counts.duplicates += !done[taken];
        taken += !!done[taken];
    }
    if (!taken) {
        return;
    }
    now = clock_ns();
    for (unsigned i = 0; i < taken; i++) {
        bool ok = guest->disk->succeeded(done[i]);

        if (unlikely(!ok) && guest->disk->wants_retry && guest->disk->wants_retry(done[i])) {
            submit(worker->bench, queue, done[i]);
        } else {
            bench_slot_complete(worker, done[i], ok, now);
            done[count++] = done[i];
        }
    }
    refill(worker, queue, done, count, now);
}

static void start_queue(BenchWorker *worker, BenchQueue *queue)
{
    BenchSlot *slots[BENCH_MAX_DEPTH];
    unsigned depth = worker->bench->opts.depth;

    if (worker->bench->opts.poll) {
        driver_ring_disarm(&queue->ring);
    } else {
        queue->ready = driver_ring_arm(&queue->ring);
    }
    for (unsigned s = 0; s < depth; s++) {
        slots[s] = &queue->slots[s];
    }
    refill(worker, queue, slots, depth, clock_ns());
}

static void work_polling(BenchWorker *worker)
{
    while (bench_worker_continues(worker)) {
        for (unsigned q = 0; q < worker->num_queues; q++) {
            serve(worker, &worker->queues[q]);
        }
    }
}

/* As in a guest, a ring is read only after its interrupt: a missing one loses requests. */
static void work_on_interrupts(BenchWorker *worker, int epoll_fd)
{
    struct epoll_event events[VHOST_USER_MAX_RINGS];
    bool more = false;

    while (bench_worker_continues(worker)) {
        int count = epoll_wait(epoll_fd, events, worker->num_queues, more ? 0 : WAIT_MS);

        for (int i = 0; i < count; i++) {
            worker->queues[events[i].data.u32].ready = true;
            worker->counts.interrupts += worker->phase == BENCH_MEASURE;
        }
        more = false;
        for (unsigned q = 0; q < worker->num_queues; q++) {
            BenchQueue *queue = &worker->queues[q];

            if (queue->ready) {
                serve(worker, queue);
                queue->ready = driver_ring_arm(&queue->ring);
                more |= queue->ready;
            }
        }
    }
}

static bool guest_work(BenchWorker *worker, Error **errp)
{
    AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);

    for (unsigned q = 0; q < worker->num_queues; q++) {
        /* Every write to an eventfd is an edge, so nobody has to read it. */
        struct epoll_event event = { EPOLLIN | EPOLLET, { .u32 = q } };

        if (epoll_fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, worker->queues[q].call_fd, &event)) {
            return error_setg_errno(errp, errno, "cannot watch for interrupts");
        }
        start_queue(worker, &worker->queues[q]);
    }
    if (worker->bench->opts.poll) {
        work_polling(worker);
    } else {
        work_on_interrupts(worker, epoll_fd);
    }
    return true;
}

const BenchTarget bench_vhost_user_target = {
    .open = guest_open,
    .work = guest_work,
    .recover = guest_recover,
    .close = guest_close,
};
