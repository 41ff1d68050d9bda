/*
 * Object types that register themselves, and the sets that their objects are found in.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/object.h"

typedef struct Lamp {
    char *id;
    uint32_t watts;
} Lamp;

static const Prop lamp_props[] = {
    PROP(STRING, "id", Lamp, id, NULL, "its name", .required = true),
    PROP(UINT, "watts", Lamp, watts, "40", "its power"),
    {},
};

static unsigned lit;

static bool lamp_start(Object *object, Error **errp)
{
    if (!((Lamp *)object->data)->watts) {
        return error_setg(errp, "no power");
    }
    lit++;
    return true;
}

static void lamp_stop(Object *object)
{
    lit--;
}

static const ObjectType lamp_type = {
    .name = "lamp",
    .parent = "light",
    .tables = { lamp_props },
    .size = sizeof(Lamp),
    .hotpluggable = true,
    .start = lamp_start,
    .stop = lamp_stop,
};

static const ObjectType sun_type = {
    .name = "sun",
    .tables = { lamp_props },
    .size = sizeof(Lamp),
    .position = 1,
};

OBJECT_TYPE_REGISTER(lamp_type)
OBJECT_TYPE_REGISTER(sun_type)

static json_t *options(const char *type, const char *id, int watts)
{
    return json_pack("{ss ss si}", "qom-type", type, "id", id, "watts", watts);
}

static ObjectSet *set_with(const char *type, int watts)
{
    g_autoptr(json_t) opts = options(type, "a", watts);
    ObjectSet *set = object_set_new();

    g_assert_true(object_set_add(set, object_new(opts, NULL), NULL));
    g_assert_false(object_set_add(set, object_new(opts, NULL), NULL));
    return set;
}

static uint32_t watts_of(const char *id, const char *type)
{
    const Object *object = object_find(id, type, NULL);

    return object ? ((Lamp *)object->data)->watts : 0;
}

static void test_order(void)
{
    g_assert_true(object_types()->pdata[0] == &sun_type);
    g_assert_true(object_types()->pdata[1] == &lamp_type);
}

static void test_sets_are_apart(void)
{
    ObjectSet *one = set_with("lamp", 1), *two = set_with("lamp", 2);

    g_assert_cmpuint(watts_of("a", "lamp"), ==, 0);
    object_set_select(one);
    g_assert_cmpuint(watts_of("a", "lamp"), ==, 1);
    g_assert_true(object_set_select(two) == one);
    g_assert_cmpuint(watts_of("a", "light"), ==, 2);
    g_assert_cmpuint(watts_of("a", "sun"), ==, 0);
    g_assert_cmpuint(watts_of("b", "lamp"), ==, 0);
    object_set_select(NULL);
    object_set_free(one);
    object_set_free(two);
    g_assert_cmpuint(lit, ==, 0);
}

static void test_hotplug(void)
{
    g_autoptr(json_t) good = options("lamp", "a", 5), bad = options("lamp", "a", 0);
    ObjectSet *set = set_with("sun", 9);

    object_set_select(set);
    g_assert_null(object_add(bad, NULL));
    g_assert_false(object_del("a", NULL));
    g_assert_nonnull(object_add(good, NULL));
    g_assert_null(object_add(good, NULL));
    g_assert_cmpuint(lit, ==, 1);
    g_assert_cmpuint(watts_of("a", "lamp"), ==, 5);
    g_assert_cmpuint(watts_of("a", "sun"), ==, 9);
    g_assert_true(object_del("a", NULL));
    g_assert_cmpuint(lit, ==, 0);
    object_set_select(NULL);
    object_set_free(set);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/object/order", test_order);
    g_test_add_func("/object/sets-are-apart", test_sets_are_apart);
    g_test_add_func("/object/hotplug", test_hotplug);
    return g_test_run();
}
