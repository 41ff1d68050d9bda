/*
 * Which iothread serves which queue: the pool, "iothread", or "iothread-vq-mapping".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"
#include "util/fd-limit.h"

static const PropType mapping_type = PROP_TYPE(
    "IOThreadVirtQueueMapping",
    PROP(STRING, "iothread", VirtIOThreadMapping, iothread, NULL, "an iothread's id",
         .required = true),
    PROP_LIST(UINT, "vqs", VirtIOThreadMapping, vqs, "the request queues that it serves, from 0"));

const Prop virtio_thread_props[] = {
    PROP(STRING, "iothread", VirtIOThreadConf, iothread, NULL,
         "the one iothread for all queues, in place of the pool"),
    PROP_LIST(STRUCT, "iothread-vq-mapping", VirtIOThreadConf, mapping,
              "a list of {iothread, vqs}; without vqs, the queues take turns",
              .type = &mapping_type),
    { 0 },
};

/* Thread ids, and for each group of queues the index of its id. */
typedef struct Placement {
    GPtrArray *ids;
    unsigned *slots;
} Placement;

#define UNPLACED UINT_MAX

static void placement_clear(Placement *placement)
{
    g_ptr_array_unref(placement->ids);
    g_free(placement->slots);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Placement, placement_clear)

static bool place_vqs(Placement *placement, unsigned queues, const VirtIOThreadMapping *entry,
                      Error **errp)
{
    if (!entry->vqs.count) {
        return error_setg(errp, "vqs must be a list of queue numbers");
    }
    for (size_t i = 0; i < entry->vqs.count; i++) {
        uint16_t vq = entry->vqs.items[i];

        if (vq >= queues) {
            return error_setg(errp, "queue %u does not exist: there are %u, from 0", vq, queues);
        }
        if (placement->slots[vq] != UNPLACED) {
            return error_setg(errp, "queue %u is given to more than one iothread", vq);
        }
        placement->slots[vq] = placement->ids->len - 1;
    }
    return true;
}

static bool place_entry(Placement *placement, unsigned queues, const VirtIOThreadMapping *entry,
                        bool with_vqs, Error **errp)
{
    if (g_ptr_array_find_with_equal_func(placement->ids, entry->iothread, g_str_equal, NULL)) {
        return error_setg(errp, "iothread '%s' is listed twice", entry->iothread);
    }
    if (with_vqs != (entry->vqs.items != NULL)) {
        return error_setg(errp, "either every entry has vqs, or none");
    }
    g_ptr_array_add(placement->ids, g_strdup(entry->iothread));
    return !with_vqs || place_vqs(placement, queues, entry, errp);
}

static bool place_mapping(Placement *placement, unsigned queues, const VirtIOThreadConf *conf,
                          Error **errp)
{
    bool with_vqs = conf->mapping.count && conf->mapping.items->vqs.items;

    if (!conf->mapping.count) {
        return error_setg(errp, "it must be a list, such as [{\"iothread\": \"io0\"}]");
    }
    for (size_t i = 0; i < conf->mapping.count; i++) {
        if (!place_entry(placement, queues, &conf->mapping.items[i], with_vqs, errp)) {
            return false;
        }
    }
    for (unsigned vq = 0; vq < queues; vq++) {
        if (!with_vqs) {
            placement->slots[vq] = vq % placement->ids->len;
        } else if (placement->slots[vq] == UNPLACED) {
            return error_setg(errp, "queue %u of %u is given to no iothread", vq, queues);
        }
    }
    return true;
}

/* No ids means the pool. */
static bool place(Placement *placement, const VirtIODevice *vdev, Error **errp)
{
    const VirtIOThreadConf *conf = &vdev->threads;
    unsigned queues = vdev->num_groups;

    placement->ids = g_ptr_array_new_with_free_func(g_free);
    placement->slots = g_new0(unsigned, queues);
    if (conf->iothread && conf->mapping.items) {
        return error_setg(errp, "iothread and iothread-vq-mapping cannot both be set");
    }
    if (conf->iothread) {
        g_ptr_array_add(placement->ids, g_strdup(conf->iothread));
    }
    if (conf->mapping.items) {
        memset(placement->slots, UCHAR_MAX, queues * sizeof(unsigned)); /* all UNPLACED */
        if (!place_mapping(placement, queues, conf, errp)) {
            error_prepend(errp, "iothread-vq-mapping: ");
            return false;
        }
    }
    return true;
}

bool virtio_threads_validate(VirtIODevice *vdev, Error **errp)
{
    g_auto(Placement) placement = { 0 };

    if (!place(&placement, vdev, errp)) {
        return false;
    }
    unsigned threads = placement.ids->len ? placement.ids->len : iothread_pool_size();

    vdev->plan.threads = MIN(threads, vdev->num_groups);
    return true;
}

bool virtio_threads_assign(VirtIODevice *vdev, Error **errp)
{
    /* So that the first queues of many disks, which some guests use alone, do not pile up. */
    static unsigned rotation;
    g_auto(Placement) placement = { 0 };

    if (!place(&placement, vdev, errp)) {
        return false;
    }
    bool pooled = !placement.ids->len;
    unsigned lanes = pooled ? vdev->plan.threads : placement.ids->len;

    vdev->lanes = g_new0(VirtIOLane *, lanes);
    while (vdev->num_lanes < lanes) {
        IOThread *thread = pooled ? iothread_pool_next(errp)
                                  : iothread_find(placement.ids->pdata[vdev->num_lanes], errp);

        if (!thread) {
            return false;
        }
        vdev->lanes[vdev->num_lanes++] = lane_new(vdev, thread);
    }
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        VirtQueue *vq = &vdev->vqs[i];

        vq->lane = pooled ? (vq->spec.group + rotation) % lanes : placement.slots[vq->spec.group];
        vq->thread = virtio_lane_thread(vdev, vq->lane);
    }
    rotation++;
    return true;
}
