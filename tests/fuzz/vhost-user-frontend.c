/*
 * Fuzzes the vhost-user frontend as its backend.
 *
 * The input is a byte of options, a count of steps, the steps that the guest and the machine take,
 * and then the backend's part: for each request that it gets, whether and how it misbehaves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-user-link.h"
#include "hw/virtio/vhost-user.h"
#include "system/memory-backend.h"
#include "system/options.h"
#include "system/setup.h"
#include "tests/fuzz/peer.h"

#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define RING_BYTES 0x2000
#define RINGS 4
#define RAM_AT MiB
#define TIMEOUT_MS 20
#define RETURN_TURNS 2

enum {
    OPTION_SCSI = 1 << 0,
    OPTION_PACKED = 1 << 1,
    OPTION_SEG_MAX_ADJUST = 1 << 2,
};

typedef enum Step {
    STEP_START,
    STEP_RESET,
    STEP_PAUSE,
    STEP_RESUME,
    STEP_KICK,
    STEP_CONFIG,
    STEP_LOG,
    STEP_SAVE,
    STEP_AWAIT_RETURN,
    STEP_COUNT,
} Step;

/* Any other byte stands for good behaviour. */
typedef enum Mischief {
    MISCHIEF_PATCH = 1, /* change bytes of the reply, which may be in its header */
    MISCHIEF_CUT,       /* send a part of it, and leave */
    MISCHIEF_FDS,
    MISCHIEF_REQUEST,
    MISCHIEF_CLOSE_CHANNEL,
    MISCHIEF_SIGNAL,
    MISCHIEF_SCRIBBLE,
    MISCHIEF_LEAVE, /* after the reply */
    MISCHIEF_COUNT,
} Mischief;

enum {
    SIGNAL_EMPTY = 1 << 5,
    SIGNAL_FILL = 1 << 6,
    SIGNAL_BLOCK = 1 << 7,
};

typedef enum Kept {
    KEPT_CHANNEL,
    KEPT_LOG,
    KEPT_KICK,
    KEPT_CALL,
    KEPT_ERR,
    KEPT_COUNT,
} Kept;

static struct {
    pthread_mutex_t lock; /* held while it has a connection */
    int listener;
    Input script;
    int kept[KEPT_COUNT];
} backend = { PTHREAD_MUTEX_INITIALIZER };

static Machine *machine;

/* ---- The backend. Context: its thread. ---- */

static void keep(VhostUserMsg *msg)
{
    static const uint32_t requests[KEPT_COUNT] = {
        VHOST_USER_SET_BACKEND_REQ_FD, VHOST_USER_SET_LOG_BASE,  VHOST_USER_SET_VRING_KICK,
        VHOST_USER_SET_VRING_CALL,     VHOST_USER_SET_VRING_ERR,
    };

    for (Kept i = 0; i < KEPT_COUNT; i++) {
        if (msg->hdr.request == requests[i]) {
            g_assert_cmpuint(msg->nfds, ==, 1);
            close_fd(&backend.kept[i]);
            backend.kept[i] = g_steal_fd(&msg->fds[0]);
        }
    }
    vhost_user_close_fds(msg);
}

static bool reply_number(VhostUserMsg *msg, uint64_t value)
{
    msg->u64 = value;
    msg->hdr.size = sizeof(value);
    return true;
}

/* Turn @msg into what a good backend would answer. False if that is nothing. */
static bool make_reply(VhostUserMsg *msg)
{
    bool wants_ack = msg->hdr.flags & VHOST_USER_NEED_REPLY;

    msg->hdr.flags = VHOST_USER_VERSION | VHOST_USER_REPLY;
    switch (msg->hdr.request) {
    case VHOST_USER_GET_FEATURES:
    case VHOST_USER_GET_PROTOCOL_FEATURES:
        return reply_number(msg, UINT64_MAX);
    case VHOST_USER_GET_QUEUE_NUM:
        return reply_number(msg, RINGS);
    case VHOST_USER_SET_LOG_BASE:
        return reply_number(msg, 0);
    case VHOST_USER_GET_INFLIGHT_FD:
        msg->inflight.mmap_size = GUEST_PAGE_SIZE;
        msg->fds[msg->nfds++] = memfd_create("inflight", MFD_CLOEXEC);
        return true;
    case VHOST_USER_GET_CONFIG:
    case VHOST_USER_GET_VRING_BASE:
        return true;
    default:
        return wants_ack && reply_number(msg, 0);
    }
}

static void send_request(Input *script)
{
    uint32_t wire[UINT8_MAX] = { 0 };
    VhostUserHeader *hdr = (VhostUserHeader *)wire;

    hdr->request = input_take(script, 1);
    hdr->flags = input_take(script, 1);
    hdr->size = input_take(script, 1) * 2;
    socket_send(backend.kept[KEPT_CHANNEL], wire, sizeof(*hdr) + hdr->size, &backend.kept[KEPT_LOG],
                backend.kept[KEPT_LOG] >= 0, NULL, NULL);
}

