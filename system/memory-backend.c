/*
 * The memory backends of -object, and their options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/memory-backend.h"

static const Prop memory_props[] = {
    PROP(STRING, "id", MemoryConf, id, NULL, "its name", .required = true),
    PROP(SIZE, "size", MemoryConf, size, NULL, "bytes of RAM", .min = 1, .max = INT64_MAX,
         .required = true),
    PROP(BOOL, "prealloc", MemoryConf, prealloc, "off", "allocate every page at the start"),
    PROP(BOOL, "merge", MemoryConf, merge, "on", "let the kernel merge equal pages"),
    PROP(BOOL, "dump", MemoryConf, dump, "on", "include it in core dumps"),
    PROP(BOOL, "x-use-canonical-path-for-ramblock-id", MemoryConf, canonical_path, "off",
         "no effect: saved state does not name the RAM"),
    {},
};

#define PROP_SHARE(def)                                                                            \
    PROP(BOOL, "share", MemoryConf, share, def, "vhost-user backends can map it")

static const Prop ram_props[] = {
    PROP_SHARE("off"),
    {},
};

static const Prop memfd_props[] = {
    PROP_SHARE("on"),
    PROP(BOOL, "hugetlb", MemoryConf, hugetlb, "off", "use huge pages"),
    PROP(SIZE, "hugetlbsize", MemoryConf, huge_page_size, "0", "their size, if not the default"),
    PROP(BOOL, "seal", MemoryConf, seal, "on", "forbid others to change its size"),
    {},
};

static const Prop file_props[] = {
    PROP_SHARE("off"),
    PROP(STRING, "mem-path", MemoryConf, path, NULL, "a file, or a directory for a nameless one",
         .required = true),
    {},
};

const ObjectType memory_backend_ram = {
    .name = "memory-backend-ram",
    .help = "anonymous RAM",
    .parent = TYPE_MEMORY_BACKEND,
    .tables = { memory_props, ram_props },
    .size = sizeof(MemoryConf),
    .position = 3,
};

static const ObjectType memory_backend_memfd = {
    .name = "memory-backend-memfd",
    .help = "RAM that can be shared",
    .parent = TYPE_MEMORY_BACKEND,
    .tables = { memory_props, memfd_props },
    .size = sizeof(MemoryConf),
    .position = 4,
};

const ObjectType memory_backend_file = {
    .name = "memory-backend-file",
    .help = "RAM in a file",
    .parent = TYPE_MEMORY_BACKEND,
    .tables = { memory_props, file_props },
    .size = sizeof(MemoryConf),
    .position = 5,
};

OBJECT_TYPE_REGISTER(memory_backend_ram)
OBJECT_TYPE_REGISTER(memory_backend_memfd)
OBJECT_TYPE_REGISTER(memory_backend_file)
