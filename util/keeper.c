/*
 * The keeper, and the calls to it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/keeper.h"

#include "util/main-loop.h"
#include "util/socket.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* With a request come the call's descriptor, and then a socket for the reply of a task that waits.
 */
typedef struct Message {
    int32_t task_or_result;
    KeeperCall call;
} Message;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *tasks;
static int connection = -1;
static pid_t keeper; /* 0 in the keeper itself */
static bool is_root, sealed, retained;

void keeper_register(const KeeperTask *task)
{
    tasks = g_slist_append(tasks, (void *)task);
}

static bool send_message(int sock, const Message *message, int fd, int other_fd)
{
    int fds[] = { fd, other_fd };

    return socket_send(sock, message, sizeof(*message), fds + (fd < 0), (fd >= 0) + (other_fd >= 0),
                       NULL, NULL);
}

/* ---- In the keeper ---- */

static void answer(const KeeperTask *task, Message *message, int sock)
{
    message->call.text[KEEPER_TEXT_BYTES - 1] = message->call.more[KEEPER_TEXT_BYTES - 1] = '\0';
    message->call.opened = -1;
    message->task_or_result = task->run(&message->call);
    send_message(sock, message, message->call.opened, -1);
    close_fd(&message->call.opened);
}

static bool serve_request(int sock)
{
    int fds[SOCKET_MAX_FDS];
    const KeeperTask *task;
    unsigned count = 0;
    Message message;

    if (socket_recv(sock, &message, sizeof(message), fds, &count, NULL, NULL) <= 0) {
        return false;
    }
    task = g_slist_nth_data(tasks, message.task_or_result);
    if (!task || count < task->may_wait) {
        return false;
    }
    message.call.fd = count > task->may_wait ? fds[0] : -1;
    if (!task->may_wait) {
        answer(task, &message, sock);
    } else if (!fork()) {
        close(sock);
        answer(task, &message, fds[count - 1]);
        _exit(EXIT_SUCCESS);
    }
    while (count) {
        close(fds[--count]);
    }
    return true;
}

static G_NORETURN void keep(int sock)
{
    sigset_t all;

    /* A signal to the whole group asks the server to end, for which it needs us. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_IGN);
    prctl(PR_SET_NAME, "virtlane-keeper");
    dup2(sock, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);
    while (serve_request(STDIN_FILENO)) {
    }
    _exit(EXIT_SUCCESS);
}

/* ---- In the server ---- */

void keeper_retain(void)
{
    retained = true;
}

bool keeper_start(Error **errp)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
        return error_setg_errno(errp, errno, "cannot create a socket");
    }
    is_root = !geteuid();
    keeper = fork();
    if (!keeper) {
        keep(ends[1]);
    }
    if (keeper < 0) {
        error_set(errp, errno, "cannot fork");
        close_fd(&ends[0]);
    }
    close(ends[1]);
    connection = ends[0];
    return keeper > 0;
}

void keeper_stop(void)
{
    MUTEX_GUARD(&lock);

    if (connection >= 0) {
        close_fd(&connection);
        TEMP_FAILURE_RETRY(waitpid(keeper, NULL, 0));
    }
}

bool keeper_runs(void)
{
    return keeper > 0;
}

bool keeper_outranks(void)
{
    return keeper_runs() && retained && is_root && geteuid();
}

bool keeper_is_sealed(void)
{
    return load_relaxed(&sealed);
}

KeeperCall *keeper_call_new(int fd, int number, const char *text, const char *more)
{
    KeeperCall *call = g_new0(KeeperCall, 1);

    call->fd = fd;
    call->opened = -1;
    call->number = number;
    g_strlcpy(call->text, text ?: "", sizeof(call->text));
    g_strlcpy(call->more, more ?: "", sizeof(call->more));
    return call;
}

static bool receive_reply(int sock, Message *message)
{
    int fds[SOCKET_MAX_FDS];
    unsigned count = 0;
    bool ok = socket_recv(sock, message, sizeof(*message), fds, &count, NULL, NULL) > 0;

    message->call.opened = count ? fds[0] : -1;
    return ok;
}

/* With @reply_to, it only sends. */
static bool exchange(Message *message, int reply_to)
{
    MUTEX_GUARD(&lock);

    return send_message(connection, message, message->call.fd, reply_to) &&
           (reply_to >= 0 || receive_reply(connection, message));
}

static bool exchange_apart(Message *message)
{
    int ends[2];
    bool ok;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
        message->task_or_result = -errno;
        return true;
    }
    ok = exchange(message, ends[1]);
    close(ends[1]);
    ok = ok && receive_reply(ends[0], message);
    close(ends[0]);
    return ok;
}

int keeper_run(const KeeperTask *task, KeeperCall *call)
{
    g_autofree Message *message = NULL;

    if (!keeper_runs()) {
        return task->run(call);
    }
    message = g_new0(Message, 1);
    message->task_or_result = g_slist_index(tasks, task);
    message->call = *call;
    if (!(task->may_wait ? exchange_apart(message) : exchange(message, -1))) {
        return -EPIPE;
    }
    message->call.fd = call->fd;
    *call = message->call;
    return message->task_or_result;
}

/* ---- Files to remove at the end ---- */

/* By path, its directory: whoever controls a name on the way there cannot lead us elsewhere. */
static GHashTable *adopted;

AT_STARTUP(adopted, adopted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL))

static int adopt(KeeperCall *call)
{
    g_autofree char *name = g_path_get_dirname(call->text);
    int directory = sealed ? -1 : open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (directory >= 0) {
        g_hash_table_insert(adopted, g_strdup(call->text), GINT_TO_POINTER(directory));
    }
    return directory >= 0;
}

static int remove_adopted(KeeperCall *call)
{
    AUTO_CLOSE int directory = GPOINTER_TO_INT(g_hash_table_lookup(adopted, call->text)) ?: -1;
    g_autofree char *name = g_path_get_basename(call->text);

    return g_hash_table_remove(adopted, call->text) && !unlinkat(directory, name, 0);
}

static int seal(KeeperCall *call)
{
    sealed = true;
    return retained || g_hash_table_size(adopted);
}

KEEPER_TASK(adopt_task, adopt, false)
KEEPER_TASK(remove_task, remove_adopted, false)
KEEPER_TASK(seal_task, seal, false)

static bool run_on_path(const KeeperTask *task, const char *path)
{
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree KeeperCall *call = keeper_call_new(-1, 0, absolute, NULL);

    return keeper_runs() && keeper_run(task, call) > 0;
}

void keeper_seal(void)
{
    store_relaxed(&sealed, true);
    if (!run_on_path(&seal_task, "/")) {
        keeper_stop();
    }
}

void keeper_adopt(const char *path)
{
    run_on_path(&adopt_task, path);
}

void keeper_remove(const char *path)
{
    if (!run_on_path(&remove_task, path)) {
        unlink(path);
    }
}
