/*
 * The load generator's percentiles, against those of the sorted samples.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/bench/histogram.c" /* NOLINT(bugprone-suspicious-include): not in the library */

#define SAMPLES 10000
#define PERCENT 100

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

    return (x > y) - (x < y);
}

static void test_quantiles(void)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    g_autofree Histogram *halves = g_new0(Histogram, 2);
    g_autofree uint64_t *samples = g_new(uint64_t, SAMPLES);

    for (unsigned i = 0; i < SAMPLES; i++) {
        samples[i] = (uint64_t)g_rand_int(rand) << 32 >> g_rand_int_range(rand, 0, 64);
        histogram_add(&halves[i % 2], samples[i]);
    }
    histogram_merge(&halves[0], &halves[1]);
    qsort(samples, SAMPLES, sizeof(*samples), compare);

    g_assert_cmpuint(halves->max, ==, samples[SAMPLES - 1]);
    for (unsigned rank = 0; rank < SAMPLES; rank += SAMPLES / PERCENT) {
        uint64_t got = histogram_quantile(halves, (rank + 0.5) / SAMPLES), exact = samples[rank];

        g_assert_cmpuint(MAX(got, exact) - MIN(got, exact), <=, exact / PERCENT);
    }
}

static void test_extremes(void)
{
    g_autofree Histogram *histogram = g_new0(Histogram, 1);

    g_assert_cmpuint(histogram_quantile(histogram, 0.5), ==, 0);
    histogram_add(histogram, MiB);
    g_assert_cmpuint(histogram_quantile(histogram, 1), ==, MiB);
    histogram_add(histogram, UINT64_MAX);
    g_assert_cmpuint(histogram->buckets[HISTOGRAM_BUCKETS - 1], ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/histogram/quantiles", test_quantiles);
    g_test_add_func("/histogram/extremes", test_extremes);
    return g_test_run();
}
