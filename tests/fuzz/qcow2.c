/*
 * Fuzzes the qcow2 driver with hostile images, and the parser of an image's snapshot marker.
 *
 * The input is a byte of options, the file's length, a count of requests, the requests, and then
 * the image's 64-bit words that are not zero, each after its index.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2.h"
#include "block/record/record-internal.h"
#include "tests/fuzz/peer.h"

#include <fcntl.h>
#include <sanitizer/allocator_interface.h>
#include <semaphore.h>

#define MAX_BYTES (64 * KiB)
#define BASE_BYTES (160 * KiB)
/* The L1 table, the L2 cache and the refcount table at their limits, and room to spare. */
#define MEMORY_BOUND (128 * MiB)
#define REQUEST_BYTES 6
#define BACKING_OFFSET_AT 8
#define BACKING_NAME_MAX 1024

enum {
    OPTION_READ_ONLY = 1 << 0,
    OPTION_UNMAP = 1 << 1,
    OPTION_NO_BACKING = 1 << 2,
    OPTION_SMALL_CACHE = 1 << 3,
    OPTION_MARKER = 1 << 4, /* all the rest is the text of a marker */
};

/* After the BlockOps. */
enum {
    STEP_RESIZE = BLOCK_OP_COUNT,
    STEP_HAND_OVER,
    STEP_COUNT,
};

typedef struct Request {
    BlockRequest req;
    BlockChannel *channel;
    sem_t done;
    int ret;
} Request;

static IOThread *thread;
static int image_fd;

