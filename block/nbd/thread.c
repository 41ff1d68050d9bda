/*
 * The thread of an NBD node: it sends commands, takes replies, and reconnects.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define MAX_SENT_BYTES (16 * MiB)
#define STAND_IN_BYTES (4 * IOTHREAD_TURN_BYTES)
#define STAND_IN_ROUNDS 256
#define FIRST_RETRY_NS (50 * NS_PER_MS)
#define RETRY_NS (250 * NS_PER_MS)

/* ---- Answers ---- */

/* A request without a channel has a caller that waits. */
static void answer(NbdCommand *cmd, int error)
{
    BlockRequest *req = g_steal_pointer(&cmd->req);

    if (req && req->at) {
        block_complete_remote(req, -error);
    } else if (req) {
        block_wake(req, -error);
    }
}

static void finish(NbdClient *s, NbdCommand *cmd, int error)
{
    nbd_samples_ended(s, cmd, !error);
    answer(cmd, error);
    nbd_command_free(cmd);
}

static bool needs_flushes(const NbdClient *s)
{
    return s->facts.flush && !s->node->no_flush && !s->facts.read_only;
}

static void queue_flush(NbdClient *s, BlockRequest *req)
{
    NbdCommand *flush = g_new(NbdCommand, 1);

    *flush = (NbdCommand){ .req = req, .op = BLOCK_OP_FLUSH };
    TAILQ_INSERT_HEAD(&s->waiting, flush, link);
}

/* After an outage, the flush that makes room may stand behind the commands that met it. */
static bool waits_for_room(const NbdClient *s, const NbdCommand *cmd)
{
    return nbd_command_changes(cmd) && !cmd->give_up_ns && nbd_journal_is_full(&s->journal);
}

static void flush_answered(NbdClient *s, NbdCommand *cmd)
{
    NbdJournal *journal = &s->journal;

    if (cmd->error) {
        nbd_journal_doubt(journal, cmd->error);
    }
    if (cmd->error && !cmd->req && rate_limit_allow(&s->log)) {
        warn_report("%s: a flush failed: %s", s->uri, strerror(cmd->error));
    }
    journal->flushing &= cmd->req != NULL;
    if (!journal->error) {
        journal->flushed_once = true;
        nbd_journal_drop(journal, cmd->serial);
    }
    finish(s, cmd, journal->error);
    while (journal->error && (cmd = TAILQ_FIRST(&s->waiting)) && waits_for_room(s, cmd)) {
        TAILQ_REMOVE(&s->waiting, cmd, link);
        finish(s, cmd, journal->error);
    }
}

static void command_answered(NbdClient *s, NbdCommand *cmd)
{
    if (cmd->op == BLOCK_OP_FLUSH) {
        flush_answered(s, cmd);
    } else if (cmd->error) {
        finish(s, cmd, cmd->error);
    } else if (!nbd_command_changes(cmd) || !needs_flushes(s)) {
        nbd_command_deliver(cmd);
        finish(s, cmd, 0);
    } else {
        if (cmd->flags & BLOCK_FUA) {
            queue_flush(s, g_steal_pointer(&cmd->req));
        }
        answer(cmd, 0);
        nbd_journal_add(&s->journal, cmd);
        nbd_samples_ended(s, cmd, true);
    }
}

/* ---- While connected ---- */

static void send_command(NbdClient *s, NbdCommand *cmd)
{
    /*
     * FUA is done with a flush if the server has those. The error of a write with FUA would not say
     * that a sync has lost other writes, and a replay could undo one that succeeded.
     */
    bool fua = nbd_command_changes(cmd) && (cmd->flags & BLOCK_FUA) && s->facts.fua &&
               !s->facts.flush && !s->node->no_flush;

    nbd_samples_sending(s, cmd);
    if (!cmd->data) {
        nbd_journal_lend(&s->journal, cmd);
    }
    cmd->serial = s->journal.serial;
    cmd->sent_ns = s->request_timeout_s ? clock_ns() : 0;
    s->sent_bytes += nbd_command_cost(cmd);
    TAILQ_REMOVE(&s->waiting, cmd, link);
    TAILQ_INSERT_TAIL(&s->sent, cmd, link);
    nbd_command_send(cmd, s->handles[s->turn++ % s->connections], fua);
}

static void lose_connections(NbdClient *s);

static bool is_lost(const NbdClient *s)
{
    bool lost = false;

    for (unsigned i = 0; i < s->connections; i++) {
        lost |= libnbd.nbd_aio_is_dead(s->handles[i]) || libnbd.nbd_aio_is_closed(s->handles[i]);
    }
    return lost;
}

