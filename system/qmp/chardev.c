/*
 * QMP commands for chardevs, which hot-added devices need.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev.h"
#include "hw/core/machine.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/socket-address.h"

typedef enum ChardevKind {
    KIND_SOCKET,
    KIND_PTY,
    KIND_FILE,
    KIND_NULL
} ChardevKind;

typedef struct ChardevBackendArgs {
    ChardevKind type;
    char *logfile, *out;
    bool logappend, append;
    SocketAddress addr;
    bool server, wait;
    uint32_t reconnect_s, reconnect_ms;
} ChardevBackendArgs;

typedef struct ChardevArgs {
    char *id;
    ChardevBackendArgs backend;
} ChardevArgs;

static const Prop common_args[] = {
    PROP(STRING, "logfile", ChardevBackendArgs, logfile, NULL, "gets a copy of the guest's output"),
    PROP(BOOL, "logappend", ChardevBackendArgs, logappend, "off", "keep what that file holds"),
    {},
};

static const Prop file_args[] = {
    PROP(STRING, "out", ChardevBackendArgs, out, NULL, "the file to write", .required = true),
    PROP(BOOL, "append", ChardevBackendArgs, append, "off", "keep what the file holds"),
    PROP_BASE(common_args),
    {},
};

/* Unlike -chardev, QMP makes a server by default. */
static const Prop socket_args[] = {
    PROP(STRUCT, "addr", ChardevBackendArgs, addr, NULL, "a Unix socket",
         .type = &socket_address_legacy_type, .required = true),
    PROP(BOOL, "server", ChardevBackendArgs, server, "on", "listen, rather than connect"),
    PROP(BOOL, "wait", ChardevBackendArgs, wait, "off", "has to be false for a server"),
    PROP(UINT, "reconnect-ms", ChardevBackendArgs, reconnect_ms, "0",
         "how soon a client connects again; 0 for never"),
    PROP(UINT, "reconnect", ChardevBackendArgs, reconnect_s, "0", "the same in seconds"),
    PROP_BASE(common_args),
    {},
};

static const PropVariant kinds[] = {
    [KIND_SOCKET] = { "socket", socket_args },
    [KIND_PTY] = { "pty", common_args },
    [KIND_FILE] = { "file", file_args },
    [KIND_NULL] = { "null", common_args },
    {},
};

static const PropType backend_type = PROP_TYPE(
    "ChardevBackend", PROP(UNION, "type", ChardevBackendArgs, type, NULL, "the kind of chardev",
                           .variants = kinds, .nested = "data", .required = true));

static const Prop add_args[] = {
    PROP(STRING, "id", ChardevArgs, id, NULL, "the new chardev's name", .required = true),
    PROP(STRUCT, "backend", ChardevArgs, backend, NULL, "its type and data", .type = &backend_type,
         .required = true),
    {},
};

static const Prop remove_args[] = {
    PROP(STRING, "id", ChardevArgs, id, NULL, "a chardev that nothing uses", .required = true),
    {},
};

static json_t *socket_options(const ChardevBackendArgs *backend, Error **errp)
{
    if (backend->addr.type == SOCKET_ADDRESS_INET) {
        error_set(errp, 0, "only a Unix socket can be added");
        return NULL;
    }
    return json_pack("{ss* ss* sb sb so* so*}", "path", backend->addr.path, "fd", backend->addr.fd,
                     "server", backend->server, "wait", backend->wait, "reconnect-ms",
                     backend->reconnect_ms ? json_integer(backend->reconnect_ms) : NULL,
                     "reconnect", backend->reconnect_s ? json_integer(backend->reconnect_s) : NULL);
}

/* From QMP's nested form to the options of -chardev. */
static json_t *chardev_options(const ChardevArgs *args, Error **errp)
{
    const ChardevBackendArgs *backend = &args->backend;
    json_t *opts;

    if (backend->type == KIND_SOCKET) {
        opts = socket_options(backend, errp);
    } else if (backend->type == KIND_FILE) {
        opts = json_pack("{ss sb}", "path", backend->out, "append", backend->append);
    } else {
        opts = json_object();
    }
    if (opts) {
        json_object_update_new(opts, json_pack("{ss ss ss* sb}", "id", args->id, "backend",
                                               kinds[backend->type].name, "logfile",
                                               backend->logfile, "logappend", backend->logappend));
    }
    return opts;
}

/* The names that a device's realize accepts. NULL in a process that only serves exports. */
static json_t *machine_chardevs(void)
{
    const Machine *machine = vm_machine(NULL);

    return machine ? machine->chardevs : NULL;
}

static json_t *qmp_chardev_add(void *opaque, Error **errp)
{
    const ChardevArgs *args = opaque;
    g_autoptr(json_t) opts = chardev_options(args, errp);
    Chardev *chr = opts ? chardev_new(opts, errp) : NULL;

    if (!chr) {
        return NULL;
    }
    if (chr->server && chr->wait) {
        chardev_free(chr);
        return qmp_ok(error_setg(errp, "'wait' must be false: the machine cannot stand still"));
    }
    chr->hotplugged = true;
    if (!chardev_open(chr, errp)) {
        return NULL;
    }
    json_object_set_new(machine_chardevs(), args->id, json_true());
    return json_pack("{ss*}", "pty", chr->backend == CHARDEV_PTY ? chr->path : NULL);
}

static json_t *qmp_chardev_remove(void *opaque, Error **errp)
{
    const ChardevArgs *args = opaque;

    if (!chardev_close(args->id, errp)) {
        return NULL;
    }
    json_object_del(machine_chardevs(), args->id);
    return qmp_ok(true);
}

static json_t *qmp_query_chardev(void *args, Error **errp)
{
    json_t *list = json_array();

    for (const GSList *item = chardev_list(); item; item = item->next) {
        const Chardev *chr = item->data;
        g_autofree char *filename = chardev_filename(chr);

        json_array_append_new(list,
                              json_pack("{so so sb}", "label", json_text(chr->id), "filename",
                                        json_text(filename), "frontend-open", chr->frontend_open));
    }
    return list;
}

static const PropType added_type =
    PROP_TYPE("ChardevReturn", MEMBER_OPT(STRING, "pty", "the path of a new pty"));
static const PropType info_type =
    PROP_TYPE("ChardevInfo", MEMBER(STRING, "label", "its id"),
              MEMBER(STRING, "filename", "its kind, with the path of a pty or a socket"),
              MEMBER(BOOL, "frontend-open", "it is in use; a virtserialport's guest has it open"));

static const QmpCommand chardev_commands[] = {
    { "chardev-add", add_args, sizeof(ChardevArgs), .run = qmp_chardev_add,
      .returns = QMP_STRUCT(added_type),
      .help = "Add a chardev, for a vhost-user device or a virtio-serial port." },
    { "query-chardev", .run = qmp_query_chardev, .concurrent = true, .returns = QMP_LIST(info_type),
      .help = "List the chardevs." },
    { "chardev-remove", remove_args, sizeof(ChardevArgs), .run = qmp_chardev_remove,
      .help = "Remove a chardev." },
    {},
};

QMP_REGISTER(chardev_commands)
