/*
 * The parts of the driver rbd.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/remote.h"
#include "util/library.h"

#include <rbd/librbd.h>

/* Those of librados are found through librbd, which depends on it. */
/* clang-format off */
#define LIBRBD_FUNCTIONS(X) \
    X(rados_create) X(rados_conf_read_file) X(rados_conf_set) X(rados_connect) X(rados_shutdown) \
    X(rados_cluster_fsid) X(rados_ioctx_create) X(rados_ioctx_set_namespace) X(rados_ioctx_destroy) \
    X(rbd_open) X(rbd_open_read_only) X(rbd_close) X(rbd_get_size) X(rbd_resize) \
    X(rbd_invalidate_cache) X(rbd_config_image_list) X(rbd_config_image_list_cleanup) \
    X(rbd_aio_create_completion) X(rbd_aio_get_return_value) X(rbd_aio_release) \
    X(rbd_aio_readv) X(rbd_aio_writev) X(rbd_aio_flush) X(rbd_aio_discard) \
    X(rbd_aio_write_zeroes)
/* clang-format on */

extern struct LibRbd {
    LIBRBD_FUNCTIONS(LIBRARY_MEMBER)
} librbd;

typedef struct RbdMonitor {
    char *host;
    uint16_t port;
} RbdMonitor;

extern const PropType rbd_monitor_type;
extern const char *const rbd_auth_modes[];

typedef struct RbdState {
    char *pool, *namespace, *image_name, *snapshot;
    char *conf, *user, *key_secret;
    PROP_LIST_OF(RbdMonitor) servers;
    PROP_LIST_OF(int) auth_modes;
    json_t *settings;

    char *filename;
    char *identity; /* the same, with the cluster's id */
    rados_t cluster;
    rados_ioctx_t ioctx;
    rbd_image_t image;
    uint64_t size;
} RbdState;

/* ---- cluster.c. Context: control. ---- */

/* Check the options that describe the cluster. */
bool rbd_cluster_check(const RbdState *s, Error **errp);
/* Set .cluster, which is to be shut down after a failure too. */
bool rbd_cluster_connect(RbdState *s, Error **errp);
/* A pool or an image can override the client's settings: refuse one that turns a cache on. */
bool rbd_check_overrides(const RbdState *s, Error **errp);
