/*
 * The result of a run, as text or JSON.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"

#define JSON_DIGITS 9

typedef struct Result {
    BenchCounts counts;
    Histogram latency;
    uint64_t requests, faults;
    double seconds, iops, mib_per_second, fairness;
} Result;

static const struct {
    const char *name;
    double fraction;
} quantiles[] = { { "p50", 0.5 }, { "p90", 0.9 }, { "p99", 0.99 }, { "p99.9", 0.999 } };

static double ratio(double dividend, double divisor)
{
    return divisor > 0 ? dividend / divisor : 0;
}

static void add_counts(BenchCounts *sum, const BenchCounts *counts)
{
    for (size_t i = 0; i < sizeof(*sum) / sizeof(uint64_t); i++) {
        ((uint64_t *)sum)[i] += ((const uint64_t *)counts)[i];
    }
}

static Result *summarize(const Bench *bench)
{
    Result *result = g_new0(Result, 1);
    const BenchCounts *counts = &result->counts;
    uint64_t least = UINT64_MAX;

    for (int i = 0; i < bench->opts.threads; i++) {
        add_counts(&result->counts, &bench->workers[i].counts);
        histogram_merge(&result->latency, &bench->workers[i].latency);
    }
    for (int q = 0; q < bench->opts.queues; q++) {
        least = MIN(least, bench->queues[q].measured);
    }
    result->requests = counts->reads + counts->writes;
    result->faults = counts->io_errors + counts->verify_errors + counts->duplicates + counts->lost;
    result->seconds = (double)bench->measured_ns / NS_PER_S;
    result->iops = ratio(result->requests, result->seconds);
    result->mib_per_second = result->iops * bench->opts.block_size / MiB;
    result->fairness = ratio(least * bench->opts.queues, result->requests);
    return result;
}

static double quantile_us(const Result *result, unsigned i)
{
    return (double)histogram_quantile(&result->latency, quantiles[i].fraction) / NS_PER_US;
}

static double max_us(const Result *result)
{
    return (double)result->latency.max / NS_PER_US;
}

static double cpu_percent(const Bench *bench)
{
    return 100 * ratio(bench->server_cpu_ns, bench->measured_ns);
}

static double cpu_us_per_request(const Bench *bench, const Result *result)
{
    return ratio(bench->server_cpu_ns, result->requests) / NS_PER_US;
}

static void set_count(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

static void set_real(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, json_real(value));
}

static json_t *add_object(json_t *parent, const char *key)
{
    json_t *child = json_object();

    json_object_set_new(parent, key, child);
    return child;
}

static void print_json(const Bench *bench, const Result *result)
{
    const BenchOptions *opts = &bench->opts;
    const BenchCounts *counts = &result->counts;
    g_autoptr(json_t) top = json_pack("{ss}", "rw", opts->pattern->name);
    json_t *group;

    set_count(top, "bs", opts->block_size);
    set_count(top, "queues", opts->queues);
    set_count(top, "depth", opts->depth);
    set_real(top, "seconds", result->seconds);
    set_count(top, "reads", counts->reads);
    set_count(top, "writes", counts->writes);
    set_real(top, "iops", result->iops);
    set_real(top, "mib-per-second", result->mib_per_second);
    set_real(top, "fairness", result->fairness);
    set_count(top, "kicks", counts->kicks);
    set_count(top, "interrupts", counts->interrupts);
    set_count(top, "verified", counts->verified);
    set_count(top, "reconnects", bench->reconnects);

    group = add_object(top, "latency-us");
    for (unsigned i = 0; i < G_N_ELEMENTS(quantiles); i++) {
        set_real(group, quantiles[i].name, quantile_us(result, i));
    }
    set_real(group, "max", max_us(result));

    if (bench->server_cpu_ns >= 0) {
        group = add_object(top, "server-cpu");
        set_real(group, "percent", cpu_percent(bench));
        set_real(group, "us-per-request", cpu_us_per_request(bench, result));
    }

    group = add_object(top, "faults");
    set_count(group, "failed", counts->io_errors);
    set_count(group, "wrong-data", counts->verify_errors);
    set_count(group, "duplicate", counts->duplicates);
    set_count(group, "lost", counts->lost);

    json_dumpf(top, stdout, JSON_REAL_PRECISION(JSON_DIGITS));
    putchar('\n');
}

static void print_text(const Bench *bench, const Result *result)
{
    const BenchOptions *opts = &bench->opts;
    const BenchCounts *counts = &result->counts;

    printf("load        %s, %" PRIu64 " bytes, %d x %d in flight, %.1f s\n", opts->pattern->name,
           opts->block_size, opts->queues, opts->depth, result->seconds);
    printf("throughput  %.0f IOPS, %.1f MiB/s\n", result->iops, result->mib_per_second);
    printf("latency    ");
    for (unsigned i = 0; i < G_N_ELEMENTS(quantiles); i++) {
        printf(" %s %.1f,", quantiles[i].name, quantile_us(result, i));
    }
    printf(" max %.1f us\n", max_us(result));
    printf("fairness    %.2f\n", result->fairness);
    if (opts->socket) {
        printf("signals     %.3f kicks and %.3f interrupts per request\n",
               ratio(counts->kicks, result->requests), ratio(counts->interrupts, result->requests));
    }
    if (bench->server_cpu_ns >= 0) {
        printf("server CPU  %.1f%%, %.2f us per request\n", cpu_percent(bench),
               cpu_us_per_request(bench, result));
    }
    if (opts->verify) {
        printf("verified    %" PRIu64 " reads\n", counts->verified);
    }
    if (opts->reconnect) {
        printf("reconnects  %u\n", bench->reconnects);
    }
    if (result->faults) {
        printf("FAULTS      %" PRIu64 " failed, %" PRIu64 " with wrong data, %" PRIu64
               " completed twice, %" PRIu64 " lost\n",
               counts->io_errors, counts->verify_errors, counts->duplicates, counts->lost);
    }
}

uint64_t bench_report(const Bench *bench)
{
    g_autofree Result *result = summarize(bench);

    if (bench->opts.json) {
        print_json(bench, result);
    } else {
        print_text(bench, result);
    }
    fflush(stdout);
    return result->faults;
}
