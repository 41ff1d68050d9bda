/*
 * An NBD connection on its iothread: requests in and replies out, in batches, never blocking.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

#define INPUT_SIZE (128 * KiB)
/* Past either of these, the client's further requests stay in the socket. */
#define REQUESTS_MAX 128
#define BUFFERED_MAX (32 * MiB)
#define SEND_BATCH 128

static void schedule(NbdClient *client)
{
    iothread_defer(client->thread, &client->run_work);
}

void nbd_client_reply(NbdRequest *req)
{
    STAILQ_INSERT_TAIL(&req->client->replies, req, link);
    schedule(req->client);
}

static void drop(NbdClient *client, const char *fault)
{
    client->leaving = client->dropped = true;
    client->fault = client->fault ?: fault;
}

void nbd_client_wake(NbdClient *client, const char *fault)
{
    if (fault) {
        drop(client, fault);
    }
    schedule(client);
}

/* ---- Input ---- */

static bool has_room(const NbdClient *client)
{
    return client->requests < REQUESTS_MAX && client->buffered < BUFFERED_MAX && !client->starved;
}

static size_t input_left(const NbdClient *client)
{
    return client->input_end - client->input_start;
}

static size_t take_input(NbdClient *client, void *buf, size_t size)
{
    size = MIN(size, input_left(client));
    memcpy(buf, client->input + client->input_start, size);
    client->input_start += size;
    return size;
}

static size_t payload_left(const NbdClient *client)
{
    const NbdRequest *req = client->receiving;

    return req && req->header.type == NBD_CMD_WRITE ? req->header.length - client->received : 0;
}

static void begin_request(NbdClient *client)
{
    NbdRequestHeader header;

    memcpy(&header, client->input + client->input_start, sizeof(header));
    header.flags = be16toh(header.flags);
    header.type = be16toh(header.type);
    header.offset = be64toh(header.offset);
    header.length = be32toh(header.length);

    if (be32toh(header.magic) != NBD_REQUEST_MAGIC) {
        drop(client, "a request does not start with NBD's magic number");
    } else if (header.type == NBD_CMD_WRITE && header.length > NBD_MAX_PAYLOAD) {
        drop(client, "a write is larger than 32 MiB");
    } else if (header.type == NBD_CMD_DISC) {
        client->leaving = true;
    } else if ((client->receiving = nbd_request_new(client, nbd_command_buffer_size(&header)))) {
        client->input_start += sizeof(header);
        client->receiving->header = header;
        client->received = 0;
    }
}

/* False if it has stopped only to let others have the thread. */
static bool parse_input(NbdClient *client, uint64_t *turn_bytes)
{
    while (!client->leaving) {
        NbdRequest *req = client->receiving;

        if (!req && (!has_room(client) || input_left(client) < sizeof(NbdRequestHeader))) {
            break;
        }
        if (!req && *turn_bytes >= IOTHREAD_TURN_BYTES) {
            return false;
        }
        if (!req) {
            begin_request(client);
        } else if (!payload_left(client)) {
            client->receiving = NULL;
            *turn_bytes += req->size;
            nbd_command_run(req);
        } else if (input_left(client)) {
            client->received += take_input(client, nbd_request_payload(req) + client->received,
                                           payload_left(client));
        } else {
            break;
        }
    }
    return true;
}

static bool wants_input(const NbdClient *client)
{
    return client->readable && !client->leaving && (client->receiving || has_room(client));
}

/* All input has been parsed, but for the start of a header. A write's data skips the copy. */
static void receive(NbdClient *client)
{
    NbdRequest *req = client->receiving;
    size_t kept = input_left(client), direct = payload_left(client);
    struct iovec iov[] = {
        { direct ? nbd_request_payload(req) + client->received : NULL, direct },
        { client->input + kept, INPUT_SIZE - kept },
    };

    memmove(client->input, client->input + client->input_start, kept);
    client->input_start = 0;
    client->input_end = kept;

    ssize_t got = socket_stream_recv(&client->stream, iov, G_N_ELEMENTS(iov));

    if (got > 0) {
        client->received += MIN((size_t)got, direct);
        client->input_end += got - MIN((size_t)got, direct);
    } else if (got < 0 && errno == EAGAIN) {
        client->readable = false;
    } else if (got < 0 && errno == EPROTO) {
        drop(client, socket_stream_fault(&client->stream));
    } else if (!got || errno != EINTR) {
        client->leaving = true;
    }
}

/* ---- Output ---- */

/* Free the replies that @sent bytes have completed; SIZE_MAX frees them all. */
static void retire_replies(NbdClient *client, size_t sent)
{
    NbdRequest *req;

    while ((req = STAILQ_FIRST(&client->replies))) {
        for (size_t i = 0; i < G_N_ELEMENTS(req->unsent); i++) {
            struct iovec *iov = &req->unsent[i];

            if (sent < iov->iov_len) {
                *iov = (struct iovec){ (char *)iov->iov_base + sent, iov->iov_len - sent };
                return;
            }
            sent -= iov->iov_len;
            iov->iov_len = 0;
        }
        STAILQ_REMOVE_HEAD(&client->replies, link);
        nbd_request_free(req);
    }
}

