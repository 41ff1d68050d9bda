/*
 * The parts of the NBD client.
 *
 * A node has one thread, which owns its connections; requests reach it through a queue. A server
 * that goes away may lose the writes that it has not flushed, so the thread keeps those in a
 * journal, and writes them again when it has reconnected, or when a flush has failed.
 *
 * While that thread has nothing to do, an iothread may stand in for it, which saves a request two
 * changes of thread. "The thread" then means the stand-in.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/remote.h"
#include "block/workers.h"
#include "util/library.h"
#include "util/range-lock.h"
#include "util/socket-address.h"
#include "util/tls.h"

#include <libnbd.h>

#define NBD_MAX_CONNECTIONS 16
#define NBD_SAMPLES 16

/* clang-format off */
#define LIBNBD_FUNCTIONS(X) \
    X(nbd_create) X(nbd_close) X(nbd_get_error) X(nbd_get_errno) X(nbd_set_export_name) \
    X(nbd_add_meta_context) X(nbd_can_meta_context) X(nbd_get_size) X(nbd_get_block_size) \
    X(nbd_is_read_only) X(nbd_can_flush) X(nbd_can_fua) X(nbd_can_trim) X(nbd_can_zero) \
    X(nbd_can_multi_conn) X(nbd_poll) X(nbd_aio_connect_socket) X(nbd_aio_disconnect) \
    X(nbd_aio_is_connecting) X(nbd_aio_is_ready) X(nbd_aio_is_dead) X(nbd_aio_is_closed) \
    X(nbd_aio_get_fd) X(nbd_aio_get_direction) X(nbd_aio_notify_read) X(nbd_aio_notify_write) \
    X(nbd_aio_pread) X(nbd_aio_pwrite) X(nbd_aio_flush) X(nbd_aio_trim) X(nbd_aio_zero) \
    X(nbd_aio_block_status)
/* clang-format on */

extern struct LibNbd {
    LIBNBD_FUNCTIONS(LIBRARY_MEMBER)
} libnbd;

/* What a server says of its export. */
typedef struct NbdFacts {
    uint64_t size;             /* a multiple of .align */
    uint64_t end;              /* the server's own size, which may lie inside the last sector */
    uint32_t align, max_bytes; /* multiples of 512 */
    bool read_only, flush, fua, trim, zero, status;
} NbdFacts;

/* One request to the server, within its limits. */
typedef struct NbdCommand {
    BlockRequest *req; /* NULL for the journal's own, and once it is answered */
    BlockOp op;
    unsigned flags;
    uint64_t offset, bytes; /* up to the export's end */
    void *data;
    bool owns_data;
    bool answered;
    int error;
    uint64_t run;        /* of a status: the length of the first extent */
    uint64_t serial;     /* in the journal; of a flush, the last one that it covers */
    uint64_t sent_ns;    /* kept only under request-timeout */
    uint64_t give_up_ns; /* 0 until it meets an outage */
    TAILQ_ENTRY(NbdCommand) link;
} NbdCommand;

typedef TAILQ_HEAD(NbdCommands, NbdCommand) NbdCommands;

/* Context: the node's thread. */
typedef struct NbdJournal {
    NbdCommands entries; /* in the order of their completion */
    NbdCommands spare;   /* flushed writes, whose buffers save the next ones their page faults */
    uint64_t bytes, serial;
    bool flushing;     /* a flush of its own is under way */
    bool flushed_once; /* until then, an earlier process may have left writes unflushed */
    int error;         /* of a flush that failed: none can be trusted until a replay */
    uint64_t flush_ns; /* when it flushes by itself, if it has entries */
} NbdJournal;

/* A sector whose content we know. */
typedef struct NbdSample {
    uint64_t offset;
    const NbdCommand *cmd; /* that is under way to read or write it, or NULL */
    bool known;
    uint64_t serial; /* it is stable once the journal is flushed up to here */
    uint8_t data[BLOCK_SECTOR_SIZE];
} NbdSample;

/* Context: the node's thread. */
typedef struct NbdSamples {
    NbdSample all[NBD_SAMPLES];
    unsigned commands, next;
    unsigned epoch; /* in which they were taken */
} NbdSamples;

typedef struct NbdTunnel NbdTunnel;

typedef struct NbdClient {
    SocketAddress server;
    char *export, *tls_creds, *tls_hostname;
    uint32_t reconnect_delay_s, open_timeout_s, request_timeout_s, multi_conn;

    /* Constant once the node is open. */
    BlockNode *node;
    TlsCreds *tls; /* NULL for plain text */
    char *uri;
    char *identity; /* the same, with the address that the first connection reached */
    NbdFacts facts;
    pthread_t thread;
    int wake_fd;
    int events_fd; /* an epoll set of .wake_fd and the connections, for a stand-in */

    unsigned epoch; /* counts up; odd while nobody else may write. For any thread. */

    /* For requests outside the server's limits. */
    BlockWorkers workers;
    RangeLock ranges;

    pthread_mutex_t lock; /* of these two; never held across a call that waits */
    STAILQ_HEAD(, BlockRequest) incoming;
    bool stopping;

    /* Of the rest. The node's thread has it unless it is idle; iothreads only try it. */
    pthread_mutex_t duty;
    struct nbd_handle *handles[NBD_MAX_CONNECTIONS];
    NbdTunnel *tunnels[NBD_MAX_CONNECTIONS]; /* theirs under TLS, and of those that have ended */
    unsigned connections, turn;
    NbdCommands waiting, sent;
    uint64_t sent_bytes;
    NbdJournal journal;
    NbdSamples samples;
    uint64_t outage_ends_ns, retry_ns;
    unsigned logged_hash; /* of why the last reconnect failed */
    RateLimit log;
} NbdClient;

