/*
 * Power loss under qcow2.
 *
 * A load runs while every write and sync of the image's file is recorded. A crash state is the
 * file after some moment: with all that a finished sync covered, and any sectors of the rest.
 * qemu-img has to find no corruption in it, and each sector of the disk has to hold what was last
 * flushed there, or something that was written later.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/block-harness.h"
#include "tests/unit/syscall-spy.h"

#include <fcntl.h>

#define SECTOR ((uint64_t)BLOCK_SECTOR_SIZE)
#define SIZE (3 * MiB)
#define NEVER UINT_MAX
#define CHECK_LEAKS 3 /* qemu-img check's exit status */

/* Time is the number of changes to the file so far. */
typedef struct Change {
    SpyCall call;
    uint64_t offset, bytes;
    uint8_t *data;    /* NULL for zeroes */
    unsigned covered; /* by a sync: the changes before this time */
} Change;

/* Something that the guest put into a sector, known by its first word. */
typedef struct Version {
    uint64_t word;
    unsigned began, ended;
    bool certain; /* a discard may have no effect */
} Version;

typedef struct Flush {
    unsigned began, ended;
} Flush;

static struct {
    pthread_mutex_t lock;
    GArray *changes, *flushes;
    GArray *versions[SIZE / SECTOR];
    GHashTable *flushing; /* from request to the time when it began */
    bool lose_own_syncs;
} record = { PTHREAD_MUTEX_INITIALIZER };

static __thread unsigned sync_began;

static unsigned now(void)
{
    unsigned time;

    pthread_mutex_lock(&record.lock);
    time = record.changes->len;
    pthread_mutex_unlock(&record.lock);
    return time;
}

/* Returns the time after @change, so that no two of the guest's events share one. */
static unsigned append(Change change)
{
    unsigned time;

    pthread_mutex_lock(&record.lock);
    time = g_array_append_val(record.changes, change)->len;
    pthread_mutex_unlock(&record.lock);
    return time;
}

static int before_call(SpyEvent *event)
{
    sync_began = now();
    return 0;
}

static void after_call(const SpyEvent *event)
{
    Change change = { event->call, event->offset, event->bytes };

    if (event->call == SPY_WRITE) {
        change.data = g_malloc(event->bytes);
        iov_to_buf(event->iov, event->niov, 0, change.data, event->bytes);
    }
    if (event->call == SPY_SYNC && !record.lose_own_syncs) {
        change.covered = sync_began;
    }
    if (event->call != SPY_READ) {
        append(change);
    }
}

static void observe(TestLoad *load, const BlockRequest *req, bool ended)
{
    unsigned began = GPOINTER_TO_UINT(g_hash_table_lookup(record.flushing, req));
    bool flushed = req->op == BLOCK_OP_FLUSH && ended;
    /* With the driver's own syncs lost, the guest's flushes still work. */
    unsigned time =
        append((Change){ SPY_SYNC, .covered = flushed && record.lose_own_syncs ? began : 0 });

    g_hash_table_insert(record.flushing, (void *)req, GUINT_TO_POINTER(time));
    if (flushed) {
        g_array_append_val(record.flushes, ((Flush){ began, time }));
    }
    for (uint64_t at = 0; req->op != BLOCK_OP_READ && at < req->bytes; at += SECTOR) {
        GArray *versions = record.versions[(req->offset + at) / SECTOR];
        Version version = { 0, time, NEVER, req->op != BLOCK_OP_DISCARD };

        if (ended) {
            g_array_index(versions, Version, versions->len - 1).ended = time;
            continue;
        }
        if (req->op == BLOCK_OP_WRITE) {
            iov_to_buf(req->iov, req->niov, at, &version.word, sizeof(version.word));
        }
        g_array_append_val(versions, version);
    }
}

static uint8_t *read_disk(const char *image)
{
    char *content;

    SHELL("qemu-img convert -f qcow2 -O raw %s content", image);
    g_assert_true(g_file_get_contents("content", &content, NULL, NULL));
    return (uint8_t *)content;
}

