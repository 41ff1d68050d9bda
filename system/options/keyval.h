/*
 * The two syntaxes of an option's argument: key=value lists and JSON.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/*
 * "a,b=1,c.d=2,flag" gives {@implied: "a", "b": "1", "c.d": "2", "flag": "on"}. @implied may be
 * NULL. ",," is a comma inside a value, and "help" or "?" gives {"help": "on"}.
 */
json_t *keyval_parse_flat(const char *text, const char *implied, Error **errp);

/* Set the dotted @key in @object, making the objects on the way. Fails if it is set already. */
bool keyval_insert(json_t *object, const char *key, json_t *value, Error **errp);

/* Turn objects with the keys 0, 1, ... into lists. No member of @object is an empty object. */
bool keyval_make_lists(json_t *object, Error **errp);

/* Both steps, or JSON if @text starts with a brace. */
json_t *keyval_parse(const char *text, const char *implied, Error **errp);
/* The same, but the keys in @lists may repeat: "a=1,a=2" is {"a": [{"str": "1"}, {"str": "2"}]}. */
json_t *keyval_parse_lists(const char *text, const char *implied, const char *const *lists,
                           Error **errp);