static bool wants_output(const NbdClient *client)
{
    return client->writable && !client->dropped && !STAILQ_EMPTY(&client->replies);
}

static void send_replies(NbdClient *client)
{
    struct iovec iov[SEND_BATCH];
    unsigned count = 0;

    for (NbdRequest *req = STAILQ_FIRST(&client->replies); req && count < SEND_BATCH;
         req = STAILQ_NEXT(req, link)) {
        iov[count++] = req->unsent[0];
        iov[count++] = req->unsent[1];
    }
    ssize_t sent = socket_stream_send(&client->stream, iov, count);

    if (sent >= 0) {
        retire_replies(client, sent);
    } else if (errno == EAGAIN) {
        client->writable = false;
    } else {
        drop(client, socket_stream_fault(&client->stream));
    }
}

/* ---- The connection ---- */

static void wind_down(NbdClient *client)
{
    g_clear_pointer(&client->receiving, nbd_request_free);
    if (client->dropped) {
        retire_replies(client, SIZE_MAX);
    }
    if (!client->requests) {
        client->ended = true;
        nbd_requests_free_all(client);
        iothread_unwatch(client->thread, client->stream.fd);
        main_loop_post(&client->reap_work);
        sem_post(&client->gone);
    }
}

/* One system call each way, and then the thread's other users have their turn. */
static void run(Work *work)
{
    NbdClient *client = container_of(work, NbdClient, run_work);
    uint64_t turn_bytes = 0;
    bool parsed;

    if (client->ended) {
        return;
    }
    if (wants_output(client)) {
        send_replies(client);
    }
    parsed = parse_input(client, &turn_bytes);
    if (parsed && wants_input(client)) {
        receive(client);
        parsed = parse_input(client, &turn_bytes);
    }
    if (client->leaving) {
        wind_down(client);
    }
    if (!parsed || wants_input(client) || wants_output(client)) {
        schedule(client);
    }
}

static void socket_ready(IOWatch *watch)
{
    NbdClient *client = container_of(watch, NbdClient, watch);

    client->readable = client->writable = true;
    schedule(client);
}

static void attach(void *opaque)
{
    NbdClient *client = opaque;

    if (iothread_watch_socket(client->thread, &client->watch, client->stream.fd)) {
        drop(client, "its socket cannot be watched");
    }
    socket_ready(&client->watch);
}

static void detach(void *opaque)
{
    drop(opaque, NULL);
    schedule(opaque);
}

static void reap(Work *work)
{
    NbdClient *client = container_of(work, NbdClient, reap_work);

    if (!client->removing) {
        iothread_sync(client->thread); /* so that .gone is posted, and the BQL stays held */
        nbd_client_remove(client);
    }
}

bool nbd_client_add(const NbdTerms *terms, SocketStream *stream, Error **errp)
{
    NbdExport *export = terms->export;
    IOThread *thread = export_iothread(&export->export.conf, export->turn++, errp);
    BlockChannel *channel = thread ? blk_channel(export->blk, thread, errp) : NULL;

    if (!channel) {
        return false;
    }
    NbdClient *client = g_new(NbdClient, 1);

    *client = (NbdClient){
        .terms = *terms,
        .stream = socket_stream_steal(stream),
        .thread = thread,
        .channel = channel,
        .watch.fn = socket_ready,
        .run_work.fn = run,
        .reap_work.fn = reap,
        .input = g_malloc(INPUT_SIZE),
        .spare = STAILQ_HEAD_INITIALIZER(client->spare),
        .replies = STAILQ_HEAD_INITIALIZER(client->replies),
    };
    sem_init(&client->gone, 0, 0);
    export->clients = g_list_prepend(export->clients, client);
    iothread_call(thread, attach, client);
    return true;
}

void nbd_client_remove(NbdClient *client)
{
    static RateLimit log_limit;
    NbdExport *export = client->terms.export;

    client->removing = true;
    iothread_call(client->thread, detach, client);
    bql_sem_wait(&client->gone);
    iothread_sync(client->thread);
    main_loop_cancel(&client->reap_work);
    if (client->fault && rate_limit_allow(&log_limit)) {
        error_report("%s: dropping an NBD client: %s", export->export.conf.id, client->fault);
    }
    export->clients = g_list_remove(export->clients, client);
    if (!export->clients) {
        blk_settle(export->blk, false);
    }
    socket_stream_close(&client->stream);
    sem_destroy(&client->gone);
    g_free(client->input);
    g_free(client);
    nbd_server_connection_ended();
}
