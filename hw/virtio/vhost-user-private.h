/*
 * Between the files of the vhost-user frontend.
 *
 * A function with an Error talks on vu->link, within the exchange that its caller has begun.
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/vhost-user-link.h"
#include "hw/virtio/vhost-user.h"

/* ---- vhost-user.c ---- */

/* Give vu->link up because of @err, which is logged and freed, and wait for the next backend. */
void vhost_user_drop_link(VhostUser *vu, Error *err);
/* Send what the driver has written to the configuration space, if there is a backend. */
void vhost_user_push_config(VhostUser *vu);

/* ---- vhost-user-rings.c ---- */

/* Hand the prepared rings to the backend. */
bool vhost_user_run_rings(VhostUser *vu, Error **errp);
/* Tell the backend to log, or not to, as vu->log says. */
bool vhost_user_update_logging(VhostUser *vu, Error **errp);
/* Stop ring @index, and learn where it stands. */
bool vhost_user_get_base(VhostUser *vu, unsigned index, uint32_t *base, Error **errp);

/* ---- vhost-user-migration.c ---- */

bool vhost_user_link_can_log(const VhostUserLink *link);
void vhost_user_free_log(VhostUser *vu);
