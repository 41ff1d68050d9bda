/*
 * The vhost-user frontend's hold on its backend: the first contact, the loss, and the return.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-user-private.h"
#include "util/peer-event.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/eventfd.h>

#define MAX_TIMEOUT_MS 3600000
#define PROBE_RETRY_MS 20
/* For a chardev that does not reconnect by itself. */
#define DEFAULT_RETRY_MS 1000
/* The machine stands still while a backend is waited for: leave it this many times as long. */
#define TIMEOUT_BACKOFF 4

const Prop vhost_user_props[] = {
    PROP(STRING, "chardev", VhostUserConf, chardev, NULL, "the socket chardev of the backend"),
    PROP(UINT, "backend-timeout-ms", VhostUserConf, timeout_ms, "5000",
         "how long the backend may take to answer, or to drain", .min = 1, .max = MAX_TIMEOUT_MS),
    {},
};

static void retry_later(VhostUser *vu, uint32_t at_least_ms);

static const char *label(const VhostUser *vu)
{
    return vu->vhost.vdev.dev->label;
}

/* ---- The configuration space ---- */

static VhostUserMsg config_message(VhostUserRequest request, ConfigRange range)
{
    return (VhostUserMsg){
        .hdr = { request, 0, offsetof(VhostUserConfig, bytes) + range.size },
        .config = { range.offset, range.size },
    };
}

static bool get_config(const VhostUser *vu, VhostUserLink *link, uint8_t *config, Error **errp)
{
    unsigned size = vu->layout.config_size;
    VhostUserMsg msg = config_message(VHOST_USER_GET_CONFIG, (ConfigRange){ 0, size });

    if (!size) {
        return true;
    }
    if (!vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_CONFIG)) {
        error_set(errp, 0, "the backend has no configuration space to offer");
        error_append_hint(errp, "check that the socket belongs to a backend of this device type");
        return false;
    }
    if (!vhost_user_link_get(link, &msg, msg.hdr.size, NULL, errp)) {
        return false;
    }
    memcpy(config, msg.config.bytes, size);
    return true;
}

static bool set_config(const VhostUser *vu, VhostUserLink *link, Error **errp)
{
    ConfigRange range = vu->layout.writable;
    VhostUserMsg msg = config_message(VHOST_USER_SET_CONFIG, range);

    memcpy(msg.config.bytes, vu->config + range.offset, range.size);
    return !vu->config_written ||
           (vhost_user_link_set(link, &msg, -1, errp) && vhost_user_link_sync(link, errp));
}

static void adopt_config(VhostUser *vu, const uint8_t *config)
{
    if (memcmp(vu->config, config, vu->layout.config_size) != 0) {
        memcpy(vu->config, config, vu->layout.config_size);
        virtio_notify_config(&vu->vhost.vdev);
    }
}

static Turn *turn_of(VhostUser *vu)
{
    return &vu->vhost.vdev.dev->turn;
}

/* Whoever had the turn before this callback of the main loop may have removed its source. */
static bool source_is_gone(void)
{
    return g_source_is_destroyed(g_main_current_source());
}

static void config_changed(Work *work)
{
    VhostUser *vu = container_of(work, VhostUser, config_work);
    uint8_t config[VIRTIO_CONFIG_MAX];
    Error *err = NULL;
    TAKE_TURN(turn_of(vu));

    if (!vu->link) {
        return;
    }
    vhost_user_link_begin(vu->link);
    if (!get_config(vu, vu->link, config, &err)) {
        vhost_user_drop_link(vu, err);
    } else if (vu->vhost.rings) {
        adopt_config(vu, config);
    } else {
        memcpy(vu->config, config, vu->layout.config_size);
    }
}

void vhost_user_push_config(VhostUser *vu)
{
    Error *err = NULL;

    if (vu->link) {
        vhost_user_link_begin(vu->link);
        if (!set_config(vu, vu->link, &err)) {
            vhost_user_drop_link(vu, err);
        }
    }
}

void vhost_user_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                             unsigned size)
{
    VhostUser *vu = vhost_user_of(vdev);
    ConfigRange range = vu->layout.writable;

    if (memcmp(vu->config + range.offset, config + range.offset, range.size) != 0) {
        memcpy(vu->config + range.offset, config + range.offset, range.size);
        vu->config_written = true;
        vhost_user_push_config(vu);
    }
}

/* ---- Losing the backend ---- */