static void scribble(Input *script)
{
    size_t at = input_take(script, 2) % (RINGS * RING_BYTES);
    uint16_t value = input_take(script, 2);

    guest_memory_write(machine->memory, NULL, RAM_AT + at, &value, sizeof(value));
    if (pwrite(backend.kept[KEPT_LOG], &value, sizeof(value), (off_t)at) < 0) {
        g_assert_true(errno == EBADF || errno == EPERM);
    }
    g_assert_cmpint(ftruncate(backend.kept[KEPT_LOG], 0), <, 0);
}

static void signal_event(Input *script)
{
    unsigned how = input_take(script, 1);
    int fd = backend.kept[KEPT_KICK + how % (KEPT_COUNT - KEPT_KICK)];

    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (how & SIGNAL_EMPTY) {
        eventfd_read(fd, &(eventfd_t){ 0 });
    } else {
        eventfd_write(fd, how & SIGNAL_FILL ? UINT64_MAX - 1 : 1);
    }
    fcntl(fd, F_SETFL, how & SIGNAL_BLOCK ? 0 : O_NONBLOCK);
}

/* False to hang up. */
static bool answer(int sock, VhostUserMsg *msg)
{
    Input *script = &backend.script;
    Mischief mischief = input_take(script, 1) % (2 * MISCHIEF_COUNT);
    uint8_t wire[sizeof(VhostUserHeader) + sizeof(VhostUserConfig)] = { 0 };
    bool replies = make_reply(msg);
    size_t size = sizeof(msg->hdr) + msg->hdr.size;

    memcpy(wire, &msg->hdr, sizeof(msg->hdr));
    memcpy(wire + sizeof(msg->hdr), &msg->config, msg->hdr.size);
    if (mischief == MISCHIEF_PATCH) {
        size_t at = input_take(script, 1) % size;

        input_bytes(script, wire + at, input_take(script, 1) % sizeof(uint64_t) + 1);
        memcpy(&msg->hdr, wire, sizeof(msg->hdr));
        size = MIN(sizeof(msg->hdr) + msg->hdr.size, sizeof(wire));
    } else if (mischief == MISCHIEF_CUT) {
        size = input_take(script, 1) % size;
    } else if (mischief == MISCHIEF_FDS) {
        vhost_user_close_fds(msg);
        for (unsigned left = input_take(script, 1) % (SOCKET_MAX_FDS + 1); left; left--) {
            msg->fds[msg->nfds++] = eventfd(0, EFD_CLOEXEC);
        }
    } else if (mischief == MISCHIEF_REQUEST) {
        send_request(script);
    } else if (mischief == MISCHIEF_CLOSE_CHANNEL) {
        close_fd(&backend.kept[KEPT_CHANNEL]);
    } else if (mischief == MISCHIEF_SIGNAL) {
        signal_event(script);
    } else if (mischief == MISCHIEF_SCRIBBLE) {
        scribble(script);
    }
    if (replies) {
        socket_send(sock, wire, size, msg->fds, msg->nfds, NULL, NULL);
    }
    vhost_user_close_fds(msg);
    return mischief != MISCHIEF_CUT && mischief != MISCHIEF_LEAVE;
}

static void serve_connection(void)
{
    MUTEX_GUARD(&backend.lock);
    AUTO_CLOSE int sock = accept4(backend.listener, NULL, NULL, SOCK_CLOEXEC);
    VhostUserMsg msg;

    memset(backend.kept, -1, sizeof(backend.kept));
    while (vhost_user_recv(sock, &msg, NULL, NULL) > 0) {
        keep(&msg);
        if (!answer(sock, &msg)) {
            break;
        }
    }
    for (Kept i = 0; i < KEPT_COUNT; i++) {
        close_fd(&backend.kept[i]);
    }
}

static void *backend_thread(void *opaque)
{
    while (poll(&(struct pollfd){ backend.listener, POLLIN }, 1, -1)) {
        serve_connection();
    }
    return NULL;
}

/* ---- The machine ---- */

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static Setup *setup;
    Config *config = config_new();
    pthread_t thread;

    peer_init();

    g_autofree char *line = g_strdup_printf(
        "-M q35,memory-backend=ram -accel qtest -nodefaults -smp 2 -m 16M -object "
        "memory-backend-memfd,id=ram,size=16M,share=on -chardev socket,id=backend,reconnect-ms=1,"
        "path=%s",
        peer_path("socket"));
    g_auto(GStrv) words = g_strsplit(line, " ", -1);

    MUST(options_parse(config, words, &err) && (setup = setup_new(config, NULL, true, &err)));
    machine = setup->machine;
    MUST(chardev_open(chardev_new(config_last(config, SECTION_CHARDEV, NULL)->opts, &err), &err));
    MUST(ram_allocate(&machine->ram, setup->ram, &err) && board_start(machine, &err) &&
         machine->accel->start(machine, &err));
    MUST((backend.listener = unix_listen(peer_path("socket"), NULL, &err)) >= 0);
    fcntl(backend.listener, F_SETFL, O_NONBLOCK);
    MUST(thread_start(&thread, "backend", backend_thread, NULL, &err));
    return 0;
}

