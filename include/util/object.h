/*
 * What -object makes. Each type registers itself, from the file that implements it.
 *
 * As with a device, making an object opens nothing, and starting it does. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef struct ObjectType ObjectType;

typedef struct Object {
    const ObjectType *type;
    const char *id;
    void *data;      /* the type's own struct */
    unsigned users;  /* it cannot be deleted while it has any */
    bool hotplugged; /* so the machine stands still while it starts */
    bool started;
} Object;

typedef enum ObjectPhase {
    OBJECT_BEFORE_STORAGE,
    /* For one that makes threads: they are confined to the files that are known by then. */
    OBJECT_AFTER_STORAGE,
} ObjectPhase;

struct ObjectType {
    const char *name, *help;
    const char *parent; /* a name that it shares with types of the same use; may be NULL */
    const Prop
        *tables[3];    /* they fill Object.data; the first has "id", and NULL follows the last */
    size_t size;       /* of Object.data */
    unsigned position; /* in help, from 1; those without one follow by name */
    ObjectPhase phase;
    bool hotpluggable; /* by object-add and object-del */
    /* Replaces the error about an unknown parameter, where that might quote a secret. */
    const char *unknown_parameter;

    /* These may be NULL. The first opens nothing. */
    bool (*check)(Object *object, Error **errp);
    /* Before any device starts, and before the sandbox closes unless it is hotplugged. */
    bool (*start)(Object *object, Error **errp);
    /* Undo a start that succeeded. */
    void (*stop)(Object *object);
};

void object_type_register(const ObjectType *type);
#define OBJECT_TYPE_REGISTER(type) AT_STARTUP(type, object_type_register(&(type)))

/* Every ObjectType, in the order of help. */
const GPtrArray *object_types(void);
const ObjectType *object_type_find(const char *name, Error **errp);
/* For the schema of object-add. */
extern PropRegistry object_hotpluggable_types;

/* Check the options of -object, which are borrowed. */
Object *object_new(json_t *opts, Error **errp);
/* One that has the defaults, and no id. */
Object *object_new_default(const ObjectType *type);
bool object_start(Object *object, Error **errp);
void object_free(Object *object);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Object, object_free)
/* Whether @name is that of its type, or of its type's parent. */
bool object_is(const Object *object, const char *name);

/* ---- The objects of one configuration. "explain" has many in one process. ---- */

typedef struct ObjectSet ObjectSet;

ObjectSet *object_set_new(void);
void object_set_free(ObjectSet *set);
/* Takes @object, also when it fails because the id is taken. */
bool object_set_add(ObjectSet *set, Object *object, Error **errp);
/* NULL if there is none. */
Object *object_set_lookup(const ObjectSet *set, const char *id);
/* Make @set, which may be NULL, the current one. Returns the one that was. */
ObjectSet *object_set_select(ObjectSet *set);

/* ---- The current set: that of the machine that is being realized, or else of the process ---- */

/* The object @id, if object_is() @type. At realize it may not have started. */
Object *object_find(const char *id, const char *type, Error **errp);
/* Make and start one while the process runs. */
Object *object_add(json_t *opts, Error **errp);
bool object_del(const char *id, Error **errp);
