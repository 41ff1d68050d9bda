/*
 * The virtio core: what all device types and transports share. It knows none of either.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"
#include "hw/core/queue-plan.h"
#include "hw/virtio/virtqueue.h"

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_ring.h>

#define VIRTIO_QUEUE_MAX 1024
#define VIRTIO_CONFIG_MAX 256
/* Modern interfaces do not show these. */
#define VIRTIO_LEGACY_FEATURES (BIT(VIRTIO_F_NOTIFY_ON_EMPTY) | BIT(VIRTIO_F_ANY_LAYOUT))

typedef struct VirtIOLane VirtIOLane;

/* What a device type does. Every hook may be NULL. */
typedef struct VirtIODeviceOps {
    uint16_t device_id;
    bool has_statistics;       /* virtio_query_queues() reports it */
    unsigned request_overhead; /* for those: the bytes of a request that are not data */

    /* Called through virtio_start() and virtio_stop(); the rings are stopped. */
    bool (*start)(VirtIODevice *vdev, Error **errp);
    void (*stop)(VirtIODevice *vdev);
    void (*finalize)(VirtIODevice *vdev);

    /* Fill in the zeroed @config, which has room for VIRTIO_CONFIG_MAX bytes. */
    void (*read_config)(VirtIODevice *vdev, uint8_t *config);
    /* The driver wrote @size bytes at @offset; @config is the whole space with them in place. */
    void (*write_config)(VirtIODevice *vdev, const uint8_t *config, unsigned offset, unsigned size);
    /* vdev->guest_features has changed. The rings are stopped. */
    void (*set_features)(VirtIODevice *vdev);
    /* The rings are stopped, and nothing is in flight. */
    void (*reset)(VirtIODevice *vdev);
    /* The first queue begins to drain; and with VIRTIO_QUIESCE_WAIT, the last one has stopped. */
    void (*quiesce)(VirtIODevice *vdev, VirtIOQuiesce how);
    /* Needed with virtqueue_hold(): see to it that the held requests are retried. */
    void (*held)(VirtIODevice *vdev);
    /* The machine goes on, and held requests are about to be retried. */
    void (*resume)(VirtIODevice *vdev);
    /* Complete a held request with an I/O error. Context: its iothread. */
    void (*fail)(VirtQueueElement *elem);

    void (*describe)(VirtIODevice *vdev, json_t *abi);
    void (*state)(VirtIODevice *vdev, StateIO *s);

    /*
     * A vhost device hands its rings to a backend, so that no iothread serves them. start_rings
     * gets the enabled queues, with their .base and virtqueue_kick_fd(); stop_rings stores .base.
     * When the set of enabled queues changes, they are stopped and started again.
     */
    bool (*start_rings)(VirtIODevice *vdev, Error **errp);
    void (*stop_rings)(VirtIODevice *vdev);
    /*
     * With this, the backend gets only some queues, which are ordered, and iothreads serve the
     * rest. If the answer changes while rings run, call virtio_restart_vhost().
     */
    bool (*backend_takes)(const VirtQueue *vq);
    bool (*set_dirty_logging)(VirtIODevice *vdev, bool on, Error **errp);
    void (*sync_dirty)(VirtIODevice *vdev);
} VirtIODeviceOps;

/* What a transport does. */
typedef struct VirtIOTransportOps {
    /*
     * The guest runs outside this process. So it cannot be paused, it outlives the process, and
     * nobody saves the device: a ring that stops has to leave its held requests in guest memory.
     */
    bool remote_guest;
    /* The driver's status may never arrive, so changes are announced without DRIVER_OK. */
    bool no_status;

    /* Interrupt the driver about @vq. Context: any thread; no BQL is needed or taken. */
    void (*notify)(VirtQueue *vq);
    void (*notify_config)(VirtIODevice *vdev);

    /* The rest may be NULL. */

    /* vq->call_fd has changed. Bind it to an irqfd, or else use virtio_relay_calls(). */
    void (*call_fd_changed)(VirtQueue *vq);
    /* In place of setting DEVICE_NEEDS_RESET. */
    void (*broken)(VirtIODevice *vdev);
    /* An address is not in the map, but may be in a newer one: call virtio_set_memory(). */
    void (*memory_missed)(VirtIODevice *vdev);
    /* A node of the device is about to go inactive, or has become active. */
    void (*active_changed)(VirtIODevice *vdev, bool active);
} VirtIOTransportOps;

