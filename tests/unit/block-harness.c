/*
 * Drives the block layer from a test's main thread, on several iothreads.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/block-harness.h"

#include <fcntl.h>
#include <sys/wait.h>

#define SLOTS_PER_THREAD 6
#define MAX_SEGMENTS 5
#define BUFFER_ALIGN 4096

static IOThread *threads[TEST_THREADS];
static char *directory;

void harness_init(int *argc, char ***argv)
{
    g_test_init(argc, argv, NULL);
    main_loop_init();
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        g_autofree char *id = g_strdup_printf("io%u", i);

        ASSERT_OK(threads[i] = iothread_new(&(IOThreadConf){ .id = id }, &err));
    }
    directory = g_dir_make_tmp("block-test-XXXXXX", NULL);
    g_assert_cmpint(chdir(directory), ==, 0);
    g_setenv("VIRTLANE_STATE_DIR", directory, true);
}

int harness_run(void)
{
    int status = g_test_run();

    iothread_destroy_all();
    SHELL("rm -r '%s'", directory);
    g_free(directory);
    return status;
}

#define FORMATTED(text, fmt)                                                                       \
    va_list args;                                                                                  \
    va_start(args, fmt);                                                                           \
    g_autofree char *(text) = g_strdup_vprintf(fmt, args);                                         \
    va_end(args)

json_t *test_json(const char *fmt, ...)
{
    FORMATTED(text, fmt);
    json_t *json = json_loads(g_strdelimit(text, "'", '"'), 0, NULL);

    g_assert_nonnull(json);
    return json;
}

int test_shell(bool quiet, const char *fmt, ...)
{
    FORMATTED(command, fmt);
    g_autofree char *out = NULL, *errors = NULL;
    const char *argv[] = { "/bin/sh", "-c", command, NULL };
    int status;

    g_assert_true(g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_LEAVE_DESCRIPTORS_OPEN, NULL,
                               NULL, &out, &errors, &status, NULL));
    g_assert_true(WIFEXITED(status));
    if (WEXITSTATUS(status) && !quiet) {
        g_printerr("%s\n%.2000s%.2000s", command, out, errors);
    }
    return WEXITSTATUS(status);
}

void test_make_file(const char *path, uint64_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    g_assert_cmpint(ftruncate(fd, (off_t)size), ==, 0);
}

static void assert_same(const uint8_t *found, const uint8_t *wanted, size_t size, uint64_t offset)
{
    if (memcmp(found, wanted, size) == 0) {
        return;
    }
    for (size_t i = 0;; i++) {
        if (found[i] != wanted[i]) {
            g_error("byte %" PRIu64 " is %#x, not %#x", offset + i, found[i], wanted[i]);
        }
    }
}

void test_assert_file(const char *path, const void *content, size_t size)
{
    g_autofree char *found = NULL;
    size_t length;

    g_assert_true(g_file_get_contents(path, &found, &length, NULL));
    g_assert_cmpuint(length, ==, size);
    assert_same((uint8_t *)found, content, size, 0);
}

/* ---- Disks ---- */

static void count_resize(void *opaque)
{
    TestDisk *disk = opaque;

    disk->resizes++;
}

TestDisk *test_disk_try_open(json_t *opts, Error **errp)
{
    g_autoptr(json_t) owned = opts;
    TestDisk *disk;

    json_object_set_new(owned, "node-name", json_string("disk"));
    if (!block_node_add(owned, errp)) {
        return NULL;
    }
    disk = g_new0(TestDisk, 1);
    ASSERT_OK(
        disk->blk = blk_attach(
            "disk", &(BlockUser){ .name = "test", .opaque = disk, .resized = count_resize }, &err));
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        ASSERT_OK(disk->channels[i] = blk_channel(disk->blk, threads[i], &err));
    }
    return disk;
}

TestDisk *test_disk_open(json_t *opts)
{
    TestDisk *disk;

    ASSERT_OK(disk = test_disk_try_open(opts, &err));
    return disk;
}

bool test_disk_try_close(TestDisk *disk, Error **errp)
{
    blk_detach(disk->blk);
    g_free(disk);
    return block_close_all(errp);
}

void test_disk_close(TestDisk *disk)
{
    ASSERT_OK(test_disk_try_close(disk, &err));
}

/* ---- Single requests ---- */

static void request_done(BlockRequest *req, int ret)
{
    TestRequest *request = container_of(req, TestRequest, req);

    request->ret = ret;
    sem_post(&request->done);
}

static void request_start(void *opaque)
{
    TestRequest *request = opaque;

    blk_submit(request->channel, &request->req);
}

TestRequest *test_start(TestDisk *disk, unsigned thread, BlockOp op, unsigned flags,
                        uint64_t offset, uint64_t bytes, void *buf)
{
    TestRequest *request = g_new(TestRequest, 1);

    /* Callers need not zero the block layer's part. */
    memset(request, 0xa5, sizeof(*request));
    request->iov = (struct iovec){ buf, bytes };
    request->req.op = op;
    request->req.flags = flags;
    request->req.offset = offset;
    request->req.bytes = bytes;
    request->req.iov = &request->iov;
    request->req.niov = buf ? 1 : 0;
    request->req.done = request_done;
    request->channel = disk->channels[thread];
    sem_init(&request->done, 0, 0);
    iothread_call(threads[thread], request_start, request);
    return request;
}

