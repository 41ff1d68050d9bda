/*
 * What happens to a request that failed: rerror and werror.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "util/event.h"

const char *const block_on_error_names[] = { "auto", "report", "ignore", "enospc", "stop", NULL };

static const char *const action_names[] = { "report", "ignore", "stop" };
static const char *const action_texts[] = { "failed", "ignored", "held, to be retried" };
static const char *const op_names[BLOCK_OP_COUNT] = {
    "read", "write", "flush", "discard", "write of zeroes", "allocation query",
};

static const EventType events[] = {
    { "BLOCK_IO_ERROR",
      PROP_TABLE(MEMBER(STRING, "device", "the drive's id, or empty"),
                 MEMBER(STRING, "qom-path", "the device or the export"),
                 MEMBER(STRING, "node-name", "its node"),
                 MEMBER(STRING, "operation", "read or write"),
                 MEMBER(STRING, "action", "report, ignore or stop"),
                 MEMBER(BOOL, "nospace", "the storage is full"),
                 MEMBER(STRING, "reason", "the error, for people")),
      "A request has failed in storage." },
    {},
};

EVENT_REGISTER(events)

static BlockErrorAction choose_action(BlockOnError policy, bool nospace)
{
    switch (policy) {
    case BLOCK_ON_ERROR_IGNORE:
        return BLOCK_ERROR_IGNORE;
    case BLOCK_ON_ERROR_STOP:
        return BLOCK_ERROR_STOP;
    case BLOCK_ON_ERROR_ENOSPC:
        return nospace ? BLOCK_ERROR_STOP : BLOCK_ERROR_REPORT;
    default:
        return BLOCK_ERROR_REPORT;
    }
}

/* The first error stays. True if this was it. */
static bool set_io_status(BlockBackend *blk, BlockIoStatus status)
{
    BlockIoStatus expected = BLOCK_IO_STATUS_OK;

    return __atomic_compare_exchange_n(&blk->io_status, &expected, status, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

BlockErrorAction blk_handle_error(BlockChannel *channel, const BlockRequest *req, int ret)
{
    BlockBackend *blk = channel->blk;
    bool reads = req->op == BLOCK_OP_READ || req->op == BLOCK_OP_STATUS;
    bool nospace = ret == -ENOSPC || ret == -EDQUOT;
    BlockErrorAction action = choose_action(reads ? blk->user.rerror : blk->user.werror, nospace);
    bool allowed = rate_limit_allow(&channel->errors);
    bool stops = action == BLOCK_ERROR_STOP &&
                 set_io_status(blk, nospace ? BLOCK_IO_STATUS_NOSPACE : BLOCK_IO_STATUS_FAILED);

    if (allowed) {
        warn_report("%s: %s at offset %" PRIu64 " of '%s': %s; the request is %s", blk->user.name,
                    op_names[req->op], req->offset, block_node_filename(blk_node(blk)),
                    strerror(-ret), action_texts[action]);
    }
    /* Management must always learn why a guest stopped. */
    if (allowed || stops) {
        event_emit("BLOCK_IO_ERROR",
                   json_pack("{ss ss ss ss ss sb ss}", "device", blk->drive ? blk->drive->id : "",
                             "qom-path", blk->user.name, "node-name",
                             block_skip_implicit(blk_node(blk))->name, "operation",
                             reads ? "read" : "write", "action", action_names[action], "nospace",
                             nospace, "reason", strerror(-ret)));
    }
    return action;
}

void blk_clear_error(BlockBackend *blk)
{
    store_relaxed(&blk->io_status, BLOCK_IO_STATUS_OK);
}
