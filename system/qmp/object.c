/*
 * QMP commands for objects, which a hot-added device needs: a key, or a source of random bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/object.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/rng.h"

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

/* The names that a device's realize accepts. NULL in a process that only serves exports. */
static json_t *machine_rngs(void)
{
    const Machine *machine = vm_machine(NULL);

    return machine ? machine->rngs : NULL;
}

static json_t *qmp_object_add(void *opts, Error **errp)
{
    const Object *object = object_add(opts, errp);

    if (object && object_is(object, TYPE_RNG)) {
        json_object_set_new(machine_rngs(), object->id, json_true());
    }
    return qmp_ok(object);
}

static json_t *qmp_object_del(void *opaque, Error **errp)
{
    const ObjectArgs *args = opaque;

    if (!object_del(args->id, errp)) {
        return NULL;
    }
    json_object_del(machine_rngs(), args->id);
    return qmp_ok(true);
}

static const QmpCommand object_commands[] = {
    { "object-add", add_args, .run = qmp_object_add,
      .help = "Add a secret, credentials for TLS, or a source of random bytes." },
    { "object-del", del_args, sizeof(ObjectArgs), .run = qmp_object_del,
      .help = "Remove such an object, unless a device uses it." },
    {},
};

QMP_REGISTER(object_commands)
