/*
 * Character devices: their options, their names and their descriptors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"
#include "util/file.h"

static GSList *backends, *chardevs;

static int compare_backends(const void *a, const void *b)
{
    const ChardevBackend *x = a, *y = b;

    return compare_positions(x->position, y->position) ?: strcmp(x->name, y->name);
}

void chardev_register(const ChardevBackend *backend)
{
    backends = g_slist_insert_sorted(backends, (ChardevBackend *)backend, compare_backends);
}

/* The caller frees the array, but not the names. */
static const char **backend_names(void)
{
    GPtrArray *names = g_ptr_array_new();

    for (const GSList *item = backends; item; item = item->next) {
        g_ptr_array_add(names, (char *)((const ChardevBackend *)item->data)->name);
    }
    g_ptr_array_add(names, NULL);
    return (const char **)g_ptr_array_free(names, false);
}

static const Prop *backend_props(const Chardev *chr)
{
    static const Prop none[] = { {} };

    return chr->backend->props ?: none;
}

/* Take the options that every chardev has out of @opts, and make one of that kind. */
static Chardev *take_common(json_t *opts, Error **errp)
{
    typedef struct Common {
        char *id, *logfile;
        unsigned backend;
        bool logappend;
    } Common;
    g_autofree const char **names = backend_names();
    const Prop props[] = {
        PROP(STRING, "id", Common, id, NULL, "its name", .required = true),
        PROP(ENUM, "backend", Common, backend, NULL, "its kind", .choices = names,
             .required = true),
        PROP(STRING, "logfile", Common, logfile, NULL, "gets a copy of the guest's output"),
        PROP(BOOL, "logappend", Common, logappend, "off", "keep what that file holds"),
        PROP_FIXED("mux", "off", "a chardev has one user"),
        {},
    };
    Common common = { 0 };
    Chardev *chr = NULL;

    if (props_take(props, &common, opts, errp)) {
        const ChardevBackend *backend = g_slist_nth_data(backends, common.backend);

        chr = g_malloc0(backend->size);
        chr->id = g_steal_pointer(&common.id);
        chr->backend = backend;
        chr->logfile = g_steal_pointer(&common.logfile);
        chr->logappend = common.logappend;
        chr->listen_fd = chr->log_fd = -1;
    }
    props_free(props, &common);
    return chr;
}

Chardev *chardev_new(json_t *opts, Error **errp)
{
    g_autoptr(json_t) rest = json_copy(opts);
    Chardev *chr = take_common(rest, errp);

    if (chr && (!props_parse(backend_props(chr), chr, rest, errp) ||
                (chr->backend->check && !chr->backend->check(chr, errp)))) {
        g_clear_pointer(&chr, chardev_free);
    }
    return chr;
}

json_t *chardev_expand(const char *id, const char *text, json_t *opts, Error **errp)
{
    for (const GSList *item = backends; item; item = item->next) {
        const ChardevBackend *backend = item->data;
        const char *form = backend->short_form;
        bool has_path = g_str_has_suffix(form, ":");
        json_t *full;

        if (has_path ? !g_str_has_prefix(text, form) : !g_str_equal(text, form)) {
            continue;
        }
        full = json_pack("{ss}", "backend", backend->name);
        if (has_path) { /* which is any bytes, not UTF-8 */
            json_object_set_new(full, "path", json_string_nocheck(text + strlen(form)));
        }
        json_object_set_new(full, "id", json_string_nocheck(id));
        json_object_update_missing(full, opts);
        return full;
    }
    error_set(errp, 0, "'%s' is not a supported character device", text);
    error_append_hint(errp, "use stdio, pty, null, file:PATH or unix:PATH");
    return NULL;
}

void chardev_free(Chardev *chr)
{
    if (!chr) {
        return;
    }
    props_free(backend_props(chr), chr);
    file_close(&chr->log_fd);
    g_free(chr->logfile);
    g_free(chr->id);
    g_free(chr->user);
    g_free(chr);
}

static void close_and_free(Chardev *chr)
{
    if (chr->backend->close) {
        chr->backend->close(chr);
    }
    chardev_free(chr);
}