/* The properties of every virtio device. Their owner is "virtio-device". */
typedef struct VirtIOConf {
    bool indirect_desc, event_idx, notify_on_empty, any_layout;
    bool iommu_platform, packed, queue_reset;
} VirtIOConf;

typedef struct VirtIOThreadMapping {
    char *iothread;
    PROP_LIST_OF(uint16_t) vqs;
} VirtIOThreadMapping;

/* The properties that say which threads serve the queues. With neither, the pool does. */
typedef struct VirtIOThreadConf {
    char *iothread;
    PROP_LIST_OF(VirtIOThreadMapping)
    mapping; /* iothread-vq-mapping: [{"iothread": id, "vqs": [n, ...]}, ...] */
} VirtIOThreadConf;

extern const Prop virtio_props[];
extern const Prop virtio_thread_props[];

struct VirtIODevice {
    const VirtIODeviceOps *ops;
    const char *name; /* for messages */
    Device *dev;      /* what holds it in a machine; the core's rings do not use it */
    VirtIOConf conf;
    VirtIOThreadConf threads;
    QueuePlan plan; /* the cost; and if .property is set, how the count was chosen */

    /* The transport sets these before virtio_start(). */
    const VirtIOTransportOps *transport;
    void *transport_state;
    /* NULL, or an inflight record for each queue. Changed while the rings are stopped. */
    uint8_t *inflight;
    size_t inflight_stride;

    /* The transport may add and mask features before the device starts. */
    uint64_t host_features, guest_features;
    unsigned config_size;
    uint32_t config_generation;
    uint8_t status;
    unsigned draining; /* queues between virtqueue_drain() and virtqueue_stop() */
    bool has_put_off;  /* since the last drain ended */
    bool paused;       /* the machine is */
    bool dma_off;      /* the transport forbids access to memory */
    bool early_kick;   /* a legacy driver kicked before DRIVER_OK, and expects service */
    bool resetting;    /* since virtio_prepare_reset() */
    bool vhost_started;
    bool broken; /* iothreads set it */
    const char *broken_why;

    unsigned num_queues, num_groups;
    unsigned busy_queues; /* that may interrupt often; 0 if that is one in each group */
    VirtQueue *vqs;
    unsigned num_lanes; /* the distinct iothreads that serve the queues */
    VirtIOLane **lanes;
    MemoryListener listener;
    unsigned fds_reserved;
    Work broken_work, held_work, missed_work;
    guint retry_timer;
    RateLimit log_limit;
};

static inline bool virtio_has_feature(const VirtIODevice *vdev, unsigned bit)
{
    return vdev->guest_features & BIT(bit);
}

static inline bool virtio_uses_iothreads(const VirtIODevice *vdev)
{
    return !vdev->ops->start_rings || vdev->ops->backend_takes;
}

static inline bool virtqueue_is_vhost(const VirtQueue *vq)
{
    const VirtIODeviceOps *ops = vq->vdev->ops;

    return ops->start_rings && (!ops->backend_takes || ops->backend_takes(vq));
}

/* The counters of each disk's request queues that an iothread has ever served. */
json_t *virtio_query_queues(void);

/* ---- For device types ---- */

/* Declare the next @count queues. Each after the first is in the next group. Context: realize. */
void virtio_add_queues(VirtIODevice *vdev, unsigned count, VirtQueueSpec spec);
/*
 * The end of a device's realize, when it has its queues. @features are the device type's own; those
 * of the ring come from vdev->conf.
 */
bool virtio_init(VirtIODevice *vdev, const VirtIODeviceOps *ops, uint64_t features,
                 unsigned config_size, Error **errp);
