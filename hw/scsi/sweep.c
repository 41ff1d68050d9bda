/*
 * Finding and aborting commands on every iothread, for task management and for unplugging.
 *
 * A sweep travels from lane to lane as a piece of work, so only a lane's own thread touches its
 * commands. Storage cannot take a request back: an aborted command ends when its current step
 * does, and the sweep stays on the lane until then.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/request.h"

static VirtIODevice *device_of(const SCSISweep *sweep)
{
    return &SCSI_CONTROLLER(sweep->bus)->vdev;
}

static IOThread *thread_of(const SCSISweep *sweep)
{
    return virtio_lane_thread(device_of(sweep), sweep->lane);
}

static bool matches(const SCSISweep *sweep, const SCSIRequest *req)
{
    SCSIAddress address;

    return scsi_address_parse(req->header.lun, &address) &&
           address.target == sweep->address.target &&
           (sweep->whole_target || address.lun == sweep->address.lun) &&
           (!sweep->by_tag || req->header.tag == sweep->tag);
}

static bool aborts(const SCSISweep *sweep)
{
    return sweep->response != VIRTIO_SCSI_S_OK;
}

/* For a command that is not in flight: it is held, or comes fresh from the ring. */
static bool element_matches(VirtQueueElement *elem, void *sweep)
{
    const SCSIRequest *req = scsi_req_parse(elem);

    return req && matches(sweep, req);
}

static void abort_element(VirtQueueElement *elem, void *opaque)
{
    const SCSISweep *sweep = opaque;
    SCSIRequest *req = (SCSIRequest *)elem->private;

    scsi_req_begin(req);
    scsi_req_refuse(req, sweep->response);
}

static void for_each_queue(SCSISweep *sweep, void (*fn)(SCSISweep *sweep, VirtQueue *vq))
{
    VirtIODevice *vdev = device_of(sweep);

    for (unsigned i = VIRTIO_SCSI_FIXED_QUEUES; i < vdev->num_queues; i++) {
        if (vdev->vqs[i].lane == sweep->lane) {
            fn(sweep, &vdev->vqs[i]);
        }
    }
}

static void visit_held(SCSISweep *sweep, VirtQueue *vq)
{
    if (aborts(sweep)) {
        virtqueue_take_held(vq, element_matches, abort_element, sweep);
    } else {
        sweep->found |= virtqueue_holds(vq, element_matches, sweep);
    }
}

/* The driver may mean a command that is still in the ring. */
static void visit_ring(SCSISweep *sweep, VirtQueue *vq)
{
    for (unsigned n = 0; n < VIRTQUEUE_SPEC_MAX_SIZE; n++) {
        VirtQueueElement *elem = virtqueue_pop(vq);

        if (!elem) {
            break;
        }
        if (aborts(sweep) && element_matches(elem, sweep)) {
            abort_element(elem, sweep);
        } else {
            virtio_scsi_handle_command(elem);
        }
    }
}

static void publish(SCSISweep *sweep, VirtQueue *vq)
{
    virtqueue_publish(vq);
}

static void visit_lane(Work *work);

static void post_visit(SCSISweep *sweep)
{
    sweep->work.fn = visit_lane;
    iothread_post(thread_of(sweep), &sweep->work);
}

static void leave_lane(Work *work)
{
    SCSISweep *sweep = container_of(work, SCSISweep, work);

    for_each_queue(sweep, publish);
    while (!SLIST_EMPTY(&sweep->waiters)) {
        SCSISweep *waiter = SLIST_FIRST(&sweep->waiters);

        SLIST_REMOVE_HEAD(&sweep->waiters, link);
        post_visit(waiter);
    }
    if (++sweep->lane < device_of(sweep)->num_lanes) {
        post_visit(sweep);
    } else {
        sweep->done(sweep);
    }
}

/* Another sweep that is aborting one of the commands, or NULL. */
static SCSISweep *find_conflict(SCSISweep *sweep, const SCSILane *lane)
{
    const SCSIRequest *req;

    LIST_FOREACH (req, &lane->requests, link) {
        if (matches(sweep, req)) {
            sweep->found = true;
            if (req->sweep) {
                return req->sweep;
            }
        }
    }
    return NULL;
}

static void visit_lane(Work *work)
{
    SCSISweep *sweep = container_of(work, SCSISweep, work);
    SCSILane *lane = &sweep->bus->lanes[sweep->lane];
    SCSISweep *conflict;
    SCSIRequest *req;

    for_each_queue(sweep, visit_ring);
    for_each_queue(sweep, visit_held);
    conflict = find_conflict(sweep, lane);
    if (conflict && aborts(sweep)) {
        SLIST_INSERT_HEAD(&conflict->waiters, sweep, link);
        return;
    }
    LIST_FOREACH (req, &lane->requests, link) {
        if (aborts(sweep) && matches(sweep, req)) {
            req->sweep = sweep;
            sweep->pending++;
        }
    }
    if (!sweep->pending) {
        leave_lane(work);
    }
}

void scsi_sweep_start(SCSISweep *sweep)
{
    post_visit(sweep);
}

void scsi_sweep_command_ended(SCSISweep *sweep)
{
    /* Not at once: an unplugged disk must not be freed under the block layer's callback. */
    if (!--sweep->pending) {
        sweep->work.fn = leave_lane;
        iothread_post(thread_of(sweep), &sweep->work);
    }
}

static void look_for_held(void *sweep)
{
    for_each_queue(sweep, visit_held);
}

bool scsi_bus_holds_commands(SCSIBus *bus, SCSIAddress address)
{
    SCSISweep sweep = { .bus = bus, .address = address, .response = VIRTIO_SCSI_S_OK };

    for (; sweep.lane < device_of(&sweep)->num_lanes; sweep.lane++) {
        iothread_call(thread_of(&sweep), look_for_held, &sweep);
    }
    return sweep.found;
}
