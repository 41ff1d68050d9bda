/*
 * Reading a histogram.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "histogram.h"

void histogram_merge(Histogram *into, const Histogram *from)
{
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        into->buckets[i] += from->buckets[i];
    }
    into->max = MAX(into->max, from->max);
}

static uint64_t bucket_middle(unsigned bucket)
{
    unsigned shift = MAX(bucket / HISTOGRAM_FINE, 1) - 1;
    uint64_t lowest = (uint64_t)(bucket - shift * HISTOGRAM_FINE) << shift;

    return lowest + BIT(shift) / 2;
}

uint64_t histogram_quantile(const Histogram *histogram, double fraction)
{
    uint64_t total = 0, seen = 0;

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        total += histogram->buckets[i];
    }
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen == total) {
            return MIN(bucket_middle(i), histogram->max);
        }
        if (seen && (double)seen >= fraction * (double)total) {
            return bucket_middle(i);
        }
    }
    g_assert_not_reached();
}
