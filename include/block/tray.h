/*
 * Trays: how a device with removable media uses nodes. It has a backend while there is a medium.
 *
 * The device knows where its tray is and whether the guest has locked it. Context: control, unless
 * said. Whatever adds or removes a medium waits without the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

typedef struct BlockTray BlockTray;

typedef struct BlockTrayStatus {
    bool open, locked;
} BlockTrayStatus;

/* Each gets the .opaque of the tray's user, and keeps the BQL. */
typedef struct BlockTrayOps {
    BlockTrayStatus (*status)(void *opaque);
    /* Press the eject button. A locked tray only tells the guest, unless @force breaks the lock. */
    void (*open)(void *opaque, bool force);
    void (*close)(void *opaque);
    bool (*inserted)(void *opaque, BlockBackend *blk, Error **errp);
    /* Submit nothing more, other than in what the iothreads are running or have been posted. */
    void (*removing)(void *opaque);
} BlockTrayOps;

/* ---- For the device ---- */

/* @name is a drive, which may be empty, or a node, or NULL. Keeps the name in @user. */
BlockTray *block_tray_new(const char *name, const BlockUser *user, const BlockTrayOps *ops,
                          Error **errp);
/* A drive keeps its medium. */
void block_tray_free(BlockTray *tray);
/* The guest may have moved it. Context: any thread. */
void block_tray_moved(BlockTray *tray);
/* Its position has been loaded, which is no event. */
void block_tray_loaded(BlockTray *tray);
/* blk_clear_error(), if there is a medium. */
void block_tray_clear_error(BlockTray *tray);

/* ---- For the operator ---- */

/* Find it by the id of its drive, or else of its device, and keep others away until the release. */
BlockTray *block_tray_take(const char *name, bool is_drive, Error **errp);
void block_tray_release(BlockTray *tray);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockTray, block_tray_release)

/* Fails if it is locked. The guest has then been asked to open it. */
bool block_tray_open(BlockTray *tray, bool force, Error **errp);
void block_tray_close(BlockTray *tray);
/* These two need an open tray. */
bool block_tray_remove(BlockTray *tray, Error **errp);
bool block_tray_insert(BlockTray *tray, const char *node_name, Error **errp);
/* Open it, and take the medium out. */
bool block_tray_eject(BlockTray *tray, bool force, Error **errp);
/* Eject, put in a node with the options @opts (borrowed) that lasts while it is in, and close. */
bool block_tray_change(BlockTray *tray, json_t *opts, bool force, Error **errp);
