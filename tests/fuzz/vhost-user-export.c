/*
 * Fuzzes the vhost-user exports as their frontend.
 *
 * The input is a byte that picks the export, and a list of steps: messages with descriptors of
 * every kind, and what a frontend can do to the files that it has shared.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/export.h"
#include "hw/virtio/vhost-user-proto.h"
#include "tests/fuzz/peer.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define DISK_BYTES (256 * KiB)
#define FILE_BYTES (64 * KiB)
/* So few that neither the messages nor their replies fill the socket. */
#define MAX_STEPS 64
#define BARRIER_MARK 0x5ca1ab1e

typedef enum Step {
    STEP_MESSAGE,
    STEP_RAW,
    /* The rest wait until the export has dealt with all that was sent. */
    STEP_POKE,
    STEP_KICK,
    STEP_TRUNCATE,
    STEP_FILL,
    STEP_OPERATOR,
    STEP_COUNT,
} Step;

enum {
    FD_RAM,
    FD_MORE_RAM,
    FD_LOG,
    FD_INFLIGHT,
    FD_EVENT,
    FILES = FD_EVENT,
    EVENTS = 4,
    FD_PIPE = FD_EVENT + EVENTS,
    FD_PIPE_INPUT,
    FD_SOCKET,
    FD_OTHER_SOCKET,
    FD_RECEIVED, /* the last one that the export sent */
    FDS,
};

typedef struct Frontend {
    int sock;
    int fds[FDS];
    bool gone;     /* the export has hung up */
    bool unsynced; /* it may still have messages to read */
    bool garbled;  /* it may be waiting for the rest of one */
} Frontend;

static const char *const exports[] = { "vhost-user-blk", "vhost-user-scsi" };
static IOThread *thread;
static int disk_fds[G_N_ELEMENTS(exports)];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    signal(SIGPIPE, SIG_IGN);
    thread = peer_init();
    for (size_t i = 0; i < G_N_ELEMENTS(exports); i++) {
        g_autofree char *socket = g_strconcat(exports[i], ".sock", NULL);

        disk_fds[i] = peer_add_disk(exports[i], DISK_BYTES);
        peer_add(export_add,
                 json_pack("{ss ss ss ss so sb si}", "type", exports[i], "id", exports[i],
                           "node-name", exports[i], "iothread", "io", "addr", peer_address(socket),
                           "writable", true, "num-queues", 2));
    }
    return 0;
}

static void open_descriptors(Frontend *f)
{
    for (unsigned i = 0; i < FILES; i++) {
        f->fds[i] = memfd_create("shared", MFD_CLOEXEC);
        MUST(ftruncate(f->fds[i], FILE_BYTES) == 0);
    }
    for (unsigned i = FD_EVENT; i < FD_EVENT + EVENTS; i++) {
        f->fds[i] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    MUST(pipe2(&f->fds[FD_PIPE], O_CLOEXEC) == 0 &&
         socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, &f->fds[FD_SOCKET]) == 0);
    f->fds[FD_RECEIVED] = dup(f->fds[FD_INFLIGHT]);
}

/* True if it is the answer to a barrier. */
static bool take_reply(Frontend *f)
{
    VhostUserMsg msg;

    peer_await(f->sock, G_IO_IN);
    f->gone = vhost_user_recv(f->sock, &msg, NULL, NULL) <= 0;
    if (f->gone) {
        return false;
    }
    g_assert_cmphex(msg.hdr.flags, ==, VHOST_USER_VERSION | VHOST_USER_REPLY);
    g_assert_cmpuint(msg.nfds, ==, msg.hdr.request == VHOST_USER_GET_INFLIGHT_FD);
    if (msg.nfds) {
        close(f->fds[FD_RECEIVED]);
        f->fds[FD_RECEIVED] = msg.fds[0];
    }
    return msg.hdr.request == VHOST_USER_GET_CONFIG && msg.config.flags == BARRIER_MARK;
}

static void barrier(Frontend *f)
{
    VhostUserMsg msg = { .hdr = { VHOST_USER_GET_CONFIG, 0, offsetof(VhostUserConfig, bytes) },
                         .config.flags = BARRIER_MARK };

    if (f->unsynced && !f->garbled) {
        vhost_user_send(f->sock, &msg, NULL, NULL);
        while (!take_reply(f) && !f->gone) {
        }
    }
    f->unsynced = false;
}

