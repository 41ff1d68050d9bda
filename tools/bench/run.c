/*
 * The main thread during a run: it times the phases, shows progress, and notices stalls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#define TICK_NS (250 * NS_PER_MS)

typedef struct Run {
    Bench *bench;
    int signal_fd;
    uint64_t workers_left;
    uint64_t start_ns, phase_ns; /* when the run and its current phase began */
    int64_t server_cpu_ns;       /* at the start of the measurement */
    uint64_t tick_ns, completed; /* the last look at the workers */
    uint64_t alive_ns;           /* the last time that they had got further */
} Run;

static bool is_idle(const Bench *bench)
{
    return !bench->opts.pattern->reads && !bench->opts.pattern->writes;
}

static void *worker_thread(void *opaque)
{
    BenchWorker *worker = opaque;
    Bench *bench = worker->bench;

    if (!is_idle(bench) && !bench->target->work(worker, &worker->error)) {
        store_relaxed(&bench->phase, BENCH_ABORT);
    }
    worker->counts.lost = worker->in_flight;
    eventfd_write(bench->done_fd, 1);
    return NULL;
}

static void start_workers(Bench *bench)
{
    int queues = bench->opts.queues, threads = bench->opts.threads;

    for (int i = 0; i < threads; i++) {
        BenchWorker *worker = &bench->workers[i];
        int first = queues * i / threads;

        worker->bench = bench;
        worker->queues = bench->queues + first;
        worker->num_queues = queues * (i + 1) / threads - first;
        worker->thread = g_thread_new("bench", worker_thread, worker);
    }
}

static bool join_workers(Bench *bench, Error **errp)
{
    bool ok = true;

    for (int i = 0; i < bench->opts.threads; i++) {
        BenchWorker *worker = &bench->workers[i];

        g_thread_join(worker->thread);
        if (worker->error) {
            error_propagate(*errp ? NULL : errp, worker->error);
            ok = false;
        }
    }
    return ok;
}

static int64_t server_cpu_ns(const Bench *bench)
{
    struct timespec used;
    clockid_t clock;

    if (!bench->server_pid || clock_getcpuclockid(bench->server_pid, &clock) ||
        clock_gettime(clock, &used)) {
        return -1;
    }
    return used.tv_sec * NS_PER_S + used.tv_nsec;
}

