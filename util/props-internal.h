/*
 * What the files of the property tables share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef PROP_LIST_OF(char) PropList;

static inline void *field_of(const Prop *prop, const void *obj)
{
    return (char *)obj + prop->offset;
}

/* The host is little-endian, so the first bytes of a number are that number in a narrower type. */
static inline void store_number(const Prop *prop, void *obj, uint64_t value)
{
    memcpy(field_of(prop, obj), &value, prop->size);
}

static inline uint64_t load_number(const Prop *prop, const void *obj)
{
    uint64_t value = 0;

    memcpy(&value, field_of(prop, obj), prop->size);
    return value;
}

/* One value of a list or behind a pointer, as a property at offset 0. */
static inline Prop item_of(const Prop *prop)
{
    Prop item = *prop;

    item.offset = item.given = 0;
    item.list = item.pointer = false;
    return item;
}

bool prop_set_text(const Prop *prop, void *obj, const char *text, Error **errp);
bool prop_set_scalar(const Prop *prop, void *obj, json_t *value, Error **errp);
json_t *prop_get_scalar(const Prop *prop, const void *obj);
/* The index of @text in @choices, or -1. */
int prop_choose(const Prop *prop, const char *const *choices, const char *text, Error **errp);
/* Says that @value is not @expected, such as "a list". Returns false. */
bool prop_refuse(const Prop *prop, const char *expected, json_t *value, Error **errp);

/* The variant that the tag @prop has in @obj, if it adds members, and the struct that they fill. */
const PropVariant *prop_chosen(const Prop *prop, const void *obj, void **data);
void prop_free(const Prop *prop, void *obj);