/* After a failed flush, whatever depends on the journal's writes needs them written again. */
static bool needs_replay(const NbdClient *s, const NbdCommand *cmd)
{
    return unlikely(s->journal.error) &&
           (cmd->op == BLOCK_OP_FLUSH ||
            (!nbd_command_changes(cmd) && nbd_journal_overlaps(&s->journal, cmd)));
}

static void replay_for(NbdClient *s, NbdCommand *cmd)
{
    g_autoptr(Error) err = NULL;

    if (nbd_journal_replay(&s->journal, s->handles[0], &err)) {
        return;
    }
    if (!err->code || err->code == ESHUTDOWN || is_lost(s)) {
        lose_connections(s);
        return;
    }
    TAILQ_REMOVE(&s->waiting, cmd, link);
    cmd->error = err->code;
    command_answered(s, cmd);
}

/* True if it has moved any on. */
static bool send_waiting(NbdClient *s)
{
    NbdCommand *cmd;
    bool any = false;

    if (nbd_journal_wants_flush(&s->journal)) {
        s->journal.flushing = true;
        queue_flush(s, NULL);
    }
    while ((cmd = TAILQ_FIRST(&s->waiting)) && s->sent_bytes < MAX_SENT_BYTES &&
           !waits_for_room(s, cmd)) {
        if (needs_replay(s, cmd)) {
            if (TAILQ_EMPTY(&s->sent)) {
                replay_for(s, cmd);
                any = true;
            }
            break;
        }
        send_command(s, cmd);
        any = true;
    }
    return any;
}

static void lose_connections(NbdClient *s)
{
    nbd_client_disconnect(s);
    TAILQ_CONCAT(&s->sent, &s->waiting, link);
    TAILQ_CONCAT(&s->waiting, &s->sent, link);
    s->sent_bytes = 0;
    s->outage_ends_ns = clock_ns() + s->reconnect_delay_s * NS_PER_S;
    s->retry_ns = clock_ns() + FIRST_RETRY_NS;
    s->logged_hash = 0;
    if (rate_limit_allow(&s->log)) {
        warn_report("%s: the connection is lost; requests wait for up to %u s (reconnect-delay)",
                    s->uri, s->reconnect_delay_s);
    }
}

/* Until the oldest command is overdue, as poll() takes it. */
static int time_left_ms(const NbdClient *s)
{
    const NbdCommand *oldest = TAILQ_FIRST(&s->sent);

    if (!oldest || !s->request_timeout_s) {
        return -1;
    }
    return clock_ms_until(oldest->sent_ns + s->request_timeout_s * NS_PER_S);
}

/* And until the journal is to be flushed, or to give up its spare buffers. */
static int sleep_ms(const NbdClient *s)
{
    int time_left = time_left_ms(s);
    bool holds = s->journal.bytes || !TAILQ_EMPTY(&s->journal.spare);
    int idle = holds && !s->journal.flushing ? clock_ms_until(s->journal.flush_ns) : -1;

    return (int)MIN((unsigned)time_left, (unsigned)idle);
}

static void take_replies(NbdClient *s)
{
    NbdCommand *next;
    bool lost = is_lost(s);

    for (NbdCommand *cmd = TAILQ_FIRST(&s->sent); cmd && !lost; cmd = next) {
        next = TAILQ_NEXT(cmd, link);
        lost = cmd->answered && cmd->error == ESHUTDOWN;
        if (cmd->answered && !lost) {
            TAILQ_REMOVE(&s->sent, cmd, link);
            s->sent_bytes -= nbd_command_cost(cmd);
            command_answered(s, cmd);
        }
    }
    if (!lost && !time_left_ms(s)) {
        lost = true;
        if (rate_limit_allow(&s->log)) {
            warn_report("%s: no answer within %u s (request-timeout)", s->uri,
                        s->request_timeout_s);
        }
    }
    if (lost) {
        lose_connections(s);
    }
}

/* ---- While disconnected ---- */

/* A command keeps its first deadline, or a server that dies of it would hold it for ever. */
static void expire_waiting(NbdClient *s)
{
    uint64_t now = clock_ns();
    NbdCommand *next;

    for (NbdCommand *cmd = TAILQ_FIRST(&s->waiting); cmd; cmd = next) {
        next = TAILQ_NEXT(cmd, link);
        cmd->give_up_ns = cmd->give_up_ns ?: s->outage_ends_ns;
        if (now >= cmd->give_up_ns) {
            TAILQ_REMOVE(&s->waiting, cmd, link);
            s->journal.flushing &= cmd->req != NULL;
            finish(s, cmd, EIO);
        }
    }
}

