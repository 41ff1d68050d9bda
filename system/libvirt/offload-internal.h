/*
 * What the parts of the offload share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/libvirt/domain.h"
#include "system/libvirt/xml-edit.h"
#include "system/offload.h"

typedef struct Offload {
    Domain dom;
    const OffloadRequest *request;
    OffloadResult *result;
    const char *socket_dir;
    const char *ceph_secret; /* libvirt's name for the key that the user gave */
    xmlNode *saved;          /* our element in <metadata>, which has the originals */
} Offload;

void offload_note(Offload *offload, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
/* NAME.sock in the directory of the sockets. */
const char *offload_socket_path(Offload *offload, const char *name);

/* ---- offload-disk.c ---- */

/* Move each disk that can be moved, and note why the others stay. */
void offload_disks(Offload *offload);
void offload_restore_disks(Offload *offload);

/* ---- offload-memory.c ---- */

void offload_share_memory(Offload *offload);
/* After the disks. */
void offload_restore_memory(Offload *offload);
