/*
 * The NBD server: one listening socket, and the exports that clients choose from by name.
 *
 * A connection negotiates on a thread of its own, and then moves to an iothread. Context: control,
 * unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/bitmap.h"
#include "block/nbd-protocol.h"
#include "export/export-type.h"
#include "util/range-lock.h"
#include "util/tls.h"

#include <semaphore.h>

/* One bit of a uint64_t for each. */
#define NBD_MAX_CONTEXTS 64

typedef enum NbdContextKind {
    NBD_CONTEXT_KIND_ALLOCATION,
    NBD_CONTEXT_KIND_DEPTH,
    NBD_CONTEXT_KIND_BITMAP,
} NbdContextKind;

/* Something that a client can ask the status of blocks about. */
typedef struct NbdContext {
    NbdContextKind kind;
    char *name;
    BlockBitmap *bitmap;
} NbdContext;

typedef struct NbdExport {
    Export export;
    char *name, *description;
    BlockBackend *blk;
    bool allocation_depth;
    PROP_LIST_OF(BlockBitmapRef) bitmap_names;
    GArray *contexts; /* NbdContext; its index is one less than its id */
    unsigned turn;
    GList *clients;
    RangeLock writes;
} NbdExport;

/* Nothing could keep another server's write away from a sector that is changed in part. */
static inline uint32_t nbd_export_alignment(const NbdExport *nbd)
{
    return nbd->export.conf.share_rw && nbd->export.conf.writable ? BLOCK_SECTOR_SIZE : 1;
}

/* What a client and the server have agreed on. */
typedef struct NbdTerms {
    NbdExport *export;
    bool encrypted, structured;
    uint64_t contexts; /* a bit for each of the export's that the client has selected */
} NbdTerms;

/* ---- export.c ---- */

/* Every NbdExport that takes clients. */
const GList *nbd_exports(void);
NbdExport *nbd_export_find(const char *name, size_t length);

/* ---- server.c ---- */

bool nbd_server_is_running(void);
/* A connection has ended, so there is room for another. */
void nbd_server_connection_ended(void);

/* ---- handshake.c ---- */

/*
 * Negotiate, with the BQL released while the socket blocks. False without an error if the client
 * left, as one does after it has listed the exports. With @tls, the client learns nothing until it
 * has started that. Context: the connection's own thread.
 */
bool nbd_handshake(SocketStream *stream, TlsCreds *tls, NbdTerms *terms, Error **errp);

/* ---- client.c, buffers.c and command.c ---- */

typedef struct NbdClient NbdClient;
typedef struct NbdRequest NbdRequest;

struct NbdRequest {
    NbdClient *client;
    NbdRequestHeader header; /* in the host's byte order, but for the cookie */
    BlockRequest block;
    struct iovec data; /* in .buffer */
    uint8_t *buffer;
    size_t size, capacity;

    struct NbdStatus *status; /* while a block status command is under way */
    /* Of a write or of zeroes. */
    LockedRange range;
    uint64_t written; /* up to here */
    IOTimer retry;

    union {
        NbdSimpleReply simple;
        NbdChunk chunk;
    } reply;
    struct iovec unsent[2];
    STAILQ_ENTRY(NbdRequest) link;
};

/* Context: its iothread, once it is added. */
struct NbdClient {
    NbdTerms terms;
    SocketStream stream;
    IOThread *thread;
    BlockChannel *channel;
    IOWatch watch;
    Work run_work, reap_work;
    sem_t gone;
    bool removing; /* control */

    bool readable, writable; /* as far as we know, since the watch is edge-triggered */
    bool leaving;            /* read no more, and end when all is answered */
    bool dropped;            /* answer no more */
    bool ended;
    const char *fault;

    uint8_t *input;
    size_t input_start, input_end;
    NbdRequest *receiving; /* a write whose data is still coming */
    size_t received;

    unsigned requests; /* that are not spare */
    size_t buffered;   /* their data */
    STAILQ_HEAD(, NbdRequest) spare, replies;

    uint64_t held; /* all its buffers */
    bool starved;  /* its next request waits for one */
    bool progressed, timer_runs;
    uint64_t progress_ns;
    IOTimer timer;
};

/* Takes @stream if it succeeds. */
bool nbd_client_add(const NbdTerms *terms, SocketStream *stream, Error **errp);
/* End the connection now, wait for its requests, and free it. */
void nbd_client_remove(NbdClient *client);

/* Context: iothread, as for all that follow. */

/* Look at the socket again, or end the connection because of @fault. */
void nbd_client_wake(NbdClient *client, const char *fault);
void nbd_client_reply(NbdRequest *req);

/* A request with a buffer of @size bytes. NULL: wait until .starved is false again. */
NbdRequest *nbd_request_new(NbdClient *client, size_t size);
void nbd_request_free(NbdRequest *req);
void nbd_requests_free_all(NbdClient *client);

/* The size that its buffer needs. The data of a read or a write lie there as in their sectors. */
size_t nbd_command_buffer_size(const NbdRequestHeader *header);
/* Carry out @req, fill in its .unsent, and hand it to nbd_client_reply(). */
void nbd_command_run(NbdRequest *req);
/* Send the error, or else what the command has read. */
void nbd_command_answer(NbdRequest *req, int ret);
bool nbd_command_wants_stable(const NbdRequest *req);

static inline uint8_t *nbd_request_payload(const NbdRequest *req)
{
    return req->buffer + req->header.offset % BLOCK_SECTOR_SIZE;
}

/* ---- status.c and write.c: for valid commands ---- */

/* The longest reply. */
#define NBD_STATUS_BYTES (68 * KiB)

void nbd_status_run(NbdRequest *req);
void nbd_write_run(NbdRequest *req);
