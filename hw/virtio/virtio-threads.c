/*
 * Which iothread serves which queue: the pool, "iothread", or "iothread-vq-mapping".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"
#include "util/fd-limit.h"

const Prop virtio_thread_props[] = {
    PROP(STRING, "iothread", VirtIOThreadConf, iothread, NULL,
         "the one iothread for all queues, in place of the pool"),
    PROP(JSON, "iothread-vq-mapping", VirtIOThreadConf, mapping, NULL,
         "a list of {iothread, vqs}; without vqs, the queues take turns"),
    { 0 },
};

typedef struct MappingEntry {
    char *iothread;
    json_t *vqs;
} MappingEntry;

static const Prop entry_props[] = {
    PROP(STRING, "iothread", MappingEntry, iothread, NULL, "an iothread's id", .required = true),
    PROP(JSON, "vqs", MappingEntry, vqs, NULL, "the request queues that it serves, from 0"),
    { 0 },
};

static const Prop vq_prop = { .name = "vqs", .kind = PROP_KIND_UINT, .size = sizeof(uint16_t) };

/* Thread ids, and for each request queue the index of its id. */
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

static bool place_vqs(Placement *placement, unsigned queues, json_t *vqs, Error **errp)
{
    size_t i;
    json_t *value;

    if (!json_array_size(vqs)) {
        return error_setg(errp, "vqs must be a list of queue numbers");
    }
    json_array_foreach (vqs, i, value) {
        uint16_t vq;

        if (!prop_set(&vq_prop, &vq, value, errp)) {
            return false;
        }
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

static bool place_entry(Placement *placement, unsigned queues, json_t *opts, bool with_vqs,
                        Error **errp)
{
    MappingEntry entry = { 0 };
    bool ok = json_is_object(opts) ? props_parse(entry_props, &entry, opts, errp)
                                   : error_setg(errp, "each entry must be an object");

    if (ok && g_ptr_array_find_with_equal_func(placement->ids, entry.iothread, g_str_equal, NULL)) {
        ok = error_setg(errp, "iothread '%s' is listed twice", entry.iothread);
    }
    if (ok && with_vqs != (entry.vqs != NULL)) {
        ok = error_setg(errp, "either every entry has vqs, or none");
    }
    if (ok) {
        g_ptr_array_add(placement->ids, g_steal_pointer(&entry.iothread));
        ok = !with_vqs || place_vqs(placement, queues, entry.vqs, errp);
    }
    props_free(entry_props, &entry);
    return ok;
}

static bool place_mapping(Placement *placement, unsigned queues, json_t *mapping, Error **errp)
{
    bool with_vqs = json_object_get(json_array_get(mapping, 0), "vqs");
    size_t i;
    json_t *entry;

    if (!json_array_size(mapping)) {
        return error_setg(errp, "it must be a list, such as [{\"iothread\": \"io0\"}]");
    }
    json_array_foreach (mapping, i, entry) {
        if (!place_entry(placement, queues, entry, with_vqs, errp)) {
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
    unsigned queues = vdev->plan.count;

    placement->ids = g_ptr_array_new_with_free_func(g_free);
    placement->slots = g_new0(unsigned, queues);
    if (conf->iothread && conf->mapping) {
        return error_setg(errp, "iothread and iothread-vq-mapping cannot both be set");
    }
    if (conf->iothread) {
        g_ptr_array_add(placement->ids, g_strdup(conf->iothread));
    }
    if (conf->mapping) {
        memset(placement->slots, UCHAR_MAX, queues * sizeof(unsigned)); /* all UNPLACED */
        if (!place_mapping(placement, queues, conf->mapping, errp)) {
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
    for (unsigned i = 0; vdev->dev && i < placement.ids->len; i++) {
        if (!machine_check_reference(vdev->dev->machine->iothreads, placement.ids->pdata[i],
                                     "-object iothread", errp)) {
            return false;
        }
    }
    unsigned threads = placement.ids->len ? placement.ids->len : iothread_pool_size();

    vdev->plan.threads = MIN(threads, vdev->plan.count);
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
        /* The fixed queues go with the first request queue. */
        unsigned request = i < vdev->plan.fixed ? 0 : i - vdev->plan.fixed;
        VirtQueue *vq = &vdev->vqs[i];

        vq->lane = pooled ? (request + rotation) % lanes : placement.slots[request];
        vq->thread = virtio_lane_thread(vdev, vq->lane);
    }
    rotation++;
    return true;
}
