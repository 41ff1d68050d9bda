/*
 * QMP commands for chardevs, which a hot-added vhost-user device needs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/chardev.h"

typedef struct ChardevArgs {
    char *id;
    json_t *backend;
} ChardevArgs;

static const Prop add_args[] = {
    PROP(STRING, "id", ChardevArgs, id, NULL, "the new chardev's name", .required = true),
    PROP(JSON, "backend", ChardevArgs, backend, NULL, "its type and data", .required = true),
    {},
};

static const Prop remove_args[] = {
    PROP(STRING, "id", ChardevArgs, id, NULL, "a chardev that nothing uses", .required = true),
    {},
};

/* From QMP's nested form to the options of -chardev. */
static json_t *socket_options(const ChardevArgs *args, Error **errp)
{
    const char *type = "", *family = "";
    json_t *data, *path, *opts;

    if (json_unpack(args->backend, "{ss so !}", "type", &type, "data", &data) ||
        json_unpack(data, "{s{ss s{so !} !}}", "addr", "type", &family, "data", "path", &path) ||
        !g_str_equal(type, "socket") || !g_str_equal(family, "unix")) {
        error_set(errp, 0, "only a Unix socket can be added");
        error_append_hint(errp, "'backend' is {'type': 'socket', 'data': {'addr': {'type': 'unix', "
                                "'data': {'path': PATH}}, 'server': false}}");
        return NULL;
    }
    /* Unlike -chardev, QMP makes a server by default. */
    opts = json_pack("{sb sb}", "server", true, "wait", false);
    json_object_update(opts, data);
    json_object_del(opts, "addr");
    json_object_update_new(
        opts, json_pack("{ss ss sO}", "id", args->id, "backend", "socket", "path", path));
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
    { "chardev-add", add_args, sizeof(ChardevArgs), .run = qmp_chardev_add },
    { "chardev-remove", remove_args, sizeof(ChardevArgs), .run = qmp_chardev_remove },
    {},
};

QMP_REGISTER(chardev_commands)
