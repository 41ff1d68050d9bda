/*
 * A confined server's own files, which the keeper opens for it again by name.
 *
 * They are those that it was given during start-up. With a list, which the server cannot write,
 * they include the images that its disks went on in, and nothing that the server may have written
 * to a header or a marker leads to any other.
 *
 * Context: any thread but an iothread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* @list is a path, or NULL. Context: before keeper_start(). */
bool own_files_begin(const char *list, Error **errp);
/* Write the list. Context: before keeper_seal(). */
bool own_files_end(Error **errp);

/* A file that need not exist yet, or all below a directory. Does nothing after start-up. */
void own_files_add(const char *path, bool writable);
/* Whether what the image @from says may lead to @to. */
bool own_files_follow(const char *from, const char *to, bool writable, Error **errp);
/* The disk of the image @from goes on in the file of @fd, which is open for writing. */
bool own_files_succeed(const char *from, int fd, Error **errp);

/* As open(), for a regular file or a block device. */
int own_files_open(const char *path, int flags);
/* For a real @path. Context: a task of the keeper's. */
bool own_files_cover(const char *path, bool writable);