static void enter_phase(Run *run, BenchPhase phase)
{
    Bench *bench = run->bench;
    BenchPhase old = load_relaxed(&bench->phase);
    int64_t cpu_ns = server_cpu_ns(bench);
    uint64_t now = clock_ns();

    /* A worker that fails sets BENCH_ABORT, which has to stay. */
    if (old == BENCH_ABORT || !__atomic_compare_exchange_n(&bench->phase, &old, phase, false,
                                                           __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        return;
    }
    if (old == BENCH_MEASURE) {
        bench->measured_ns = now - run->phase_ns;
        if (cpu_ns >= 0 && run->server_cpu_ns >= 0 && !bench->reconnects) {
            bench->server_cpu_ns = cpu_ns - run->server_cpu_ns;
        }
    }
    run->phase_ns = now;
    run->server_cpu_ns = cpu_ns;
}

static uint64_t phase_deadline(const Run *run, BenchPhase phase)
{
    const BenchOptions *opts = &run->bench->opts;

    if (phase >= BENCH_FINISH) {
        return UINT64_MAX;
    }
    return run->phase_ns +
           bench_seconds_to_ns(phase == BENCH_WARMUP ? opts->warmup : opts->seconds);
}

static void show_progress(const Run *run, uint64_t now, uint64_t completed)
{
    static const char *const phases[] = { "warming up", "measuring", "finishing", "giving up" };
    const Bench *bench = run->bench;
    double iops = (double)(completed - run->completed) * NS_PER_S / (double)(now - run->tick_ns);

    fprintf(stderr, "\r%-10s %6.1f s %10.0f IOPS %9.1f MiB/s", phases[load_relaxed(&bench->phase)],
            (double)(now - run->start_ns) / NS_PER_S, iops,
            iops * (double)bench->opts.block_size / MiB);
}

static bool tick(Run *run, uint64_t now, Error **errp)
{
    const Bench *bench = run->bench;
    uint64_t completed = 0;

    for (int i = 0; i < bench->opts.threads; i++) {
        completed += load_relaxed(&bench->workers[i].completed);
    }
    if (bench->opts.progress) {
        show_progress(run, now, completed);
    }
    if (completed != run->completed || !run->workers_left) {
        run->alive_ns = now;
    }
    run->completed = completed;
    run->tick_ns = now;
    if (now - run->alive_ns >= bench_seconds_to_ns(bench->opts.timeout)) {
        error_set(errp, 0, "no request has completed for %g s", bench->opts.timeout);
        error_append_hint(errp, "raise --timeout if the storage is that slow");
        return false;
    }
    return true;
}

/* The first signal ends the measurement early, and the next one gives up. */
static bool take_signal(Run *run, Error **errp)
{
    struct signalfd_siginfo info;

    if (read(run->signal_fd, &info, sizeof(info)) < 0 ||
        load_relaxed(&run->bench->phase) >= BENCH_FINISH) {
        return error_setg(errp, "interrupted");
    }
    enter_phase(run, BENCH_FINISH);
    return true;
}

static bool wait_for_news(Run *run, uint64_t timeout_ns, Error **errp)
{
    Bench *bench = run->bench;
    struct timespec timeout = { timeout_ns / NS_PER_S, timeout_ns % NS_PER_S };
    struct pollfd fds[] = { { bench->done_fd, POLLIN },
                            { run->signal_fd, POLLIN },
                            { bench->watch_fd, POLLIN } };
    eventfd_t ended;

    if (ppoll(fds, G_N_ELEMENTS(fds), &timeout, NULL) < 0) {
        return errno == EINTR || error_setg_errno(errp, errno, "cannot wait");
    }
    if (fds[0].revents && eventfd_read(bench->done_fd, &ended) == 0) {
        run->workers_left -= ended;
        return true;
    }
    if (fds[1].revents) {
        return take_signal(run, errp);
    }
    return !fds[2].revents || bench->target->recover(bench, errp);
}

static bool supervise(Run *run, Error **errp)
{
    for (;;) {
        BenchPhase phase = load_relaxed(&run->bench->phase);
        uint64_t now = clock_ns();
        uint64_t deadline = phase_deadline(run, phase), next_tick = run->tick_ns + TICK_NS;

        if (phase == BENCH_ABORT || (phase == BENCH_FINISH && !run->workers_left)) {
            return true;
        }
        if (now >= deadline) {
            enter_phase(run, phase + 1);
        } else if (now >= next_tick ? !tick(run, now, errp)
                                    : !wait_for_news(run, MIN(deadline, next_tick) - now, errp)) {
            enter_phase(run, BENCH_ABORT);
            return false;
        }
    }
}

bool bench_run(Bench *bench, Error **errp)
{
    AUTO_CLOSE int signal_fd = -1;
    AUTO_CLOSE int done_fd = eventfd(0, EFD_CLOEXEC);
    Run run = { .bench = bench, .workers_left = bench->opts.threads };
    sigset_t signals;
    bool ok;

    bench->workers = g_aligned_alloc0(bench->opts.threads, sizeof(BenchWorker), CACHE_LINE);
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signal_fd < 0 || done_fd < 0) {
        return error_setg_errno(errp, errno, "cannot start the run");
    }
    bench->done_fd = done_fd;
    run.signal_fd = signal_fd;
    run.start_ns = run.phase_ns = run.tick_ns = run.alive_ns = clock_ns();

    start_workers(bench);
    ok = supervise(&run, errp);
    if (bench->opts.progress && run.tick_ns != run.start_ns) {
        fputc('\n', stderr);
    }
    return join_workers(bench, errp) && ok;
}
