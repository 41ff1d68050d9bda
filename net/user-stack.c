/*
 * Runs libslirp, which is loaded on first use.
 *
 * It reads files and has an event loop of its own kind, so it gets a thread. The NIC's iothread
 * reaches it through a pair of sockets, as it would reach a tap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/user-stack.h"

#include "net/netdev.h"
#include "util/library.h"
#include "util/socket.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define SONAME "libslirp.so.0"
#define INPUT_BATCH 64
/* libslirp cannot be told to wait, and takes a second to send a lost segment again. */
#define BACKLOG_FRAMES 1024
/* A guest's connections must leave descriptors for its disks. */
#define SOCKETS_MAX 4096
#define SOCKETS_SHARE 4
/* libslirp keeps the fragments of a packet that is never completed for 30 s, however many. */
#define FRAGMENT_BYTES_PER_S MiB
#define FRAGMENT_MIN_COST (2 * KiB)
#define NEVER INT64_MAX

#define FUNCTIONS(F)                                                                               \
    F(slirp_new)                                                                                   \
    F(slirp_cleanup)                                                                               \
    F(slirp_add_hostfwd)                                                                           \
    F(slirp_input)                                                                                 \
    F(slirp_pollfds_fill)                                                                          \
    F(slirp_pollfds_poll)                                                                          \
    F(slirp_handle_timer)

static struct {
    FUNCTIONS(LIBRARY_MEMBER)
} lib;

/* All instances share the library's clock and its cache of the host's resolver. */
static pthread_mutex_t lib_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct Timer {
    SlirpTimerId id;
    void *argument;
    int64_t deadline_ms;
} Timer;

struct UserStack {
    const char *name;
    Slirp *slirp;
    int sock;
    bool no_loopback;
    unsigned max_sockets;
    pthread_t thread;
    bool started;

    GArray *polled; /* struct pollfd; the first is .sock */
    GHashTable *sockets;
    GSList *timers;
    GQueue backlog; /* GBytes: frames for which .sock has had no room */
    uint8_t *frame;
    uint64_t second, fragment_bytes; /* of that second */
    RateLimit log_limit;
};

/* ---- What libslirp calls. Context: under lib_lock. ---- */

