/*
 * Typed properties: static tables that turn configuration into the fields of a struct.
 *
 * Devices, block drivers, exports, objects and QMP arguments all use them, so parsing, range
 * checks, help and introspection exist once. A value is JSON: either typed, or a string as the
 * command line spells it ("on", "4k", "0x10").
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* Each comment begins with the type of the field. */
typedef enum PropKind {
    PROP_KIND_BOOL,        /* bool: on/off, yes/no, true/false, y/n */
    PROP_KIND_UINT,        /* uint8_t to uint64_t: decimal or 0x */
    PROP_KIND_INT,         /* int32_t or int64_t */
    PROP_KIND_SIZE,        /* uint16_t to uint64_t: bytes, with k, M, G, T, P or E */
    PROP_KIND_STRING,      /* char *, owned; NULL until set */
    PROP_KIND_ENUM,        /* an enum: the index into .choices */
    PROP_KIND_ON_OFF_AUTO, /* OnOffAuto */
    PROP_KIND_FIXED,       /* no field: only .def (if any) is accepted, and .help says why */
    PROP_KIND_NUMBER,      /* no field: a fraction, in replies only */
    PROP_KIND_NIL,         /* bool: set by JSON's null, as a branch of an alternate */
    PROP_KIND_STRUCT,      /* a struct: an object with the members of .type */
    /*
     * A struct: the properties of .type are branches, and the JSON type of the value picks one.
     * Their names serve only the reference.
     */
    PROP_KIND_ALTERNATE,
    /*
     * An enum: the index into .variants. This is the tag of a union, and the members of the
     * variant that it names join the table. Their fields are in the same struct as the tag's.
     */
    PROP_KIND_UNION,
    /* PropChoice: the same, but the variants are in .registry, and each has a struct of its own. */
    PROP_KIND_REGISTRY,
    PROP_KIND_INCLUDE, /* see PROP_INCLUDE() */
    /*
     * json_t *, owned: any value. With .type, it is an object that its user hands to a parser
     * which works from the same tables, as block_node_parse() does.
     */
    PROP_KIND_ANY,
} PropKind;

typedef enum OnOffAuto {
    ON_OFF_AUTO_AUTO,
    ON_OFF_AUTO_ON,
    ON_OFF_AUTO_OFF,
} OnOffAuto;

typedef struct Prop Prop;

/* A struct or an alternate. Declare it before its table to let it contain itself. */
typedef struct PropType {
    const char *name; /* for the reference; unique, and QEMU's if it has the type */
    const Prop *props;
} PropType;

/* A table of them ends with an empty entry. */
typedef struct PropVariant {
    const char *name;
    const Prop *props;  /* NULL: it adds no member */
    size_t size;        /* in a registry: of the struct that .props fill */
    const void *opaque; /* in a registry: whatever was registered, such as a driver */
} PropVariant;

typedef struct PropRegistry {
    PropVariant *variants; /* sorted by name */
    size_t count;
} PropRegistry;

typedef struct PropChoice {
    const PropVariant *variant;
    void *data; /* owned */
} PropChoice;

/* A table ends with an empty entry. */
struct Prop {
    const char *name;
    PropKind kind;
    size_t offset, size; /* the size is that of one value, also of a list or a pointer */
    const char *def;     /* the default as text; NULL leaves the field alone */
    const char *help;
    uint64_t min, max;          /* of unsigned numbers; max 0 means what the field holds */
    const char *const *choices; /* NULL-terminated */
    const PropType *type;
    const PropVariant *variants;
    const PropRegistry *registry;
    const char *nested; /* of a tag: the variant's members are in an object of this name */
    size_t given;       /* see PROP_GIVEN() */
    bool list, pointer;
    bool required;
    bool tuning; /* see PROP_TUNING() */
};

#define PROP_AT(kind_, name_, type, field, value)                                                  \
    .name = (name_), .kind = PROP_KIND_##kind_, .offset = offsetof(type, field),                   \
    .size = sizeof(__typeof__(((type *)0)->value))

/*
 * PROP(UINT, "queue-size", Conf, queue_size, "256", "entries of each ring", .max = 1024)
 * PROP(STRUCT, "addr", Conf, addr, NULL, "where to listen", .type = &address_type)
 * PROP(UNION, "type", Address, type, NULL, "the family", .variants = families, .required = true)
 */
#define PROP(kind_, name_, type, field, def_, ...)                                                 \
    {                                                                                              \
        PROP_AT(kind_, name_, type, field, field), .def = (def_), .help = __VA_ARGS__              \
    }

/* Among a property's attributes: the bool @field is set if the user gave the property. */
#define PROP_GIVEN(type, field) .given = (offsetof(type, field) + 1)

/* The field of a PROP_LIST(). The items are owned; they are NULL only if no list was given. */
#define PROP_LIST_OF(item_type)                                                                    \
    struct {                                                                                       \
        item_type *items;                                                                          \
        size_t count;                                                                              \
    }

/* A list of values of any kind but a tag. The attributes, but for .required, are each item's. */
#define PROP_LIST(kind_, name_, type, field, ...)                                                  \
    {                                                                                              \
        PROP_AT(kind_, name_, type, field, field.items[0]), .list = true, .help = __VA_ARGS__      \
    }

