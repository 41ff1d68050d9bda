/*
 * How many request queues a device gets, why, and what they cost. Context: realize.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/device.h"

/* Where a transport has a soft cap, this property holds it. */
#define QUEUE_SOFT_CAP_PROPERTY "max-auto-queues"

typedef enum QueueOrigin {
    QUEUE_ORIGIN_VCPUS,
    QUEUE_ORIGIN_SOFT_CAP,
    QUEUE_ORIGIN_TRANSPORT, /* the transport has room for, or gains from, no more */
    QUEUE_ORIGIN_BACKEND,
    QUEUE_ORIGIN_MIGRATION,
    QUEUE_ORIGIN_MACHINE_TYPE,
    QUEUE_ORIGIN_GLOBAL,
    QUEUE_ORIGIN_EXPLICIT,
} QueueOrigin;

struct QueuePlan {
    const char *property; /* "num-queues" or "num_queues" */
    bool automatic;       /* the requested count is AUTO */
    unsigned fixed;       /* queues that come before the request queues */
    uint32_t count;       /* request queues; 0 while AUTO is unresolved */
    QueueOrigin origin;
    uint32_t backend_limit; /* what a vhost backend offers; 0 if there is none, or not asked */
    bool upper_bound;       /* a backend that has not been asked may lower .count */

    /* The cost, filled in by the core and the transport. */
    unsigned queue_size, vectors, fds, threads;
};

/* "vcpus", "soft-cap", "transport", "backend", "migration", "machine-type", "global", "explicit" */
const char *queue_origin_name(QueueOrigin origin);

/*
 * Start from the value @requested of @property, whose AUTO is @sentinel, and set dev->queues.
 * Keeps .backend_limit and .upper_bound, which a vhost device sets before.
 */
void queue_plan_init(QueuePlan *plan, Device *dev, const char *property, uint32_t requested,
                     uint32_t sentinel, unsigned fixed);

/* A transport's policy: if AUTO, one queue for each boot vCPU, but @cap at most, for @why. */
void queue_plan_per_vcpu(QueuePlan *plan, const Device *dev, uint32_t cap, QueueOrigin why);

/*
 * The core's part. AUTO that no transport resolved becomes 1; AUTO is lowered to what fits in
 * @max_queues (with the fixed ones) and to the backend's limit, or takes an incoming migration's
 * count. Every count is then checked against both limits.
 */
bool queue_plan_validate(QueuePlan *plan, const Device *dev, unsigned max_queues, Error **errp);