static int create(const char *name)
{
    int fd = open(peer_path(name), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    MUST(fd >= 0);
    return fd;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    thread = peer_init();
    image_fd = create("image");

    AUTO_CLOSE int raw = create("base.raw"), qcow2 = create("base.qcow2");

    peer_wipe(raw, BASE_BYTES);
    MUST(qcow2_create(qcow2, 2 * BASE_BYTES, "base.raw", "raw", &err));
    return 0;
}

/* Nothing follows the marker, so the path in it is never opened. */
static void read_marker(Input text)
{
    g_autoptr(json_t) opts =
        json_pack("{ss ss}", "driver", "file", "filename", peer_path("base.raw"));
    AUTO_CLOSE int fd = create("base.raw" RECORD_MARKER_SUFFIX);
    g_auto(Marker) marker = { 0 };
    g_autoptr(Error) error = NULL;
    BlockNode *node;

    json_object_set_new(opts, "node-name", json_string("base"));
    MUST(write(fd, text.data, text.size) >= 0 && (node = block_node_add(opts, &err)));
    if (marker_read(node, &marker, &error)) {
        g_assert_true(marker.state != MARKER_NONE && marker.format && marker.peer);
    } else {
        g_assert_nonnull(error);
    }
    MUST(unlink(peer_path("base.raw" RECORD_MARKER_SUFFIX)) == 0 && block_close_all(&err));
}

/* Words that follow each other go in one write. */
static void write_image(Input *words, uint64_t size)
{
    uint64_t run[BLOCK_SECTOR_SIZE], first = 0;
    size_t count = 0;

    peer_wipe(image_fd, 0);
    for (bool more = true; more;) {
        more = words->size;

        uint64_t index = input_take(words, 2);

        if (!more || index != first + count || count == G_N_ELEMENTS(run)) {
            MUST(pwrite(image_fd, run, count * sizeof(*run), (off_t)(first * sizeof(*run))) >= 0);
            first = index;
            count = 0;
        }
        run[count++] = input_take(words, sizeof(*run));
    }
    MUST(ftruncate(image_fd, (off_t)size) == 0);
}

/* Whatever the name's length is said to be, it must not lead out of the directory. */
static bool backing_is_ours(void)
{
    char name[BACKING_NAME_MAX + 1] = "";
    uint64_t at = 0;

    return pread(image_fd, &at, sizeof(at), BACKING_OFFSET_AT) >= 0 &&
           (!at || (pread(image_fd, name, BACKING_NAME_MAX, (off_t)be64toh(at)) >= 0 &&
                    name[0] != '.' && !strchr(name, '/')));
}

static BlockNode *open_image(unsigned options)
{
    g_autoptr(json_t) opts = json_pack(
        "{ss sb ss si s{ss ss ss}}", "driver", "qcow2", "read-only", options & OPTION_READ_ONLY,
        "discard", options & OPTION_UNMAP ? "unmap" : "ignore", "l2-cache-size",
        options & OPTION_SMALL_CACHE ? 0 : (int)MiB, "file", "driver", "file", "filename",
        peer_path("image"), "locking", "off");
    g_autoptr(Error) error = NULL;
    BlockNode *node;

    json_object_set_new(opts, "node-name", json_string("disk"));
    if (options & OPTION_NO_BACKING || !backing_is_ours()) {
        json_object_set_new(opts, "backing", json_null());
    }
    node = block_node_add(opts, &error);
    g_assert_true(!node != !error);
    return node;
}

static void request_done(BlockRequest *req, int ret)
{
    Request *request = container_of(req, Request, req);

    request->ret = ret;
    sem_post(&request->done);
}

static void request_start(void *opaque)
{
    Request *request = opaque;

    blk_submit(request->channel, &request->req);
}

/* As a worker does it, or else from the iothread. */
static int transfer(BlockBackend *blk, bool on_iothread, BlockRequest req)
{
    Request request = { req };

    if (!on_iothread) {
        int ret = block_node_execute(blk_node(blk), &request.req);

        g_assert_true(ret || req.op != BLOCK_OP_STATUS ||
                      (request.req.bytes && request.req.bytes <= req.bytes));
        return ret;
    }
    MUST(request.channel = blk_channel(blk, thread, &err));
    request.req.done = request_done;
    sem_init(&request.done, 0, 0);
    iothread_call(thread, request_start, &request);
    TEMP_FAILURE_RETRY(sem_wait(&request.done));
    return request.ret;
}

static void run_request(BlockBackend *blk, BlockOp op, Input *args)
{
    static uint8_t data[MAX_BYTES], found[BLOCK_SECTOR_SIZE];
    unsigned how = input_take(args, 1), shift = input_take(args, 1) % 48;
    uint64_t sectors = blk_size(blk) / BLOCK_SECTOR_SIZE;
    uint64_t offset = (input_take(args, 2) << shift) % sectors * BLOCK_SECTOR_SIZE;
    uint64_t wanted = input_take(args, 1) * BLOCK_SECTOR_SIZE % MAX_BYTES + BLOCK_SECTOR_SIZE;
    struct iovec iov = { data, MIN(wanted, blk_size(blk) - offset) };
    BlockRequest req = { op, 0, offset, iov.iov_len, &iov, op <= BLOCK_OP_WRITE };
    bool on_iothread = how >> 5 == 1;

    if (op == BLOCK_OP_FLUSH) {
        req.offset = req.bytes = 0;
    } else if (op == BLOCK_OP_WRITE || op == BLOCK_OP_WRITE_ZEROES) {
        req.flags = how & (op == BLOCK_OP_WRITE ? BLOCK_FUA : BLOCK_FUA | BLOCK_MAY_UNMAP);
        memset(data, op == BLOCK_OP_WRITE ? (int)how + 1 : 0, iov.iov_len);
    }
    if (transfer(blk, on_iothread, req) || (op != BLOCK_OP_WRITE && op != BLOCK_OP_WRITE_ZEROES)) {
        return;
    }
    /* Only the last sector: the image may have it in the same place as an earlier one. */
    iov = (struct iovec){ found, sizeof(found) };
    req = (BlockRequest){ BLOCK_OP_READ, 0,    offset + req.bytes - sizeof(found),
                          sizeof(found), &iov, 1 };
    if (transfer(blk, on_iothread, req) == 0) {
        g_assert_cmpmem(found, sizeof(found), data, sizeof(found));
    }
}

static void run_step(BlockBackend *blk, Input args)
{
    unsigned step = input_take(&args, 1) % STEP_COUNT;
    BlockNode *node = blk_node(blk);

    if (step == STEP_HAND_OVER) {
        block_node_set_active(node, false, NULL);
        block_node_set_active(node, true, NULL);
    } else if (step == STEP_RESIZE) {
        uint64_t sectors = input_take(&args, 2);

        block_node_resize(node, (sectors << input_take(&args, 1) % 8) * BLOCK_SECTOR_SIZE, NULL);
    } else if (blk_size(blk) && block_node_is_active(node) &&
               (!blk_read_only(blk) || step == BLOCK_OP_READ || step == BLOCK_OP_STATUS)) {
        run_request(blk, step, &args);
    }
}

static void ignore_resize(void *opaque)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input script = { data, size };
    unsigned options = input_take(&script, 1);
    BlockUser user = { "fuzz", options & OPTION_READ_ONLY, .resized = ignore_resize };
    size_t memory = __sanitizer_get_current_allocated_bytes();
    BlockBackend *blk;

    if (options & OPTION_MARKER) {
        read_marker(script);
        return 0;
    }
    uint64_t file_size = input_take(&script, 3);
    Input steps = input_split(&script, input_take(&script, 1) % 32 * REQUEST_BYTES);

    write_image(&script, file_size);
    if (open_image(options)) {
        MUST(blk = blk_attach("disk", &user, &err));
        while (steps.size) {
            run_step(blk, input_split(&steps, REQUEST_BYTES));
        }
        g_assert_cmpuint(__sanitizer_get_current_allocated_bytes(), <, memory + MEMORY_BOUND);
        blk_detach(blk);
    }
    block_close_all(NULL);
    peer_run_pending();
    return 0;
}
