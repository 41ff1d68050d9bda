/*
 * One frontend's connection to a vhost-user export.
 *
 * Context: the export's thread with the BQL held, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "export/vhost-user/vhost-user.h"
#include "hw/virtio/vhost-user-proto.h"

/* As many as KVM long had, and so what frontends expect of a backend with memory slots. */
#define VHOST_USER_MAX_MEM_SLOTS 509
/* A ring's descriptors: kick, call and error. */
#define VHOST_USER_RING_FDS 3

typedef struct SessionRing {
    int call_fd; /* iothreads read it */
    int err_fd;
    bool has_addr, has_run;
    bool started;  /* from SET_VRING_KICK to GET_VRING_BASE */
    bool stopping; /* the export's thread waits for its requests, without the BQL */
} SessionRing;

typedef struct SessionRegion {
    VhostUserRegion wire;
    HostMapping *mapping;
} SessionRegion;

struct VhostUserSession {
    VhostUserExport *vu;
    VirtIODevice *vdev;
    int sock, backend_sock;
    SocketWaiter waiter;
    uint64_t transfer_ns; /* when the message under way has taken too long */
    uint64_t features, protocol_features;
    Error *failure;        /* why the frontend has to go */
    const char *violation; /* the same, from any thread */

    MappingAccount *account;
    GArray *regions; /* SessionRegion */
    /*
     * QEMU changes a region by removing it and adding its parts, while the guest still uses it. So
     * after a removal the rings have no memory, and wait, until this time or another message; or 0.
     */
    uint64_t settle_ns;
    HostMapping *log_mapping;
    DirtyLog *log;
    uint64_t log_reply_ns;         /* when the reply about it has to have been read, or 0 */
    HostMapping *inflight_mapping; /* behind vdev->inflight */
    unsigned inflight_queues;

    Turn visit;             /* another thread stops the rings, because a node goes inactive */
    bool suspended;         /* an operator made a node inactive: do not take it back unasked */
    bool has_guest;         /* the disks have been told so */
    bool said_waiting;      /* for the image */
    bool wrong_image;       /* it is not the one that the guest has had */
    uint64_t take_image_ns; /* when to try again, or 0 */
    uint64_t control_ns;    /* a control queue starts no earlier */

    bool config_read; /* since it last changed */
    bool config_told; /* that it may have changed, since the device started */

    SessionRing rings[];
};

static inline bool session_has(const VhostUserSession *s, unsigned protocol_feature)
{
    return s->protocol_features & BIT(protocol_feature);
}

static inline bool session_is_logging(const VhostUserSession *s)
{
    return s->features & BIT(VHOST_USER_F_LOG_ALL);
}

/* A message's handler. One that has a reply leaves it in @msg, with its size. */
typedef bool MessageHandler(VhostUserSession *s, VhostUserMsg *msg, Error **errp);

/* ---- session.c ---- */

extern const VirtIOTransportOps vhost_user_transport;

/* Serve the frontend on @sock until it leaves or has to, then undo all that it set up. */
void session_run(VhostUserExport *vu, int sock);
/* Stop the device, and drop the frontend for the static @why. Context: any, a signal handler too.
 */
void session_abandon(VhostUserSession *s, const char *why);

/* @vq has started: have the frontend read the configuration, if its guest may have an old one. */
void session_update_config(VhostUserSession *s, const VirtQueue *vq);

/* ---- messages.c ---- */

/* Handle @msg. If *@reply is then set, @msg is to be sent, even after a failure. */
bool session_dispatch(VhostUserSession *s, VhostUserMsg *msg, bool *reply, Error **errp);

/* ---- memory.c ---- */

MessageHandler session_set_mem_table, session_add_mem_reg, session_rem_mem_reg,
    session_set_log_base, session_get_inflight_fd, session_set_inflight_fd;

/* From an address in the frontend's process to one in the guest. */
bool session_translate(const VhostUserSession *s, uint64_t user_addr, uint64_t *guest_addr);
/* Give the rings their memory back, if they wait for it. */
void session_settle_memory(VhostUserSession *s);
/* Log if the frontend has asked for it and given a log. */
void session_update_log(VhostUserSession *s);
/* Once .log_reply_ns is due, or before the next message. False if the frontend has to go. */
bool session_check_log_reply(VhostUserSession *s, Error **errp);
/* The rings are stopped. */
void session_free_memory(VhostUserSession *s);

/* ---- rings.c ---- */

/* The index in these messages has been checked. */
MessageHandler session_set_vring_num, session_set_vring_addr, session_set_vring_base,
    session_get_vring_base, session_set_vring_enable, session_set_vring_kick,
    session_set_vring_call, session_set_vring_err;

bool session_any_ring_started(const VhostUserSession *s);
/* Run the rings that are ready, taking the images first. Context: control. */
bool session_start_rings(VhostUserSession *s, Error **errp);
/* Stop every ring. Releases the BQL while it waits. Context: control. */
void session_stop_rings(VhostUserSession *s);
/* Wait until no other thread is stopping rings. Do so whenever the BQL was released. */
void session_await_visit(VhostUserSession *s);
/* Flush and release the images, with the rings stopped. Releases the BQL meanwhile. */
void session_release_images(VhostUserSession *s, bool handover);
/* The same as far as it is due when the frontend has left. */
void session_leave_images(VhostUserSession *s);
/* Signal a descriptor of the frontend's, unless it is -1. Context: control. */
void session_signal(VhostUserSession *s, int fd);
/* Context: the queue's iothread. */
void session_interrupt(VirtQueue *vq);