bool test_finished(TestRequest *request)
{
    int value;

    sem_getvalue(&request->done, &value);
    return value > 0;
}

static void wait_for(sem_t *sem)
{
    g_assert_cmpint(TEMP_FAILURE_RETRY(sem_wait(sem)), ==, 0);
}

int test_finish(TestRequest *request)
{
    g_autofree TestRequest *owned = request;

    wait_for(&owned->done);
    return owned->ret;
}

int test_io(TestDisk *disk, unsigned thread, BlockOp op, uint64_t offset, uint64_t bytes, void *buf)
{
    return test_finish(test_start(disk, thread, op, 0, offset, bytes, buf));
}

int test_fill(TestDisk *disk, unsigned thread, uint64_t offset, uint64_t bytes, int value)
{
    void *buf = g_aligned_alloc(1, bytes, BUFFER_ALIGN);
    int ret = test_io(disk, thread, BLOCK_OP_WRITE, offset, bytes, memset(buf, value, bytes));

    g_aligned_free(buf);
    return ret;
}

static void expect_content(TestDisk *disk, uint64_t offset, uint64_t bytes, const uint8_t *wanted)
{
    g_autofree uint8_t *found = memset(g_malloc(bytes), ~wanted[0], bytes);

    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_READ, offset, bytes, found), ==, 0);
    assert_same(found, wanted, bytes, offset);
}

void test_expect(TestDisk *disk, uint64_t offset, uint64_t bytes, int value)
{
    g_autofree uint8_t *wanted = memset(g_malloc(bytes), value, bytes);

    expect_content(disk, offset, bytes, wanted);
}

int64_t test_status_with(TestDisk *disk, uint64_t offset, unsigned flags)
{
    g_autofree TestRequest *request =
        test_start(disk, 0, BLOCK_OP_STATUS, flags, offset, blk_size(disk->blk) - offset, NULL);

    wait_for(&request->done);
    g_assert_cmpint(request->ret, ==, 0);
    return (int64_t)request->req.bytes * (request->req.flags & BLOCK_ALLOCATED ? 1 : -1);
}

/* ---- Random load ---- */

typedef struct LoadState LoadState;

typedef struct Slot {
    BlockRequest req;
    LoadState *state;
    BlockChannel *channel;
    bool busy;
    bool adopt; /* a read of what a discard has left, which may be anything that it replaced */
    uint8_t *memory, *data;
    struct iovec iov[MAX_SEGMENTS];
} Slot;

struct LoadState {
    TestLoad *load;
    pthread_mutex_t lock;
    GRand *rand;
    unsigned left;
    uint64_t last_end;
    sem_t idle;
    Slot slots[TEST_THREADS * SLOTS_PER_THREAD];
};

static uint64_t below(LoadState *state, uint64_t limit)
{
    return g_rand_int(state->rand) % limit;
}

static bool overlaps_another(const Slot *slot)
{
    for (size_t i = 0; i < G_N_ELEMENTS(slot->state->slots); i++) {
        const Slot *other = &slot->state->slots[i];

        if (other->busy && other->req.offset < slot->req.offset + slot->req.bytes &&
            slot->req.offset < other->req.offset + other->req.bytes) {
            return true;
        }
    }
    return false;
}

/* Many requests start where the last one ended, so that neighbours are in flight together. */
static void choose_range(Slot *slot)
{
    static const uint32_t aligns[] = { 512, 512, 4096, 4096, 65536 };
    LoadState *state = slot->state;
    const TestLoad *load = state->load;

    do {
        uint64_t align = load->align ? load->align : aligns[below(state, G_N_ELEMENTS(aligns))];
        uint64_t most = below(state, 4) ? MIN(load->max_bytes, 8 * KiB) : load->max_bytes;
        uint64_t wanted = ALIGN_UP(below(state, most) + 1, align);
        uint64_t bytes = MIN(wanted, load->max_bytes);

        slot->req.offset = below(state, 3) ? ALIGN_DOWN(below(state, load->size), align)
                                           : state->last_end % load->size;
        slot->req.bytes = MIN(bytes, load->size - slot->req.offset);
    } while (overlaps_another(slot));
    state->last_end = slot->req.offset + slot->req.bytes;
}

static void choose_segments(Slot *slot)
{
    LoadState *state = slot->state;
    size_t align = state->load->align || below(state, 4) ? BLOCK_SECTOR_SIZE : 1;
    size_t at = 0;

    slot->data = slot->memory + (align == 1 ? below(state, BUFFER_ALIGN) : 0);
    slot->req.iov = slot->iov;
    slot->req.niov = below(state, 2) ? 1 : below(state, MAX_SEGMENTS) + 1;
    for (unsigned i = 0; i < slot->req.niov; i++) {
        size_t left = slot->req.bytes - at;
        size_t length = i + 1 == slot->req.niov ? left : ALIGN_DOWN(below(state, left + 1), align);

        slot->iov[i] = (struct iovec){ slot->data + at, length };
        at += length;
    }
}

