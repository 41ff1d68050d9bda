/*
 * Fuzzes the NBD server as its client.
 *
 * The input is a list of steps. Until one of them sends raw bytes or runs ahead, each reply is
 * awaited and checked, and what is read is compared with what was written. An input that starts
 * with STRANGER is instead what a server that demands TLS gets from a client without the key.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"
#include "tests/fuzz/peer.h"
#include "util/object.h"
#include "util/socket.h"

#include <sys/socket.h>

#define DISK_BYTES (512 * KiB)
#define MAX_STEPS 64
/* A longer write is sent without its data. */
#define MAX_WRITE_BYTES (2 * DISK_BYTES)
#define MAX_UNSENT_BYTES (2 * MiB)
#define MAX_FLOOD_LENGTH (8 * KiB)
#define STRANGER 0xff
/* So few that all the replies fit into the socket. */
#define MAX_STRANGER_BYTES (2 * KiB)
#define KEY_BYTES 32

typedef enum Step {
    STEP_OPTION,
    STEP_REQUEST,
    STEP_FLOOD, /* one request many times, without a look at the replies */
    STEP_RAW,
    STEP_VANISH,
    STEP_COUNT,
} Step;

typedef struct Client {
    int sock;
    GByteArray *unsent;
    bool in_step; /* we know what the server will say next */
    bool no_zeroes, structured, transmitting, read_only;
    uint64_t cookie;
} Client;

static uint8_t model[DISK_BYTES], incoming[DISK_BYTES];
static bool unknown[DISK_BYTES]; /* bytes that were trimmed */
static int disk_fd;
static TlsCreds *tls;

static bool start_server(json_t *opts, Error **errp)
{
    return nbd_server_start(opts, false, errp);
}

static void make_creds(void)
{
    g_autofree char *dir = g_path_get_dirname(peer_path("keys.psk"));
    g_autofree char *key = g_strnfill(2 * KEY_BYTES, '5'), *line = g_strconcat("qemu:", key, NULL);
    g_autoptr(json_t) opts = json_pack("{ss ss ss ss}", "qom-type", "tls-creds-psk", "id", "tls",
                                       "endpoint", "server", "dir", dir);

    g_assert_true(g_file_set_contents(peer_path("keys.psk"), line, -1, NULL));
    object_set_select(object_set_new());
    MUST(object_add(opts, &err));
    MUST((tls = tls_creds_get("tls", TLS_SERVER, &err)));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    g_autoptr(json_t) huge =
        json_pack("{ss ss ss}", "driver", "null-co", "node-name", "huge", "size", "1T");

    peer_init();
    make_creds();
    disk_fd = peer_add_disk("disk", DISK_BYTES);
    MUST(block_node_add(huge, &err));
    peer_add(start_server,
             json_pack("{so si}", "addr", peer_address("socket"), "handshake-max-seconds", 0));
    peer_add(export_add, json_pack("{ss ss ss ss ss sb}", "type", "nbd", "id", "rw", "node-name",
                                   "disk", "name", "", "iothread", "io", "writable", true));
    peer_add(export_add,
             json_pack("{ss ss ss ss ss ss sb}", "type", "nbd", "id", "ro", "node-name", "disk",
                       "name", "r", "description", "text", "iothread", "io", "share-rw", true));
    peer_add(export_add,
             json_pack("{ss ss ss ss sb sb}", "type", "nbd", "id", "huge", "node-name", "huge",
                       "iothread", "io", "writable", true, "writethrough", true));
    return 0;
}

/* ---- The socket ---- */

static uint8_t *put(Client *c, size_t size)
{
    g_byte_array_set_size(c->unsent, c->unsent->len + size);
    return c->unsent->data + c->unsent->len - size;
}

/* Send and receive what the socket has room for. -1 at the end. */
static ssize_t exchange(Client *c, void *buf, size_t size)
{
    if (c->unsent->len) {
        ssize_t sent = send(c->sock, c->unsent->data, c->unsent->len, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent > 0 || errno != EAGAIN) {
            g_byte_array_remove_range(c->unsent, 0, sent > 0 ? sent : c->unsent->len);
        }
    }
    if (!c->unsent->len && !c->in_step) {
        shutdown(c->sock, SHUT_WR);
    }
    peer_await(c->sock, G_IO_IN | (c->unsent->len ? G_IO_OUT : 0));

    ssize_t got = recv(c->sock, buf, size, MSG_DONTWAIT);

    return got > 0 ? got : got < 0 && errno == EAGAIN ? 0 : -1;
}

