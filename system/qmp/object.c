/*
 * QMP commands for objects, which a hot-added network disk needs for its key.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/objects.h"
#include "system/qmp.h"

/* The machine stands still meanwhile. */
#define SECRET_TIMEOUT_MS 3000

typedef struct ObjectArgs {
    char *id;
} ObjectArgs;

/* The other types can only be made at the start. */
static const Prop add_args[] = {
    MEMBER(UNION, "qom-type", "the kind of object",
           .variants = (const PropVariant[]){ { "secret", secret_props }, {} }),
    {},
};

static const Prop del_args[] = {
    PROP(STRING, "id", ObjectArgs, id, NULL, "the object", .required = true),
    {},
};

static json_t *qmp_object_add(void *opts, Error **errp)
{
    Object *object = object_new(opts, errp);
    bool ok;

    if (!object) {
        return NULL;
    }
    if (object->kind == OBJECT_SECRET) {
        object->secret.timeout_ms = SECRET_TIMEOUT_MS;
        ok = secret_add(&object->secret, errp);
    } else {
        ok = error_setg(errp, "%s can only be made at the start, with -object",
                        object_types[object->kind].name);
    }
    object_free(object);
    return qmp_ok(ok);
}

static json_t *qmp_object_del(void *opaque, Error **errp)
{
    const ObjectArgs *args = opaque;

    return qmp_ok(secret_del(args->id) ||
                  error_setg(errp, "there is no object '%s' that can be deleted", args->id));
}

static const QmpCommand object_commands[] = {
    { "object-add", add_args, .run = qmp_object_add, .help = "Add a secret." },
    { "object-del", del_args, sizeof(ObjectArgs), .run = qmp_object_del,
      .help = "Remove a secret." },
    {},
};

QMP_REGISTER(object_commands)
