/*
 * The types of -object, and their options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/objects.h"

#include "system/config.h"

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

const ObjectType object_types[] = {
    [OBJECT_IOTHREAD] = { "iothread", "a thread that serves queues", { iothread_props } },
    [OBJECT_SECRET] = { "secret", "a key for network storage", { secret_props } },
    [OBJECT_MEMORY_RAM] = { "memory-backend-ram", "anonymous RAM", { memory_props, ram_props } },
    [OBJECT_MEMORY_MEMFD] = { "memory-backend-memfd",
                              "RAM that can be shared",
                              { memory_props, memfd_props } },
    [OBJECT_MEMORY_FILE] = { "memory-backend-file", "RAM in a file", { memory_props, file_props } },
    [OBJECT_THROTTLE_GROUP] = { "throttle-group",
                                "limits that throttle nodes share",
                                { throttle_group_props } },
    {},
};

const ObjectType *object_type_find(const char *name, Error **errp)
{
    const char *names[G_N_ELEMENTS(object_types)] = { NULL };

    for (const ObjectType *type = object_types; type->name; type++) {
        if (!g_strcmp0(type->name, name)) {
            return type;
        }
        names[type - object_types] = type->name;
    }
    error_set(errp, 0, "there is no object type '%s'", name ?: "");
    if (!name || !error_suggest(errp, name, names)) {
        error_append_hint(errp, "-object help lists the types");
    }
    return NULL;
}

static bool check_known(const ObjectType *type, json_t *opts, Error **errp)
{
    if (type != &object_types[OBJECT_SECRET]) {
        return props_check_known(type->tables, opts, errp);
    }
    /* What follows a comma in the data looks like a parameter's name. */
    if (!props_check_known(type->tables, opts, NULL)) {
        error_setg(errp, "a secret has no parameters but id, data, file and format");
        error_append_hint(errp, "a comma inside a value is ',,'");
        return false;
    }
    return true;
}

Object *object_new(json_t *opts, Error **errp)
{
    const ObjectType *type = object_type_find(opts_text(opts, "qom-type"), errp);
    g_autoptr(json_t) rest = json_copy(opts);
    Object *object;

    json_object_del(rest, "qom-type");
    if (!type || !check_known(type, rest, errp)) {
        return NULL;
    }
    object = g_new0(Object, 1);
    object->kind = type - object_types;
    for (const Prop *const *props = type->tables; *props; props++) {
        if (!props_apply(*props, object, rest, errp)) {
            object_free(object);
            return NULL;
        }
    }
    if ((object->kind == OBJECT_SECRET && !secret_check(&object->secret, errp)) ||
        (object->kind == OBJECT_THROTTLE_GROUP && !throttle_group_check(&object->throttle, errp))) {
        object_free(object);
        return NULL;
    }
    object->id = *(char **)((char *)object + props_find(type->tables[0], "id")->offset);
    return object;
}

void object_free(Object *object)
{
    for (const Prop *const *props = object_types[object->kind].tables; *props; props++) {
        props_free(*props, object);
    }
    g_free(object);
}
