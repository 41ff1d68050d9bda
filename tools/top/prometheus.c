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

static void print_queue_metric(const Metric *metric, json_t *sample)
{
    g_autofree char *name = g_strconcat("virtlane_queue_", metric->name, NULL);
    json_t *device, *queue;
    size_t d, q;

    printf("# HELP %s %s\n# TYPE %s %s\n", name, metric->help, name, metric->type);
    json_array_foreach (json_object_get(sample, "devices"), d, device) {
        json_array_foreach (json_object_get(device, "queues"), q, queue) {
            g_autofree char *disk = label_value(top_text(device, "name"));
            g_autofree char *thread = label_value(top_text(queue, "iothread"));
            g_autofree char *labels =
                g_strdup_printf("disk=\"%s\",queue=\"%" JSON_INTEGER_FORMAT "\",iothread=\"%s\"",
                                disk, top_number(queue, "index"), thread);

            if (metric == &latency_metric) {
                print_histogram(name, labels, queue);
            } else {
                printf("%s{%s} %" JSON_INTEGER_FORMAT "\n", name, labels,
                       top_number(queue, metric->key));
            }
        }
    }
}

void top_print_prometheus(json_t *sample)
{
    json_t *thread;
    size_t i;

    for (i = 0; i < G_N_ELEMENTS(queue_metrics); i++) {
        print_queue_metric(&queue_metrics[i], sample);
    }
    print_queue_metric(&latency_metric, sample);
    puts("# HELP virtlane_iothread_cpu_seconds_total CPU time, polling included.\n"
         "# TYPE virtlane_iothread_cpu_seconds_total counter");
    json_array_foreach (json_object_get(sample, "iothreads"), i, thread) {
        g_autofree char *id = label_value(top_text(thread, "id"));

        printf("virtlane_iothread_cpu_seconds_total{iothread=\"%s\"} %.9f\n", id,
               (double)top_number(thread, "cpu-ns") / NS_PER_S);
    }
}
