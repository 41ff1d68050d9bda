/*
 * A reader-writer lock over ranges of bytes, which serves in the order of arrival.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#include <pthread.h>

/* The holder sets the first three, and keeps the struct until it unlocks. */
typedef struct LockedRange {
    uint64_t start, end;
    bool exclusive;
    TAILQ_ENTRY(LockedRange) link;
} LockedRange;

typedef struct RangeLock {
    pthread_mutex_t mutex; /* never held while anybody waits for storage */
    pthread_cond_t released;
    TAILQ_HEAD(, LockedRange) ranges; /* held or wanted, the oldest first */
    unsigned exclusives, waiters;
} RangeLock;

void range_lock_init(RangeLock *lock);
/* Context: no iothread. */
void range_lock(RangeLock *lock, LockedRange *range);
/* Context: any thread. */
bool range_trylock(RangeLock *lock, LockedRange *range);
void range_unlock(RangeLock *lock, LockedRange *range);
