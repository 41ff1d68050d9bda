/*
 * systemd's store of descriptors, which keeps them for the service's next process.
 *
 * Context: any thread but an iothread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Starts the name of each stored descriptor. */
#define FD_STORE_PREFIX "virtlane-kept-"

/* Context: start-up, before the sandbox. */
void fd_store_init(void);
bool fd_store_exists(void);

/* A @name has letters, digits and '-'. Several descriptors may have the same. */
bool fd_store_add(const char *name, int fd);
void fd_store_remove(const char *name);

/* One that the last process has left under @name, or -1. It stays in the store. */
int fd_store_take(const char *name);
/* Close and remove those that nobody has taken. */
void fd_store_drop_rest(void);

/* The name for something of the @kind that belongs to the file @fd. */
char *fd_store_name(const char *kind, int fd);
