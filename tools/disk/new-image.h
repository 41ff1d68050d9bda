/*
 * Empty images in a tool's new files. Only the server has a passphrase, so it makes those that are
 * encrypted.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/new-file.h"
#include "tools/disk/session.h"

typedef struct NewImage {
    const char *format; /* "raw", "luks" or "qcow2" */
    uint64_t size;
    const char *backing, *backing_format; /* the first may be NULL */
    json_t *encryption;                   /* a disk's, or NULL */
} NewImage;

/* The session has no job or node of its own yet. */
bool new_image_make(Session *s, NewFile *file, const NewImage *image, Error **errp);
