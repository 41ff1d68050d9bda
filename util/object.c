/*
 * The types of -object, and the objects of a configuration.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/object.h"

/* Both map ids to objects. object-add may reuse the id of one that object-del cannot mean. */
struct ObjectSet {
    GHashTable *permanent, *removable;
};

PropRegistry object_hotpluggable_types;
static ObjectSet *current;

/* ---- Types ---- */

static GPtrArray *type_table(void)
{
    static GPtrArray *types;

    types = types ?: g_ptr_array_new();
    return types;
}

const GPtrArray *object_types(void)
{
    return type_table();
}

static int compare_types(const void *a, const void *b)
{
    const ObjectType *x = *(ObjectType *const *)a, *y = *(ObjectType *const *)b;

    return compare_positions(x->position, y->position) ?: strcmp(x->name, y->name);
}

void object_type_register(const ObjectType *type)
{
    assert(props_find(type->tables[0], "id"));
    g_ptr_array_add(type_table(), (ObjectType *)type);
    g_ptr_array_sort(type_table(), compare_types);
    if (type->hotpluggable) {
        assert(!type->tables[1]); /* a variant has one table, which may include others */
        prop_registry_add(&object_hotpluggable_types,
                          &(PropVariant){ type->name, type->tables[0], type->size, type });
    }
}

const ObjectType *object_type_find(const char *name, Error **errp)
{
    const GPtrArray *types = object_types();
    g_autofree const char **names = g_new0(const char *, types->len + 1);

    for (unsigned i = 0; i < types->len; i++) {
        const ObjectType *type = types->pdata[i];

        if (!g_strcmp0(type->name, name)) {
            return type;
        }
        names[i] = type->name;
    }
    error_set(errp, 0, "there is no object type '%s'", name ?: "");
    if (!name || !error_suggest(errp, name, names)) {
        error_append_hint(errp, "-object help lists the types");
    }
    return NULL;
}

/* ---- Objects ---- */

static bool check_known(const ObjectType *type, json_t *opts, Error **errp)
{
    if (!type->unknown_parameter) {
        return props_check_known(type->tables, opts, errp);
    }
    /* What follows a comma in a value looks like a parameter's name. */
    if (!props_check_known(type->tables, opts, NULL)) {
        error_setg(errp, "%s", type->unknown_parameter);
        error_append_hint(errp, "a comma inside a value is ',,'");
        return false;
    }
    return true;
}

static Object *allocate(const ObjectType *type)
{
    Object *object = g_new(Object, 1);

    *object = (Object){ .type = type, .data = g_malloc0(type->size) };
    return object;
}

Object *object_new_default(const ObjectType *type)
{
    Object *object = allocate(type);

    for (const Prop *const *props = type->tables; *props; props++) {
        props_set_defaults(*props, object->data);
    }
    return object;
}

Object *object_new(json_t *opts, Error **errp)
{
    const ObjectType *type = object_type_find(opts_text(opts, "qom-type"), errp);
    g_autoptr(json_t) rest = json_copy(opts);
    g_autoptr(Object) object = NULL;

    json_object_del(rest, "qom-type");
    if (!type || !check_known(type, rest, errp)) {
        return NULL;
    }
    object = allocate(type);
    for (const Prop *const *props = type->tables; *props; props++) {
        if (!props_apply(*props, object->data, rest, errp)) {
            return NULL;
        }
    }
    object->id = *(char **)((char *)object->data + props_find(type->tables[0], "id")->offset);
    return !type->check || type->check(object, errp) ? g_steal_pointer(&object) : NULL;
}

bool object_start(Object *object, Error **errp)
{
    assert(!object->started);
    object->started = !object->type->start || object->type->start(object, errp);
    return object->started;
}

void object_free(Object *object)
{
    if (object->started && object->type->stop) {
        object->type->stop(object);
    }
    for (const Prop *const *props = object->type->tables; *props; props++) {
        props_free(*props, object->data);
    }
    g_free(object->data);
    g_free(object);
}

bool object_is(const Object *object, const char *name)
{
    return g_str_equal(object->type->name, name) || !g_strcmp0(object->type->parent, name);
}

/* ---- Sets ---- */

ObjectSet *object_set_new(void)
{
    ObjectSet *set = g_new(ObjectSet, 1);
    GDestroyNotify destroy = (GDestroyNotify)object_free;

    set->permanent = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, destroy);
    set->removable = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, destroy);
    return set;
}

void object_set_free(ObjectSet *set)
{
    assert(set != current);
    g_hash_table_unref(set->removable);
    g_hash_table_unref(set->permanent);
    g_free(set);
}

static bool refuse_id(const Object *object, Error **errp)
{
    return error_setg(errp, "there is already an object with the id '%s'", object->id);
}

static void insert(ObjectSet *set, Object *object)
{
    g_hash_table_insert(object->type->hotpluggable ? set->removable : set->permanent,
                        (char *)object->id, object);
}

bool object_set_add(ObjectSet *set, Object *object, Error **errp)
{
    if (object_set_lookup(set, object->id)) {
        refuse_id(object, errp);
        object_free(object);
        return false;
    }
    insert(set, object);
    return true;
}

Object *object_set_lookup(const ObjectSet *set, const char *id)
{
    return g_hash_table_lookup(set->permanent, id) ?: g_hash_table_lookup(set->removable, id);
}

ObjectSet *object_set_select(ObjectSet *set)
{
    ObjectSet *previous = current;

    current = set;
    return previous;
}

Object *object_find(const char *id, const char *type, Error **errp)
{
    Object *object = current ? object_set_lookup(current, id) : NULL;

    if (!object) {
        error_set(errp, 0, "there is no object '%s'", id);
    } else if (object_is(object, type)) {
        return object;
    } else {
        Object *namesake = g_hash_table_lookup(current->removable, id);

        if (namesake && object_is(namesake, type)) {
            return namesake;
        }
        error_set(errp, 0, "the object '%s' is of the type %s, not %s", id, object->type->name,
                  type);
    }
    error_append_hint(errp, "define one with -object; -object help lists the types");
    return NULL;
}

Object *object_add(json_t *opts, Error **errp)
{
    g_autoptr(Object) object = object_new(opts, errp);

    if (!object) {
        return NULL;
    }
    if (!object->type->hotpluggable) {
        error_set(errp, 0, "%s can only be made at the start, with -object", object->type->name);
        return NULL;
    }
    if (g_hash_table_contains(current->removable, object->id)) {
        refuse_id(object, errp);
        return NULL;
    }
    object->hotplugged = true;
    if (!object_start(object, errp)) {
        return NULL;
    }
    insert(current, object);
    return g_steal_pointer(&object);
}

bool object_del(const char *id, Error **errp)
{
    const Object *object = g_hash_table_lookup(current->removable, id);

    if (!object) {
        return error_setg(errp, "there is no object '%s' that can be deleted", id);
    }
    if (object->users) {
        error_set(errp, 0, "the object '%s' is in use", id);
        error_append_hint(errp, "remove the device that uses it first");
        return false;
    }
    return g_hash_table_remove(current->removable, id);
}