/* A raw one may have any header, or none. */
static void send_message(Frontend *f, Input *script, bool raw)
{
    uint8_t wire[sizeof(VhostUserHeader) + UINT8_MAX];
    int fds[SOCKET_MAX_FDS];
    unsigned nfds = input_take(script, 1) % (SOCKET_MAX_FDS + 1);
    size_t start = raw ? 0 : sizeof(VhostUserHeader);
    VhostUserHeader hdr;

    for (unsigned i = 0; i < nfds; i++) {
        fds[i] = f->fds[input_take(script, 1) % FDS];
    }
    hdr.request = input_take(script, 1);
    hdr.flags = (input_take(script, 1) & ~VHOST_USER_VERSION_MASK) | VHOST_USER_VERSION;
    hdr.size = input_take(script, 1);
    memcpy(wire, &hdr, sizeof(hdr));
    input_bytes(script, wire + start, hdr.size);
    socket_send(f->sock, wire, start + hdr.size, fds, nfds, NULL, NULL);
    f->unsynced = true;
    f->garbled |= raw;
}

static int take_file(const Frontend *f, Input *script)
{
    unsigned which = input_take(script, 1) % (FILES + 1);

    return f->fds[which < FILES ? which : FD_RECEIVED];
}

static void poke(const Frontend *f, Input *script)
{
    int fd = take_file(f, script);
    off_t offset = (off_t)input_take(script, 2);
    Input bytes = input_split(script, input_take(script, 1));

    MUST(pwrite(fd, bytes.data, bytes.size, offset) >= 0 || errno == EPERM);
}

static void signal_event(const Frontend *f, Input *script, bool fill)
{
    int fd = f->fds[FD_EVENT + input_take(script, 1) % EVENTS];

    /* It stays non-blocking: else the export would take no frontend for a second. */
    eventfd_write(fd, fill ? UINT64_MAX - 1 : 1);
    /* One turn sees the kick, and one serves the ring. */
    iothread_sync(thread);
    iothread_sync(thread);
}

static void operate(BlockNode *node, unsigned what)
{
    if (what % 2) {
        block_node_set_active(node, what & 2, NULL);
    } else {
        block_node_resize(node, what * KiB, NULL);
    }
}

static void run_step(Frontend *f, Input *script, BlockNode *node)
{
    Step step = input_take(script, 1) % STEP_COUNT;

    if (step == STEP_MESSAGE || step == STEP_RAW) {
        send_message(f, script, step == STEP_RAW);
        return;
    }
    barrier(f);
    if (step == STEP_POKE) {
        poke(f, script);
    } else if (step == STEP_TRUNCATE) {
        int fd = take_file(f, script);

        MUST(ftruncate(fd, (off_t)input_take(script, 2)) == 0 || errno == EPERM);
    } else if (step == STEP_OPERATOR) {
        operate(node, input_take(script, 1));
    } else {
        signal_event(f, script, step == STEP_FILL);
        peer_run_pending();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input script = { data, size };
    unsigned which = input_take(&script, 1) % G_N_ELEMENTS(exports), fds = peer_count_fds();
    g_autofree char *socket = g_strconcat(exports[which], ".sock", NULL);
    BlockNode *node = block_node_find(exports[which], NULL);
    Frontend f = { 0 };

    MUST(block_node_set_active(node, true, &err) && block_node_resize(node, DISK_BYTES, &err));
    peer_wipe(disk_fds[which], DISK_BYTES);
    open_descriptors(&f);
    MUST((f.sock = unix_connect(peer_path(socket), &err)) >= 0);
    for (unsigned i = 0; i < MAX_STEPS && script.size && !f.gone; i++) {
        run_step(&f, &script, node);
    }
    shutdown(f.sock, SHUT_WR);
    while (!f.gone) {
        take_reply(&f);
    }
    close(f.sock);
    for (unsigned i = 0; i < FDS; i++) {
        close(f.fds[i]);
    }
    g_assert_cmpuint(peer_count_fds(), ==, fds);
    return 0;
}