static bool try_send(const UserStack *stack, const void *frame, size_t size)
{
    return send(stack->sock, frame, size, MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

static ssize_t send_packet(const void *frame, size_t size, void *opaque)
{
    UserStack *stack = opaque;

    if ((stack->backlog.length || !try_send(stack, frame, size)) &&
        stack->backlog.length < BACKLOG_FRAMES) {
        g_queue_push_tail(&stack->backlog, g_bytes_new(frame, size));
    }
    return (ssize_t)size;
}

static void guest_error(const char *message, void *opaque)
{
    UserStack *stack = opaque;

    if (rate_limit_allow(&stack->log_limit)) {
        warn_report("netdev %s: %s", stack->name, message);
    }
}

/* A guest can bring these about too. */
static void library_message(const char *domain, GLogLevelFlags level, const char *message,
                            void *opaque)
{
    static RateLimit limit;

    if (rate_limit_allow(&limit)) {
        warn_report("libslirp: %s", message);
    }
}

static int64_t clock_get_ns(void *opaque)
{
    return (int64_t)clock_ns();
}

static void *timer_new(SlirpTimerId id, void *argument, void *opaque)
{
    UserStack *stack = opaque;
    Timer *timer = g_memdup2(&(Timer){ id, argument, NEVER }, sizeof(Timer));

    stack->timers = g_slist_prepend(stack->timers, timer);
    return timer;
}

static void timer_free(void *timer, void *opaque)
{
    UserStack *stack = opaque;

    stack->timers = g_slist_remove(stack->timers, timer);
    g_free(timer);
}

static void timer_mod(void *timer, int64_t deadline_ms, void *opaque)
{
    ((Timer *)timer)->deadline_ms = deadline_ms;
}

static void socket_opened(int fd, void *opaque)
{
    g_hash_table_add(((UserStack *)opaque)->sockets, GINT_TO_POINTER(fd));
}

static void socket_closed(int fd, void *opaque)
{
    g_hash_table_remove(((UserStack *)opaque)->sockets, GINT_TO_POINTER(fd));
}

/* The thread asks what to poll after each call into the library, so it needs no wake-up. */
static void notify(void *opaque)
{
}

static const SlirpCb callbacks = {
    .send_packet = send_packet,
    .guest_error = guest_error,
    .clock_get_ns = clock_get_ns,
    .timer_new_opaque = timer_new,
    .timer_free = timer_free,
    .timer_mod = timer_mod,
    .register_poll_fd = socket_opened,
    .unregister_poll_fd = socket_closed,
    .notify = notify,
};

static const struct {
    int slirp, poll;
} poll_flags[] = {
    { SLIRP_POLL_IN, POLLIN },   { SLIRP_POLL_OUT, POLLOUT }, { SLIRP_POLL_PRI, POLLPRI },
    { SLIRP_POLL_ERR, POLLERR }, { SLIRP_POLL_HUP, POLLHUP },
};

static struct pollfd *polled_at(const UserStack *stack, int index)
{
    return &g_array_index(stack->polled, struct pollfd, index);
}

static bool is_out_of_sockets(const UserStack *stack)
{
    return g_hash_table_size(stack->sockets) >= stack->max_sockets;
}

/* Then the clients of a forwarded port wait in its backlog. */
static int add_poll(int fd, int events, void *opaque)
{
    UserStack *stack = opaque;
    struct pollfd entry = { is_out_of_sockets(stack) && socket_is_listening(fd) ? -1 : fd };

    for (size_t i = 0; i < G_N_ELEMENTS(poll_flags); i++) {
        entry.events |= events & poll_flags[i].slirp ? poll_flags[i].poll : 0;
    }
    g_array_append_val(stack->polled, entry);
    return (int)stack->polled->len - 1;
}

static int get_revents(int index, void *opaque)
{
    int events = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(poll_flags); i++) {
        events |= polled_at(opaque, index)->revents & poll_flags[i].poll ? poll_flags[i].slirp : 0;
    }
    return events;
}

/* ---- The thread ---- */

/* Returns how long the next one may wait. */
static uint32_t run_timers(UserStack *stack)
{
    int64_t now = (int64_t)(clock_ns() / NS_PER_MS), wait = INT_MAX;

    for (GSList *item = stack->timers; item; item = item->next) {
        Timer *timer = item->data;

        if (timer->deadline_ms <= now) {
            timer->deadline_ms = NEVER;
            lib.slirp_handle_timer(stack->slirp, timer->id, timer->argument);
        }
        wait = MIN(wait, MAX(timer->deadline_ms - now, 0));
    }
    return wait;
}

static void send_backlog(UserStack *stack)
{
    GBytes *frame;

    while ((frame = g_queue_peek_head(&stack->backlog)) &&
           try_send(stack, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame))) {
        g_bytes_unref(g_queue_pop_head(&stack->backlog));
    }
}

static bool has_room_for_fragment(UserStack *stack, size_t size)
{
    uint64_t second = clock_ns() / NS_PER_S;

    if (second != stack->second) {
        stack->second = second;
        stack->fragment_bytes = 0;
    }
    stack->fragment_bytes += MAX(size, FRAGMENT_MIN_COST);
    return stack->fragment_bytes <= FRAGMENT_BYTES_PER_S;
}

static void take_frames(UserStack *stack)
{
    for (unsigned i = 0; i < INPUT_BATCH; i++) {
        ssize_t size = recv(stack->sock, stack->frame, NET_FRAME_MAX, 0);
        UserGuard guard = { stack->no_loopback, is_out_of_sockets(stack) };
        UserVerdict verdict;

        if (size <= 0) {
            return;
        }
        verdict = user_guard_judge(guard, stack->frame, size);
        if (verdict == USER_PASS ||
            (verdict == USER_FRAGMENT && has_room_for_fragment(stack, size))) {
            lib.slirp_input(stack->slirp, stack->frame, (int)size);
        }
    }
}

