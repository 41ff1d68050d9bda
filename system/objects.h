/*
 * What -object makes: iothreads, secrets and memory backends.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/throttle.h"
#include "hw/core/machine.h"
#include "util/iothread.h"
#include "util/secret.h"

typedef enum ObjectKind {
    OBJECT_IOTHREAD,
    OBJECT_SECRET,
    OBJECT_MEMORY_RAM,
    OBJECT_MEMORY_MEMFD,
    OBJECT_MEMORY_FILE,
    OBJECT_THROTTLE_GROUP,
} ObjectKind;

typedef struct ObjectType {
    const char *name, *help;
    const Prop *tables[3]; /* ends with NULL */
} ObjectType;

typedef struct MemoryConf {
    char *id, *path;
    uint64_t size, huge_page_size;
    bool share, prealloc, merge, dump, hugetlb, seal, canonical_path;
} MemoryConf;

typedef struct Object {
    union {
        IOThreadConf iothread;
        SecretConf secret;
        MemoryConf memory;
        ThrottleGroupConf throttle;
    };
    ObjectKind kind;
    const char *id;
} Object;

/* By ObjectKind. Ends with an empty entry. */
extern const ObjectType object_types[];

const ObjectType *object_type_find(const char *name, Error **errp);
/* Check the options of -object, which are borrowed. Opens nothing. */
Object *object_new(json_t *opts, Error **errp);
void object_free(Object *object);

static inline bool object_is_memory(const Object *object)
{
    return object->kind >= OBJECT_MEMORY_RAM && object->kind <= OBJECT_MEMORY_FILE;
}

/* Map ram->size bytes as the memory backend @backend says. */
bool ram_allocate(RamBlock *ram, const Object *backend, Error **errp);
