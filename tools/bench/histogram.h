/*
 * A histogram of latencies, whose buckets grow with the value so that each is good to 1%.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Each power of two is cut into 2^HISTOGRAM_FINE_BITS buckets. */
#define HISTOGRAM_FINE_BITS 6
#define HISTOGRAM_FINE (1u << HISTOGRAM_FINE_BITS)
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_FINE_BITS + 1) * HISTOGRAM_FINE)

/* Starts zeroed. Context: one thread at a time. */
typedef struct Histogram {
    uint64_t max;
    uint64_t buckets[HISTOGRAM_BUCKETS];
} Histogram;

static inline void histogram_add(Histogram *histogram, uint64_t value)
{
    unsigned shift = 63 - HISTOGRAM_FINE_BITS - __builtin_clzll(value | HISTOGRAM_FINE);

    histogram->buckets[shift * HISTOGRAM_FINE + (value >> shift)]++;
    histogram->max = MAX(histogram->max, value);
}

void histogram_merge(Histogram *into, const Histogram *from);
/* The value that @fraction (0 to 1) of the samples do not exceed; 0 if there are none. */
uint64_t histogram_quantile(const Histogram *histogram, double fraction);
