/*
 * Running as a service of systemd: its sockets, what it is told, and its store of descriptors.
 *
 * Context: any thread but an iothread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Where systemd puts the sockets that it passes. */
#define LISTEN_FDS_START 3

/* How many sockets it has passed to this very process. */
unsigned service_socket_count(void);
/* The one with that FileDescriptorName= or that absolute path, or -1. */
int service_find_fd(const char *name);
bool service_passed(int fd);

/* Whether systemd listens to this process. */
bool service_is_managed(void);
/* Such as "READY=1". */
void service_notify(const char *state);

/* ---- The store, which keeps descriptors for the service's next process ---- */

/* A @name has letters, digits and '-'. Several descriptors may have the same. */
bool fd_store_add(const char *name, int fd);
void fd_store_remove(const char *name);

/* One that the last process has left under @name, or -1. It stays in the store. */
int fd_store_take(const char *name);
/* Close and remove those that nobody has taken. */
void fd_store_drop_rest(void);

/* The name for something of the @kind that belongs to the file @fd. */
char *fd_store_name(const char *kind, int fd);
