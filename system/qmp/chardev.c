/*
 * QMP commands for chardevs, which a hot-added vhost-user device needs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev.h"
#include "hw/core/machine.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/socket-address.h"

typedef struct ChardevBackendArgs {
    int type;
    SocketAddress addr;
    bool server, wait;
    uint32_t reconnect_s, reconnect_ms;
} ChardevBackendArgs;

typedef struct ChardevArgs {
    char *id;
    ChardevBackendArgs backend;
} ChardevArgs;

/* Unlike -chardev, QMP makes a server by default. */
static const Prop socket_args[] = {
    PROP(STRUCT, "addr", ChardevBackendArgs, addr, NULL, "a Unix socket",
         .type = &socket_address_legacy_type, .required = true),
    PROP(BOOL, "server", ChardevBackendArgs, server, "on", "listen, rather than connect"),
    PROP(BOOL, "wait", ChardevBackendArgs, wait, "off", "has to be false for a server"),
    PROP(UINT, "reconnect-ms", ChardevBackendArgs, reconnect_ms, "0",
         "how soon a client connects again; 0 for never"),
    PROP(UINT, "reconnect", ChardevBackendArgs, reconnect_s, "0", "the same in seconds"),
    {},
};

static const PropType backend_type = PROP_TYPE(
    "ChardevBackend", PROP(UNION, "type", ChardevBackendArgs, type, NULL, "the kind of chardev",
                           .variants = (const PropVariant[]){ { "socket", socket_args }, {} },
                           .nested = "data", .required = true));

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

/* From QMP's nested form to the options of -chardev. */
static json_t *socket_options(const ChardevArgs *args, Error **errp)
{
    const ChardevBackendArgs *backend = &args->backend;

    if (backend->addr.type == SOCKET_ADDRESS_INET) {
        error_set(errp, 0, "only a Unix socket can be added");
        return NULL;
    }
    return json_pack("{ss ss ss* ss* sb sb so* so*}", "id", args->id, "backend", "socket", "path",
                     backend->addr.path, "fd", backend->addr.fd, "server", backend->server, "wait",
                     backend->wait, "reconnect-ms",
                     backend->reconnect_ms ? json_integer(backend->reconnect_ms) : NULL,
                     "reconnect", backend->reconnect_s ? json_integer(backend->reconnect_s) : NULL);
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
    g_autoptr(json_t) opts = socket_options(args, errp);
    Chardev *chr = opts ? chardev_new(opts, errp) : NULL;

    if (chr && chr->server && chr->wait) {
        chardev_free(chr);
        return qmp_ok(error_setg(errp, "'wait' must be false: the machine cannot stand still"));
    }
    if (!chr || !chardev_open(chr, errp)) {
        return NULL;
    }
    json_object_set_new(machine_chardevs(), args->id, json_true());
    return qmp_ok(true);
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

static const QmpCommand chardev_commands[] = {
    { "chardev-add", add_args, sizeof(ChardevArgs), .run = qmp_chardev_add,
      .help = "Add a chardev, for a vhost-user device." },
    { "chardev-remove", remove_args, sizeof(ChardevArgs), .run = qmp_chardev_remove,
      .help = "Remove a chardev." },
    {},
};

QMP_REGISTER(chardev_commands)
