/*
 * QMP's commands that pass descriptors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/fds.h"

#include "system/qmp.h"
#include "util/fdset.h"
#include "util/main-loop.h"
#include "util/socket.h"

/* ---- Which command a descriptor belongs to ---- */

/*
 * The kernel ends a read after the message that brought a descriptor, but may put earlier messages
 * before that. So any command of a read may claim its descriptor, also one that only begins there.
 */
static __thread int fresh_fd = -1, carried_fd = -1;

void qmp_fds_received(void *opaque, int fd)
{
    fresh_fd = fd;
}

static bool is_blank(const char *text, size_t size)
{
    while (size && g_ascii_isspace(text[size - 1])) {
        size--;
    }
    return !size;
}

void qmp_fds_advance(bool ended, const char *rest, size_t size)
{
    if (ended) {
        close_fd(&carried_fd);
    }
    if (fresh_fd >= 0 && ended && is_blank(rest, size)) {
        close_fd(&fresh_fd);
    }
    if (fresh_fd >= 0 && !size) {
        close_fd(&carried_fd);
        carried_fd = g_steal_fd(&fresh_fd);
    }
}

void qmp_fds_disconnected(void)
{
    close_fd(&fresh_fd);
    close_fd(&carried_fd);
    passed_fds_abandon();
}

static int claim_fd(Error **errp)
{
    int *fd = carried_fd >= 0 ? &carried_fd : &fresh_fd;

    if (*fd < 0) {
        error_set(errp, 0, "No file descriptor supplied via SCM_RIGHTS");
        error_append_hint(errp, "send it with the command, over a Unix socket");
        return -1;
    }
    return passed_fd_check_room(errp) ? g_steal_fd(fd) : -1;
}

/* ---- By name ---- */

typedef struct NameArgs {
    char *name;
} NameArgs;

static const Prop name_args[] = {
    PROP(STRING, "fdname", NameArgs, name, NULL, "the descriptor's name", .required = true),
    {},
};

static json_t *qmp_getfd(void *opaque, Error **errp)
{
    const NameArgs *args = opaque;
    int fd;

    if (g_ascii_isdigit(*args->name)) {
        error_set(errp, 0, "Parameter 'fdname' expects a name not starting with a digit");
        return NULL;
    }
    fd = claim_fd(errp);
    if (fd >= 0) {
        WITHOUT_BQL();

        named_fd_add(args->name, fd);
    }
    return qmp_ok(fd >= 0);
}

static json_t *qmp_closefd(void *opaque, Error **errp)
{
    const NameArgs *args = opaque;
    WITHOUT_BQL();
    AUTO_CLOSE int fd = named_fd_take(args->name);

    return qmp_ok(fd >= 0 || error_setg(errp, "File descriptor named '%s' not found", args->name));
}

/* ---- In sets ---- */

typedef struct SetArgs {
    int64_t id, fd;
    bool has_id, has_fd;
    char *opaque;
} SetArgs;

static const Prop add_fd_args[] = {
    PROP(UINT, "fdset-id", SetArgs, id, NULL, "the set; by default a new one", .max = INT64_MAX,
         PROP_GIVEN(SetArgs, has_id)),
    PROP(STRING, "opaque", SetArgs, opaque, NULL, "a note, which query-fdsets shows"),
    {},
};

static json_t *qmp_add_fd(void *opaque, Error **errp)
{
    const SetArgs *args = opaque;
    int fd = claim_fd(errp);

    if (fd < 0) {
        return NULL;
    }
    return json_pack(
        "{sIsi}", "fdset-id",
        (json_int_t)fdset_add(args->has_id ? args->id : FDSET_ANY, fd, args->opaque, false), "fd",
        fd);
}

static const Prop remove_fd_args[] = {
    PROP(INT, "fdset-id", SetArgs, id, NULL, "the set", .required = true),
    PROP(UINT, "fd", SetArgs, fd, NULL, "the number that add-fd returned; by default all",
         .max = INT_MAX, PROP_GIVEN(SetArgs, has_fd)),
    {},
};