/* The field points to the value, which it owns, or is NULL if none was given. */
#define PROP_POINTER(kind_, name_, type, field, ...)                                               \
    {                                                                                              \
        PROP_AT(kind_, name_, type, field, field[0]), .pointer = true, .help = __VA_ARGS__         \
    }

/* The members of @table are members of this table too. They fill the struct @field. */
#define PROP_INCLUDE(table, type_, field) PROP_INCLUDE_AT(table, offsetof(type_, field))
/* The same for a @table that fills the same struct as this one, or none. */
#define PROP_BASE(table) PROP_INCLUDE_AT(table, 0)
#define PROP_INCLUDE_AT(table, offset_)                                                            \
    {                                                                                              \
        .name = "", .kind = PROP_KIND_INCLUDE, .offset = (offset_), .type = &(const PropType)      \
        {                                                                                          \
            .props = (table)                                                                       \
        }                                                                                          \
    }

/*
 * The members of a reply or an event, which is built as JSON and so has no fields. The tests check
 * every reply and event against its declaration.
 *
 * MEMBER(STRING, "id", "the job")
 * MEMBER_OPT(STRUCT, "bitmaps", "if it has any", .type = &bitmap_info_type, .list = true)
 */
#define MEMBER(kind_, name_, ...) MEMBER_OPT(kind_, name_, __VA_ARGS__, .required = true)
#define MEMBER_OPT(kind_, name_, ...)                                                              \
    {                                                                                              \
        .name = (name_), .kind = PROP_KIND_##kind_, .size = sizeof(uint64_t), .help = __VA_ARGS__  \
    }

/* static const PropType info_type = PROP_TYPE("Info", MEMBER(...), MEMBER(...)); */
#define PROP_TYPE(name_, ...)                                                                      \
    {                                                                                              \
        (name_), PROP_TABLE(__VA_ARGS__)                                                           \
    }
/* A table without a name. Only outside functions. */
#define PROP_TABLE(...) ((const Prop[]){ __VA_ARGS__, {} })

/* A setting that users write and virtlane cannot vary. With @only NULL it is always refused. */
#define PROP_FIXED(name_, only, why)                                                               \
    {                                                                                              \
        .name = (name_), .kind = PROP_KIND_FIXED, .def = (only), .help = (why)                     \
    }

/* One that only tunes QEMU. Any other value than @usual, which may be NULL, gets a note. */
#define PROP_TUNING(name_, usual, why)                                                             \
    {                                                                                              \
        .name = (name_), .kind = PROP_KIND_FIXED, .def = (usual), .help = "no effect: " why,       \
        .tuning = true                                                                             \
    }

/* Copies @variant. Context: start-up. */
void prop_registry_add(PropRegistry *registry, const PropVariant *variant);
/* The variants of a tag of either kind, or NULL if @prop is none. */
const PropVariant *prop_variants(const Prop *prop);

/* False for a fixed property that has no value to show, such as one that is always refused. */
static inline bool prop_has_value(const Prop *prop)
{
    return prop->kind != PROP_KIND_FIXED || prop->def;
}

/* Looks neither into included tables nor into variants. */
const Prop *props_find(const Prop *props, const char *name);
void props_set_defaults(const Prop *props, void *obj);
/* Errors name the property. */
bool prop_set(const Prop *prop, void *obj, json_t *value, Error **errp);
/* The field's value, typed. A new reference. */
json_t *prop_get(const Prop *prop, const void *obj);
/* An object that props_parse() would turn into @obj. It leaves out what is known to be unset. */
json_t *props_get(const Prop *props, const void *obj);
/* "bool", "uint32", "size", "str" and so on. */
const char *prop_type_name(const Prop *prop);
/* One line for each property, as "-device X,help" shows them. */
void props_print_help(const Prop *props, FILE *out);
/* Free what the fields own. */
void props_free(const Prop *props, void *obj);

/*
 * Set the defaults in the zeroed @obj, then every member of the object @opts (NULL: none). An
 * unknown member is an error with a suggestion. Call props_free() after a failure too.
 */
bool props_parse(const Prop *props, void *obj, json_t *opts, Error **errp);

/* The same, but removes the members that it knows from @opts and leaves the others there. */
bool props_take(const Prop *props, void *obj, json_t *opts, Error **errp);

/* The two halves of props_parse(), for options that several @tables (NULL-terminated) share. */
bool props_check_known(const Prop *const *tables, json_t *opts, Error **errp);
bool props_apply(const Prop *props, void *obj, json_t *opts, Error **errp);

/* The scalar parsers, for text outside a table. @unit multiplies a size that has no suffix. */
bool parse_bool(const char *text, bool *value);
bool parse_uint(const char *text, uint64_t *value);
bool parse_size(const char *text, uint64_t unit, uint64_t *value);

/* The member @key of @opts if it is a string, else NULL. */
static inline const char *opts_text(json_t *opts, const char *key)
{
    return json_string_value(json_object_get(opts, key));
}
