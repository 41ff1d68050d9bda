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
    const char *ceph_key, *nbd_tls, *key_dir;
    GHashTable *frontends;   /* by name, a copy of the <disk> that an earlier run has put there */
    GHashTable *overrides;   /* of domain_index_overrides(), while the disks move */
    const char *ceph_secret; /* libvirt's name for the key that the user gave */
    xmlNode *saved;          /* our element in <metadata>, which has the originals */
} Offload;

void offload_note(Offload *offload, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
/* NAME.sock in the directory of the sockets. */
const char *offload_socket_path(Offload *offload, const char *name);

/* ---- offload-identity.c ---- */

/* Users' domains keep this name, and the form of what is in it, for ever. */
#define OFFLOAD_METADATA_URI "urn:virtlane:offload:1"

/* Our element in <metadata>, or NULL. */
xmlNode *offload_find_saved(Xml *xml);
/* @name, fit for a file or a unit. */
char *offload_plain_id(const char *name);
/* Whether @saved was written for another domain. */
bool offload_is_copy(Xml *xml, xmlNode *saved);
void offload_explain_copy(Xml *xml, xmlNode *saved, Error **errp);

/* ---- offload-disk.c ---- */

const char *offload_disk_name(Xml *xml, xmlNode *disk);
/* The first <disk> of each name. */
GHashTable *offload_index_disks(Domain *dom);
/* What stays in the domain, up to a NULL. */
extern const char *const offload_guest_elements[];
/* Move each disk that can be moved, and note why the others stay. */
void offload_disks(Offload *offload);
/* Whether the server has got an object with this @id. */
bool offload_has_object(const Offload *offload, const char *id);

/* ---- offload-keys.c ---- */

/* Give the server what opens @node and all below it. Returns what prevents it, or NULL. */
const char *offload_supply_keys(Offload *offload, json_t *node);

/* ---- offload-undo.c ---- */

/* Put the originals back, and take them out of the metadata. Fills .frontends. */
void offload_restore_disks(Offload *offload, bool is_copy);
/* The image that has the disk now, and its format if that may be another; or NULL. */
const char *offload_current_image(Xml *xml, xmlNode *disk, const char **format);
/* Keep libvirt from a snapshot of only the disks that it still has. */
void offload_bar_snapshots(Offload *offload);

/* ---- offload-memory.c ---- */

void offload_share_memory(Offload *offload);
/* After the disks. */
void offload_restore_memory(Offload *offload);
