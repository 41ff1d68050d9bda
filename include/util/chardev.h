/*
 * Character devices: the named ends that monitors, serial ports and vhost-user frontends use.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef struct ChardevBackend ChardevBackend;

/* The kinds whose peers come and go, which their users have to know. */
extern const ChardevBackend chardev_socket, chardev_pty;
#define CHARDEV_SOCKET (&chardev_socket)
#define CHARDEV_PTY (&chardev_pty)

typedef struct Chardev {
    char *id;
    const ChardevBackend *backend;
    char *path;         /* may be NULL */
    char *user;         /* who claimed it; NULL while free */
    bool frontend_open; /* it has a user, and not one whose guest has closed its end */
    bool hotplugged;

    char *logfile; /* gets a copy of the output; may be NULL */
    bool logappend;
    int log_fd;

    /* Of a socket. Other kinds leave them off. */
    bool server, wait;
    uint32_t reconnect_ms; /* 0: do not reconnect */
    int listen_fd;
} Chardev;

/* Check the options of -chardev, "backend" and "id" among them. Opens nothing. */
Chardev *chardev_new(json_t *opts, Error **errp);
/* The options for a short form such as "stdio", "file:PATH" or "unix:PATH,server=on,wait=off". */
json_t *chardev_expand(const char *id, const char *text, json_t *opts, Error **errp);
/* One that has not been opened. */
void chardev_free(Chardev *chr);

/* Make @chr known by its id, and listen if it is a server. Takes @chr, also when it fails. */
bool chardev_open(Chardev *chr, Error **errp);
/* Close and free one that has no user. */
bool chardev_close(const char *id, Error **errp);
/* Close and free them all, and remove their sockets. */
void chardev_close_all(void);

/* Every open Chardev, the oldest first. */
const GSList *chardev_list(void);
/* Where it leads, as query-chardev says it. */
char *chardev_filename(const Chardev *chr);

/* Each chardev has one user at a time; @user names it in errors. */
Chardev *chardev_claim(const char *id, const char *user, Error **errp);
/* The same for a serial port, the one kind of user that can keep a log and serve a pty. */
Chardev *chardev_claim_serial(const char *id, const char *user, Error **errp);
void chardev_release(Chardev *chr);

/*
 * The descriptors to read and to write, both the caller's; *@in is -1 where there is no input. A
 * server blocks until a client comes. Context: any thread but an iothread.
 */
bool chardev_connect(Chardev *chr, int *in, int *out, Error **errp);
/* The same for a socket, as one descriptor; -1 on failure. */
int chardev_connect_socket(Chardev *chr, Error **errp);
/* As chardev_connect(), but it fails where that would wait. */
bool chardev_connect_now(Chardev *chr, int *in, int *out, Error **errp);
/* A close-on-exec copy of @fd. Context: any thread. */
bool chardev_duplicate(int fd, int *copy, Error **errp);

/* Drop the output that the last peer of a pty has not read. */
void chardev_pty_flush(Chardev *chr);
