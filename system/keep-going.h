/*
 * --keep-going. Context: the main thread, at start-up.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

/* Fails only if the options are wrong. */
bool keep_going_add_node(json_t *opts, Error **errp);
void keep_going_add_export(json_t *opts);
/* Once the sandbox has closed. */
bool keep_going_retry(Error **errp);
