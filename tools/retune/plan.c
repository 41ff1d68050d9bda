/*
 * Decides how many queues and vectors each disk of a guest gets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/queue-goal.h"
#include "tools/audit/report.h"
#include "tools/retune/retune.h"

/*
 * An x86 vCPU has about 200 vectors for devices, and KVM has 4096 interrupt routes for a guest. The
 * disks leave a tenth of each to NICs and the rest.
 */
#define VECTORS_PER_VCPU 180
#define VECTORS_PER_GUEST 3686

static bool is_set_by_user(const Device *dev, const char *property)
{
    return device_prop_origin(dev, property) >= PROP_ORIGIN_GLOBAL;
}

/* The most queues that the vectors allow which the user has set. */
static unsigned ceiling_of(const Device *dev)
{
    unsigned vectors = dev->queues->vectors, overhead = goal_vectors(dev, 0);

    return is_set_by_user(dev, "vectors") ? vectors - MIN(vectors, overhead) : UINT_MAX;
}

/*
 * What the device should get if there were no budget. It @had so many queues on its old machine
 * type. Those that a new type adds have to keep to the limits too.
 */
static RetuneStep wish(const Guest *guest, DomainEditor *editor, const Device *dev, unsigned had)
{
    const QueuePlan *plan = dev->queues;
    const char *obstacle = domain_editor_obstacle(editor, dev->label);
    unsigned goal = goal_queues(dev), queues = MIN(goal, ceiling_of(dev));
    bool lacks_vectors = goal_lacks_vectors(dev, plan->count);
    RetuneStep step = { dev, .least = plan->count };

    if (!guest_knows(guest, dev)) {
        step.note = "its queues are unknown";
    } else if (dev->type->bus == BUS_MMIO) {
        step.note = "virtio-mmio has one interrupt for all queues";
    } else if (is_set_by_user(dev, plan->property)) {
        step.note = "its count was set, and stays";
        if (lacks_vectors &&
            (is_set_by_user(dev, "vectors") || !domain_editor_has(editor, dev->label))) {
            step.note = "its count was set, and stays; so do its vectors, which are too few";
        } else if (lacks_vectors) {
            step.vectors = goal_vectors(dev, plan->count);
        }
    } else if (plan->count >= goal && !lacks_vectors && (obstacle || plan->count <= had)) {
        step.note = plan->count < dev->machine->smp.max_cpus ? "it has reached the soft cap"
                                                             : "it has a queue for each vCPU";
    } else if (obstacle) {
        step.note = obstacle;
    } else {
        step.least = MIN(had, plan->count);
        if (domain_editor_has_other_backend(editor, dev->label)) {
            step.note =
                "QEMU does not start with more queues than the vhost-user backend has; set both";
        } else if (queues < goal) {
            step.note = "its vectors were set, and are too few for a queue for each vCPU";
            step.queues = queues;
        } else {
            step.note = goal < dev->machine->smp.max_cpus ? "the soft cap" : NULL;
            step.queues = goal;
        }
    }
    return step;
}

/* The queues of the device, if no disk gets more than @level. */
static unsigned queues_at(const RetuneStep *step, unsigned level)
{
    return MAX(MIN(step->queues, level), step->least);
}

/* Its vectors then. */
static unsigned cost(const RetuneStep *step, unsigned level)
{
    const Device *dev = step->dev;
    unsigned queues = queues_at(step, level);

    if (queues == dev->queues->count) {
        return MAX(dev->queues->vectors, step->vectors);
    }
    return MAX(goal_vectors_are_set(dev) ? dev->queues->vectors : 0, goal_vectors(dev, queues));
}

static unsigned total_cost(const GArray *steps, unsigned level)
{
    unsigned total = 0;

    for (unsigned i = 0; i < steps->len; i++) {
        total += cost(&g_array_index(steps, RetuneStep, i), level);
    }
    return total;
}

/* Vectors for a count that was set come first, as far as they fit. */
static void fit_vectors(GArray *steps, unsigned budget)
{
    unsigned total = total_cost(steps, 0);

    for (unsigned i = steps->len; i-- > 0 && total > budget;) {
        RetuneStep *step = &g_array_index(steps, RetuneStep, i);

        if (step->vectors) {
            total -= step->vectors - step->dev->queues->vectors;
            step->vectors = 0;
            step->note = "its count was set, and the guest's budget of vectors is too small for it";
        }
    }
}

/* The other disks share the rest equally. */
static void fit_queues(GArray *steps, unsigned budget)
{
    unsigned level = 0;

    for (unsigned i = 0; i < steps->len; i++) {
        level = MAX(level, g_array_index(steps, RetuneStep, i).queues);
    }
    while (level > 1 && total_cost(steps, level) > budget) {
        level--;
    }
    for (unsigned i = 0; i < steps->len; i++) {
        RetuneStep *step = &g_array_index(steps, RetuneStep, i);
        unsigned queues = queues_at(step, level);

        if (step->queues > queues) {
            step->note = "the guest's budget of vectors allows no more";
        }
        step->queues = queues == step->dev->queues->count ? 0 : queues;
        if (goal_lacks_vectors(step->dev, step->queues) && !is_set_by_user(step->dev, "vectors")) {
            step->vectors = goal_vectors(step->dev, step->queues);
        }
    }
}

/* The counts that are known, by label. */
static json_t *index_counts(const Guest *guest)
{
    json_t *counts = json_object();

    for (unsigned i = 0; i < guest->devices->len; i++) {
        const Device *dev = guest->devices->pdata[i];

        if (dev->queues && guest_knows_count(guest, dev)) {
            json_object_set_new(counts, dev->label, json_integer(dev->queues->count));
        }
    }
    return counts;
}

GArray *retune_plan(const Guest *old, const Guest *guest, DomainEditor *editor)
{
    g_autoptr(json_t) old_counts = index_counts(old);
    GArray *steps = g_array_new(false, false, sizeof(RetuneStep));
    unsigned budget =
        MIN(guest->setup->machine->smp.max_cpus * VECTORS_PER_VCPU, VECTORS_PER_GUEST);

    for (unsigned i = 0; i < guest->devices->len; i++) {
        const Device *dev = guest->devices->pdata[i];

        if (dev->queues) {
            RetuneStep step = wish(guest, editor, dev, report_number(old_counts, dev->label) ?: 1);

            g_array_append_val(steps, step);
        }
    }
    fit_vectors(steps, budget);
    fit_queues(steps, budget);
    return steps;
}