/* Returns the timeout. */
static int prepare_poll(UserStack *stack)
{
    MUTEX_GUARD(&lib_lock);
    uint32_t timeout_ms = run_timers(stack);

    g_array_set_size(stack->polled, 1);
    lib.slirp_pollfds_fill(stack->slirp, &timeout_ms, add_poll, stack);
    *polled_at(stack, 0) =
        (struct pollfd){ stack->sock, POLLIN | (stack->backlog.length ? POLLOUT : 0) };
    return (int)timeout_ms;
}

static void dispatch(UserStack *stack, bool failed)
{
    MUTEX_GUARD(&lib_lock);

    send_backlog(stack);
    lib.slirp_pollfds_poll(stack->slirp, failed, get_revents, stack);
    take_frames(stack);
}

static void *run(void *opaque)
{
    UserStack *stack = opaque;

    for (;;) {
        int timeout_ms = prepare_poll(stack);
        int ready = poll(polled_at(stack, 0), stack->polled->len, timeout_ms);

        if (polled_at(stack, 0)->revents & POLLHUP) {
            return NULL;
        }
        dispatch(stack, ready < 0);
    }
}

/* ---- Control ---- */

static bool load_library(Error **errp)
{
    static const char *const names[] = { FUNCTIONS(LIBRARY_NAME) NULL };
    static guint handler;

    if (!handler) {
        handler = g_log_set_handler("Slirp", G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING,
                                    library_message, NULL);
    }
    return library_load(SONAME, names, &lib, errp);
}

UserStack *user_stack_new(const char *name, const SlirpConfig *config, int *sock, Error **errp)
{
    struct rlimit files = { 0 };
    UserStack *stack;
    int pair[2];

    if (!load_library(errp)) {
        return NULL;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair)) {
        error_set(errp, errno, "cannot make a pair of sockets");
        return NULL;
    }
    getrlimit(RLIMIT_NOFILE, &files);
    *sock = pair[0];
    stack = g_new(UserStack, 1);
    *stack = (UserStack){
        .name = name,
        .sock = pair[1],
        .no_loopback = config->disable_host_loopback,
        .max_sockets = MIN(SOCKETS_MAX, files.rlim_cur / SOCKETS_SHARE),
        .polled = g_array_new(false, false, sizeof(struct pollfd)),
        .sockets = g_hash_table_new(NULL, NULL),
        .frame = g_malloc(NET_FRAME_MAX),
    };
    MUTEX_GUARD(&lib_lock);

    stack->slirp = lib.slirp_new(config, &callbacks, stack);
    return stack;
}

bool user_stack_forward(UserStack *stack, const UserForward *forward, Error **errp)
{
    char host[INET_ADDRSTRLEN];
    MUTEX_GUARD(&lib_lock);

    inet_ntop(AF_INET, &forward->host, host, sizeof(host));
    return !lib.slirp_add_hostfwd(stack->slirp, forward->udp, forward->host, forward->host_port,
                                  forward->guest, forward->guest_port) ||
           error_setg_errno(errp, errno, "hostfwd: cannot listen on %s:%u", host,
                            forward->host_port);
}

bool user_stack_start(UserStack *stack, Error **errp)
{
    stack->started = thread_start(&stack->thread, "user-net", run, stack, errp);
    return stack->started;
}

void user_stack_free(UserStack *stack)
{
    shutdown(stack->sock, SHUT_RDWR);
    if (stack->started) {
        pthread_join(stack->thread, NULL);
    }
    MUTEX_GUARD(&lib_lock);

    lib.slirp_cleanup(stack->slirp);
    close(stack->sock);
    g_queue_clear_full(&stack->backlog, (GDestroyNotify)g_bytes_unref);
    g_hash_table_unref(stack->sockets);
    g_array_unref(stack->polled);
    g_free(stack->frame);
    g_free(stack);
}