static BlockOp choose_op(LoadState *state)
{
    static const BlockOp ops[] = {
        BLOCK_OP_READ,  BLOCK_OP_READ,  BLOCK_OP_READ,         BLOCK_OP_WRITE,   BLOCK_OP_WRITE,
        BLOCK_OP_WRITE, BLOCK_OP_WRITE, BLOCK_OP_WRITE_ZEROES, BLOCK_OP_DISCARD,
    };

    return below(state, 100) < state->load->flush_rate ? BLOCK_OP_FLUSH
                                                       : ops[below(state, G_N_ELEMENTS(ops))];
}

static void choose_request(Slot *slot)
{
    LoadState *state = slot->state;
    BlockRequest *req = &slot->req;
    uint64_t word = (uint64_t)g_rand_int(state->rand) << 32;

    req->op = choose_op(state);
    req->flags = req->op == BLOCK_OP_WRITE_ZEROES && below(state, 2) ? BLOCK_MAY_UNMAP : 0;
    req->offset = req->bytes = req->niov = 0;
    if (req->op != BLOCK_OP_FLUSH) {
        choose_range(slot);
    }
    if (req->op <= BLOCK_OP_WRITE) {
        choose_segments(slot);
        for (size_t at = 0; at < req->bytes; at += sizeof(word), word++) {
            memcpy(slot->data + at, &word, sizeof(word));
        }
    }
}

static void observe(Slot *slot, bool ended)
{
    TestLoad *load = slot->state->load;

    if (load->observe) {
        load->observe(load, &slot->req, ended);
    }
}

/* Each sector of a discarded range is as it was, or zero. */
static void adopt(uint8_t *model, const uint8_t *found, size_t bytes, uint64_t offset)
{
    for (size_t at = 0; at < bytes; at += BLOCK_SECTOR_SIZE) {
        if (memcmp(model + at, found + at, BLOCK_SECTOR_SIZE) != 0) {
            memset(model + at, 0, BLOCK_SECTOR_SIZE);
        }
    }
    assert_same(found, model, bytes, offset);
}

static void apply(Slot *slot)
{
    const BlockRequest *req = &slot->req;
    uint8_t *model = slot->state->load->model + req->offset;

    if (slot->adopt) {
        adopt(model, slot->data, req->bytes, req->offset);
    } else if (req->op == BLOCK_OP_READ) {
        assert_same(slot->data, model, req->bytes, req->offset);
    } else if (req->op == BLOCK_OP_WRITE) {
        memcpy(model, slot->data, req->bytes);
    } else if (req->op == BLOCK_OP_WRITE_ZEROES) {
        memset(model, 0, req->bytes);
    }
}

static void slot_next(void *opaque)
{
    Slot *slot = opaque;
    LoadState *state = slot->state;
    bool more = true;

    pthread_mutex_lock(&state->lock);
    slot->adopt = slot->busy && slot->req.op == BLOCK_OP_DISCARD;
    slot->busy = false;
    if (slot->adopt) {
        slot->req.op = BLOCK_OP_READ;
        choose_segments(slot);
    } else if (state->left) {
        state->left--;
        choose_request(slot);
    } else {
        more = false;
    }
    slot->busy = more;
    if (more) {
        observe(slot, false);
    }
    pthread_mutex_unlock(&state->lock);
    if (more) {
        blk_submit_later(slot->channel, &slot->req);
    } else {
        sem_post(&state->idle);
    }
}

static void slot_done(BlockRequest *req, int ret)
{
    Slot *slot = container_of(req, Slot, req);

    if (ret == -ENOSPC && slot->state->load->retry) {
        blk_submit_later(slot->channel, req);
        return;
    }
    g_assert_cmpint(ret, ==, 0);
    pthread_mutex_lock(&slot->state->lock);
    apply(slot);
    observe(slot, true);
    pthread_mutex_unlock(&slot->state->lock);
    slot_next(slot);
}

void test_load_run(TestDisk *disk, TestLoad *load)
{
    LoadState state = {
        .load = load,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .rand = g_rand_new_with_seed(load->seed),
        .left = load->requests,
    };

    sem_init(&state.idle, 0, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(state.slots); i++) {
        state.slots[i] = (Slot){
            .req.done = slot_done,
            .state = &state,
            .channel = disk->channels[i % TEST_THREADS],
            .memory = g_aligned_alloc(1, load->max_bytes + BUFFER_ALIGN, BUFFER_ALIGN),
        };
    }
    for (size_t i = 0; i < G_N_ELEMENTS(state.slots); i++) {
        iothread_call(threads[i % TEST_THREADS], slot_next, &state.slots[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(state.slots); i++) {
        wait_for(&state.idle);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(state.slots); i++) {
        g_aligned_free(state.slots[i].memory);
    }
    g_rand_free(state.rand);
}

void test_load_verify(TestDisk *disk, const TestLoad *load)
{
    expect_content(disk, 0, load->size, load->model);
}