static bool receive(Client *c, void *buf, size_t size)
{
    for (size_t done = 0; done < size && c->in_step;) {
        ssize_t got = exchange(c, (char *)buf + done, size - done);

        c->in_step = got >= 0;
        done += got;
    }
    return c->in_step;
}

static uint64_t expect_number(Client *c, size_t size)
{
    uint64_t wire = 0;

    g_assert_true(receive(c, (char *)(&wire + 1) - size, size));
    return be64toh(wire);
}

static void expect_bytes(Client *c, size_t size)
{
    g_assert_true(size <= sizeof(incoming) && receive(c, incoming, size));
}

/* ---- Options ---- */

static void take_size_and_flags(Client *c)
{
    uint64_t size = expect_number(c, sizeof(uint64_t));

    c->read_only = expect_number(c, sizeof(uint16_t)) & NBD_FLAG_READ_ONLY;
    c->transmitting = size == DISK_BYTES;
}

static void check_option_replies(Client *c, uint32_t option)
{
    uint32_t type;

    do {
        g_assert_cmphex(expect_number(c, sizeof(uint64_t)), ==, NBD_OPTION_REPLY_MAGIC);
        g_assert_cmphex(expect_number(c, sizeof(uint32_t)), ==, option);
        type = expect_number(c, sizeof(uint32_t));

        uint32_t length = expect_number(c, sizeof(uint32_t));

        if (type != NBD_REP_INFO || option != NBD_OPT_GO) {
            expect_bytes(c, length);
        } else if (expect_number(c, sizeof(uint16_t)) == NBD_INFO_EXPORT) {
            take_size_and_flags(c);
        } else {
            expect_bytes(c, length - sizeof(uint16_t));
        }
    } while (type == NBD_REP_SERVER || type == NBD_REP_INFO || type == NBD_REP_META_CONTEXT);

    g_assert_true(type == NBD_REP_ACK || type > INT32_MAX);
    if (type == NBD_REP_ACK) {
        c->structured |= option == NBD_OPT_STRUCTURED_REPLY;
        c->in_step = option == NBD_OPT_GO ? c->transmitting : option != NBD_OPT_ABORT;
    }
}

static void send_option(Client *c, Input *script)
{
    uint32_t option = input_take(script, 1), length = input_take(script, 1);
    NbdOptionHeader header = { htobe64(NBD_OPTION_MAGIC), htobe32(option), htobe32(length) };

    memcpy(put(c, sizeof(header)), &header, sizeof(header));
    input_bytes(script, put(c, length), length);
    c->in_step &= !c->transmitting;
    if (c->in_step && option != NBD_OPT_EXPORT_NAME) {
        check_option_replies(c, option);
    } else if (c->in_step && length == 0) {
        take_size_and_flags(c);
        expect_bytes(c, c->no_zeroes ? 0 : NBD_EXPORT_NAME_PADDING);
    } else {
        c->in_step = false;
    }
}

/* ---- Requests ---- */

/* Reads up to the data, and returns the error. */
static uint32_t check_reply_header(Client *c, const NbdRequestHeader *req)
{
    uint32_t magic = expect_number(c, sizeof(uint32_t)), word = expect_number(c, sizeof(uint32_t));

    g_assert_cmpuint(expect_number(c, sizeof(uint64_t)), ==, req->cookie);
    if (magic == NBD_SIMPLE_REPLY_MAGIC) {
        g_assert_false(c->structured && req->type == NBD_CMD_READ);
        return word;
    }
    uint32_t length = expect_number(c, sizeof(uint32_t)), error = 0;

    g_assert_true(magic == NBD_STRUCTURED_REPLY_MAGIC && c->structured);
    g_assert_cmphex(word >> 16, ==, NBD_REPLY_FLAG_DONE);
    if ((uint16_t)word == NBD_REPLY_TYPE_OFFSET_DATA) {
        g_assert_cmpuint(length, ==, sizeof(uint64_t) + req->length);
        g_assert_cmpuint(expect_number(c, sizeof(uint64_t)), ==, req->offset);
        return 0;
    }
    if ((uint16_t)word == NBD_REPLY_TYPE_ERROR) {
        error = expect_number(c, sizeof(uint32_t));
        length -= sizeof(uint32_t);
        g_assert_cmpuint(error, !=, 0);
    }
    expect_bytes(c, length);
    return error;
}

