/*
 * The disks of a fuzzer that plays a guest. They check each request, and are as slow and as faulty
 * as the input says.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "block/channel.h"

#define DELAY_NS (100 * NS_PER_US)

enum {
    STORAGE_DEFERS = 1 << 0,
    STORAGE_DELAYS = 1 << 1,
    STORAGE_FAILS = 1 << 2,
    STORAGE_IS_FULL = 1 << 3,
};

static BlockNode *nodes[GUEST_DISKS];
static BlockDriver driver;
static uint8_t behaviour;

static void check_request(const BlockNode *node, const BlockRequest *req)
{
    uint64_t size = block_node_size(node), buffers = 0;

    g_assert(req->offset <= size && req->bytes <= size - req->offset);
    g_assert((req->offset | req->bytes) % BLOCK_SECTOR_SIZE == 0);
    g_assert(!node->read_only || req->op == BLOCK_OP_READ || req->op == BLOCK_OP_FLUSH ||
             req->op == BLOCK_OP_STATUS);
    if (req->op == BLOCK_OP_READ || req->op == BLOCK_OP_WRITE) {
        for (unsigned i = 0; i < req->niov; i++) {
            buffers += req->iov[i].iov_len;
        }
        g_assert(buffers == req->bytes);
    }
}

static void finish(BlockRequest *req)
{
    uint8_t now = load_relaxed(&behaviour);

    if (now & (STORAGE_FAILS | STORAGE_IS_FULL)) {
        block_complete(req, now & STORAGE_FAILS ? -EIO : -ENOSPC);
    } else {
        block_complete(req, block_execute(req->at->node, req));
    }
}

static void deferred(Work *work)
{
    finish(container_of(work, BlockRequest, work));
}

static void expired(IOTimer *timer)
{
    finish(block_request_of(timer));
}

static void submit(NodeChannel *channel, BlockRequest *req)
{
    uint8_t now = load_relaxed(&behaviour);
    IOTimer *timer = BLOCK_SCRATCH(req, IOTimer);

    check_request(channel->node, req);
    req->at = channel;
    if (now & STORAGE_DELAYS) {
        *timer = (IOTimer){ .fn = expired };
        iothread_timer_start(channel->thread, timer, clock_ns() + DELAY_NS);
    } else if (now & STORAGE_DEFERS) {
        req->work = (Work){ .fn = deferred };
        iothread_defer(channel->thread, &req->work);
    } else {
        finish(req);
    }
}

static bool channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = submit;
    return true;
}

/* The nodes outlive the machines, which all have them in their @config. */
void guest_storage_open(Config *config)
{
    for (unsigned i = 0; i < GUEST_DISKS; i++) {
        g_autofree char *name = g_strdup_printf("d%u", i);
        json_t *opts =
            json_pack("{ss ss sI sb sb ss}", "driver", "null-co", "node-name", name, "size",
                      (json_int_t)GUEST_DISK_SIZE, "read-zeroes", true, "read-only",
                      i == GUEST_DISKS - 1, "discard", i % 2 ? "ignore" : "unmap");
        Error *err = NULL;

        config_add(config, SECTION_BLOCKDEV, opts, "-blockdev");
        if (!nodes[i]) {
            nodes[i] = block_node_add(opts, &err);
            guest_check(err);
            driver = *nodes[i]->driver;
            driver.channel_open = channel_open;
            nodes[i]->driver = &driver;
        }
    }
}

void guest_storage_restore(void)
{
    store_relaxed(&behaviour, 0);
    for (unsigned i = 0; i < GUEST_DISKS; i++) {
        driver.resize(nodes[i], GUEST_DISK_SIZE, NULL);
    }
}

void step_storage(Guest *guest, Input *args)
{
    store_relaxed(&behaviour, input_take(args, 1));
}

void step_resize(Guest *guest, Input *args)
{
    BlockNode *node = nodes[input_take(args, 1) % GUEST_DISKS];

    block_node_resize(node, input_take(args, 1) * GUEST_PAGE_SIZE, NULL);
}
