/*
 * The virtio-balloon device: its configuration space, and what its queues ask for.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "balloon-internal.h"

#define QUEUE_SIZE 128
#define REPORT_QUEUE_SIZE 32

/* Drivers leave no gap for the queue of free page hints, which is not offered. */
enum {
    QUEUE_INFLATE,
    QUEUE_DEFLATE,
    QUEUE_STATS,
    QUEUE_REPORT
};

static const EventType events[] = {
    { "BALLOON_CHANGE", PROP_TABLE(MEMBER(UINT, "actual", "the guest's RAM, less the balloon")),
      "The guest has changed the size of its balloon." },
    {},
};

EVENT_REGISTER(events)

const Prop virtio_balloon_props[] = {
    PROP(BOOL, "deflate-on-oom", VirtIOBalloon, deflate_on_oom, "off",
         "the guest may take memory back when it runs out"),
    PROP(BOOL, "free-page-reporting", VirtIOBalloon, free_page_reporting, "off",
         "the guest gives back whatever memory it has free"),
    PROP(BOOL, "page-poison", VirtIOBalloon, page_poison, "on",
         "the guest may say what its free pages have to hold"),
    PROP(UINT, BALLOON_INTERVAL_PROPERTY, VirtIOBalloon, stats.interval_s, "0",
         "how often the guest is asked for statistics, in seconds; 0 for never",
         .max = UINT32_MAX / MS_PER_S),
    PROP_FIXED("free-page-hint", "off", "use free-page-reporting, which shortens migrations too"),
    {},
};

static VirtIOBalloon *balloon_of(VirtIODevice *vdev)
{
    return container_of(vdev, VirtIOBalloon, vdev);
}

/* ---- Requests. Context: the iothread. ---- */

static void handle_report(VirtIOBalloon *balloon, VirtQueueElement *elem)
{
    if (!virtio_has_feature(&balloon->vdev, VIRTIO_BALLOON_F_PAGE_POISON)) {
        balloon_worker_submit(balloon->worker, elem, BALLOON_REPORT);
    } else if (!load_relaxed(&balloon->poison)) {
        balloon_worker_submit(balloon->worker, elem, BALLOON_REPORT_ZERO);
    } else {
        virtqueue_push(elem, 0); /* the guest will look for its pattern */
    }
}

static void handle(VirtQueueElement *elem)
{
    VirtIOBalloon *balloon = balloon_of(elem->vq->vdev);

    if (elem->overlong) {
        virtqueue_drop(elem, "a request has too many segments");
    } else if (elem->vq->index == QUEUE_REPORT) {
        handle_report(balloon, elem);
    } else {
        balloon_worker_submit(balloon->worker, elem,
                              elem->vq->index == QUEUE_INFLATE ? BALLOON_INFLATE : BALLOON_DEFLATE);
    }
}

/* ---- Its size ---- */

static uint64_t ram_size(const VirtIOBalloon *balloon)
{
    return balloon->vdev.dev->machine->ram.size;
}

static uint32_t max_pages(const VirtIOBalloon *balloon)
{
    return MIN(ram_size(balloon) / GUEST_PAGE_SIZE, UINT32_MAX);
}

uint64_t virtio_balloon_actual(const VirtIOBalloon *balloon)
{
    return ram_size(balloon) - MIN(balloon->actual_pages, max_pages(balloon)) * GUEST_PAGE_SIZE;
}

void virtio_balloon_set_target(VirtIOBalloon *balloon, uint64_t size)
{
    uint64_t excess = ram_size(balloon) - MIN(size, ram_size(balloon));

    balloon->wanted_pages = MIN(excess / GUEST_PAGE_SIZE, max_pages(balloon));
    virtio_notify_config(&balloon->vdev);
}

static void set_actual(VirtIOBalloon *balloon, uint32_t pages)
{
    if (balloon->actual_pages != pages) {
        balloon->actual_pages = pages;
        event_throttle_emit(
            &balloon->changes, "BALLOON_CHANGE",
            json_pack("{sI}", "actual", (json_int_t)virtio_balloon_actual(balloon)));
    }
}

/* ---- The device ---- */

static void read_config(VirtIODevice *vdev, uint8_t *config)
{
    const VirtIOBalloon *balloon = balloon_of(vdev);
    const struct virtio_balloon_config ours = {
        .num_pages = balloon->wanted_pages,
        .actual = balloon->actual_pages,
        .poison_val = balloon->poison,
    };

    memcpy(config, &ours, sizeof(ours));
}

static void write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset, unsigned size)
{
    struct virtio_balloon_config theirs;

    memcpy(&theirs, config, sizeof(theirs));
    store_relaxed(&balloon_of(vdev)->poison, theirs.poison_val);
    set_actual(balloon_of(vdev), theirs.actual);
}

