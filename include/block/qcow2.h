/*
 * New qcow2 images. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct Qcow2Layout {
    uint64_t size;
    char *backing, *backing_format; /* may be NULL */
    uint32_t cluster_size;          /* 0 for 64 KiB */
    bool version_2, extended_l2, zstd;
    bool encrypted; /* the caller puts a new LUKS header into the file's last bytes */
} Qcow2Layout;

/* The start of an empty image. The rest of its *@file_size bytes are zeroes. */
GBytes *qcow2_new_image(const Qcow2Layout *layout, uint64_t *file_size, Error **errp);
/* Write one with the usual layout to the empty file @fd. @backing and its @format may be NULL. */
bool qcow2_create(int fd, uint64_t size, const char *backing, const char *format, Error **errp);
/* The same, with a @luks header unless that is NULL. */
bool qcow2_create_encrypted(int fd, uint64_t size, const char *backing, const char *format,
                            GBytes *luks, Error **errp);

/*
 * The real paths of the backing files that the headers name, from the image @path down and as far
 * as they can be read, with NULL at the end. No rule is applied.
 */
char **qcow2_read_chain(const char *path);
/*
 * Fails if the header of the image @fd is bad, or asks for what virtlane lacks. *@backing_format is
 * the caller's, and NULL unless the header names one.
 */
bool qcow2_check_header(int fd, char **backing_format, Error **errp);
