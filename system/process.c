/*
 * Signals, the pid file, and going to the background.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/process.h"

#include "util/keeper.h"
#include "util/log.h"
#include "util/main-loop.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define PIDFILE_MODE 0644

static const int end_signals[] = { SIGTERM, SIGINT, SIGHUP };
static int signal_fd = -1; /* never read */
static volatile sig_atomic_t signalled;
static void (*on_terminate)(void);
static int parent_fd = -1;
static int pidfile_fd = -1;
static char *pidfile_path;

static void handle_signal(int number)
{
    uint64_t one = 1;
    int saved = errno;

    signalled = write(signal_fd, &one, sizeof(one)) == sizeof(one);
    errno = saved;
}

static gboolean signal_arrived(int fd, GIOCondition condition, void *opaque)
{
    on_terminate();
    return G_SOURCE_REMOVE;
}

bool process_catch_signals(void (*terminate)(void), Error **errp)
{
    struct sigaction action = { .sa_handler = handle_signal, .sa_flags = SA_RESTART }, old;

    signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (signal_fd < 0) {
        return error_setg_errno(errp, errno, "cannot create an eventfd");
    }
    on_terminate = terminate;
    g_unix_fd_add(signal_fd, G_IO_IN, signal_arrived, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(end_signals); i++) {
        sigaction(end_signals[i], NULL, &old);
        if (end_signals[i] != SIGHUP || old.sa_handler != SIG_IGN) { /* nohup's wish stands */
            sigaction(end_signals[i], &action, NULL);
        }
    }
    /* A peer that leaves, or a limit on file sizes, is an error of the one call that meets it. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return true;
}

bool process_was_signalled(void)
{
    return signalled;
}

static void mask_end_signals(int how)
{
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < G_N_ELEMENTS(end_signals); i++) {
        sigaddset(&set, end_signals[i]);
    }
    pthread_sigmask(how, &set, NULL);
}

static void *watch_exit(void *opaque)
{
    unsigned seconds = GPOINTER_TO_UINT(opaque);

    mask_end_signals(SIG_UNBLOCK);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){ signal_fd, POLLIN }, 1, -1));
    g_usleep((gulong)seconds * G_USEC_PER_SEC);
    error_report("the storage has not finished within %u s (-quit-timeout); writes that were not "
                 "flushed may be lost",
                 seconds);
    _exit(EXIT_FAILURE);
}

bool process_limit_quit(unsigned seconds, Error **errp)
{
    pthread_t thread;

    if (!seconds) {
        return true;
    }
    if (!thread_start(&thread, "quit-timeout", watch_exit, GUINT_TO_POINTER(seconds), errp)) {
        return false;
    }
    pthread_detach(thread);
    /* In a call to a hung file system, this thread would never get to the handler. */
    mask_end_signals(SIG_BLOCK);
    return true;
}

void process_begin_quit(void)
{
    eventfd_write(signal_fd, 1);
}

static int wait_for_child(pid_t child, int fd)
{
    char ready;
    int status;

    if (TEMP_FAILURE_RETRY(read(fd, &ready, 1)) == 1) {
        return EXIT_SUCCESS;
    }
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                    : EXIT_FAILURE;
}

bool process_fork_daemon(Error **errp)
{
    int ends[2];
    pid_t child;

    if (pipe2(ends, O_CLOEXEC) < 0) {
        return error_setg_errno(errp, errno, "cannot create a pipe");
    }
    child = fork();
    if (child > 0) {
        close(ends[1]);
        _exit(wait_for_child(child, ends[0]));
    }
    if (child < 0) {
        error_set(errp, errno, "cannot fork");
        close_fd(&ends[1]);
    } else {
        setsid();
    }
    close(ends[0]);
    parent_fd = ends[1];
    return child == 0;
}

void process_detach(void)
{
    AUTO_CLOSE int null = -1;

    if (parent_fd < 0) {
        return;
    }
    fflush(stdout);
    null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++) {
        dup2(null, fd);
    }
    if (log_file_fd() >= 0) { /* for what libraries and failed assertions say */
        dup2(log_file_fd(), STDERR_FILENO);
    }
    /* If the parent has gone, nobody is left to tell. */
    ssize_t G_GNUC_UNUSED sent = write(parent_fd, "", 1);
    close_fd(&parent_fd);
}

static bool lock_pidfile(int fd, const char *path, Error **errp)
{
    struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
    struct stat st;

    if (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode)) {
        return error_setg(errp, "'%s' is not a regular file", path);
    }
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0) {
        error_set(errp, 0, "'%s' belongs to a process that is still running", path);
        error_append_hint(errp, "name another file");
        return false;
    }
    return true;
}

bool pidfile_create(const char *path, Error **errp)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, PIDFILE_MODE);

    if (fd < 0) {
        return error_setg_errno(errp, errno, "cannot create '%s'", path);
    }
    if (!lock_pidfile(fd, path, errp)) {
        return false;
    }
    if (ftruncate(fd, 0) < 0 || dprintf(fd, "%d\n", getpid()) < 0) {
        return error_setg_errno(errp, errno, "cannot write '%s'", path);
    }
    keeper_adopt(path);
    pidfile_path = g_strdup(path);
    pidfile_fd = g_steal_fd(&fd);
    return true;
}

void pidfile_remove(void)
{
    if (pidfile_path) {
        keeper_remove(pidfile_path);
    }
    g_clear_pointer(&pidfile_path, g_free);
    close_fd(&pidfile_fd);
}
