/*
 * Migration of a vhost-user device: the backend's dirty log, and the moment of the hand-over.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-user-private.h"

#include <fcntl.h>
#include <sys/mman.h>

bool vhost_user_link_can_log(const VhostUserLink *link)
{
    return (link->features & BIT(VHOST_USER_F_LOG_ALL)) &&
           vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_LOG_SHMFD);
}

void vhost_user_free_log(VhostUser *vu)
{
    g_clear_pointer(&vu->log, host_mapping_unref);
    close_fd(&vu->log_fd);
    if (vu->link) {
        vu->link->has_log = false;
    }
}

/* Sealed, so that the backend cannot cut it short under our mapping. */
static bool make_log(VhostUser *vu, Error **errp)
{
    const DirtyLog *log = vu->vhost.vdev.dev->machine->dirty_log;

    vu->log_size = ALIGN_UP(DIV_ROUND_UP(log->pages, CHAR_BIT), GUEST_PAGE_SIZE);
    vu->log_fd = memfd_create("vhost-log", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (vu->log_fd < 0 || ftruncate(vu->log_fd, (off_t)vu->log_size) ||
        fcntl(vu->log_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
        return error_setg_errno(errp, errno, "cannot make the backend's dirty log");
    }
    vu->log = host_mapping_from_fd(vu->log_fd, 0, vu->log_size, true, errp);
    return vu->log;
}

static bool tell_backend(VhostUser *vu, Error **errp)
{
    Error *err = NULL;

    vhost_user_link_begin(vu->link);
    if (vhost_user_update_logging(vu, &err)) {
        return true;
    }
    error_set(errp, 0, "%s", err->message);
    vhost_user_drop_link(vu, err);
    return false;
}

static bool start_logging(VhostUser *vu, Error **errp)
{
    if (!vu->link) {
        error_set(errp, 0, "its vhost-user backend is away");
        error_append_hint(errp, "migrate when the backend is back");
        return false;
    }
    if (!vhost_user_link_can_log(vu->link)) {
        return error_setg(errp, "its vhost-user backend cannot log dirty pages");
    }
    return make_log(vu, errp) && tell_backend(vu, errp);
}

bool vhost_user_set_dirty_logging(VirtIODevice *vdev, bool on, Error **errp)
{
    VhostUser *vu = vhost_user_of(vdev);
    bool was_on = vu->log;

    if (on && (was_on || start_logging(vu, errp))) {
        return true;
    }
    vhost_user_free_log(vu);
    vu->stopped_under_log = false;
    if (was_on && vu->link) {
        tell_backend(vu, NULL);
    }
    return !on;
}

void vhost_user_sync_dirty(VirtIODevice *vdev)
{
    VhostUser *vu = vhost_user_of(vdev);
    const DirtyLog *log = vdev->dev->machine->dirty_log;
    uint64_t *words;

    if (!vu->log) {
        return;
    }
    words = host_mapping_base(vu->log);
    for (uint64_t i = 0; i < vu->log_size / sizeof(*words); i++) {
        uint64_t bits = load_relaxed(&words[i]) ? atomic_swap(&words[i], 0) : 0;

        for (; bits; bits &= bits - 1) {
            uint64_t page = i * sizeof(*words) * CHAR_BIT + __builtin_ctzll(bits);

            dirty_log_mark(log, page * GUEST_PAGE_SIZE, GUEST_PAGE_SIZE);
        }
    }
    /* A backend can die between a completion and its entry in the log. */
    vhost_mark_rings_dirty(&vu->vhost);
}

/*
 * A backend takes a ring that stops under logging as the sign to give its image up. It has had no
 * such sign if the machine was paused already, or the guest had no driver.
 */
static void announce_hand_over(VhostUser *vu, StateIO *s)
{
    Error *err = NULL;
    uint32_t ignored;

    if (!vu->link || !vu->log || vu->stopped_under_log) {
        return;
    }
    vhost_user_link_begin(vu->link);
    if (!vhost_user_get_base(vu, 0, &ignored, &err)) {
        state_fail(s, "%s", err->message);
        vhost_user_drop_link(vu, err);
    }
}

/* The inflight region stays behind, so a request that only it knows would never complete. */
static void check_nothing_in_flight(const VhostUser *vu, StateIO *s)
{
    if (vu->rings_lost) {
        state_fail(s, "requests could be lost: its vhost-user backend went away without stopping "
                      "its rings; resume the guest, and migrate when the backend is back");
    } else if (vu->rings_busy) {
        state_fail(s, "requests could be lost: its vhost-user backend still holds some; resume "
                      "the guest, and migrate when its storage works again");
    }
}

void vhost_user_state(VirtIODevice *vdev, StateIO *s)
{
    VhostUser *vu = vhost_user_of(vdev);
    ConfigRange range = vu->layout.writable;

    if (!s->loading) {
        check_nothing_in_flight(vu, s);
        if (state_ok(s)) {
            announce_hand_over(vu, s);
        }
    }
    state_bool(s, &vu->vhost.resumed);
    state_bool(s, &vu->config_written);
    if (vu->config_written) {
        state_bytes(s, vu->config + range.offset, range.size);
    }
    if (s->loading && state_ok(s)) {
        vhost_user_push_config(vu);
    }
}