static void reconnect(NbdClient *s)
{
    g_autoptr(Error) err = NULL;

    nbd_client_close_tunnels(s);
    if (s->server.type == SOCKET_ADDRESS_FD || clock_ns() < s->retry_ns) {
        return;
    }
    if (nbd_client_connect(s, &err) && nbd_samples_check(s, &err) &&
        nbd_journal_replay(&s->journal, s->handles[0], &err)) {
        if (rate_limit_allow(&s->log)) {
            note_report("%s: connected again", s->uri);
        }
        return;
    }
    nbd_client_disconnect(s);
    s->retry_ns = clock_ns() + RETRY_NS;
    /* That nobody listens is no news. */
    if (err->code != ENOENT && err->code != ECONNREFUSED &&
        g_str_hash(err->message) != s->logged_hash && rate_limit_allow(&s->log)) {
        s->logged_hash = g_str_hash(err->message);
        warn_report("%s: cannot reconnect: %s", s->uri, err->message);
    }
}

/* ---- The loop ---- */

static bool flush_is_idle(const NbdClient *s)
{
    return !needs_flushes(s) || (s->journal.flushed_once && !s->journal.bytes && !s->journal.error);
}

static void take_request(NbdClient *s, BlockRequest *req)
{
    NbdCommand *cmd = nbd_command_new(req, s->facts.end);

    if (cmd->error || (cmd->op == BLOCK_OP_FLUSH && flush_is_idle(s))) {
        finish(s, cmd, cmd->error);
    } else {
        TAILQ_INSERT_TAIL(&s->waiting, cmd, link);
    }
}

/* False if the thread is to end. */
static bool take_incoming(NbdClient *s)
{
    STAILQ_HEAD(, BlockRequest) batch = STAILQ_HEAD_INITIALIZER(batch);
    BlockRequest *req;
    bool stopping;

    pthread_mutex_lock(&s->lock);
    STAILQ_CONCAT(&batch, &s->incoming);
    stopping = s->stopping;
    pthread_mutex_unlock(&s->lock);
    while ((req = STAILQ_FIRST(&batch))) {
        STAILQ_REMOVE_HEAD(&batch, link);
        take_request(s, req);
    }
    return !stopping;
}

/* One for each connection, and then .wake_fd. */
static void list_descriptors(const NbdClient *s, struct pollfd *fds)
{
    for (unsigned i = 0; i < s->connections; i++) {
        unsigned direction = libnbd.nbd_aio_get_direction(s->handles[i]);

        fds[i] = (struct pollfd){ .fd = libnbd.nbd_aio_get_fd(s->handles[i]) };
        fds[i].events |= direction & LIBNBD_AIO_DIRECTION_READ ? POLLIN : 0;
        fds[i].events |= direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0;
    }
    fds[s->connections] = (struct pollfd){ .fd = s->wake_fd, .events = POLLIN };
}

/* False if there were none. */
static bool take_events(NbdClient *s, int timeout_ms)
{
    struct pollfd fds[NBD_MAX_CONNECTIONS + 1];
    unsigned count = s->connections;
    eventfd_t ignored;

    list_descriptors(s, fds);
    if (!poll(fds, count + 1, timeout_ms)) {
        return false;
    }
    if (fds[count].revents) {
        eventfd_read(s->wake_fd, &ignored);
    }
    for (unsigned i = 0; i < count; i++) {
        if ((fds[i].revents & ~POLLOUT) && (fds[i].events & POLLIN)) {
            libnbd.nbd_aio_notify_read(s->handles[i]);
        } else if (fds[i].revents) {
            libnbd.nbd_aio_notify_write(s->handles[i]);
        }
    }
    return true;
}

/* Whether the next steps neither wait nor take long. */
static bool suits_stand_in(const NbdClient *s)
{
    bool suits = s->connections && !s->journal.error && s->sent_bytes <= STAND_IN_BYTES;

    for (unsigned i = 0; suits && i < s->connections; i++) {
        suits = libnbd.nbd_aio_get_direction(s->handles[i]) == LIBNBD_AIO_DIRECTION_READ;
    }
    return suits;
}