typedef struct NbdChannel {
    NodeChannel base;
    bool stands_in;
    IOWatch watch;
    IOTimer handback;
} NbdChannel;

/* ---- driver.c ---- */

char *nbd_server_uri(const char *scheme, const SocketAddress *server, const char *export);

static inline const char *nbd_client_tls_hostname(const NbdClient *s)
{
    return s->tls_hostname && *s->tls_hostname ? s->tls_hostname : s->server.host;
}

/* ---- connect.c. Context: the driver's open() and close(), or the thread. ---- */

/* The first connection sets .facts, and later ones have to match them. */
bool nbd_client_connect(NbdClient *s, Error **errp);
/* It never waits, and so leaves the tunnels. */
void nbd_client_disconnect(NbdClient *s);
/* After that, and before the next connect. Context: no iothread. */
void nbd_client_close_tunnels(NbdClient *s);
void nbd_widen_unix_socket(int sock);

/* ---- tunnel.c. Context: no iothread. ---- */

/* Takes *@sock, which is newly connected, and puts a socket for libnbd in its place. */
NbdTunnel *nbd_tunnel_open(const NbdClient *s, int *sock, SocketWaiter *waiter, Error **errp);
/* It does not wait for the server. Sets an error if TLS was why the connection ended. */
void nbd_tunnel_close(NbdTunnel *tunnel, Error **errp);

/* ---- command.c. Context: the thread. ---- */

/* Sets .error if the export has no room for it. */
NbdCommand *nbd_command_new(BlockRequest *req, uint64_t end);
void nbd_command_free(NbdCommand *cmd);
/* Copy a write's data into @data, which it then owns. */
void nbd_command_fill(NbdCommand *cmd, void *data);
/* Sets .answered and .error, at once or when libnbd has the reply. */
void nbd_command_send(NbdCommand *cmd, struct nbd_handle *handle, bool fua);
/* Copy the answer into the request. */
void nbd_command_deliver(const NbdCommand *cmd);
/* Send it and wait for the answer, with nothing else under way. @what is for the error. */
bool nbd_command_run_alone(NbdCommand *cmd, struct nbd_handle *handle, const char *what,
                           Error **errp);

static inline bool nbd_command_changes(const NbdCommand *cmd)
{
    return block_op_changes(cmd->op);
}

static inline uint64_t nbd_command_cost(const NbdCommand *cmd)
{
    return sizeof(*cmd) + (cmd->op == BLOCK_OP_READ || cmd->op == BLOCK_OP_WRITE ? cmd->bytes : 0);
}

/* ---- journal.c. Context: the thread. ---- */

/* Takes @cmd, a change that the server has acknowledged. */
void nbd_journal_add(NbdJournal *journal, NbdCommand *cmd);
/* A flush has failed, so the server may have lost any of the entries. */
void nbd_journal_doubt(NbdJournal *journal, int error);
/* Forget the entries up to @serial. */
void nbd_journal_drop(NbdJournal *journal, uint64_t serial);
/* Give @cmd a buffer, if it is a write and there is one. */
void nbd_journal_lend(NbdJournal *journal, NbdCommand *cmd);
void nbd_journal_free_spare(NbdJournal *journal);
bool nbd_journal_wants_flush(const NbdJournal *journal);
bool nbd_journal_is_full(const NbdJournal *journal);
bool nbd_journal_overlaps(const NbdJournal *journal, const NbdCommand *cmd);
bool nbd_journal_replay(NbdJournal *journal, struct nbd_handle *handle, Error **errp);

/* ---- samples.c. Context: the thread. ---- */

/* @cmd is about to be sent for the first time, or again. */
void nbd_samples_sending(NbdClient *s, NbdCommand *cmd);
/* It has ended, and the journal has it if it needs to. */
void nbd_samples_ended(NbdClient *s, const NbdCommand *cmd, bool ok);
/* Whether the export that we have connected to again has what the last one had. */
bool nbd_samples_check(NbdClient *s, Error **errp);

/* ---- thread.c ---- */

/* Context: control. */
bool nbd_client_start(NbdClient *s, Error **errp);
void nbd_client_stop(NbdClient *s);
/* Queue @req, which is within the server's limits. Context: any thread. */
void nbd_client_enqueue(NbdClient *s, BlockRequest *req);
/* The same, but waits, and uses all of @req. Context: no iothread. */
int nbd_client_execute(NbdClient *s, BlockRequest *req);

/* Context: a stand-in. These never wait, and say whether it can go on as one. */
bool nbd_client_send(NbdClient *s, BlockRequest *req);
bool nbd_client_receive(NbdClient *s);

/* ---- stand-in.c ---- */

/* @req is within the server's limits. Context: @base's iothread. */
void nbd_channel_submit(NodeChannel *base, BlockRequest *req);
/* Context: that, or control. */
void nbd_channel_close(NodeChannel *base);

/* ---- limits.c ---- */

/* Whether @req can go to the server as it is. Context: any thread. */
bool nbd_request_fits(const NbdClient *s, const BlockRequest *req);
/* Carry out any request. Context: no iothread. */
int nbd_request_execute(BlockNode *node, BlockRequest *req);
