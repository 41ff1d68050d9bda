/*
 * The counters in Prometheus's text format.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/top/top.h"

typedef struct Metric {
    const char *key, *name, *type, *help;
} Metric;

static const Metric queue_metrics[] = {
    { "requests", "requests_total", "counter", "Requests completed." },
    { "bytes", "bytes_total", "counter", "Data that they carried." },
    { "kicks", "kicks_total", "counter", "Notifications from the driver." },
    { "interrupts", "interrupts_total", "counter", "Notifications to the driver." },
    { "batches", "batches_total", "counter", "Times that requests were taken from the ring." },
    { "depth-sum", "depth_total", "counter", "The queue's depth, added up over those times." },
    { "in-flight", "in_flight", "gauge", "Requests that the device has now." },
};

static const Metric latency_metric = { "latency", "latency_seconds", "histogram",
                                       "The latency of a sample of the requests." };

/* From query-blockstats. In each key, an operation takes the place of the star. */
static const Metric disk_metrics[] = {
    { "*_operations", "requests_total", "counter", "Requests that succeeded." },
    { "*_bytes", "bytes_total", "counter", "Bytes that they covered." },
    { "failed_*_operations", "errors_total", "counter", "Requests that the storage failed." },
};

static const struct {
    const char *key, *label;
} operations[] = {
    { "rd", "read" }, { "wr", "write" }, { "unmap", "discard" }, { "flush", "flush" }
};

/* Powers of 4 from 1 us to 4 s. They are edges of the server's buckets, so the counts are exact. */
#define FIRST_BOUND_BITS 10
#define LAST_BOUND_BITS 32

static char *label_value(const char *text)
{
    GString *value = g_string_new(text);

    g_string_replace(value, "\\", "\\\\", 0);
    g_string_replace(value, "\"", "\\\"", 0);
    g_string_replace(value, "\n", "\\n", 0);
    return g_string_free(value, false);
}

static json_int_t count_up_to(json_t *queue, json_int_t bound_ns)
{
    json_int_t count = 0;
    json_t *pair;
    size_t i;

    json_array_foreach (json_object_get(queue, "latency"), i, pair) {
        if (json_integer_value(json_array_get(pair, 0)) <= bound_ns) {
            count += json_integer_value(json_array_get(pair, 1));
        }
    }
    return count;
}

static void print_histogram(const char *name, const char *labels, json_t *queue)
{
    json_int_t all = count_up_to(queue, INT64_MAX);

    for (unsigned bits = FIRST_BOUND_BITS; bits <= LAST_BOUND_BITS; bits += 2) {
        printf("%s_bucket{%s,le=\"%.10g\"} %" JSON_INTEGER_FORMAT "\n", name, labels,
               (double)BIT(bits) / NS_PER_S, count_up_to(queue, (json_int_t)BIT(bits)));
    }
    printf("%s_bucket{%s,le=\"+Inf\"} %" JSON_INTEGER_FORMAT "\n", name, labels, all);
    printf("%s_sum{%s} %.9f\n", name, labels,
           (double)top_number(queue, "latency-sum-ns") / NS_PER_S);
    printf("%s_count{%s} %" JSON_INTEGER_FORMAT "\n", name, labels, all);
}

static void print_header(const char *name, const Metric *metric)
{
    printf("# HELP %s %s\n# TYPE %s %s\n", name, metric->help, name, metric->type);
}

/* In these functions @guest is the last label with its comma, or is empty. */
static void print_queue_metric(const Metric *metric, json_t *sample, const char *guest)
{
    g_autofree char *name = g_strconcat("virtlane_queue_", metric->name, NULL);
    json_t *device, *queue;
    size_t d, q;

    print_header(name, metric);
    json_array_foreach (json_object_get(sample, "devices"), d, device) {
        json_array_foreach (json_object_get(device, "queues"), q, queue) {
            g_autofree char *disk = label_value(top_text(device, "name"));
            g_autofree char *thread = label_value(top_text(queue, "iothread"));
            g_autofree char *labels =
                g_strdup_printf("disk=\"%s\",queue=\"%" JSON_INTEGER_FORMAT "\",iothread=\"%s\"%s",
                                disk, top_number(queue, "index"), thread, guest);

            if (metric == &latency_metric) {
                print_histogram(name, labels, queue);
            } else {
                printf("%s{%s} %" JSON_INTEGER_FORMAT "\n", name, labels,
                       top_number(queue, metric->key));
            }
        }
    }
}

/* A device and an export may have the same name, but no two series may: those are added up. */
static json_t *stats_by_disk(json_t *blockstats)
{
    json_t *disks = json_object(), *entry, *value;
    const char *key;
    size_t i;

    json_array_foreach (blockstats, i, entry) {
        const char *name = top_text(entry, json_object_get(entry, "id") ? "id" : "qdev");

        if (!*name) {
            continue; /* a drive that nothing uses */
        }
        if (!json_object_get(disks, name)) {
            json_object_set_new(disks, name, json_object());
        }
        json_t *sums = json_object_get(disks, name);

        json_object_foreach (json_object_get(entry, "stats"), key, value) {
            json_object_set_new(sums, key,
                                json_integer(top_number(sums, key) + json_integer_value(value)));
        }
    }
    return disks;
}

static void print_disk_metric(const Metric *metric, json_t *disks, const char *guest)
{
    g_autofree char *name = g_strconcat("virtlane_disk_", metric->name, NULL);
    const char *id;
    json_t *stats;

    print_header(name, metric);
    json_object_foreach (disks, id, stats) {
        g_autofree char *disk = label_value(id);

        for (size_t i = 0; i < G_N_ELEMENTS(operations); i++) {
            g_autoptr(GString) key = g_string_new(metric->key);

            g_string_replace(key, "*", operations[i].key, 1);
            if (json_object_get(stats, key->str)) { /* a flush has no bytes */
                printf("%s{disk=\"%s\",operation=\"%s\"%s} %" JSON_INTEGER_FORMAT "\n", name, disk,
                       operations[i].label, guest, top_number(stats, key->str));
            }
        }
    }
}

void top_print_prometheus(json_t *sample, json_t *blockstats, const char *guest_name)
{
    g_autoptr(json_t) disks = stats_by_disk(blockstats);
    g_autofree char *escaped = label_value(guest_name);
    g_autofree char *guest = *escaped ? g_strdup_printf(",guest=\"%s\"", escaped) : g_strdup("");
    json_t *thread;
    size_t i;

    for (i = 0; i < G_N_ELEMENTS(queue_metrics); i++) {
        print_queue_metric(&queue_metrics[i], sample, guest);
    }
    print_queue_metric(&latency_metric, sample, guest);
    for (i = 0; i < G_N_ELEMENTS(disk_metrics); i++) {
        print_disk_metric(&disk_metrics[i], disks, guest);
    }
    puts("# HELP virtlane_iothread_cpu_seconds_total CPU time, polling included.\n"
         "# TYPE virtlane_iothread_cpu_seconds_total counter");
    json_array_foreach (json_object_get(sample, "iothreads"), i, thread) {
        g_autofree char *id = label_value(top_text(thread, "id"));

        printf("virtlane_iothread_cpu_seconds_total{iothread=\"%s\"%s} %.9f\n", id, guest,
               (double)top_number(thread, "cpu-ns") / NS_PER_S);
    }
}
