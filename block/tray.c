/*
 * Trays, and the changing of their media.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/throttle/throttle.h"
#include "util/event.h"

struct BlockTrayList block_trays = TAILQ_HEAD_INITIALIZER(block_trays);

static const EventType events[] = {
    { "DEVICE_TRAY_MOVED",
      PROP_TABLE(MEMBER(STRING, "device", "the drive's id, or empty"),
                 MEMBER(STRING, "id", "the device"), MEMBER(BOOL, "tray-open", "it is open now")),
      "The guest or a command has opened or closed a tray." },
    {},
};

EVENT_REGISTER(events)

BlockTrayStatus block_tray_status(const BlockTray *tray)
{
    return tray->ops->status(tray->user.opaque);
}

/* ---- Events ---- */

static void announce(BlockTray *tray)
{
    bool open = block_tray_status(tray).open;

    if (open != tray->announced_open) {
        tray->announced_open = open;
        event_emit("DEVICE_TRAY_MOVED",
                   json_pack("{ss ss sb}", "device", tray->drive ? tray->drive->id : "", "id",
                             tray->user.name, "tray-open", open));
    }
}

static gboolean announce_late(void *opaque)
{
    BlockTray *tray = opaque;

    tray->announce_timer = 0;
    announce(tray);
    return G_SOURCE_REMOVE;
}

/* A guest must not flood the monitors, but they always learn where the tray has ended up. */
static void announce_guest_move(Work *work)
{
    BlockTray *tray = container_of(work, BlockTray, moved);

    if (tray->announce_timer) {
        return;
    }
    if (rate_limit_allow(&tray->announcements)) {
        announce(tray);
    } else {
        tray->announce_timer = g_timeout_add(MS_PER_S, announce_late, tray);
    }
}

void block_tray_moved(BlockTray *tray)
{
    main_loop_post(&tray->moved);
}

void block_tray_loaded(BlockTray *tray)
{
    tray->announced_open = block_tray_status(tray).open;
}

/* ---- The backend ---- */

static bool attach(BlockTray *tray, const char *name, Error **errp)
{
    BLOCK_SCOPE();
    BlockBackend *blk = blk_attach(name, &tray->user, errp);

    if (!blk) {
        return false;
    }
    if (tray->throttle) {
        blk_set_throttle(blk, tray->throttle);
    }
    if (!tray->ops->inserted(tray->user.opaque, blk, errp)) {
        blk_detach(blk);
        return false;
    }
    tray->blk = blk;
    return true;
}

/* The limits are the device's, so the next medium gets them too. A drive keeps its own. */
static void detach(BlockTray *tray)
{
    BLOCK_SCOPE();

    blk_claim(tray->blk);
    throttle_group_unref(tray->throttle);
    tray->throttle = tray->drive ? NULL : throttle_group_ref(tray->blk->throttle);
    tray->ops->removing(tray->user.opaque);
    blk_detach(g_steal_pointer(&tray->blk));
}

void block_tray_clear_error(BlockTray *tray)
{
    if (tray->blk) {
        blk_clear_error(tray->blk);
    }
}

BlockTray *block_tray_new(const char *name, const BlockUser *user, const BlockTrayOps *ops,
                          Error **errp)
{
    BlockDrive *drive = name ? block_drive_find(name) : NULL;
    bool has_medium = drive ? drive->edge.node != NULL : name != NULL;
    g_autofree BlockTray *tray = g_new(BlockTray, 1);

    *tray = (BlockTray){ .user = *user, .ops = ops, .drive = drive };
    tray->user.removable = true;
    tray->moved.fn = announce_guest_move;
    if (!block_drive_check_unused(drive, errp) || (has_medium && !attach(tray, name, errp))) {
        return NULL;
    }
    if (drive) {
        drive->tray = tray;
    }
    TAILQ_INSERT_TAIL(&block_trays, tray, link);
    return g_steal_pointer(&tray);
}

void block_tray_free(BlockTray *tray)
{
    turn_take(&tray->turn);
    if (tray->blk) {
        detach(tray);
    }
    if (tray->drive) {
        tray->drive->tray = NULL;
    }
    TAILQ_REMOVE(&block_trays, tray, link);
    turn_end(&tray->turn);
    main_loop_cancel(&tray->moved);
    g_clear_handle_id(&tray->announce_timer, g_source_remove);
    throttle_group_unref(tray->throttle);
    g_free(tray);
}

