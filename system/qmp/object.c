/*
 * QMP commands for objects, which a hot-added network disk needs for its key.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/object.h"
#include "system/qmp.h"

typedef struct ObjectArgs {
    char *id;
} ObjectArgs;

/* The other types can only be made at the start. */
static const Prop add_args[] = {
    MEMBER(REGISTRY, "qom-type", "the kind of object", .registry = &object_hotpluggable_types),
    {},
};

static const Prop del_args[] = {
    PROP(STRING, "id", ObjectArgs, id, NULL, "the object", .required = true),
    {},
};

static json_t *qmp_object_add(void *opts, Error **errp)
{
    return qmp_ok(object_add(opts, errp));
}

static json_t *qmp_object_del(void *opaque, Error **errp)
{
    const ObjectArgs *args = opaque;

    return qmp_ok(object_del(args->id, errp));
}

static const QmpCommand object_commands[] = {
    { "object-add", add_args, .run = qmp_object_add, .help = "Add a secret." },
    { "object-del", del_args, sizeof(ObjectArgs), .run = qmp_object_del,
      .help = "Remove a secret." },
    {},
};

QMP_REGISTER(object_commands)