/* For .held: retry them in a moment, unless that is planned already. */
void virtio_retry_later(VirtIODevice *vdev);
/* The thread of lane @lane, which is below vdev->num_lanes. Valid from ops->start on. */
IOThread *virtio_lane_thread(const VirtIODevice *vdev, unsigned lane);
/* The configuration space has changed. */
void virtio_notify_config(VirtIODevice *vdev);
/* Stop the device until it is reset. @why is a static string. Context: any thread. */
void virtio_error(VirtIODevice *vdev, const char *why) COLD;

/* For vhost devices: interrupt the driver whenever the eventfd @fd (-1: none) is signalled. */
void virtio_set_call_fd(VirtQueue *vq, int fd);
/* If a vhost backend has the rings, take them and hand them over again. */
void virtio_restart_vhost(VirtIODevice *vdev);

/* ---- For transports: the hooks of their DeviceType ---- */

/* After virtio_init(): make @vdev a part of @dev, behind @transport. Context: realize. */
bool virtio_machine_plug(VirtIODevice *vdev, Device *dev, const VirtIOTransportOps *transport,
                         void *transport_state, Error **errp);
/* Starts paused. The rings follow the machine's memory and its dirty log. */
bool virtio_machine_start(VirtIODevice *vdev, Error **errp);
void virtio_machine_stop(VirtIODevice *vdev);
/* Also if virtio_init() failed or never ran. */
void virtio_finalize(VirtIODevice *vdev);
/* Pausing waits for the requests in flight; going on retries the held ones. */
void virtio_set_running(VirtIODevice *vdev, bool running);
void virtio_describe(VirtIODevice *vdev, json_t *abi);
/* Status, features, each queue's registers, position and held requests, and the device's own. */
void virtio_state(VirtIODevice *vdev, StateIO *s);

/* ---- For transports: what the driver does ---- */

/* Take no more requests until virtio_reset(). False while that would have to wait for storage. */
bool virtio_prepare_reset(VirtIODevice *vdev);
/* Waits for the requests in flight. Resets each queue's registers too. */
void virtio_reset(VirtIODevice *vdev);
/* Not 0. FEATURES_OK does not stick if the features cannot work. */
void virtio_set_status(VirtIODevice *vdev, uint8_t status);
/* Ignored after FEATURES_OK, or while a ring runs. Bits that were not offered are dropped. */
void virtio_set_features(VirtIODevice *vdev, uint64_t features);
/* Bytes outside the space read as 0xff, and writes to them are dropped. */
void virtio_config_read(VirtIODevice *vdev, uint64_t offset, void *buf, unsigned size);
void virtio_config_write(VirtIODevice *vdev, uint64_t offset, const void *buf, unsigned size);
/* The queue's size and addresses are set. It runs from DRIVER_OK on; bad ones break the device. */
void virtio_queue_enable(VirtQueue *vq);
/* Lay a legacy ring out from @addr, and enable it. */
void virtio_queue_enable_legacy(VirtQueue *vq, uint64_t addr, unsigned align);
/* Wait for the queue's requests, disable it, and reset its registers. */
void virtio_queue_reset(VirtQueue *vq);
/* Rings stand still while @allowed is false, as when PCI bus mastering is off. True at first. */
void virtio_set_dma(VirtIODevice *vdev, bool allowed);
/* Whether the main loop turns signals on vq->call_fd into calls of the transport's notify(). */
void virtio_relay_calls(VirtQueue *vq, bool relay);

/* ---- For exports ---- */

/* Starts paused, and with no memory. */
bool virtio_start(VirtIODevice *vdev, Error **errp);
void virtio_stop(VirtIODevice *vdev);

/* As virtio_error(), but nobody is told, of this or of later errors. Safe in a signal handler. */
void virtio_abandon(VirtIODevice *vdev, const char *why);
/* Undo either. The rings are stopped. */
void virtio_clear_error(VirtIODevice *vdev);

/* Running rings move to @memory (NULL: none); requests in flight keep the map that they began on.
 */
void virtio_set_memory(VirtIODevice *vdev, GuestMemory *memory);
/* When this returns, no iothread uses the previous log. @log may be NULL. */
void virtio_set_dirty_log(VirtIODevice *vdev, const DirtyLog *log);
