/*
 * Rewrites a libvirt domain so that a virtlane server has its disks, and takes that back.
 *
 * Nothing that the domain names is opened. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

#define OFFLOAD_SOCKET_ROOT "/run/virtlane"

typedef struct OffloadRequest {
    const char *path;       /* of the domain; "-" is standard input */
    const char *socket_dir; /* absolute; NULL for one in OFFLOAD_SOCKET_ROOT */
    const char *ceph_key;   /* an absolute path, or NULL */
    bool undo;
} OffloadRequest;

typedef struct OffloadResult {
    GString *domain;  /* the XML */
    GPtrArray *notes; /* lines for the user: what stays, and what works otherwise now */
    /* The rest is set only if the domain has changed. */
    char *name; /* the domain's */
    char *id;   /* the same, fit for the name of a file or a unit */
    /* And these only on the way there. */
    char *user; /* QEMU's, if the domain names one */
    char *monitor;
    GPtrArray *sockets;
    /* The server's options. The exports take the sockets from socket activation, in order. */
    json_t *objects, *blockdevs, *exports;
} OffloadResult;

/* Call offload_result_clear() after a failure too. */
bool offload_domain(const OffloadRequest *request, OffloadResult *result, Error **errp);
void offload_result_clear(OffloadResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OffloadResult, offload_result_clear)
