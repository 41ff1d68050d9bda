/*
 * The socket or file that a migration goes through.
 *
 * Every wait ends when the channel is cancelled. Context: the migration's thread, without the BQL,
 * unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/socket-address.h"
#include "util/tls.h"

#define CHANNEL_NO_TIMEOUT (-1)

typedef enum ChannelKind {
    CHANNEL_SOCKET,
    CHANNEL_FD,
    CHANNEL_FILE,
} ChannelKind;

typedef struct Channel {
    ChannelKind kind;
    bool is_pipe;          /* of CHANNEL_FILE */
    SocketAddress address; /* after channel_listen(), with the port that it got */
    char *path;            /* of a file */
    char *temporary;       /* the file that is being written */
    bool nameless;         /* the file does not have that name yet */
    int fd;                /* of a file */
    SocketStream peer;     /* of the other kinds */
    TlsCreds *tls;         /* NULL for plain text */
    char *tls_hostname;
    int listen_fd, cancel_fd;
    int timeout_ms;       /* how long the peer may stall */
    uint64_t transferred; /* others read it with load_relaxed() */
} Channel;

/* Opens nothing. Context: control. */
Channel *channel_new(const char *uri, Error **errp);
/* Context: control. */
void channel_free(Channel *channel);
/* Context: any thread. */
void channel_cancel(Channel *channel);

/* Before it listens or connects. An empty @hostname is the address's. Context: control. */
bool channel_demand_tls(Channel *channel, const char *creds, const char *hostname,
                        TlsEndpoint endpoint, Error **errp);
/* A destination listens (in control context), and then accepts. */
bool channel_listen(Channel *channel, Error **errp);
bool channel_accept(Channel *channel, Error **errp);
bool channel_connect(Channel *channel, Error **errp);

bool channel_read(Channel *channel, void *buf, size_t size, Error **errp);
bool channel_write(Channel *channel, const void *buf, size_t size, Error **errp);
bool channel_sleep(const Channel *channel, int ms, Error **errp);
/* Sync a file, and only then give it its name, so that a failure spares an earlier one. */
bool channel_commit_file(Channel *channel, Error **errp);

/* ---- Between channel.c, channel-file.c and admission.c ---- */

bool channel_open_file(Channel *channel, bool writing, Error **errp);
/* Accept without waiting. *@sock is -1 if nobody was there. */
bool channel_take_call(const Channel *channel, int *sock, Error **errp);
/* Unless it has a .peer, wait for one whose handshake of TLS succeeds. */
bool channel_admit_source(Channel *channel, Error **errp);