static void record_load(uint32_t seed)
{
    g_autofree uint8_t *model = read_disk("image");
    TestLoad load = { model, SIZE, seed, 400, 40 * KiB, .flush_rate = 2, .observe = observe };
    TestDisk *disk;

    record.changes = g_array_new(false, false, sizeof(Change));
    record.flushes = g_array_new(false, false, sizeof(Flush));
    record.flushing = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < SIZE / SECTOR; i++) {
        Version first = { *(uint64_t *)(model + i * SECTOR), .certain = true };

        record.versions[i] = g_array_new(false, false, sizeof(Version));
        g_array_append_val(record.versions[i], first);
    }
    spy = (struct Spy){ .before = before_call, .after = after_call, .skip_syncs = true };
    disk = test_disk_open(test_json("{'driver': 'qcow2', 'discard': 'unmap', 'file':"
                                    " {'driver': 'file', 'filename': 'image', 'aio': 'threads'}}"));
    test_load_run(disk, &load);
    ASSERT_OK(block_node_resize(blk_node(disk->blk), 2 * SIZE, &err));
    test_disk_close(disk);
    spy = (struct Spy){ 0 };
}

static void forget_load(void)
{
    for (unsigned i = 0; i < record.changes->len; i++) {
        g_free(g_array_index(record.changes, Change, i).data);
    }
    for (size_t i = 0; i < SIZE / SECTOR; i++) {
        g_array_unref(record.versions[i]);
    }
    g_array_unref(record.changes);
    g_array_unref(record.flushes);
    g_hash_table_unref(record.flushing);
}

/* ---- Crash states ---- */

static void set_length(GByteArray *file, uint64_t length)
{
    unsigned old = file->len;

    g_byte_array_set_size(file, length);
    if (length > old) {
        memset(file->data + old, 0, length - old);
    }
}

/* Each part of @change arrives with @chance; a part is the whole change, or one sector. */
static void apply(GByteArray *file, const Change *change, GRand *rand, double chance)
{
    uint64_t part = g_rand_int_range(rand, 0, 4) ? change->bytes : SECTOR;

    if (change->call == SPY_TRUNCATE && g_rand_double(rand) < chance) {
        set_length(file, change->offset);
    }
    for (uint64_t at = change->offset; at < change->offset + change->bytes; at += part) {
        if (g_rand_double(rand) >= chance) {
            continue;
        }
        if (change->data) {
            set_length(file, MAX(file->len, at + part));
            memcpy(file->data + at, change->data + (at - change->offset), part);
        } else if (at < file->len) {
            memset(file->data + at, 0, MIN(part, file->len - at));
        }
    }
}

