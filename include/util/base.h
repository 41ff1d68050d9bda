/*
 * What every source file needs: the C library, GLib, and a few macros.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "config-host.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#include <glib.h>
#include <jansson.h>

/* Rings, PCI registers and vhost-user messages are accessed in place, with no byte swapping. */
static_assert(__BYTE_ORDER == __LITTLE_ENDIAN, "virtlane needs a little-endian host");

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)
#define TiB (UINT64_C(1) << 40)
#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define MS_PER_S 1000
#define CACHE_LINE 64

#define BIT(n) (UINT64_C(1) << (n))
#define DIV_ROUND_UP(n, d) (((n) + (d)-1) / (d))
#define ALIGN_DOWN(n, a) ((n) / (a) * (a))
#define ALIGN_UP(n, a) (DIV_ROUND_UP(n, a) * (a))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define COLD __attribute__((cold, noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* Run @statement before main(), so that a file can add itself to a registry. */
#define AT_STARTUP(name, statement)                                                                \
    static void __attribute__((constructor)) startup_##name(void)                                  \
    {                                                                                              \
        statement;                                                                                 \
    }

/* Memory that another thread, or the guest, accesses at the same time. */
#define load_relaxed(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_relaxed(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define store_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define atomic_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
#define atomic_or(p, v) __atomic_fetch_or(p, v, __ATOMIC_SEQ_CST)
#define atomic_and(p, v) __atomic_fetch_and(p, v, __ATOMIC_SEQ_CST)
#define atomic_add(p, v) __atomic_fetch_add(p, v, __ATOMIC_SEQ_CST)
#define compiler_barrier() __asm__ volatile("" ::: "memory")
#define smp_mb() __atomic_thread_fence(__ATOMIC_SEQ_CST)
/* A counter with one writer, which other threads read with load_relaxed(). */
#define counter_add(p, v) store_relaxed(p, *(p) + (v))

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* A JSON string from text that need not be UTF-8, such as a file name. */
static inline json_t *json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

static inline bool is_power_of_2(uint64_t n)
{
    return n && !(n & (n - 1));
}

/* For sorting a registry by places that count from 1. An entry with 0 has none, and comes last. */
static inline int compare_positions(unsigned a, unsigned b)
{
    return (a - 1 > b - 1) - (a - 1 < b - 1);
}

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline uint64_t clock_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

/* A timeout for poll() that ends no earlier than the clock_ns() @deadline. 0 once that has come. */
static inline int clock_ms_until(uint64_t deadline)
{
    uint64_t now = clock_ns();

    return now < deadline ? (int)MIN((deadline - now - 1) / NS_PER_MS + 1, INT_MAX) : 0;
}

/* Close *@fd unless it is -1, and leave -1 there. */
static inline void close_fd(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
