/*
 * Rewrites a libvirt domain so that a virtlane server has its disks, and takes that back.
 *
 * Of what the domain names, only the headers and markers of images are read. Context: control.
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
    const char *user;       /* QEMU's, or NULL */
    char *const *images;    /* "vda=/absolute/path" for a clone's own, up to a NULL; or NULL */
    bool adopt;             /* it is no clone, whatever its name and UUID say */
    bool undo;
    const char *nbd_tls; /* the absolute directory of a client's certificates, or NULL */
    const char *key_dir; /* the absolute directory of the passphrases, or NULL */
} OffloadRequest;

typedef struct OffloadResult {
    GString *domain;  /* the XML */
    GPtrArray *notes; /* lines for the user: what stays, and what works otherwise now */
    /* The rest is set only if the domain has changed. */
    char *name; /* the domain's */
    char *id;   /* the same, fit for the name of a file or a unit */
    /* And these only on the way there. */
    bool again;       /* its server and units exist */
    GPtrArray *added; /* then: the names of the disks that are new to them */
    char *user;       /* QEMU's, if the request or the domain names one */
    char *monitor;
    GPtrArray *sockets;
    /* The server's options. The exports take the sockets from socket activation. */
    json_t *objects, *blockdevs, *exports;
} OffloadResult;

/* Call offload_result_clear() after a failure too. */
bool offload_domain(const OffloadRequest *request, OffloadResult *result, Error **errp);
void offload_result_clear(OffloadResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OffloadResult, offload_result_clear)

/* ---- For libvirt's hook ---- */

/* Beside a domain's sockets, while it may connect to them. */
#define OFFLOAD_ANNOUNCEMENT "guest"

typedef struct OffloadedDomain {
    bool wants_files;   /* the caller sets it: looking for them may wait for storage */
    char *uuid;         /* or else its name */
    Error *is_copy;     /* if it has another domain's disks, with what to do */
    GPtrArray *sockets; /* of its offloaded disks */
    GPtrArray *files;   /* the local images that it writes to, as they are named now */
} OffloadedDomain;

/* Reads standard input. .sockets is empty unless the domain is offloaded. Clear it in any case. */
bool offload_inspect(OffloadedDomain *domain, Error **errp);
void offloaded_domain_clear(OffloadedDomain *domain);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OffloadedDomain, offloaded_domain_clear)