static void close_link(VhostUser *vu)
{
    vu->rings_lost |= vu->rings_running;
    vu->rings_running = false;
    g_clear_handle_id(&vu->hangup_watch, g_source_remove);
    g_clear_handle_id(&vu->channel_watch, g_source_remove);
    g_clear_handle_id(&vu->retry_source, g_source_remove);
    g_clear_pointer(&vu->link, vhost_user_link_free);
    g_clear_pointer(&vu->candidate, vhost_user_link_free);
}

static bool will_retry(const VhostUser *vu)
{
    return vu->chr->server || vu->chr->reconnect_ms || vu->timed_out;
}

static void complain(VhostUser *vu, const char *what, const Error *err)
{
    if (g_strcmp0(vu->last_complaint, err->message) == 0 ||
        !rate_limit_allow(&vu->vhost.vdev.log_limit)) {
        return;
    }
    g_free(vu->last_complaint);
    vu->last_complaint = g_strdup(err->message);
    warn_report("%s: %s: %s; %s", label(vu), what, err->message,
                will_retry(vu) ? "I/O waits until a backend is back"
                               : "I/O has stopped for good, as the chardev has no reconnect-ms=");
}

void vhost_user_drop_link(VhostUser *vu, Error *err)
{
    vu->timed_out = err->code == ETIMEDOUT;
    close_link(vu);
    complain(vu, "lost its backend", err);
    error_free(err);
    retry_later(vu, 0);
}

static gboolean backend_hung_up(int fd, GIOCondition condition, void *opaque)
{
    Error *err = NULL;
    TAKE_TURN(turn_of(opaque));

    if (source_is_gone()) {
        return G_SOURCE_REMOVE;
    }
    error_set(&err, 0, "the backend hung up");
    vhost_user_drop_link(opaque, err);
    return G_SOURCE_REMOVE;
}

static gboolean channel_readable(int fd, GIOCondition condition, void *opaque)
{
    VhostUser *vu = opaque;
    Error *err = NULL;
    TAKE_TURN(turn_of(vu));

    if (source_is_gone()) {
        return G_SOURCE_REMOVE;
    }
    vhost_user_link_begin(vu->link);
    if (!vhost_user_link_serve(vu->link, &err)) {
        vhost_user_drop_link(vu, err);
    } else if (vu->link->channel < 0) {
        g_clear_handle_id(&vu->channel_watch, g_source_remove);
    }
    return G_SOURCE_CONTINUE;
}

static void watch_link(VhostUser *vu)
{
    vu->hangup_watch = g_unix_fd_add(vu->link->sock, G_IO_HUP | G_IO_ERR, backend_hung_up, vu);
    if (vu->link->channel >= 0) {
        vu->channel_watch = g_unix_fd_add(vu->link->channel, G_IO_IN, channel_readable, vu);
    }
}

/* ---- Its return ---- */

/* A backend that counts no queues beyond the fixed ones still has one for requests. */
static uint32_t request_queues(const VhostUser *vu, const VhostUserLink *link)
{
    return link->queues > vu->layout.fixed_queues ? link->queues - vu->layout.fixed_queues : 1;
}

/* The guest has seen the device, which cannot shrink under it. */
static bool check_successor(const VhostUser *vu, const VhostUserLink *link, Error **errp)
{
    const VirtIODevice *vdev = &vu->vhost.vdev;
    uint64_t missing = vhost_shown_features(&vu->vhost) & ~link->features;

    if (request_queues(vu, link) < vdev->plan.count) {
        return error_setg(errp, "it offers %u queues, and the guest has %u",
                          request_queues(vu, link), vdev->plan.count);
    }
    if (missing) {
        return error_setg(errp, "it lacks the features %#" PRIx64 " that the guest has", missing);
    }
    if (vu->inflight.fd >= 0 && !vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD)) {
        return error_setg(errp, "it cannot recover the requests that were in flight");
    }
    return !vu->log || vhost_user_link_can_log(link) ||
           error_setg(errp, "it cannot log dirty pages, and a migration is under way");
}

