/*
 * A confined server's own files. The keeper has the tables.
 *
 * The list has a line for each step from an image to another: "r" or "w", and the two real paths,
 * with tabs between them and C's escapes. A step to "" says that the server has had the image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/own-files.h"

#include "util/file.h"
#include "util/keeper.h"

#define LIST_MODE 0644
#define OPEN_FLAGS (O_ACCMODE | O_DIRECT | O_NONBLOCK | O_PATH)

static char *list_path;
static bool enabled;

/* ---- In the keeper ---- */

/* These two say for each path whether it is writable. */
static GHashTable *own;   /* real paths */
static GHashTable *spelt; /* names, whatever they may come to lead to */
static GHashTable *steps; /* from a real path to such a table */
static GHashTable *had;   /* the real paths that earlier servers had */

static GHashTable *new_table(GDestroyNotify free_value)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
}

static bool has(GHashTable *table, const char *path, bool writable)
{
    void *value;

    return g_hash_table_lookup_extended(table, path, NULL, &value) && (value || !writable);
}

/* False if it is there already. */
static bool put(GHashTable *table, const char *path, bool writable)
{
    if (has(table, path, writable)) {
        return false;
    }
    g_hash_table_insert(table, g_strdup(path), GINT_TO_POINTER(writable));
    return true;
}

static void put_step(const char *from, const char *to, bool writable)
{
    if (!g_hash_table_contains(steps, from)) {
        g_hash_table_insert(steps, g_strdup(from), new_table(NULL));
    }
    put(g_hash_table_lookup(steps, from), to, writable);
}

static void add_with_steps(const char *real, bool writable)
{
    GHashTableIter iter;
    void *to, *value;

    if (!*real || !put(own, real, writable)) {
        return;
    }
    put_step(real, "", false);
    g_hash_table_iter_init(&iter, g_hash_table_lookup(steps, real));
    while (g_hash_table_iter_next(&iter, &to, &value)) {
        add_with_steps(to, value && writable);
    }
}

bool own_files_cover(const char *path, bool writable)
{
    g_autofree char *part = g_strdup(path);

    for (char *slash = strchr(part, '\0'); own && slash; slash = strrchr(part, '/')) {
        *slash = '\0';
        if (has(own, *part ? part : "/", writable)) {
            return true;
        }
    }
    return false;
}

static int store_list(KeeperCall *unused)
{
    g_autoptr(GString) text = g_string_new(NULL);
    GHashTableIter outer, inner;
    void *from, *table, *to, *writable;

    g_hash_table_iter_init(&outer, steps);
    while (g_hash_table_iter_next(&outer, &from, &table)) {
        g_hash_table_iter_init(&inner, table);
        while (g_hash_table_iter_next(&inner, &to, &writable)) {
            g_autofree char *one = g_strescape(from, NULL), *other = g_strescape(to, NULL);

            g_string_append_printf(text, "%c\t%s\t%s\n", writable ? 'w' : 'r', one, other);
        }
    }
    g_autofree char *old = NULL;

    /* So that a full file system keeps no server from starting again. */
    if (g_file_get_contents(list_path, &old, NULL, NULL) && strlen(old) == text->len) {
        return 0;
    }
    return -file_store(list_path, text->str, LIST_MODE);
}

static int add(KeeperCall *call)
{
    g_autofree char *real = file_resolve(call->text);

    if (keeper_is_sealed() || !own) {
        return -EPERM;
    }
    put(spelt, call->text, call->number);
    add_with_steps(real, call->number);
    return 0;
}

/* An image that no server has had yet holds only what its owner put there. */
static int follow(KeeperCall *call)
{
    g_autofree char *from = file_resolve(call->text), *to = file_resolve(call->more);

    if (own_files_cover(to, call->number)) {
        return 0;
    }
    if (keeper_is_sealed() || !own || g_hash_table_contains(had, from)) {
        return -EACCES;
    }
    put_step(from, to, call->number);
    add_with_steps(to, call->number);
    return 0;
}

/* Whoever may make a file in a directory can later put any other under that name. */
static bool is_in_state_directory(const char *real)
{
    g_autofree char *name = g_strndup(list_path, strrchr(list_path, '.') - list_path);
    g_autofree char *directory = file_resolve(name);

    return file_is_within(real, directory);
}