/* The target stays, for the next driver. */
static void reset(VirtIODevice *vdev)
{
    VirtIOBalloon *balloon = balloon_of(vdev);

    balloon->poison = 0;
    set_actual(balloon, 0);
    balloon_worker_reset(balloon->worker);
    balloon_stats_reset(&balloon->stats);
}

static void quiesce(VirtIODevice *vdev, VirtIOQuiesce how)
{
    balloon_worker_recall(balloon_of(vdev)->worker, how == VIRTIO_QUIESCE_RECALL);
}

static void describe(VirtIODevice *vdev, json_t *abi)
{
    const VirtIOBalloon *balloon = balloon_of(vdev);

    json_object_set_new(abi, "deflate-on-oom", json_boolean(balloon->deflate_on_oom));
    json_object_set_new(abi, "free-page-reporting", json_boolean(balloon->free_page_reporting));
    json_object_set_new(abi, "page-poison", json_boolean(balloon->page_poison));
}

static void state(VirtIODevice *vdev, StateIO *s)
{
    VirtIOBalloon *balloon = balloon_of(vdev);

    STATE_FIELD(s, balloon->wanted_pages);
    STATE_FIELD(s, balloon->actual_pages);
    STATE_FIELD(s, balloon->poison);
    balloon_stats_state(&balloon->stats, s);
    if (balloon->wanted_pages > max_pages(balloon)) {
        state_fail(s, "the balloon's target is larger than RAM");
    }
}

static bool start(VirtIODevice *vdev, Error **errp)
{
    VirtIOBalloon *balloon = balloon_of(vdev);

    balloon->worker = balloon_worker_new(vdev, errp);
    if (!balloon->worker) {
        return false;
    }
    balloon_stats_start(&balloon->stats, &vdev->vqs[QUEUE_STATS]);
    return true;
}

static void stop(VirtIODevice *vdev)
{
    VirtIOBalloon *balloon = balloon_of(vdev);

    event_throttle_cancel(&balloon->changes);
    balloon_stats_stop(&balloon->stats);
    balloon_worker_free(balloon->worker);
}

/* All are in one group. */
static void add_queues(VirtIOBalloon *balloon)
{
    static const VirtQueueSpec queues[] = {
        [QUEUE_INFLATE] = { VIRTQUEUE_REQUEST, QUEUE_SIZE, .handle = handle },
        [QUEUE_DEFLATE] = { VIRTQUEUE_REQUEST, QUEUE_SIZE, .handle = handle },
        [QUEUE_STATS] = { VIRTQUEUE_RECEIVE, QUEUE_SIZE, .refilled = balloon_stats_refilled,
                          .stopping = balloon_stats_stopping },
        [QUEUE_REPORT] = { VIRTQUEUE_REQUEST, REPORT_QUEUE_SIZE, .handle = handle },
    };
    unsigned last = balloon->free_page_reporting ? QUEUE_REPORT : QUEUE_STATS;

    for (unsigned i = 0; i <= last; i++) {
        virtio_add_queues(&balloon->vdev, 1, queues[i]);
    }
}

static uint64_t features(const VirtIOBalloon *balloon)
{
    return BIT(VIRTIO_BALLOON_F_MUST_TELL_HOST) | BIT(VIRTIO_BALLOON_F_STATS_VQ) |
           (balloon->deflate_on_oom ? BIT(VIRTIO_BALLOON_F_DEFLATE_ON_OOM) : 0) |
           (balloon->page_poison ? BIT(VIRTIO_BALLOON_F_PAGE_POISON) : 0) |
           (balloon->free_page_reporting ? BIT(VIRTIO_BALLOON_F_REPORTING) : 0);
}

bool virtio_balloon_realize(VirtIOBalloon *balloon, Machine *machine, Error **errp)
{
    static const VirtIODeviceOps ops = {
        .device_id = VIRTIO_ID_BALLOON,
        .start = start,
        .stop = stop,
        .read_config = read_config,
        .write_config = write_config,
        .reset = reset,
        .quiesce = quiesce,
        .describe = describe,
        .state = state,
    };
    const VirtIOBalloon *other = virtio_balloon_find(machine);

    if (other) {
        return error_setg(errp, "a machine has one balloon at most, and has %s", other->vdev.name);
    }
    add_queues(balloon);
    return virtio_init(&balloon->vdev, &ops, features(balloon),
                       sizeof(struct virtio_balloon_config), errp);
}

/* On any transport, it is the struct that its properties fill. */
VirtIOBalloon *virtio_balloon_find(const Machine *machine)
{
    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        for (const PropGroup *group = dev->type->groups; group && group->props; group++) {
            if (group->props == virtio_balloon_props) {
                return (VirtIOBalloon *)((char *)dev + group->offset);
            }
        }
    }
    return NULL;
}
