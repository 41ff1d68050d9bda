/*
 * query-qmp-schema: the tables of the commands and the events, in the form of QEMU's introspection.
 *
 * Unlike QEMU's, the types have their real names, and entries have a "description".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp.h"
#include "util/event.h"

/* Each function adds the entries that it needs to the object @types, and returns the type's name.
 */
static const char *add_type(json_t *types, const Prop *prop, const char *context);

/* Takes @members. An entry of that name stays as it is. */
static const char *add_entry(json_t *types, const char *name, const char *meta_type,
                             json_t *members)
{
    g_autoptr(json_t) entry = json_pack("{ss ss}", "name", name, "meta-type", meta_type);

    json_object_update_new(entry, members);
    if (!json_object_get(types, name)) {
        json_object_set(types, name, entry);
    }
    return json_string_value(json_object_get(json_object_get(types, name), "name"));
}

static const char *add_builtin(json_t *types, const char *name, const char *json_type)
{
    return add_entry(types, name, "builtin", json_pack("{ss}", "json-type", json_type));
}

/* Takes @values. */
static const char *add_enum(json_t *types, const char *name, json_t *values)
{
    json_t *members = json_array(), *value;
    size_t i;

    json_array_foreach (values, i, value) {
        json_array_append_new(members, json_pack("{sO}", "name", value));
    }
    return add_entry(types, name, "enum",
                     json_pack("{so so}", "members", members, "values", values));
}

static json_t *enum_values(const Prop *prop)
{
    json_t *values = json_array();

    for (const PropVariant *variant = prop_variants(prop); variant && variant->name; variant++) {
        json_array_append_new(values, json_string(variant->name));
    }
    for (const char *const *choice = prop->choices; choice && *choice; choice++) {
        json_array_append_new(values, json_string(*choice));
    }
    return values;
}

static const char *add_object(json_t *types, const Prop *props, const char *name);

static void add_variants(json_t *types, json_t *entry, const Prop *tag, const char *name)
{
    json_t *variants = json_array();

    json_object_update_new(entry, json_pack("{ss so}", "tag", tag->name, "variants", variants));
    for (const PropVariant *variant = prop_variants(tag); variant->name; variant++) {
        g_autofree char *own = g_strdup_printf("%s.%s", name, variant->name);
        g_autofree char *inner = g_strdup_printf("%s.%s", own, tag->nested ?: "");
        const PropType type = { inner, variant->props };
        const Prop wrapper[] = { MEMBER(STRUCT, tag->nested, "its members", .type = &type), {} };

        json_array_append_new(
            variants, json_pack("{ss ss}", "case", variant->name, "type",
                                add_object(types, tag->nested ? wrapper : variant->props, own)));
    }
}

static void add_members(json_t *types, json_t *entry, const Prop *props, const char *name)
{
    for (const Prop *prop = props; prop && prop->name; prop++) {
        g_autofree char *context = g_strdup_printf("%s/%s", name, prop->name);

        if (prop->kind == PROP_KIND_INCLUDE) {
            add_members(types, entry, prop->type->props, name);
        } else if (prop_has_value(prop) || prop->tuning) {
            json_array_append_new(
                json_object_get(entry, "members"),
                json_pack("{ss ss so* ss* ss*}", "name", prop->name, "type",
                          add_type(types, prop, context), "default",
                          prop->required ? NULL : json_null(), "description", prop->help,
                          prop->kind == PROP_KIND_FIXED && !prop->tuning ? "only-value"
                                                                         : "default-value",
                          prop->def));
        }
        if (prop_variants(prop)) {
            add_variants(types, entry, prop, name);
        }
    }
}

static const char *add_object(json_t *types, const Prop *props, const char *name)
{
    bool is_new;

    name = props && props->name ? name : "Empty";
    is_new = !json_object_get(types, name);
    /* First, since a type may contain itself. */
    name = add_entry(types, name, "object", json_pack("{s[]}", "members"));
    if (is_new) {
        add_members(types, json_object_get(types, name), props, name);
    }
    return name;
}