static void check_reply(Client *c, const NbdRequestHeader *req)
{
    bool reads = req->type == NBD_CMD_READ;

    if (check_reply_header(c, req) || req->type == NBD_CMD_FLUSH) {
        return;
    }
    g_assert_true(req->offset <= DISK_BYTES && req->length <= DISK_BYTES - req->offset);
    if (req->type == NBD_CMD_BLOCK_STATUS) {
        return;
    }
    g_assert_true(reads || !c->read_only);
    expect_bytes(c, reads ? req->length : 0);
    for (size_t at = req->offset; at < req->offset + req->length; at++) {
        if (!reads) {
            unknown[at] = req->type == NBD_CMD_TRIM;
            model[at] = req->type == NBD_CMD_WRITE ? (uint8_t)req->cookie : 0;
        } else if (!unknown[at]) {
            g_assert_cmphex(incoming[at - req->offset], ==, model[at]);
        }
    }
}

/* Most are a small count of sectors. */
static uint64_t take_extent(Input *script)
{
    uint64_t number = input_take(script, 2);

    return number << (input_take(script, 1) ^ BLOCK_SECTOR_BITS) % 64;
}

static void send_request(Client *c, Input *script, unsigned times)
{
    NbdRequestHeader req = { .cookie = ++c->cookie };

    req.type = input_take(script, 1);
    req.flags = input_take(script, 1);
    req.offset = take_extent(script);
    req.length = take_extent(script);
    req.length = times > 1 ? MIN(req.length, MAX_FLOOD_LENGTH) : req.length;

    NbdRequestHeader wire = {
        htobe32(NBD_REQUEST_MAGIC), htobe16(req.flags),  htobe16(req.type),
        htobe64(req.cookie),        htobe64(req.offset), htobe32(req.length)
    };
    size_t payload = req.type == NBD_CMD_WRITE ? req.length : 0;

    c->in_step &=
        c->transmitting && times == 1 && req.type != NBD_CMD_DISC && payload <= MAX_WRITE_BYTES;
    payload = payload <= MAX_WRITE_BYTES ? payload : 0;
    while (times-- && c->unsent->len < MAX_UNSENT_BYTES) {
        memcpy(put(c, sizeof(wire)), &wire, sizeof(wire));
        memset(put(c, payload), (int)req.cookie, payload);
    }
    if (c->in_step) {
        check_reply(c, &req);
    }
}

/* ---- A connection ---- */

/* False if the client leaves without its replies. */
static bool run_step(Client *c, Input *script)
{
    Step step = input_take(script, 1) % STEP_COUNT;
    size_t count = step == STEP_FLOOD || step == STEP_RAW ? input_take(script, 1) : 1;

    if (step == STEP_OPTION) {
        send_option(c, script);
    } else if (step == STEP_RAW) {
        c->in_step = false;
        input_bytes(script, put(c, count), count);
    } else if (step != STEP_VANISH) {
        send_request(c, script, count);
    }
    return step != STEP_VANISH;
}

static void run_stranger(const uint8_t *data, size_t size)
{
    NbdTerms terms = { 0 };
    int ends[2];

    MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    g_auto(SocketStream) client = { ends[0] }, server = { ends[1] };

    MUST(socket_stream_write(&client, data, MIN(size, MAX_STRANGER_BYTES), NULL, &err));
    shutdown(client.fd, SHUT_WR);
    g_assert_false(nbd_handshake(&server, tls, &terms, NULL) || terms.encrypted);
}

static void run_client(const uint8_t *data, size_t size)
{
    Input script = { data, size };
    uint32_t flags = input_take(&script, 1) % 5, wire = htobe32(flags);
    g_autoptr(GByteArray) unsent = g_byte_array_sized_new(KiB);
    Client c = { .unsent = unsent, .in_step = true, .no_zeroes = flags & NBD_FLAG_NO_ZEROES };
    unsigned fds = peer_count_fds();
    bool stays = true;

    peer_wipe(disk_fd, DISK_BYTES);
    memset(model, 0, sizeof(model));
    memset(unknown, 0, sizeof(unknown));
    MUST((c.sock = unix_connect(peer_path("socket"), &err)) >= 0);
    g_assert_cmphex(expect_number(&c, sizeof(uint64_t)), ==, NBD_MAGIC);
    expect_bytes(&c, sizeof(uint64_t) + sizeof(uint16_t));
    memcpy(put(&c, sizeof(wire)), &wire, sizeof(wire));
    c.in_step = flags <= (NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES);

    for (unsigned i = 0; i < MAX_STEPS && script.size && stays; i++) {
        stays = run_step(&c, &script);
    }
    c.in_step = false;
    while (exchange(&c, incoming, sizeof(incoming)) >= 0 && stays) {
    }
    close(c.sock);
    /* A descriptor that leaks ends as a time-out. */
    while (peer_count_fds() > fds) {
        main_loop_iterate();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && *data == STRANGER) {
        run_stranger(data + 1, size - 1);
    } else {
        run_client(data, size);
    }
    return 0;
}