/* ---- What the operator does ---- */

static BlockTray *find_tray(const char *name, bool is_drive)
{
    const BlockDrive *drive = block_drive_find(name);
    BlockTray *tray;

    TAILQ_FOREACH (tray, &block_trays, link) {
        if (is_drive ? drive && tray->drive == drive : g_str_equal(tray->user.name, name)) {
            break;
        }
    }
    return tray;
}

BlockTray *block_tray_take(const char *name, bool is_drive, Error **errp)
{
    BlockTray *tray;

    while ((tray = find_tray(name, is_drive)) && !turn_is_free(&tray->turn)) {
        turn_wait();
    }
    if (tray) {
        turn_take(&tray->turn);
    } else if (is_drive && !block_drive_find(name)) {
        block_set_no_disk_error(name, false, errp);
    } else {
        error_set(errp, 0, "'%s' is not removable", name);
        error_append_hint(errp, "only scsi-cd and ide-cd have a tray");
    }
    return tray;
}

void block_tray_release(BlockTray *tray)
{
    turn_end(&tray->turn);
}

bool block_tray_open(BlockTray *tray, bool force, Error **errp)
{
    announce(tray);
    tray->ops->open(tray->user.opaque, force);
    announce(tray);
    if (!tray->announced_open) {
        error_set(errp, 0, "the tray of '%s' is locked, and the guest has been asked to open it",
                  tray->user.name);
        error_append_hint(errp, "try again after DEVICE_TRAY_MOVED, or give force");
    }
    return tray->announced_open;
}

void block_tray_close(BlockTray *tray)
{
    announce(tray);
    tray->ops->close(tray->user.opaque);
    announce(tray);
}

static bool check_open(const BlockTray *tray, Error **errp)
{
    if (!block_tray_status(tray).open) {
        error_set(errp, 0, "the tray of '%s' is not open", tray->user.name);
        error_append_hint(errp, "use blockdev-open-tray first");
        return false;
    }
    return true;
}

static void take_out(BlockTray *tray)
{
    BLOCK_SCOPE();

    if (!tray->blk) {
        return;
    }
    detach(tray);
    if (tray->drive) {
        block_edge_detach(&tray->drive->edge);
    }
}

static bool put_in(BlockTray *tray, const char *node_name, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_find(node_name, errp);
    BlockDrive *drive = tray->drive;

    if (!node || !drive) {
        return node && attach(tray, node_name, errp);
    }
    block_edge_attach(&drive->edge, block_above_implicit(node), drive->id);
    if (!attach(tray, drive->id, errp)) {
        block_edge_detach(&drive->edge);
        return false;
    }
    return true;
}

bool block_tray_remove(BlockTray *tray, Error **errp)
{
    if (!check_open(tray, errp)) {
        return false;
    }
    take_out(tray);
    return true;
}

bool block_tray_insert(BlockTray *tray, const char *node_name, Error **errp)
{
    if (!check_open(tray, errp)) {
        return false;
    }
    if (tray->blk) {
        error_set(errp, 0, "'%s' already has a medium", tray->user.name);
        error_append_hint(errp, "use blockdev-remove-medium first");
        return false;
    }
    return put_in(tray, node_name, errp);
}

bool block_tray_eject(BlockTray *tray, bool force, Error **errp)
{
    if (!block_tray_open(tray, force, errp)) {
        return false;
    }
    take_out(tray);
    return true;
}

/* The graph owns it for now: a scope cannot keep one node while it waits for another. */
static char *open_medium(json_t *opts, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_open_options(opts, errp);

    if (!node) {
        return NULL;
    }
    node->owned = true;
    return g_strdup(node->name);
}

/* The end of the scope closes it, unless it is in use. */
static void disown_medium(const char *name)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_find(name, NULL);

    if (node) {
        node->owned = false;
    }
}

bool block_tray_change(BlockTray *tray, json_t *opts, bool force, Error **errp)
{
    g_autofree char *name = open_medium(opts, errp);
    bool ok;

    if (!name) {
        return false;
    }
    ok = block_tray_eject(tray, force, errp) && put_in(tray, name, errp);
    disown_medium(name);
    if (ok) {
        block_tray_close(tray);
    }
    return ok;
}
