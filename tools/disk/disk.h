/*
 * The disks of a server, as the tools see them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/session.h"

#include <sys/stat.h>

typedef struct Disk {
    char *id;      /* of its drive, or else of its device or export */
    json_t *entry; /* of query-block */
    json_t *nodes; /* query-named-block-nodes */
    json_t *image; /* in .nodes: the first node below its filters */
} Disk;

void disk_free(Disk *disk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Disk, disk_free)

/* The disk @id, or with NULL the only one. */
Disk *disk_find(Session *s, const char *id, Error **errp);
/* The disks @ids, or with NULL all. Of those that share an image, only the first is listed. */
GPtrArray *disk_find_all(Session *s, char **ids, Error **errp);
/* Ask the server again. The nodes of before are then gone. */
bool disk_refresh(Session *s, Disk *disk, Error **errp);
/* Have the server hold its image until the session ends, even if the guest is off. */
bool disk_hold(Session *s, Disk *disk, Error **errp);
/* Whether a guest may be running on it. */
bool disk_has_guest(Session *s, const Disk *disk);
/* Whether it is an export, whose changes outlive the server. */
bool disk_is_export(Session *s, const Disk *disk);
/* Merge its top image into the one right below, and refresh it. */
bool disk_commit(Session *s, Disk *disk, Error **errp);
/* Close @node, and its file, if the server still has them open for nothing. */
void disk_drop_node(Session *s, const Disk *disk, json_t *node);

/* The "file" or the "backing" child of @node, or NULL. */
json_t *disk_child(const Disk *disk, json_t *node, const char *role);

/* QMP's BlockEncryptionInfo of its highest image that has a passphrase, or NULL. */
json_t *disk_encryption(const Disk *disk);

static inline const char *encryption_secret(json_t *encryption)
{
    return opts_text(encryption, "key-secret");
}

static inline const char *node_name(json_t *node)
{
    return opts_text(node, "node-name");
}

uint64_t node_size(json_t *node);
/* "raw", "luks" or "qcow2". */
const char *node_format(json_t *node);
/* A path that leads this process to the file or the device of @node now, or else NULL. */
char *node_path(json_t *node, struct stat *st);
/* The same, or else the server's name for it. */
char *node_label(json_t *node);
/* Whether @node is a file on the file system of @fd. */
bool node_is_beside(json_t *node, int fd);