static const char *add_alternate(json_t *types, const PropType *type)
{
    bool is_new = !json_object_get(types, type->name);
    const char *name = add_entry(types, type->name, "alternate", json_pack("{s[]}", "members"));

    for (const Prop *branch = type->props; is_new && branch->name; branch++) {
        json_array_append_new(json_object_get(json_object_get(types, name), "members"),
                              json_pack("{ss}", "type", add_type(types, branch, name)));
    }
    return name;
}

static const char *add_fixed(json_t *types, const char *only, const char *context)
{
    if (parse_uint(only, &(uint64_t){ 0 })) {
        return add_builtin(types, "int", "int");
    }
    return parse_bool(only, &(bool){ false }) ? add_builtin(types, "bool", "boolean")
                                              : add_enum(types, context, json_pack("[s]", only));
}

static const char *add_item(json_t *types, const Prop *prop, const char *context)
{
    switch (prop->kind) {
    case PROP_KIND_BOOL:
        return add_builtin(types, "bool", "boolean");
    case PROP_KIND_UINT:
    case PROP_KIND_INT:
    case PROP_KIND_SIZE:
        return add_builtin(types, "int", "int");
    case PROP_KIND_NUMBER:
        return add_builtin(types, "number", "number");
    case PROP_KIND_STRING:
        return add_builtin(types, "str", "string");
    case PROP_KIND_NIL:
        return add_builtin(types, "null", "null");
    case PROP_KIND_ON_OFF_AUTO:
        return add_enum(types, "OnOffAuto", json_pack("[sss]", "auto", "on", "off"));
    case PROP_KIND_FIXED:
        return prop->tuning ? add_builtin(types, "any", "value")
                            : add_fixed(types, prop->def, context);
    case PROP_KIND_ALTERNATE:
        return add_alternate(types, prop->type);
    case PROP_KIND_STRUCT:
    case PROP_KIND_ANY:
        return prop->type ? add_object(types, prop->type->props, prop->type->name)
                          : add_builtin(types, "any", "value");
    default:
        return add_enum(types, context, enum_values(prop));
    }
}

/* An enumeration has no name of its own, and is called after its @context. */
static const char *add_type(json_t *types, const Prop *prop, const char *context)
{
    const char *item = add_item(types, prop, context);
    g_autofree char *name = g_strdup_printf("[%s]", item);

    return prop->list ? add_entry(types, name, "array", json_pack("{ss}", "element-type", item))
                      : item;
}

static json_t *query_qmp_schema(void *args, Error **errp)
{
    g_autoptr(json_t) types = json_object();
    g_autoptr(GPtrArray) commands = qmp_commands();
    json_t *schema = json_array(), *entry;
    const char *key;

    for (unsigned i = 0; i < commands->len; i++) {
        const QmpCommand *command = commands->pdata[i];
        g_autofree char *name = g_strconcat(command->name, "-arguments", NULL);

        json_array_append_new(
            schema,
            json_pack("{ss ss ss ss ss* so*}", "name", command->name, "meta-type", "command",
                      "arg-type", add_object(types, command->args, name), "ret-type",
                      command->returns ? add_type(types, command->returns, command->name)
                                       : add_object(types, NULL, NULL),
                      "description", command->help, "features",
                      command->feature ? json_pack("[s]", command->feature) : NULL));
    }
    for (const GSList *item = event_types(); item; item = item->next) {
        const EventType *event = item->data;
        g_autofree char *name = g_strconcat(event->name, "-data", NULL);

        json_array_append_new(schema,
                              json_pack("{ss ss ss ss*}", "name", event->name, "meta-type", "event",
                                        "arg-type", add_object(types, event->data, name),
                                        "description", event->help));
    }
    json_object_foreach (types, key, entry) {
        json_array_append(schema, entry);
    }
    return schema;
}

static const QmpCommand schema_commands[] = {
    { "query-qmp-schema", .run = query_qmp_schema, .concurrent = true,
      .returns = QMP_VALUE(ANY, .list = true),
      .help = "Describe every command, event and type, as QEMU's SchemaInfo does." },
    {},
};

QMP_REGISTER(schema_commands)