static bool check_unique(const Chardev *chr, Error **errp)
{
    for (const GSList *item = chardevs; item; item = item->next) {
        const Chardev *other = item->data;

        if (g_str_equal(other->id, chr->id)) {
            return error_setg(errp, "there is a chardev '%s' already", chr->id);
        }
        if (other->backend == chr->backend && chr->backend->exclusive) {
            error_set(errp, 0, "'%s' and '%s' cannot both use %s", other->id, chr->id,
                      chr->backend->name);
            error_append_hint(errp, "put one of them on unix:PATH or file:PATH");
            return false;
        }
    }
    return true;
}

static bool open_log(Chardev *chr, Error **errp)
{
    int flags = O_WRONLY | O_CREAT | (chr->logappend ? O_APPEND : O_TRUNC);

    chr->log_fd = chr->logfile ? file_open(chr->logfile, flags, errp) : -1;
    return !chr->logfile || chr->log_fd >= 0;
}

bool chardev_open(Chardev *chr, Error **errp)
{
    if (!check_unique(chr, errp) || !open_log(chr, errp) ||
        (chr->backend->open && !chr->backend->open(chr, errp))) {
        chardev_free(chr);
        return false;
    }
    chardevs = g_slist_append(chardevs, chr);
    return true;
}

void chardev_close_all(void)
{
    g_slist_free_full(g_steal_pointer(&chardevs), (GDestroyNotify)close_and_free);
}

const GSList *chardev_list(void)
{
    return chardevs;
}

char *chardev_filename(const Chardev *chr)
{
    return chr->backend->filename ? chr->backend->filename(chr) : g_strdup(chr->backend->name);
}

static Chardev *find_unused(const char *id, Error **errp)
{
    for (const GSList *item = chardevs; item; item = item->next) {
        Chardev *chr = item->data;

        if (!g_str_equal(chr->id, id)) {
            continue;
        }
        if (chr->user) {
            error_set(errp, 0, "chardev '%s' is in use by %s", id, chr->user);
            return NULL;
        }
        return chr;
    }
    error_set(errp, 0, "there is no chardev '%s'", id);
    return NULL;
}

bool chardev_close(const char *id, Error **errp)
{
    Chardev *chr = find_unused(id, errp);

    if (!chr) {
        return false;
    }
    chardevs = g_slist_remove(chardevs, chr);
    close_and_free(chr);
    return true;
}

Chardev *chardev_claim_serial(const char *id, const char *user, Error **errp)
{
    Chardev *chr = find_unused(id, errp);

    if (!chr) {
        error_append_hint(errp, "give %s a -chardev of its own", user);
        return NULL;
    }
    chr->user = g_strdup(user);
    chr->frontend_open = true;
    return chr;
}

Chardev *chardev_claim(const char *id, const char *user, Error **errp)
{
    Chardev *chr = chardev_claim_serial(id, user, errp);

    if (chr && (chr->logfile || chr->backend == CHARDEV_PTY)) {
        error_set(errp, 0, "chardev '%s': %s is only for a serial port, and not for %s", id,
                  chr->logfile ? "logfile=" : "a pty", user);
        error_append_hint(errp, chr->logfile ? "leave it out" : "use a socket");
        g_clear_pointer(&chr, chardev_release);
    }
    return chr;
}

void chardev_release(Chardev *chr)
{
    g_clear_pointer(&chr->user, g_free);
    chr->frontend_open = false;
}

bool chardev_duplicate(int fd, int *copy, Error **errp)
{
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *copy >= 0 || error_setg_errno(errp, errno, "cannot duplicate a descriptor");
}

static bool connect_with(bool (*hook)(Chardev *chr, int *in, int *out, Error **errp), Chardev *chr,
                         int *in, int *out, Error **errp)
{
    *in = *out = -1;
    if (!hook(chr, in, out, errp)) {
        close_fd(in);
        close_fd(out);
        return false;
    }
    return true;
}

bool chardev_connect(Chardev *chr, int *in, int *out, Error **errp)
{
    return connect_with(chr->backend->connect, chr, in, out, errp);
}

bool chardev_connect_now(Chardev *chr, int *in, int *out, Error **errp)
{
    return connect_with(chr->backend->connect_now ?: chr->backend->connect, chr, in, out, errp);
}
