/*
 * The memory for the data of NBD requests.
 *
 * Each client has a little of its own, and borrows the rest from a budget for the process. A
 * request that gets none stays in the socket. While one does, the other clients give their spare
 * buffers up, and those that sit on replies or half-sent writes are dropped.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

#include "util/budget.h"

/* A spare request keeps a buffer up to this size, so that the usual ones cost no allocation. */
#define BUFFER_KEEP (256 * KiB)
#define BUFFER_ALIGN 4096
#define RETRY_NS (2 * NS_PER_MS)
#define CHECK_NS NS_PER_S
#define STUCK_NS (5 * NS_PER_S)

static Budget budget = { .total = 192 * MiB, .own = MiB };
static uint64_t shortage_ns;

static void free_buffer(NbdRequest *req)
{
    budget_give(&budget, &req->client->held, req->capacity);
    g_clear_pointer(&req->buffer, g_free);
    req->capacity = 0;
}

static void free_spare_buffers(NbdClient *client)
{
    NbdRequest *req;

    STAILQ_FOREACH (req, &client->spare, link) {
        free_buffer(req);
    }
}

static void stop_timer(NbdClient *client)
{
    if (client->timer_runs) {
        iothread_timer_cancel(client->thread, &client->timer);
    }
    client->timer_runs = false;
}

static void check(IOTimer *timer);

static void start_timer(NbdClient *client, uint64_t delay_ns)
{
    stop_timer(client);
    client->timer.fn = check;
    client->timer_runs = true;
    iothread_timer_start(client->thread, &client->timer, clock_ns() + delay_ns);
}

static void check(IOTimer *timer)
{
    NbdClient *client = container_of(timer, NbdClient, timer);
    uint64_t now = clock_ns();
    bool is_short = now < load_relaxed(&shortage_ns) + CHECK_NS;
    bool borrows = client->held > budget.own;

    client->timer_runs = client->starved = false;
    if (is_short || !client->progressed) {
        free_spare_buffers(client);
    }
    if (client->progressed || (!client->receiving && STAILQ_EMPTY(&client->replies))) {
        client->progress_ns = now;
    }
    client->progressed = false;
    if (borrows) {
        start_timer(client, CHECK_NS);
    }
    nbd_client_wake(client, borrows && is_short && now - client->progress_ns > STUCK_NS
                                ? "it has sat for 5 s on memory that other clients wait for"
                                : NULL);
}

static bool allocate(NbdRequest *req, size_t size)
{
    NbdClient *client = req->client;
    size_t capacity = ALIGN_UP(size, BUFFER_ALIGN);

    if (!budget_take(&budget, &client->held, capacity)) {
        return false;
    }
    req->capacity = capacity;
    req->buffer = aligned_alloc(BUFFER_ALIGN, capacity);
    if (!req->buffer) {
        free_buffer(req);
        return false;
    }
    memset(req->buffer, 0, capacity); /* a null node reads nothing into it */
    if (client->held > budget.own && !client->timer_runs) {
        client->progress_ns = clock_ns();
        start_timer(client, CHECK_NS);
    }
    return true;
}

NbdRequest *nbd_request_new(NbdClient *client, size_t size)
{
    NbdRequest *req = STAILQ_FIRST(&client->spare);

    if (!req) {
        req = g_new0(NbdRequest, 1);
        req->client = client;
        STAILQ_INSERT_HEAD(&client->spare, req, link);
    }
    if (size > req->capacity) {
        free_buffer(req);
        if (!allocate(req, size) && (free_spare_buffers(client), !allocate(req, size))) {
            /* One that has requests under way gets their memory. */
            if (!client->requests) {
                store_relaxed(&shortage_ns, clock_ns());
                start_timer(client, RETRY_NS);
            }
            client->starved = true;
            return NULL;
        }
    }
    STAILQ_REMOVE_HEAD(&client->spare, link);
    req->size = size;
    client->buffered += size;
    client->requests++;
    return req;
}

void nbd_request_free(NbdRequest *req)
{
    NbdClient *client = req->client;

    client->requests--;
    client->buffered -= req->size;
    client->starved = false;
    client->progressed = true;
    if (req->capacity > BUFFER_KEEP) {
        free_buffer(req);
    }
    STAILQ_INSERT_HEAD(&client->spare, req, link);
}

void nbd_requests_free_all(NbdClient *client)
{
    NbdRequest *req;

    stop_timer(client);
    free_spare_buffers(client);
    while ((req = STAILQ_FIRST(&client->spare))) {
        STAILQ_REMOVE_HEAD(&client->spare, link);
        g_free(req);
    }
}
