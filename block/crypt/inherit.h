/*
 * The key of an image that no options name: a backing file, or the successor of a disk's image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/driver.h"

/* Let @opts open their image as @crypt, which may be NULL, has. Fails if that is plain text. */
bool block_inherit_key(json_t *opts, const Crypt *crypt, Error **errp);
/* The same, with the key of the highest encrypted image in the options @from. */
bool block_inherit_key_options(json_t *opts, json_t *from, Error **errp);
/* Whether @successor, which is open already, may take the writes of @node unasked. */
bool block_check_still_encrypted(const BlockNode *node, const BlockNode *successor, Error **errp);
