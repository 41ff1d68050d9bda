/*
 * What the list of exports and the deferred ones know of each other. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

bool export_exists(const char *id);

/* False if @id is none of them. These two may release the BQL while they wait. */
bool deferred_del(const char *id);
void deferred_del_all(void);
/* Append their entries of query-block-exports. */
void deferred_query(json_t *list);
