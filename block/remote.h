/*
 * What the drivers for network storage share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"

/* Follow auto-read-only, or else fail because @what cannot be written. Context: open(). */
bool block_node_make_read_only(BlockNode *node, const char *what, Error **errp);

/*
 * A copy of @req whose .bytes end at @size at the latest; its vector is not cut. As with a file,
 * what a read asks for beyond that is filled with zeroes. Context: any thread.
 */
BlockRequest block_request_within(const BlockRequest *req, uint64_t size);

/* For execute(): prepare, hand @req to another thread, and wait until that wakes the caller. */
void block_wait_prepare(BlockRequest *req);
int block_wait(BlockRequest *req);
void block_wake(BlockRequest *req, int ret);
