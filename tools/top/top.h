/*
 * "virtlane top": from two samples of "query-queues" to rates, and ways to show them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* The integer @key of @object; 0 if the server sent none. */
static inline json_int_t top_number(json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline const char *top_text(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

/*
 * What happened between two replies, as --json prints it. NULL if they are not from one run of a
 * server.
 */
json_t *top_rates(json_t *before, json_t *after);

/* The replies to query-queues and query-blockstats as Prometheus's text. @guest_name may be empty.
 */
void top_print_prometheus(json_t *sample, json_t *blockstats, const char *guest_name);

typedef struct TopView {
    unsigned columns;
    unsigned rows;  /* 0: as many as it takes, with the queues of every disk */
    char *selected; /* the disk whose queues are shown; NULL: the busiest */
    int move;       /* rows by which to move the selection at the next drawing */
} TopView;

/* The lines of text for @rates. */
GPtrArray *top_draw(TopView *view, json_t *rates);
