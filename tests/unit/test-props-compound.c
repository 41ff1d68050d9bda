/*
 * Properties that are made of others: structs, lists, unions and alternates.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/props.h"

typedef enum Family {
    FAMILY_INET,
    FAMILY_UNIX,
    FAMILY_NONE,
} Family;

typedef struct Address {
    Family type;
    union {
        uint16_t port;
        char *path;
    };
} Address;

static const PropVariant families[] = {
    [FAMILY_INET] = { "inet", PROP_TABLE(PROP(UINT, "port", Address, port, "80", "a port")) },
    [FAMILY_UNIX] = { "unix", PROP_TABLE(PROP(STRING, "path", Address, path, NULL, "a path",
                                              .required = true)) },
    [FAMILY_NONE] = { "none" },
    {},
};

static const PropType address_type =
    PROP_TYPE("Address", PROP(UNION, "type", Address, type, NULL, "a tag", .variants = families));

typedef struct Action {
    PropChoice choice;
} Action;

static PropRegistry actions;

static const PropType action_type =
    PROP_TYPE("Action", PROP(REGISTRY, "type", Action, choice, NULL, "a tag", .registry = &actions,
                             .nested = "data"));

typedef struct Common {
    bool has_speed;
    int64_t speed;
} Common;

static const Prop common_props[] = {
    PROP(INT, "speed", Common, speed, NULL, "a number", PROP_GIVEN(Common, has_speed)),
    {},
};

typedef struct Tree Tree;

typedef struct Reference {
    char *name;
    Tree *tree;
    bool null;
} Reference;

struct Tree {
    Reference child;
    Common common;
    Address *address;
    PROP_LIST_OF(uint8_t) numbers;
    PROP_LIST_OF(Action) actions;
};

static const PropType tree_type;

static const PropType reference_type =
    PROP_TYPE("Reference", PROP(STRING, "name", Reference, name, NULL, "a name"),
              PROP_POINTER(STRUCT, "tree", Reference, tree, "a tree", .type = &tree_type),
              PROP(NIL, "null", Reference, null, NULL, "none"));

static const Prop tree_props[] = {
    PROP(ALTERNATE, "child", Tree, child, NULL, "a child", .type = &reference_type),
    PROP_INCLUDE(common_props, Tree, common),
    PROP_POINTER(STRUCT, "address", Tree, address, "an address", .type = &address_type),
    PROP_LIST(UINT, "numbers", Tree, numbers, "numbers", .max = 9),
    PROP_LIST(STRUCT, "actions", Tree, actions, "actions", .type = &action_type),
    {},
};

static const PropType tree_type = { "Tree", tree_props };

/* The JSON is written with single quotes. */
static json_t *load(const char *text)
{
    g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');
    json_t *value = json_loads(json, 0, NULL);

    g_assert_nonnull(value);
    return value;
}

static void test_fields(void)
{
    g_autoptr(json_t) opts = load("{'speed': 0, 'numbers': [1, '2'], 'address': {'type': 'inet'}, "
                                  "'child': {'child': 'leaf', 'numbers': []}, "
                                  "'actions': [{'type': 'go', 'data': {'speed': 7}}]}");
    Tree tree = {};

    g_assert_true(props_parse(tree_props, &tree, opts, NULL));
    g_assert_true(tree.common.has_speed);
    g_assert_cmpmem(tree.numbers.items, tree.numbers.count, "\1\2", 2);
    g_assert_cmpint(tree.address->type, ==, FAMILY_INET);
    g_assert_cmpint(tree.address->port, ==, 80);
    g_assert_false(tree.child.tree->common.has_speed);
    g_assert_nonnull(tree.child.tree->numbers.items);
    g_assert_null(tree.child.tree->actions.items);
    g_assert_cmpstr(tree.child.tree->child.name, ==, "leaf");
    g_assert_cmpstr(tree.actions.items[0].choice.variant->name, ==, "go");
    g_assert_cmpint(((Common *)tree.actions.items[0].choice.data)->speed, ==, 7);
    props_free(tree_props, &tree);
}

static void test_round_trip(void)
{
    static const char *const texts[] = {
        "{}",
        "{'child': null, 'speed': -1, 'numbers': []}",
        "{'child': {'child': {'child': 'a'}}, 'address': {'type': 'unix', 'path': 'p'}}",
        "{'address': {'type': 'none'}}",
        "{'actions': [{'type': 'abort'}, {'type': 'go', 'data': {'speed': 1}}]}",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(json_t) opts = load(texts[i]);
        Tree tree = {};

        g_assert_true(props_parse(tree_props, &tree, opts, NULL));

        g_autoptr(json_t) again = props_get(tree_props, &tree);

        g_assert_true(json_equal(opts, again));
        props_free(tree_props, &tree);
    }
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        { "{'child': 1}", "child must be a string or an object or null, not 1" },
        { "{'child': {'child': {'sped': 1}}}", "child: child: unknown parameter 'sped'" },
        { "{'numbers': 1}", "numbers must be a list, not 1" },
        { "{'numbers': [1, 10]}", "numbers[1] must be 0..9" },
        { "{'address': 'x'}", "address must be an object, not \"x\"" },
        { "{'address': {}}", "address: parameter 'type' is missing" },
        { "{'address': {'type': 1}}", "address: type must be a string, not 1" },
        { "{'address': {'type': 'x'}}", "address: type must be one of inet, unix, none; not 'x'" },
        { "{'address': {'type': 'unix'}}", "address: parameter 'path' is missing" },
        { "{'address': {'type': 'inet', 'path': 'p'}}", "address: unknown parameter 'path'" },
        { "{'actions': [{'type': 'go', 'speed': 1}]}", "actions[0]: unknown parameter 'speed'" },
        { "{'actions': [{'type': 'abort', 'data': {'speed': 1}}]}",
          "actions[0]: data: unknown parameter 'speed'" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) opts = load(cases[i][0]);
        g_autoptr(Error) err = NULL;
        Tree tree = {};

        g_assert_false(props_parse(tree_props, &tree, opts, &err));
        g_assert_cmpstr(err->message, ==, cases[i][1]);
        props_free(tree_props, &tree);
    }
}

int main(int argc, char **argv)
{
    prop_registry_add(&actions, &(PropVariant){ "go", common_props, sizeof(Common) });
    prop_registry_add(&actions, &(PropVariant){ "abort" });
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/props/fields", test_fields);
    g_test_add_func("/props/round-trip", test_round_trip);
    g_test_add_func("/props/refusals", test_refusals);
    return g_test_run();
}
