/*
 * Descriptors that another process has passed: by name, or in the sets that /dev/fdset/N opens.
 *
 * Each monitor has a thread, so the calling thread stands for the client that passed a descriptor.
 * Closing one may wait for storage. Context: any thread but an iothread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define FDSET_PREFIX "/dev/fdset/"
#define FDSET_ANY (-1)
/* Named ones and those in sets, of all clients together. */
#define PASSED_FDS_MAX 1024

/* Whether one more may be kept. Context: control. */
bool passed_fd_check_room(Error **errp);
/* The thread's client has left. Its descriptors go, but those in a set only once that is unused. */
void passed_fds_abandon(void);

/* Takes @fd, in place of any that has this name. Only the calling thread knows the name. */
void named_fd_add(const char *name, int fd);
/* Forget the name, and return its descriptor or -1. */
int named_fd_take(const char *name);

/* Takes @fd, and returns the id of its set. One that is @permanent belongs to no client. */
int64_t fdset_add(int64_t id, int fd, const char *opaque, bool permanent);
/* Close @fd, or with FDSET_ANY all of the set. False if there is no such thing. */
bool fdset_remove(int64_t id, int64_t fd);
/* As query-fdsets returns them. */
json_t *fdset_query(void);

/*
 * Duplicates of the set's descriptors that allow the access @mode, the closest first. The array
 * closes them. The set keeps its id until fdset_release().
 */
GArray *fdset_acquire(int64_t id, int mode, Error **errp);
void fdset_release(int64_t id);