static json_t *qmp_remove_fd(void *opaque, Error **errp)
{
    const SetArgs *args = opaque;
    g_autofree char *which =
        !args->has_fd ? g_strdup("") : g_strdup_printf(", fd:%" PRId64, args->fd);
    WITHOUT_BQL();

    return qmp_ok(fdset_remove(args->id, args->has_fd ? args->fd : FDSET_ANY) ||
                  error_setg(errp, "File descriptor named 'fdset-id:%" PRId64 "%s' not found",
                             args->id, which));
}

static json_t *qmp_query_fdsets(void *args, Error **errp)
{
    return fdset_query();
}

static const PropType added_type =
    PROP_TYPE("AddfdInfo", MEMBER(UINT, "fdset-id", "the N of /dev/fdset/N"),
              MEMBER(UINT, "fd", "its number here"));
static const PropType fd_type = PROP_TYPE("FdsetFdInfo", MEMBER(UINT, "fd", "its number here"),
                                          MEMBER_OPT(STRING, "opaque", "its note"));
static const PropType set_type =
    PROP_TYPE("FdsetInfo", MEMBER(UINT, "fdset-id", "the set"),
              MEMBER(STRUCT, "fds", "its descriptors", .type = &fd_type, .list = true));

static const QmpCommand fd_commands[] = {
    { "getfd", name_args, sizeof(NameArgs), .run = qmp_getfd, .concurrent = true,
      .help = "Name the descriptor that comes with this command, for one use by this client." },
    { "closefd", name_args, sizeof(NameArgs), .run = qmp_closefd, .concurrent = true,
      .help = "Close a descriptor from getfd." },
    { "add-fd", add_fd_args, sizeof(SetArgs), .run = qmp_add_fd, .concurrent = true,
      .returns = QMP_STRUCT(added_type),
      .help = "Put the descriptor that comes with this command into a set." },
    { "remove-fd", remove_fd_args, sizeof(SetArgs), .run = qmp_remove_fd, .concurrent = true,
      .help = "Close descriptors of a set. What was opened from them stays open." },
    { "query-fdsets", .run = qmp_query_fdsets, .concurrent = true, .returns = QMP_LIST(set_type),
      .help = "List the sets of descriptors." },
    {},
};

QMP_REGISTER(fd_commands)

/* ---- -add-fd ---- */

static const Prop option_props[] = {
    PROP(UINT, "fd", SetArgs, fd, NULL, "an inherited descriptor", .max = INT_MAX,
         .required = true),
    PROP(UINT, "set", SetArgs, id, NULL, "the N of /dev/fdset/N", .max = INT64_MAX,
         .required = true),
    PROP(STRING, "opaque", SetArgs, opaque, NULL, "a note, which query-fdsets shows"),
    {},
};

static bool add_inherited(const SetArgs *args, Error **errp)
{
    g_autofree char *number = g_strdup_printf("%" PRId64, args->fd);
    int fd;

    if (args->fd <= STDERR_FILENO) {
        return error_setg(errp, "fd cannot be a standard stream");
    }
    fd = passed_fd_check_room(errp) ? fd_inherited(number, errp) : -1;
    if (fd >= 0) {
        fdset_add(args->id, fd, args->opaque, true);
    }
    return fd >= 0;
}

static bool add_entry(void *originals, const ConfigEntry *entry, Error **errp)
{
    SetArgs args = { 0 };
    bool ok = props_parse(option_props, &args, entry->opts, errp) && add_inherited(&args, errp);

    if (ok) {
        g_hash_table_add(originals, GINT_TO_POINTER(args.fd));
    }
    props_free(option_props, &args);
    return ok;
}

static void close_original(void *fd, void *value, void *opaque)
{
    close(GPOINTER_TO_INT(fd));
}

bool fdsets_add_inherited(const Config *config, Error **errp)
{
    g_autoptr(GHashTable) originals = g_hash_table_new(NULL, NULL);
    bool ok = config_foreach(config, SECTION_ADD_FD, add_entry, originals, errp);

    /* Only now, since a descriptor may be in several sets. */
    g_hash_table_foreach(originals, close_original, NULL);
    return ok;
}
