/*
 * Encrypted images, for those who write a node's options. Context: any thread.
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

/* False if @fd has a header of LUKS1, as QEMU reads it, at @offset, and we lack its cipher. */
bool block_check_luks_cipher(int fd, uint64_t offset, Error **errp);
