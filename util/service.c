/*
 * Running as a service of systemd.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/service.h"

#include "util/main-loop.h"

#include <sys/stat.h>
#include <systemd/sd-daemon.h>

/* Starts the name of each stored descriptor. */
#define STORED_PREFIX "virtlane-kept-"

static_assert(LISTEN_FDS_START == SD_LISTEN_FDS_START, "they are the same");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Of the descriptors that were passed, in order. A stored one that has been taken has "". */
static char **names;
static int count, sockets;

static bool is_stored(int index)
{
    return g_str_has_prefix(names[index], STORED_PREFIX);
}

/* They belong to the process that was started, so before any fork. The stored ones come last. */
static void find_passed(void)
{
    count = sd_listen_fds_with_names(false, &names);
    while (sockets < count && !is_stored(sockets)) {
        sockets++;
    }
}

AT_STARTUP(passed, find_passed())

unsigned service_socket_count(void)
{
    return sockets;
}

int service_find_fd(const char *name)
{
    for (int i = 0; i < sockets; i++) {
        if (*name == '/' ? sd_is_socket_unix(LISTEN_FDS_START + i, SOCK_STREAM, true, name, 0) > 0
                         : g_str_equal(names[i], name)) {
            return LISTEN_FDS_START + i;
        }
    }
    return -1;
}

bool service_passed(int fd)
{
    return fd >= LISTEN_FDS_START && fd < LISTEN_FDS_START + sockets;
}

bool service_is_managed(void)
{
    return g_getenv("NOTIFY_SOCKET");
}

void service_notify(const char *state)
{
    sd_notify(false, state);
}

/* ---- The store ---- */

bool fd_store_add(const char *name, int fd)
{
    g_autofree char *text = g_strconcat("FDSTORE=1\nFDPOLL=0\nFDNAME=" STORED_PREFIX, name, NULL);

    return sd_pid_notify_with_fds(0, false, text, &fd, 1) > 0;
}

void fd_store_remove(const char *name)
{
    sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=" STORED_PREFIX "%s", name);
}

int fd_store_take(const char *name)
{
    MUTEX_GUARD(&lock);

    for (int i = sockets; i < count; i++) {
        if (is_stored(i) && g_str_equal(names[i] + strlen(STORED_PREFIX), name)) {
            *names[i] = '\0';
            return LISTEN_FDS_START + i;
        }
    }
    return -1;
}

void fd_store_drop_rest(void)
{
    MUTEX_GUARD(&lock);

    for (int i = sockets; i < count; i++) {
        if (is_stored(i)) {
            fd_store_remove(names[i] + strlen(STORED_PREFIX));
            close(LISTEN_FDS_START + i);
            *names[i] = '\0';
        }
    }
}

char *fd_store_name(const char *kind, int fd)
{
    struct stat st = { 0 };

    fstat(fd, &st);
    return g_strdup_printf("%s-%jx-%jx", kind, (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
}
