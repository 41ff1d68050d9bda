/*
 * Rates, for each queue, disk and iothread, from the difference of two samples.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/top/top.h"

typedef enum Counter {
    REQUESTS,
    BYTES,
    KICKS,
    INTERRUPTS,
    BATCHES,
    DEPTH_SUM,
    COUNTERS,
} Counter;

static const char *const counter_names[COUNTERS] = { "requests",   "bytes",   "kicks",
                                                     "interrupts", "batches", "depth-sum" };

typedef struct Bucket {
    json_int_t bound_ns, count;
} Bucket;

/* What some queues did in the interval. */
typedef struct Tally {
    double counters[COUNTERS];
    json_int_t in_flight;
    GArray *latency; /* Bucket, in no order; the earlier sample's have negative counts */
} Tally;

static Tally *tally_new(void)
{
    Tally *tally = g_new0(Tally, 1);

    tally->latency = g_array_new(false, false, sizeof(Bucket));
    return tally;
}

static void tally_free(Tally *tally)
{
    g_array_unref(tally->latency);
    g_free(tally);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tally, tally_free)

static void tally_add(Tally *tally, json_t *queue, int sign)
{
    json_t *pair;
    size_t i;

    for (Counter c = 0; c < COUNTERS; c++) {
        tally->counters[c] += sign * (double)top_number(queue, counter_names[c]);
    }
    json_array_foreach (json_object_get(queue, "latency"), i, pair) {
        Bucket bucket = { json_integer_value(json_array_get(pair, 0)),
                          sign * json_integer_value(json_array_get(pair, 1)) };

        g_array_append_val(tally->latency, bucket);
    }
}

/* A queue that has fewer requests than before belongs to a disk that was added anew. */
static void tally_add_queue(Tally *tally, json_t *before, json_t *after)
{
    tally_add(tally, after, 1);
    if (top_number(before, "requests") <= top_number(after, "requests")) {
        tally_add(tally, before, -1);
    }
    tally->in_flight += top_number(after, "in-flight");
}

/* Within one bound the negative count comes first, so a running sum never overshoots. */
static int compare_buckets(const void *a, const void *b)
{
    const Bucket *x = a, *y = b;

    return x->bound_ns != y->bound_ns ? (x->bound_ns > y->bound_ns) - (x->bound_ns < y->bound_ns)
                                      : (x->count > y->count) - (x->count < y->count);
}

static json_t *percentile_us(const GArray *sorted, double fraction)
{
    const Bucket *buckets = (const Bucket *)sorted->data;
    json_int_t total = 0, seen = 0;

    for (unsigned i = 0; i < sorted->len; i++) {
        total += buckets[i].count;
    }
    for (unsigned i = 0; total > 0 && i < sorted->len; i++) {
        seen += buckets[i].count;
        if ((double)seen >= fraction * (double)total) {
            return json_real((double)buckets[i].bound_ns / NS_PER_US);
        }
    }
    return json_null();
}

static json_t *ratio(double part, double whole)
{
    return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *tally_rates(Tally *tally, const char *name, double seconds)
{
    const double *n = tally->counters;

    g_array_sort(tally->latency, compare_buckets);
    /* A stalled queue takes no batch, so its depth is what it has in flight. */
    return json_pack("{s:s, s:f, s:f, s:f, s:{s:o, s:o}, s:o, s:o}", "name", name, "iops",
                     n[REQUESTS] / seconds, "bytes-per-second", MAX(n[BYTES], 0) / seconds, "depth",
                     n[BATCHES] > 0 ? n[DEPTH_SUM] / n[BATCHES] : (double)tally->in_flight,
                     "latency-us", "p50", percentile_us(tally->latency, 0.5), "p99",
                     percentile_us(tally->latency, 0.99), "kicks-per-request",
                     ratio(n[KICKS], n[REQUESTS]), "interrupts-per-request",
                     ratio(n[INTERRUPTS], n[REQUESTS]));
}

/* The entry of @list whose @key equals that of @entry. */
static json_t *twin(json_t *list, json_t *entry, const char *key)
{
    json_t *other;
    size_t i;

    json_array_foreach (list, i, other) {
        if (json_equal(json_object_get(other, key), json_object_get(entry, key))) {
            return other;
        }
    }
    return NULL;
}

static json_t *disk_rates(json_t *before, json_t *after, GHashTable *threads, double seconds)
{
    g_autoptr(Tally) disk = tally_new();
    json_t *queues = json_array(), *queue;
    size_t i;

    json_array_foreach (json_object_get(after, "queues"), i, queue) {
        json_t *earlier = twin(json_object_get(before, "queues"), queue, "index");
        Tally *thread = g_hash_table_lookup(threads, top_text(queue, "iothread"));
        g_autofree char *name =
            g_strdup_printf("%" JSON_INTEGER_FORMAT, top_number(queue, "index"));
        g_autoptr(Tally) own = tally_new();

        tally_add_queue(own, earlier, queue);
        tally_add_queue(disk, earlier, queue);
        if (thread) {
            tally_add_queue(thread, earlier, queue);
        }
        json_t *rates = tally_rates(own, name, seconds);

        json_object_set_new(rates, "iothread", json_string(top_text(queue, "iothread")));
        json_array_append_new(queues, rates);
    }
    json_t *rates = tally_rates(disk, top_text(after, "name"), seconds);

    json_object_set_new(rates, "queues", queues);
    return rates;
}

json_t *top_rates(json_t *before, json_t *after)
{
    g_autoptr(GHashTable) tallies =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)tally_free);
    json_t *old_threads = json_object_get(before, "iothreads"),
           *new_threads = json_object_get(after, "iothreads");
    double elapsed_ns = (double)(top_number(after, "time-ns") - top_number(before, "time-ns"));
    json_t *entry;
    size_t i;

    /* No iothread ever ends while its server runs. */
    if (!before || elapsed_ns <= 0 ||
        (json_array_size(old_threads) &&
         !twin(new_threads, json_array_get(old_threads, 0), "thread-id"))) {
        return NULL;
    }
    double seconds = elapsed_ns / NS_PER_S;
    json_t *disks = json_array(), *threads = json_array();

    json_array_foreach (new_threads, i, entry) {
        g_hash_table_replace(tallies, (char *)top_text(entry, "id"), tally_new());
    }
    json_array_foreach (json_object_get(after, "devices"), i, entry) {
        json_t *earlier = twin(json_object_get(before, "devices"), entry, "name");

        json_array_append_new(disks, disk_rates(earlier, entry, tallies, seconds));
    }
    json_array_foreach (new_threads, i, entry) {
        const char *id = top_text(entry, "id");
        json_t *rates = tally_rates(g_hash_table_lookup(tallies, id), id, seconds);
        json_int_t cpu_ns =
            top_number(entry, "cpu-ns") - top_number(twin(old_threads, entry, "id"), "cpu-ns");

        json_object_set_new(rates, "cpu-percent", json_real(100 * (double)cpu_ns / elapsed_ns));
        json_array_append_new(threads, rates);
    }
    return json_pack("{s:f, s:o, s:o}", "seconds", seconds, "disks", disks, "iothreads", threads);
}