static void write_state(GBytes *original, unsigned time, GRand *rand)
{
    static const double chances[] = { 0.1, 0.5, 0.5, 0.9 };
    double chance = chances[g_rand_int_range(rand, 0, G_N_ELEMENTS(chances))];
    g_autoptr(GByteArray) file = g_bytes_unref_to_array(g_bytes_ref(original));
    unsigned stable = 0;

    for (unsigned i = 0; i < time; i++) {
        stable = MAX(stable, g_array_index(record.changes, Change, i).covered);
    }
    for (unsigned i = 0; i < time; i++) {
        apply(file, &g_array_index(record.changes, Change, i), rand, i < stable ? 1 : chance);
    }
    g_assert_true(g_file_set_contents_full("state", (char *)file->data, file->len,
                                           G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static bool may_hold(const GArray *versions, uint64_t word, unsigned flushed, unsigned time)
{
    for (unsigned i = versions->len; i-- > 0;) {
        const Version *version = &g_array_index(versions, Version, i);

        if (version->began <= time && version->word == word) {
            return true;
        }
        if (version->certain && version->ended <= flushed) {
            break;
        }
    }
    return false;
}

/* What is wrong with the file "state", or NULL. */
static char *judge_state(unsigned time)
{
    g_autofree uint8_t *content = NULL;
    unsigned flushed = 0;

    if (test_shell(record.lose_own_syncs, "qemu-img check -f qcow2 state || test $? = %d",
                   CHECK_LEAKS)) {
        return g_strdup("qemu-img finds corruption");
    }
    for (unsigned i = 0; i < record.flushes->len; i++) {
        Flush flush = g_array_index(record.flushes, Flush, i);

        flushed = flush.ended <= time ? MAX(flushed, flush.began) : flushed;
    }
    content = read_disk("state");
    for (size_t i = 0; i < SIZE / SECTOR; i++) {
        if (!may_hold(record.versions[i], *(uint64_t *)(content + i * SECTOR), flushed, time)) {
            return g_strdup_printf("sector %zu has lost what was flushed", i);
        }
    }
    return NULL;
}

/* Most moments are just before a sync ends, when the most is at stake. */
static unsigned choose_time(GRand *rand)
{
    g_autoptr(GArray) syncs = g_array_new(false, false, sizeof(unsigned));

    for (unsigned i = 0; i < record.changes->len; i++) {
        if (g_array_index(record.changes, Change, i).covered) {
            g_array_append_val(syncs, i);
        }
    }
    if (syncs->len && g_rand_int_range(rand, 0, 4)) {
        return g_array_index(syncs, unsigned, g_rand_int(rand) % syncs->len);
    }
    return g_rand_int(rand) % (record.changes->len + 1);
}

/* The first fault in @states crash states, or NULL. */
static char *find_fault(const char *make, unsigned states)
{
    uint32_t seed = g_str_hash(make) + (g_test_slow() ? g_test_rand_int() : 0);
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    g_autoptr(GBytes) original = NULL;
    char *bytes, *fault = NULL;
    size_t length;

    SHELL("rm -f image && %s", make);
    g_assert_true(g_file_get_contents("image", &bytes, &length, NULL));
    original = g_bytes_new_take(bytes, length);
    record_load(seed);
    for (unsigned i = 0; i < states && !fault; i++) {
        unsigned time = choose_time(rand);

        write_state(original, time, rand);
        fault = judge_state(time);
    }
    forget_load();
    return fault;
}

static void test_crashes(const void *make)
{
    g_autofree char *fault = find_fault(make, g_test_slow() ? 200 : 15);

    g_assert_cmpstr(fault, ==, NULL);
}

/* The test can fail: it does when the syncs that the driver adds have no effect. */
static void test_needs_syncs(const void *make)
{
    g_autofree char *fault = NULL;

    record.lose_own_syncs = true;
    fault = find_fault(make, 200);
    record.lose_own_syncs = false;
    g_assert_nonnull(fault);
}

#define CREATE "qemu-img create -f qcow2 "
#define CONVERT "qemu-img convert -f raw -O qcow2 "

static const struct {
    const char *name, *make;
} kinds[] = {
    { "empty", CREATE "-o cluster_size=4k image 3M" },
    { "growing-tables", CREATE "-o cluster_size=512,refcount_bits=64 image 3M" },
    { "overlay", CREATE "-o cluster_size=16k -F raw -b source image" },
    { "subclusters", CREATE "-o extended_l2=on -F raw -b source image" },
    { "snapshot", CONVERT "-o cluster_size=2k source image && qemu-img snapshot -c s image" },
    { "compressed-bitmap",
      CONVERT "-c -o cluster_size=8k source image && qemu-img bitmap --add image b" },
};

int main(int argc, char **argv)
{
    harness_init(&argc, &argv);
    SHELL("seq 1000000 | head -c %" PRIu64 " > source", SIZE);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree char *path = g_strconcat("/qcow2/crash/", kinds[i].name, NULL);
        g_autofree char *control = g_strconcat("/qcow2/needs-syncs/", kinds[i].name, NULL);

        g_test_add_data_func(path, kinds[i].make, test_crashes);
        g_test_add_data_func(control, kinds[i].make, test_needs_syncs);
    }
    return harness_run();
}
