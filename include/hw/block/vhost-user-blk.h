/*
 * A virtio-blk device that a vhost-user backend serves, whatever its transport. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/vhost-user.h"

typedef struct VhostUserBlkConf {
    uint32_t num_queues, queue_size;
    bool config_wce, discard, write_zeroes, seg_max_adjust;
    int32_t bootindex;
} VhostUserBlkConf;

typedef struct VhostUserBlk {
    VhostUser vu;
    VhostUserBlkConf conf;
} VhostUserBlk;

extern const Prop vhost_user_blk_props[];

/* The property groups of a VhostUserBlk at offset @at of a device. */
#define VHOST_USER_BLK_PROP_GROUPS(at)                                                             \
    VHOST_USER_PROP_GROUPS((at) + offsetof(VhostUserBlk, vu)),                                     \
    {                                                                                              \
        "vhost-user-blk", vhost_user_blk_props, (at) + offsetof(VhostUserBlk, conf)                \
    }

bool vhost_user_blk_probe(VhostUserBlk *blk, Device *dev, Error **errp);
/* A binding's realize hook: plan, let the transport resolve AUTO in the plan, then realize. */
QueuePlan *vhost_user_blk_plan(VhostUserBlk *blk, Device *dev);
bool vhost_user_blk_realize(VhostUserBlk *blk, Error **errp);