static bool admit_candidate(VhostUser *vu, Error **errp)
{
    ConfigRange stable = vu->layout.stable;
    uint8_t config[VIRTIO_CONFIG_MAX] = {};

    if (!vhost_user_link_handshake(vu->candidate, errp) ||
        !check_successor(vu, vu->candidate, errp) || !set_config(vu, vu->candidate, errp) ||
        !get_config(vu, vu->candidate, config, errp)) {
        return false;
    }
    if (memcmp(vu->config + stable.offset, config + stable.offset, stable.size) != 0) {
        return error_setg(errp, "its configuration differs at offset %u, where none may change",
                          stable.offset);
    }
    vu->link = g_steal_pointer(&vu->candidate);
    if (vu->rings_wanted && !vhost_user_run_rings(vu, errp)) {
        return false;
    }
    adopt_config(vu, config);
    return true;
}

/* EAGAIN is how connect() times out. */
static uint32_t backoff_ms(const VhostUser *vu, const Error *err)
{
    return err->code == ETIMEDOUT || err->code == EAGAIN ? TIMEOUT_BACKOFF * vu->conf.timeout_ms
                                                         : 0;
}

static gboolean candidate_answered(int fd, GIOCondition condition, void *opaque)
{
    VhostUser *vu = opaque;
    g_autoptr(Error) err = NULL;
    TAKE_TURN(turn_of(vu));

    if (source_is_gone()) {
        return G_SOURCE_REMOVE;
    }
    vu->retry_source = 0;
    if (admit_candidate(vu, &err)) {
        watch_link(vu);
        vu->timed_out = false;
        if (vu->last_complaint) {
            note_report("%s: the backend is back", label(vu));
        }
        g_clear_pointer(&vu->last_complaint, g_free);
        return G_SOURCE_REMOVE;
    }
    close_link(vu);
    complain(vu, "refusing the new backend", err);
    retry_later(vu, backoff_ms(vu, err));
    return G_SOURCE_REMOVE;
}

static VhostUserLink *dial(VhostUser *vu, Error **errp)
{
    int sock;

    {
        WITHOUT_BQL();

        sock = chardev_connect_socket(vu->chr, errp);
    }
    return sock < 0 ? NULL : vhost_user_link_new(sock, vu->conf.timeout_ms, &vu->config_work, errp);
}

/* Nothing waits for a backend that has not said its first word. */
static gboolean try_backend(void *opaque)
{
    VhostUser *vu = opaque;
    g_autoptr(Error) err = NULL;
    TAKE_TURN(turn_of(vu));

    if (source_is_gone()) {
        return G_SOURCE_REMOVE;
    }
    vu->retry_source = 0;
    vu->candidate = dial(vu, &err);
    if (vu->candidate) {
        vu->retry_source = g_unix_fd_add(vu->candidate->sock, G_IO_IN, candidate_answered, vu);
    } else {
        retry_later(vu, backoff_ms(vu, err));
    }
    return G_SOURCE_REMOVE;
}

static gboolean backend_called(int fd, GIOCondition condition, void *opaque)
{
    return try_backend(opaque);
}

static gboolean listen_again(void *opaque)
{
    VhostUser *vu = opaque;

    vu->retry_source = g_unix_fd_add(vu->chr->listen_fd, G_IO_IN, backend_called, vu);
    return G_SOURCE_REMOVE;
}

static void retry_later(VhostUser *vu, uint32_t at_least_ms)
{
    uint32_t pause_ms = vu->chr->reconnect_ms ? vu->chr->reconnect_ms : DEFAULT_RETRY_MS;

    if (vu->chr->server) {
        vu->retry_source = g_timeout_add(MAX(at_least_ms, PROBE_RETRY_MS), listen_again, vu);
    } else if (will_retry(vu)) {
        vu->retry_source = g_timeout_add(MAX(at_least_ms, pause_ms), try_backend, vu);
    }
}

/* ---- The device's life ---- */

static bool check_conf(const VhostUser *vu, const Machine *machine, Error **errp)
{
    if (!vu->conf.chardev) {
        error_set(errp, 0, "chardev is required");
        error_append_hint(errp, "add -chardev socket,id=ID,path=PATH, and chardev=ID here");
        return false;
    }
    return machine_check_reference(machine->chardevs, vu->conf.chardev, "-chardev", errp);
}

static bool check_shared_ram(const Machine *machine, Error **errp)
{
    bool whole_mib = machine->ram.size % MiB == 0;

    if (machine->ram.shared) {
        return true;
    }
    error_set(errp, 0, "a vhost-user backend needs the guest's RAM to be shared");
    error_append_hint(errp,
                      "add -object memory-backend-memfd,id=mem,size=%" PRIu64
                      "%c,share=on -machine memory-backend=mem",
                      machine->ram.size / (whole_mib ? MiB : KiB), whole_mib ? 'M' : 'K');
    return false;
}

