/*
 * The state of the block layer, in the shapes of QEMU's QMP. Each is a new reference.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

/* One entry for each drive, and for each other user of a node. */
json_t *block_query(void);
/* The same entries, or one for each node. */
json_t *block_query_stats(bool nodes);
/* @flat leaves out the descriptions of backing images. */
json_t *block_query_nodes(bool flat);

/* The entries of those three lists. */
extern const PropType block_info_type, block_stats_type, block_device_info_type;