/* Sleep off duty. The replies to a stand-in do not wake us, but a server that hangs up does. */
static void rest(NbdClient *s)
{
    struct pollfd fds[NBD_MAX_CONNECTIONS + 1];
    unsigned count = s->connections;
    int timeout_ms = sleep_ms(s);

    list_descriptors(s, fds);
    for (unsigned i = 0; i < count; i++) {
        fds[i].events = POLLRDHUP;
    }
    pthread_mutex_unlock(&s->duty);
    poll(fds, count + 1, timeout_ms);
    pthread_mutex_lock(&s->duty);
}

static void *client_main(void *opaque)
{
    NbdClient *s = opaque;

    pthread_mutex_lock(&s->duty);
    while (take_incoming(s)) {
        if (!s->connections) {
            reconnect(s);
        }
        /* Sending may bring replies too, or end a connection. */
        do {
            take_replies(s);
        } while (s->connections && send_waiting(s));
        if (!clock_ms_until(s->journal.flush_ns)) {
            nbd_journal_free_spare(&s->journal);
        }
        if (!s->connections) {
            expire_waiting(s);
            take_events(s, FIRST_RETRY_NS / NS_PER_MS);
        } else if (TAILQ_EMPTY(&s->sent) && TAILQ_EMPTY(&s->waiting) && suits_stand_in(s)) {
            rest(s);
            take_events(s, 0);
        } else {
            take_events(s, sleep_ms(s));
        }
    }
    nbd_client_disconnect(s);
    pthread_mutex_unlock(&s->duty);
    return NULL;
}

static bool advance_as_stand_in(NbdClient *s)
{
    do {
        take_replies(s);
        if (!suits_stand_in(s)) {
            return false;
        }
    } while (!TAILQ_EMPTY(&s->waiting) && send_waiting(s));
    return !nbd_journal_wants_flush(&s->journal);
}

bool nbd_client_send(NbdClient *s, BlockRequest *req)
{
    take_request(s, req);
    return advance_as_stand_in(s);
}

bool nbd_client_receive(NbdClient *s)
{
    for (unsigned round = 0; round < STAND_IN_ROUNDS; round++) {
        if (!take_events(s, 0)) {
            return true;
        }
        if (!take_incoming(s) || !advance_as_stand_in(s)) {
            break;
        }
    }
    return false;
}

static void close_descriptors(NbdClient *s)
{
    close_fd(&s->wake_fd);
    close_fd(&s->events_fd);
}

bool nbd_client_start(NbdClient *s, Error **errp)
{
    pthread_mutex_init(&s->lock, NULL);
    pthread_mutex_init(&s->duty, NULL);
    STAILQ_INIT(&s->incoming);
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->sent);
    TAILQ_INIT(&s->journal.entries);
    TAILQ_INIT(&s->journal.spare);
    s->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    s->events_fd = epoll_create1(EPOLL_CLOEXEC);
    if (s->wake_fd < 0 || s->events_fd < 0 ||
        epoll_ctl(s->events_fd, EPOLL_CTL_ADD, s->wake_fd,
                  &(struct epoll_event){ .events = EPOLLIN })) {
        error_setg_errno(errp, errno, "cannot create an event loop");
    } else if (thread_start(&s->thread, "nbd-client", client_main, s, errp)) {
        return true;
    }
    close_descriptors(s);
    return false;
}

void nbd_client_stop(NbdClient *s)
{
    pthread_mutex_lock(&s->lock);
    s->stopping = true;
    pthread_mutex_unlock(&s->lock);
    eventfd_write(s->wake_fd, 1);
    pthread_join(s->thread, NULL);
    close_descriptors(s);
    /* Only the journal's own flush can be left. */
    TAILQ_CONCAT(&s->waiting, &s->sent, link);
    g_free(TAILQ_FIRST(&s->waiting));
    nbd_journal_drop(&s->journal, UINT64_MAX);
    nbd_journal_free_spare(&s->journal);
}

void nbd_client_enqueue(NbdClient *s, BlockRequest *req)
{
    bool was_empty;

    pthread_mutex_lock(&s->lock);
    was_empty = STAILQ_EMPTY(&s->incoming);
    STAILQ_INSERT_TAIL(&s->incoming, req, link);
    pthread_mutex_unlock(&s->lock);
    if (was_empty) {
        eventfd_write(s->wake_fd, 1);
    }
}

int nbd_client_execute(NbdClient *s, BlockRequest *req)
{
    block_wait_prepare(req);
    nbd_client_enqueue(s, req);
    return block_wait(req);
}