static int succeed(KeeperCall *call)
{
    g_autofree char *to = file_real_path(call->fd);

    if (!own || !to || (fcntl(call->fd, F_GETFL) & O_ACCMODE) != O_RDWR ||
        (list_path && is_in_state_directory(to))) {
        return -EACCES;
    }
    put_step(call->text, to, true);
    add_with_steps(to, true);
    return list_path ? store_list(call) : 0;
}

static int open_own(KeeperCall *call)
{
    bool writable = call->number & O_ACCMODE, named = spelt && has(spelt, call->text, writable);
    AUTO_CLOSE int handle = open(call->text, O_PATH | O_CLOEXEC);
    int code = errno;
    g_autofree char *real = file_real_path(handle), *link = file_proc_path(handle);
    struct stat st;

    if (handle < 0) {
        return named || has(own, call->text, false) ? -code : -EACCES;
    }
    if (!(named || (real && own_files_cover(real, writable))) || fstat(handle, &st) ||
        !(S_ISREG(st.st_mode) || S_ISBLK(st.st_mode))) {
        return -EACCES;
    }
    call->opened = open(link, (call->number & OPEN_FLAGS) | O_CLOEXEC);
    return call->opened < 0 ? -errno : 0;
}

static int end(KeeperCall *call)
{
    return keeper_is_sealed() || !list_path ? -EPERM : store_list(call);
}

KEEPER_TASK(add_task, add, false)
KEEPER_TASK(follow_task, follow, false)
KEEPER_TASK(succeed_task, succeed, false)
KEEPER_TASK(open_task, open_own, true)
KEEPER_TASK(end_task, end, false)

/* ---- In the server ---- */

static bool load_list(Error **errp)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *text = NULL;
    g_auto(GStrv) lines = NULL;

    if (!g_file_get_contents(list_path, &text, NULL, &problem)) {
        return problem->code == G_FILE_ERROR_NOENT || error_setg(errp, "%s", problem->message);
    }
    lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, "\t", -1);

        if (g_strv_length(fields) == 3) {
            g_autofree char *from = g_strcompress(fields[1]), *to = g_strcompress(fields[2]);

            put_step(from, to, *fields[0] == 'w');
            put(had, from, false);
        }
    }
    return true;
}

bool own_files_begin(const char *list, Error **errp)
{
    own = new_table(NULL);
    spelt = new_table(NULL);
    had = new_table(NULL);
    steps = new_table((GDestroyNotify)g_hash_table_unref);
    list_path = g_strdup(list);
    enabled = true;
    keeper_retain();
    return !list || load_list(errp);
}

/* Returns an errno. */
static int run(const KeeperTask *task, int fd, bool writable, const char *one, const char *other)
{
    g_autofree KeeperCall *call = keeper_call_new(fd, writable, one, other);

    return -keeper_run(task, call);
}

bool own_files_end(Error **errp)
{
    int code = list_path ? run(&end_task, -1, false, NULL, NULL) : 0;

    return !code || error_setg_errno(errp, code, "cannot write '%s'", list_path);
}

void own_files_add(const char *path, bool writable)
{
    if (enabled && !keeper_is_sealed() && !file_is_fdset(path)) {
        run(&add_task, -1, writable, path, NULL);
    }
}

/* After start-up the keeper opens nothing else anyway, and looking a name up may wait. */
bool own_files_follow(const char *from, const char *to, bool writable, Error **errp)
{
    if (!list_path || keeper_is_sealed() || !run(&follow_task, -1, writable, from, to)) {
        return true;
    }
    g_autofree char *printable = g_strescape(to, NULL), *list = g_shell_quote(list_path);

    error_setg(errp, "'%s' is not among this server's files", printable);
    error_append_hint(errp,
                      "if it is part of this guest's disk, remove %s and start the server "
                      "again",
                      list);
    return false;
}

bool own_files_succeed(const char *from, int fd, Error **errp)
{
    int code = enabled ? run(&succeed_task, fd, true, from, NULL) : 0;

    return !code || !list_path ||
           error_setg_errno(errp, code, "cannot add the image to '%s'", list_path);
}

int own_files_open(const char *path, int flags)
{
    g_autofree KeeperCall *call = keeper_call_new(-1, flags, path, NULL);
    int ret = enabled && !(flags & ~OPEN_FLAGS) ? keeper_run(&open_task, call) : -EACCES;

    errno = ret == -EPIPE ? EACCES : -ret;
    return call->opened;
}
