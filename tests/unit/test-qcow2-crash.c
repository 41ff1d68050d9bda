/*
 * Power loss under qcow2.
 *
 * A load runs while every write and sync of the image's file is recorded. A crash state is the
 * file after some moment: with all that a finished sync covered, and any sectors of the rest.
 * It has to be free of corruption, and each sector of the disk has to hold what was last flushed
 * there, or something that was written later. For the first states of each load, qemu-img has to
 * agree with the quicker judge of the rest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "tests/unit/block-harness.h"
#include "tests/unit/qcow2-judge.h"
#include "tests/unit/syscall-spy.h"

#include <fcntl.h>

#define SECTOR ((uint64_t)BLOCK_SECTOR_SIZE)
#define SIZE (3 * MiB)
#define HEADER_L1_OFFSET 40
#define HEADER_REFTABLE_OFFSET 48
#define NEVER UINT_MAX
#define CHECK_LEAKS 3 /* qemu-img check's exit status */
#define STATES_PER_LOAD 200
#define STATES_FOR_QEMU 6
#define SLOW_LOADS 42 /* of each kind, with and without a record */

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

typedef struct Kind {
    const char *name, *make;
    const char *options; /* more of the node's, or NULL */
} Kind;

static struct {
    pthread_mutex_t lock;
    GArray *changes, *flushes;
    GArray *versions[SIZE / SECTOR];
    GHashTable *flushing; /* from request to the time when it began */
    bool lose_own_syncs;
    Xts *xts; /* NULL unless the image is encrypted */
} record = { PTHREAD_MUTEX_INITIALIZER };

static __thread unsigned sync_began;
static GBytes *backing;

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

/* NULL if qemu-img cannot read it. */
static uint8_t *read_disk(const char *image, size_t *length)
{
    char *content;

    if (test_shell(record.lose_own_syncs, "qemu-img convert -f qcow2 -O raw %s content", image)) {
        return NULL;
    }
    g_assert_true(g_file_get_contents("content", &content, length, NULL));
    return (uint8_t *)content;
}

static void record_load(const Kind *kind, uint32_t seed)
{
    g_autofree uint8_t *model = read_disk("image", NULL);
    TestLoad load = { model, SIZE, seed, 400, 40 * KiB, .flush_rate = 2, .observe = observe };
    TestDisk *disk;

    g_assert_nonnull(model);
    record.changes = g_array_new(false, false, sizeof(Change));
    record.flushes = g_array_new(false, false, sizeof(Flush));
    record.flushing = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < SIZE / SECTOR; i++) {
        Version first = { *(uint64_t *)(model + i * SECTOR), .certain = true };

        record.versions[i] = g_array_new(false, false, sizeof(Version));
        g_array_append_val(record.versions[i], first);
    }
    spy = (struct Spy){ .before = before_call, .after = after_call, .skip_syncs = true };
    disk = test_disk_open(test_json("{'driver': 'qcow2', 'discard': 'unmap', %s 'file':"
                                    " {'driver': 'file', 'filename': 'image', 'aio': 'threads'}}",
                                    kind->options ?: ""));
    if (blk_node(disk->blk)->crypt) {
        ASSERT_OK(record.xts = xts_new(blk_node(disk->blk)->crypt->volume.key, SECTOR, &err));
    }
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
    g_clear_pointer(&record.xts, xts_free);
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

/* A crash at .time. Of the changes that were not synced, the one at .chosen has its own fate. */
typedef struct Crash {
    unsigned time, chosen;
    double chance, chosen_chance;
} Crash;

static const Change *change_at(unsigned time)
{
    return &g_array_index(record.changes, Change, time);
}

