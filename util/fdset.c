/*
 * Descriptors that another process has passed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/fdset.h"

#include "util/fd-limit.h"
#include "util/main-loop.h"

#include <fcntl.h>

typedef struct PassedFd {
    int fd;
    char *label;        /* its name, or in a set what the client noted */
    const void *client; /* NULL if it stays until it is removed */
    bool abandoned;
} PassedFd;

typedef struct FdSet {
    int64_t id;
    GSList *fds; /* the newest first */
    unsigned users;
} FdSet;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *sets; /* by rising id */
static unsigned count;

static __thread GSList *named;
#define THIS_CLIENT ((const void *)&named)

static PassedFd *passed_fd_new(int fd, const char *label, const void *client)
{
    PassedFd *passed = g_new(PassedFd, 1);

    *passed = (PassedFd){ fd, g_strdup(label), client };
    atomic_add(&count, 1);
    return passed;
}

/* Never under the lock, since close() may wait. */
static void passed_fd_free(PassedFd *passed)
{
    close_fd(&passed->fd);
    atomic_add(&count, -1);
    g_free(passed->label);
    g_free(passed);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PassedFd, passed_fd_free)

bool passed_fd_check_room(Error **errp)
{
    unsigned kept = load_relaxed(&count);

    if (kept >= PASSED_FDS_MAX) {
        error_setg(errp, "%d passed descriptors are kept already", PASSED_FDS_MAX);
        error_append_hint(errp, "close some with closefd or remove-fd");
        return false;
    }
    return fd_limit_check(kept + 1, errp);
}

/* ---- By name ---- */

int named_fd_take(const char *name)
{
    for (const GSList *item = named; item; item = item->next) {
        if (g_str_equal(((PassedFd *)item->data)->label, name)) {
            g_autoptr(PassedFd) passed = item->data;

            named = g_slist_remove(named, passed);
            return g_steal_fd(&passed->fd);
        }
    }
    return -1;
}

void named_fd_add(const char *name, int fd)
{
    int old = named_fd_take(name);

    close_fd(&old);
    named = g_slist_prepend(named, passed_fd_new(fd, name, THIS_CLIENT));
}

/* ---- In sets ---- */

static FdSet *find_set(int64_t id)
{
    for (const GSList *item = sets; item; item = item->next) {
        if (((FdSet *)item->data)->id == id) {
            return item->data;
        }
    }
    return NULL;
}

static int compare_sets(const void *a, const void *b)
{
    return ((const FdSet *)a)->id < ((const FdSet *)b)->id ? -1 : 1;
}

static int64_t first_free_id(void)
{
    int64_t id = 0;

    for (const GSList *item = sets; item && ((FdSet *)item->data)->id == id; item = item->next) {
        id++;
    }
    return id;
}

int64_t fdset_add(int64_t id, int fd, const char *opaque, bool permanent)
{
    MUTEX_GUARD(&lock);
    FdSet *set = find_set(id);

    if (!set) {
        set = g_new0(FdSet, 1);
        set->id = id == FDSET_ANY ? first_free_id() : id;
        sets = g_slist_insert_sorted(sets, set, compare_sets);
    }
    set->fds = g_slist_prepend(set->fds, passed_fd_new(fd, opaque, permanent ? NULL : THIS_CLIENT));
    return set->id;
}

static void move_out(FdSet *set, PassedFd *passed, GSList **gone)
{
    set->fds = g_slist_remove(set->fds, passed);
    *gone = g_slist_prepend(*gone, passed);
}

/* Move what nobody needs any more to *@gone. May free @set. */
static void tidy(FdSet *set, GSList **gone)
{
    for (GSList *item = set->fds, *next; item && !set->users; item = next) {
        next = item->next;
        if (((PassedFd *)item->data)->abandoned) {
            move_out(set, item->data, gone);
        }
    }
    if (!set->fds && !set->users) {
        sets = g_slist_remove(sets, set);
        g_free(set);
    }
}

bool fdset_remove(int64_t id, int64_t fd)
{
    g_autoslist(PassedFd) gone = NULL;
    MUTEX_GUARD(&lock);
    FdSet *set = find_set(id);

    if (!set) {
        return false;
    }
    for (GSList *item = set->fds, *next; item; item = next) {
        next = item->next;
        if (fd == FDSET_ANY || ((PassedFd *)item->data)->fd == fd) {
            move_out(set, item->data, &gone);
        }
    }
    bool found = gone || fd == FDSET_ANY;

    tidy(set, &gone);
    return found;
}

void passed_fds_abandon(void)
{
    g_autoslist(PassedFd) gone = g_steal_pointer(&named);
    MUTEX_GUARD(&lock);

    for (GSList *at = sets, *next; at; at = next) {
        FdSet *set = at->data;

        for (const GSList *item = set->fds; item; item = item->next) {
            PassedFd *passed = item->data;

            passed->abandoned |= passed->client == THIS_CLIENT;
        }
        next = at->next;
        tidy(set, &gone);
    }
}

json_t *fdset_query(void)
{
    MUTEX_GUARD(&lock);
    json_t *list = json_array();

    for (const GSList *at = sets; at; at = at->next) {
        const FdSet *set = at->data;
        json_t *fds = json_array();

        for (const GSList *item = set->fds; item; item = item->next) {
            const PassedFd *passed = item->data;

            json_array_insert_new(fds, 0,
                                  json_pack("{siso*}", "fd", passed->fd, "opaque",
                                            passed->label ? json_text(passed->label) : NULL));
        }
        json_array_append_new(list,
                              json_pack("{sIso}", "fdset-id", (json_int_t)set->id, "fds", fds));
    }
    return list;
}

/* Returns 0 or an errno. */
static int duplicate_matching(const FdSet *set, int mode, GArray *fds)
{
    for (const GSList *item = set->fds; item; item = item->next) {
        int fd = ((PassedFd *)item->data)->fd;

        if ((fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == mode) {
            fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
            if (fd < 0) {
                return errno;
            }
            g_array_append_val(fds, fd);
        }
    }
    return 0;
}

GArray *fdset_acquire(int64_t id, int mode, Error **errp)
{
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
    MUTEX_GUARD(&lock);
    FdSet *set = find_set(id);
    int code;

    if (!set || !set->fds) {
        error_set(errp, ENOENT, "there is no such set of descriptors");
        error_append_hint(errp, "pass one with add-fd, on a connection that stays open");
        return NULL;
    }
    g_array_set_clear_func(fds, (GDestroyNotify)close_fd);
    code = duplicate_matching(set, mode, fds);
    if (!code && mode != O_RDWR) {
        code = duplicate_matching(set, O_RDWR, fds);
    }
    if (!fds->len) {
        /* Not EACCES, which the sandbox would be blamed for. */
        error_set(errp, code ?: EPERM, "the set has no descriptor for %s",
                  mode == O_RDONLY   ? "reading"
                  : mode == O_WRONLY ? "writing"
                                     : "reading and writing");
        return NULL;
    }
    set->users++;
    return g_steal_pointer(&fds);
}

void fdset_release(int64_t id)
{
    g_autoslist(PassedFd) gone = NULL;
    MUTEX_GUARD(&lock);
    FdSet *set = find_set(id);

    set->users--;
    tidy(set, &gone);
}
