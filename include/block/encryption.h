/*
 * The secrets of encrypted images, in the options of their nodes. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

/* The id of the secret that the node of @opts is opened with, or NULL. */
const char *block_opts_secret(json_t *opts);
/* Set it, unless @id is NULL. False if their driver knows no encryption. */
bool block_opts_set_secret(json_t *opts, const char *id);
/* Let the empty qcow2 image of @opts encrypt with a random key, which ends with the node. */
void block_opts_set_ephemeral(json_t *opts);
