/*
 * The queues and vectors that a disk should have: what the audit advises, and what retune sets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"
#include "hw/core/queue-plan.h"

/* One for each vCPU that the guest can have, up to the transport's soft cap. */
static inline unsigned goal_queues(const Device *dev)
{
    const Prop *cap = device_type_find_prop(dev->type, QUEUE_SOFT_CAP_PROPERTY, NULL);
    uint64_t limit = 1;

    if (cap) {
        parse_uint(cap->def, &limit);
    }
    return MIN(dev->machine->smp.max_cpus, limit);
}

/* One for each of @queues request queues and of the other queues, and one for the configuration. */
static inline unsigned goal_vectors(const Device *dev, unsigned queues)
{
    return dev->type->bus == BUS_PCI ? queues + dev->queues->fixed + 1 : 0;
}

/* Whether it keeps its vectors when it gets more queues. */
static inline bool goal_vectors_are_set(const Device *dev)
{
    return device_prop_origin(dev, "vectors") != PROP_ORIGIN_DEFAULT;
}

/* Whether @queues would share an interrupt on its vectors. Linux uses no more queues than vCPUs. */
static inline bool goal_lacks_vectors(const Device *dev, unsigned queues)
{
    unsigned used = MIN(queues, dev->machine->smp.max_cpus);

    return used > 1 && goal_vectors_are_set(dev) && dev->queues->vectors < goal_vectors(dev, used);
}