static Device *make_device(unsigned options)
{
    g_autoptr(json_t) opts =
        json_pack("{ss ss sb si}", "driver",
                  options & OPTION_SCSI ? "vhost-user-scsi-pci" : "vhost-user-blk-pci", "chardev",
                  "backend", "packed", options & OPTION_PACKED, "backend-timeout-ms", TIMEOUT_MS);
    Device *dev;

    if (!(options & OPTION_SCSI)) {
        json_object_set_new(opts, "seg-max-adjust", json_boolean(options & OPTION_SEG_MAX_ADJUST));
    }
    MUST(dev = device_new(machine, opts, &err));
    return dev;
}

static void start_driver(VirtIODevice *vdev, unsigned rings)
{
    virtio_set_features(vdev, vdev->host_features);
    virtio_set_dma(vdev, true);
    for (unsigned i = 0; i < MIN(vdev->num_queues, RINGS); i++) {
        VirtQueue *vq = &vdev->vqs[i];

        if (!vq->enabled && !(rings & BIT(i))) {
            virtio_queue_enable_legacy(vq, RAM_AT + i * RING_BYTES, GUEST_PAGE_SIZE);
        }
    }
    virtio_set_status(vdev, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

static void set_logging(bool on)
{
    if (!on || (!machine->dirty_log && !memory_log_start(machine, NULL))) {
        memory_log_stop(machine);
    }
}

static void save(VirtIODevice *vdev)
{
    g_autoptr(GByteArray) data = g_byte_array_new();
    g_autoptr(json_t) abi = json_object();
    StateIO io = { .version = 1, .data = data };

    virtio_set_running(vdev, false);
    memory_log_sync(machine, NULL);
    virtio_describe(vdev, abi);
    virtio_state(vdev, &io);
    error_free(io.error);
}

static void run_step(VirtIODevice *vdev, unsigned byte)
{
    Step step = byte % STEP_COUNT;
    const VhostUser *vu = vhost_user_of(vdev);
    uint8_t argument = byte / STEP_COUNT, config[VIRTIO_CONFIG_MAX];

    if (step == STEP_START) {
        start_driver(vdev, argument);
    } else if (step == STEP_RESET) {
        virtio_reset(vdev);
    } else if (step == STEP_PAUSE || step == STEP_RESUME) {
        virtio_set_running(vdev, step == STEP_RESUME);
    } else if (step == STEP_KICK) {
        virtqueue_kick(&vdev->vqs[argument % vdev->num_queues]);
    } else if (step == STEP_CONFIG) {
        virtio_config_write(vdev, offsetof(struct virtio_blk_config, wce), &argument, 1);
        virtio_config_read(vdev, 0, config, sizeof(config));
    } else if (step == STEP_LOG) {
        set_logging(argument % 2 == 0);
    } else if (step == STEP_SAVE) {
        save(vdev);
    }
    peer_run_pending();
    for (unsigned i = 0; step == STEP_AWAIT_RETURN && i < RETURN_TURNS && !vu->link; i++) {
        main_loop_iterate();
    }
}

/* With the backend idle, and nobody in its backlog. Returns the count of descriptors. */
static unsigned give_script(Input script)
{
    MUTEX_GUARD(&backend.lock);

    for (int sock; (sock = accept(backend.listener, NULL, NULL)) >= 0;) {
        close(sock);
    }
    backend.script = script;
    return peer_count_fds();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input script = { data, size };
    Device *dev = make_device(input_take(&script, 1));
    Input steps = input_split(&script, input_take(&script, 1) % 16);
    unsigned fds = give_script(script);

    memset(guest_memory_map(machine->memory, RAM_AT, RINGS * RING_BYTES), 0, RINGS * RING_BYTES);
    if (device_probe(dev, NULL) && device_realize(dev, NULL) && device_start(dev, NULL)) {
        VirtIODevice *vdev = container_of(dev->queues, VirtIODevice, plan);
        uint64_t features = vdev->host_features;

        virtio_set_running(vdev, true);
        while (steps.size) {
            run_step(vdev, input_take(&steps, 1));
        }
        g_assert_cmphex(vdev->host_features, ==, features);
        set_logging(false);
    }
    device_free(dev);
    g_assert_cmpuint(give_script((Input){ data }), ==, fds);
    return 0;
}
