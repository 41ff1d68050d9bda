/*
 * The queue policy that all transports share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/queue-plan.h"
#include "hw/core/machine.h"

const char *queue_origin_name(QueueOrigin origin)
{
    static const char *const names[] = {
        [QUEUE_ORIGIN_VCPUS] = "vcpus",         [QUEUE_ORIGIN_SOFT_CAP] = "soft-cap",
        [QUEUE_ORIGIN_TRANSPORT] = "transport", [QUEUE_ORIGIN_BACKEND] = "backend",
        [QUEUE_ORIGIN_MIGRATION] = "migration", [QUEUE_ORIGIN_MACHINE_TYPE] = "machine-type",
        [QUEUE_ORIGIN_GLOBAL] = "global",       [QUEUE_ORIGIN_EXPLICIT] = "explicit",
    };

    return names[origin];
}

static QueueOrigin origin_of_request(const Device *dev, const char *property)
{
    switch (dev ? device_prop_origin(dev, property) : PROP_ORIGIN_EXPLICIT) {
    case PROP_ORIGIN_MACHINE_TYPE:
        return QUEUE_ORIGIN_MACHINE_TYPE;
    case PROP_ORIGIN_GLOBAL:
        return QUEUE_ORIGIN_GLOBAL;
    default:
        return QUEUE_ORIGIN_EXPLICIT;
    }
}

void queue_plan_init(QueuePlan *plan, Device *dev, const char *property, uint32_t requested,
                     uint32_t sentinel, unsigned fixed)
{
    bool automatic = requested == sentinel;

    *plan = (QueuePlan){
        .property = property,
        .automatic = automatic,
        .fixed = fixed,
        .count = automatic ? 0 : requested,
        .origin = automatic ? QUEUE_ORIGIN_TRANSPORT : origin_of_request(dev, property),
        .backend_limit = plan->backend_limit,
        .upper_bound = plan->upper_bound,
    };
    if (dev) {
        dev->queues = plan;
    }
}

static void lower_to(QueuePlan *plan, uint32_t limit, QueueOrigin why)
{
    if (plan->count > limit) {
        plan->count = limit;
        plan->origin = why;
    }
}

void queue_plan_per_vcpu(QueuePlan *plan, const Device *dev, uint32_t cap, QueueOrigin why)
{
    if (!plan->automatic) {
        return;
    }
    plan->count = dev->machine->smp.cpus;
    plan->origin = QUEUE_ORIGIN_VCPUS;
    if (why == QUEUE_ORIGIN_SOFT_CAP &&
        device_prop_origin(dev, QUEUE_SOFT_CAP_PROPERTY) == PROP_ORIGIN_MACHINE_TYPE) {
        why = QUEUE_ORIGIN_MACHINE_TYPE;
    }
    lower_to(plan, cap, why);
}

static void resolve_automatic(QueuePlan *plan, const Device *dev, unsigned room)
{
    json_t *incoming = dev ? json_object_get(dev->machine->incoming_queues, dev->label) : NULL;

    if (json_is_integer(incoming)) {
        plan->count = CLAMP(json_integer_value(incoming), 0, (json_int_t)UINT32_MAX);
        plan->origin = QUEUE_ORIGIN_MIGRATION;
        return;
    }
    plan->count = MAX(plan->count, 1);
    lower_to(plan, room, QUEUE_ORIGIN_TRANSPORT);
    if (plan->backend_limit) {
        lower_to(plan, plan->backend_limit, QUEUE_ORIGIN_BACKEND);
    }
}

static void hint_at_origin(const QueuePlan *plan, const Device *dev, Error **errp)
{
    switch (plan->origin) {
    case QUEUE_ORIGIN_MIGRATION:
        error_append_hint(errp, "the migrating guest uses %u queues, and has to keep them",
                          plan->count);
        break;
    case QUEUE_ORIGIN_GLOBAL:
        error_append_hint(errp, "the value comes from -global; leave that out for an automatic "
                                "count");
        break;
    default:
        if (dev && !plan->backend_limit) {
            error_append_hint(errp, "leave it out for an automatic count (vCPUs here: %u)",
                              dev->machine->smp.cpus);
        } else if (dev) {
            error_append_hint(errp, "leave it out to take what the backend offers, or give the "
                                    "backend more queues");
        }
    }
}

bool queue_plan_validate(QueuePlan *plan, const Device *dev, unsigned max_queues, Error **errp)
{
    unsigned room = max_queues - plan->fixed;

    if (plan->automatic) {
        resolve_automatic(plan, dev, room);
    }
    if (plan->count < 1 || plan->count > room) {
        error_set(errp, 0, "%s must be 1..%u, not %u", plan->property, room, plan->count);
    } else if (plan->backend_limit && plan->count > plan->backend_limit) {
        error_set(errp, 0, "%s is %u, but the backend offers only %u", plan->property, plan->count,
                  plan->backend_limit);
    } else {
        return true;
    }
    hint_at_origin(plan, dev, errp);
    return false;
}