static GByteArray *make_state(GBytes *original, Crash crash, GRand *rand)
{
    GByteArray *file = g_bytes_unref_to_array(g_bytes_ref(original));
    unsigned stable = 0;

    for (unsigned i = 0; i < crash.time; i++) {
        stable = MAX(stable, change_at(i)->covered);
    }
    for (unsigned i = 0; i < crash.time; i++) {
        double chance = i == crash.chosen ? crash.chosen_chance : crash.chance;

        apply(file, change_at(i), rand, i < stable ? 1 : chance);
    }
    return file;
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

static bool qemu_agrees(const GByteArray *file, const GArray *words)
{
    g_autofree uint8_t *content = NULL;
    size_t length;

    g_assert_true(g_file_set_contents_full("state", (char *)file->data, file->len,
                                           G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    if (test_shell(record.lose_own_syncs, "qemu-img check -f qcow2 state || test $? = %d",
                   CHECK_LEAKS) ||
        !(content = read_disk("state", &length))) {
        return false;
    }
    g_assert_cmpuint(length, ==, words->len * SECTOR);
    for (size_t i = 0; i < words->len; i++) {
        g_assert_cmphex(*(uint64_t *)(content + i * SECTOR), ==, g_array_index(words, uint64_t, i));
    }
    return true;
}

/* What is wrong with @file, or NULL. */
static char *judge_state(const GByteArray *file, unsigned time, bool ask_qemu)
{
    g_autoptr(GArray) words = qcow2_judge(file, backing, record.xts);
    unsigned flushed = 0;

    if (!words || (ask_qemu && !qemu_agrees(file, words))) {
        return g_strdup(words ? "qemu-img finds corruption" : "the image is corrupt");
    }
    for (unsigned i = 0; i < record.flushes->len; i++) {
        Flush flush = g_array_index(record.flushes, Flush, i);

        flushed = flush.ended <= time ? MAX(flushed, flush.began) : flushed;
    }
    g_assert_cmpuint(words->len, >=, SIZE / SECTOR);
    for (size_t i = 0; i < words->len; i++) {
        uint64_t word = g_array_index(words, uint64_t, i);

        if (i >= SIZE / SECTOR && word) {
            return g_strdup("the disk has grown, and its new part is not empty");
        }
        if (i < SIZE / SECTOR && !may_hold(record.versions[i], word, flushed, time)) {
            return g_strdup_printf("sector %zu has lost what was flushed", i);
        }
    }
    return NULL;
}

/* The writes that link tables are few, so chance alone would seldom cut the power next to one. */
typedef enum Target {
    TARGET_HEADER,
    TARGET_L1,
    TARGET_REFTABLE,
    TARGET_OTHER,
    TARGET_COUNT,
} Target;

static uint64_t header_field(const uint8_t *header, size_t offset)
{
    return be64toh(*(const uint64_t *)(header + offset));
}

static Target target_of(const Change *change, const uint8_t *header)
{
    if (change->offset == 0) {
        return TARGET_HEADER;
    }
    if (change->offset == header_field(header, HEADER_L1_OFFSET)) {
        return TARGET_L1;
    }
    return change->offset == header_field(header, HEADER_REFTABLE_OFFSET) ? TARGET_REFTABLE
                                                                          : TARGET_OTHER;
}

/* The time of a write to @target, or of any write if there is none. */
static unsigned choose_write(const uint8_t *first_header, Target target, GRand *rand)
{
    const uint8_t *header = first_header;
    unsigned found = 0, chosen = 0;

    for (unsigned i = 0; i < record.changes->len; i++) {
        const Change *change = change_at(i);

        if (change->data && target_of(change, header) == target &&
            g_rand_int(rand) % ++found == 0) {
            chosen = i;
        }
        header = change->data && !change->offset ? change->data : header;
    }
    return found ? chosen : choose_write(first_header, TARGET_OTHER, rand);
}

static Crash choose_crash(GBytes *original, unsigned number, GRand *rand)
{
    Target target = MIN(number / 2 % (TARGET_COUNT + 1), TARGET_OTHER);
    Crash crash = { .chosen = choose_write(g_bytes_get_data(original, NULL), target, rand) };
    bool mixed = target == TARGET_OTHER || g_rand_int_range(rand, 0, 4) == 0;

    crash.time = crash.chosen + 1;
    /* Either the write overtakes those before it, or those after it overtake the write. */
    if (number % 2) {
        crash.chosen_chance = 1;
    } else {
        while (crash.time < record.changes->len && change_at(crash.time)->covered <= crash.chosen) {
            crash.time++;
        }
    }
    crash.chance = mixed ? g_rand_double(rand) : 1 - crash.chosen_chance;
    return crash;
}

/* The first fault in the crash states of one load, or NULL. */
static char *find_fault(const Kind *kind)
{
    uint32_t seed = g_str_hash(kind->make) + (g_test_slow() ? g_test_rand_int() : 0);
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    g_autoptr(GBytes) original = NULL;
    char *bytes, *fault = NULL;
    size_t length;

    SHELL("rm -f image && %s", kind->make);
    g_assert_true(g_file_get_contents("image", &bytes, &length, NULL));
    original = g_bytes_new_take(bytes, length);
    record_load(kind, seed);
    for (unsigned i = 0; i < STATES_PER_LOAD && !fault; i++) {
        Crash crash = choose_crash(original, i, rand);
        g_autoptr(GByteArray) file = make_state(original, crash, rand);

        fault = judge_state(file, crash.time, i < STATES_FOR_QEMU && !record.xts);
    }
    forget_load();
    return fault;
}

static void test_crashes(const void *kind)
{
    for (unsigned i = 0; i < (g_test_slow() ? SLOW_LOADS : 1); i++) {
        g_autofree char *fault = find_fault(kind);

        g_assert_cmpstr(fault, ==, NULL);
    }
}

/* There is no way back from this, so these tests come last. */
static void test_crashes_with_record(const void *kind)
{
    block_expect_exports();
    test_crashes(kind);
}

/* The test can fail: it does when the syncs that the driver adds have no effect. */
static void test_needs_syncs(const void *kind)
{
    g_autofree char *fault = NULL;

    record.lose_own_syncs = true;
    fault = find_fault(kind);
    record.lose_own_syncs = false;
    g_assert_nonnull(fault);
}

#define CREATE "qemu-img create -f qcow2 "
#define ENCRYPT "'encrypt': {'format': 'ephemeral'},"
#define CONVERT "qemu-img convert -f raw -O qcow2 "

static const Kind kinds[] = {
    { "empty", CREATE "-o cluster_size=4k image 3M" },
    { "growing-tables",
      CREATE "-o cluster_size=512,refcount_bits=64 image 3M && qemu-io -c 'write 0 1950k' image" },
    { "overlay", CREATE "-o cluster_size=16k -F raw -b longer image 3M" },
    { "subclusters", CREATE "-o extended_l2=on -F raw -b longer image 3M" },
    { "snapshot", CONVERT "-o cluster_size=2k source image && qemu-img snapshot -c s image" },
    { "compressed-bitmap",
      CONVERT "-c -o cluster_size=8k source image && qemu-img bitmap --add image b" },
    { "encrypted", CREATE "-o cluster_size=8k image 3M", ENCRYPT },
    { "encrypted-kept", CREATE "-o extended_l2=on,cluster_size=16k -F raw -b longer image 3M",
      ENCRYPT "'discard-no-unref': true," },
};

int main(int argc, char **argv)
{
    char *bytes;
    size_t length;

    harness_init(&argc, &argv);
    SHELL("seq 1000000 | head -c %" PRIu64 " > source && cat source source > longer", SIZE);
    g_assert_true(g_file_get_contents("longer", &bytes, &length, NULL));
    backing = g_bytes_new_take(bytes, length);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree char *path = g_strconcat("/qcow2/crash/", kinds[i].name, NULL);
        g_autofree char *control = g_strconcat("/qcow2/needs-syncs/", kinds[i].name, NULL);
        g_autofree char *exported = g_strconcat("/qcow2/with-record/", kinds[i].name, NULL);

        g_test_add_data_func(path, &kinds[i], test_crashes);
        g_test_add_data_func(control, &kinds[i], test_needs_syncs);
        g_test_add_data_func(exported, &kinds[i], test_crashes_with_record);
    }
    return harness_run();
}