/* A backend that starts along with the machine gets the time-out to appear. */
static VhostUserLink *dial_first(VhostUser *vu, Error **errp)
{
    uint64_t deadline = clock_ns() + vu->conf.timeout_ms * NS_PER_MS;
    VhostUserLink *link = NULL;
    WITHOUT_BQL();

    if (vu->chr->server &&
        poll(&(struct pollfd){ vu->chr->listen_fd, POLLIN }, 1, (int)vu->conf.timeout_ms) <= 0) {
        error_set(errp, 0, "no backend connected within %u ms", vu->conf.timeout_ms);
        return NULL;
    }
    while (vu->chr->reconnect_ms && clock_ns() < deadline && !(link = dial(vu, NULL))) {
        g_usleep(PROBE_RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return link ? link : dial(vu, errp);
}

static bool meet_backend(VhostUser *vu, Error **errp)
{
    if (vu->chr->backend != CHARDEV_SOCKET) {
        return error_setg(errp, "it must be a socket");
    }
    vu->link = dial_first(vu, errp);
    if (!vu->link) {
        error_append_hint(errp, "start the backend first");
        return false;
    }
    return vhost_user_link_handshake(vu->link, errp) &&
           get_config(vu, vu->link, vu->config, errp) &&
           vhost_set_limits(&vu->vhost, vu->link->features, request_queues(vu, vu->link), errp);
}

bool vhost_user_probe(VhostUser *vu, Device *dev, const VhostUserLayout *layout, Error **errp)
{
    vu->vhost.vdev.dev = dev;
    vu->layout = *layout;
    vu->config_work.fn = config_changed;
    vu->error_fd = vu->log_fd = vu->inflight.fd = -1;
    if (!check_conf(vu, dev->machine, errp) || !check_shared_ram(dev->machine, errp)) {
        return false;
    }
    vu->chr = chardev_claim(vu->conf.chardev, dev->label, errp);
    if (!vu->chr) {
        return false;
    }
    if (!meet_backend(vu, errp)) {
        error_prepend(errp, "chardev '%s': ", vu->chr->id);
        return false;
    }
    return true;
}

bool vhost_user_init(VhostUser *vu, const VirtIODeviceOps *ops, uint64_t features,
                     unsigned config_size, unsigned queue_size, Error **errp)
{
    const Machine *machine = vu->vhost.vdev.dev->machine;
    g_autoptr(Error) err = NULL;

    if (!check_conf(vu, machine, errp) || !vhost_init(&vu->vhost, ops, features, config_size,
                                                      queue_size, VHOST_USER_MAX_RINGS, errp)) {
        return false;
    }
    /* Only "explain" gets here without, and can still tell the queues. */
    if (!check_shared_ram(machine, &err)) {
        warn_report("%s: %s: %s", label(vu), err->message, err->hint);
    }
    return true;
}

static gboolean ring_broken(int fd, GIOCondition condition, void *opaque)
{
    VhostUser *vu = opaque;

    if (peer_event_take(fd) && vu->rings_wanted) {
        virtio_error(&vu->vhost.vdev, "the backend has found a ring broken");
    }
    return G_SOURCE_CONTINUE;
}

bool vhost_user_start(VirtIODevice *vdev, Error **errp)
{
    VhostUser *vu = vhost_user_of(vdev);

    vu->error_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (vu->error_fd < 0) {
        return error_setg_errno(errp, errno, "cannot make an eventfd");
    }
    vhost_start(&vu->vhost);
    vu->error_watch = g_unix_fd_add(vu->error_fd, G_IO_IN, ring_broken, vu);
    if (vu->link && !vu->hangup_watch) {
        watch_link(vu);
    }
    return true;
}

void vhost_user_stop(VirtIODevice *vdev)
{
    VhostUser *vu = vhost_user_of(vdev);

    close_link(vu);
    vhost_user_reset(vdev);
    vhost_user_free_log(vu);
    g_clear_handle_id(&vu->error_watch, g_source_remove);
    close_fd(&vu->error_fd);
    vhost_stop(&vu->vhost);
}

void vhost_user_finalize(VhostUser *vu)
{
    close_link(vu);
    g_clear_pointer(&vu->chr, chardev_release);
    g_free(vu->last_complaint);
}
