/*
 * Where an export listens, and who may connect. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/socket-address.h"

typedef struct ListenerMode {
    char *text;
    uint64_t bits;
} ListenerMode;

typedef struct Listener {
    /* The options. */
    SocketAddress addr;
    ListenerMode mode;
    bool has_mode;
    char *owner, *group;

    bool allow_tcp;
    bool open;
    int fd;
    char *path; /* absolute; NULL for an inherited socket, which is not ours to remove */
} Listener;

/* The second has all but "addr". */
extern const Prop listener_props[], listener_access_props[];

/* The descriptor does not block. */
bool listener_open(Listener *listener, Error **errp);
/* The open, Unix @listener is for the next that is opened with its address to take. */
void listener_park(Listener *listener);
/* The absolute path of an open Unix socket, or its abstract name after an "@". */
char *listener_name(const Listener *listener);
/* Also if it is not open. */
void listener_close(Listener *listener);
