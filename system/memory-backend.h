/*
 * The objects that a machine's RAM comes from.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"
#include "util/object.h"

#define TYPE_MEMORY_BACKEND "memory-backend"

typedef struct MemoryConf {
    char *id, *path;
    uint64_t size, huge_page_size;
    bool share, prealloc, merge, dump, hugetlb, seal, canonical_path;
} MemoryConf;

extern const ObjectType memory_backend_ram, memory_backend_file;

static inline bool object_is_memory(const Object *object)
{
    return object_is(object, TYPE_MEMORY_BACKEND);
}

static inline MemoryConf *memory_conf(const Object *object)
{
    assert(object_is_memory(object));
    return object->data;
}

/* Map ram->size bytes as the memory backend @backend says. */
bool ram_allocate(MemoryBlock *ram, const Object *backend, Error **errp);
