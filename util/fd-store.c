/*
 * systemd's store of descriptors, as sd_notify(3) describes it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/fd-store.h"

#include "util/main-loop.h"
#include "util/socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define SEND_TIMEOUT_S 5

typedef struct Inherited {
    char *name;
    int fd;
} Inherited;

static int manager = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *inherited;

static int connect_manager(const char *path)
{
    struct sockaddr_un addr = { .sun_family = AF_UNIX };
    struct timeval limit = { .tv_sec = SEND_TIMEOUT_S };
    size_t length = g_strlcpy(addr.sun_path, path, sizeof(addr.sun_path));
    AUTO_CLOSE int sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (*path == '@') {
        addr.sun_path[0] = '\0';
    }
    setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    return length < sizeof(addr.sun_path) &&
                   !connect(sock, (struct sockaddr *)&addr,
                            offsetof(struct sockaddr_un, sun_path) + length)
               ? g_steal_fd(&sock)
               : -1;
}

void fd_store_init(void)
{
    g_auto(GStrv) names = socket_passed_names();
    const char *path = g_getenv("NOTIFY_SOCKET");

    manager = path ? connect_manager(path) : -1;
    for (int i = 0; names[i]; i++) {
        if (g_str_has_prefix(names[i], FD_STORE_PREFIX)) {
            Inherited item = { g_strdup(names[i] + strlen(FD_STORE_PREFIX)), LISTEN_FDS_START + i };

            inherited = g_slist_prepend(inherited, g_memdup2(&item, sizeof(item)));
        }
    }
}

bool fd_store_exists(void)
{
    return manager >= 0;
}

static bool tell_manager(const char *what, const char *name, int fd)
{
    g_autofree char *text = g_strconcat(what, "\nFDNAME=" FD_STORE_PREFIX, name, NULL);

    return manager >= 0 && socket_send(manager, text, strlen(text), &fd, fd >= 0, NULL, NULL);
}

bool fd_store_add(const char *name, int fd)
{
    return tell_manager("FDSTORE=1\nFDPOLL=0", name, fd);
}

void fd_store_remove(const char *name)
{
    tell_manager("FDSTOREREMOVE=1", name, -1);
}

/* With no @name, any. */
static Inherited *take(const char *name)
{
    MUTEX_GUARD(&lock);

    for (const GSList *at = inherited; at; at = at->next) {
        Inherited *item = at->data;

        if (!name || g_str_equal(item->name, name)) {
            inherited = g_slist_remove(inherited, item);
            return item;
        }
    }
    return NULL;
}

int fd_store_take(const char *name)
{
    g_autofree Inherited *item = take(name);

    if (item) {
        g_free(item->name);
    }
    return item ? item->fd : -1;
}

void fd_store_drop_rest(void)
{
    for (Inherited *item; (item = take(NULL)); g_free(item)) {
        fd_store_remove(item->name);
        close(item->fd);
        g_free(item->name);
    }
}

char *fd_store_name(const char *kind, int fd)
{
    struct stat st = { 0 };

    fstat(fd, &st);
    return g_strdup_printf("%s-%jx-%jx", kind, (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
}
