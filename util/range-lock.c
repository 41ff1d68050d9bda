/*
 * A reader-writer lock over ranges of bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/range-lock.h"

void range_lock_init(RangeLock *lock)
{
    *lock = (RangeLock){ .mutex = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER };
    TAILQ_INIT(&lock->ranges);
}

/* Whether a range that came before @range stands in its way. */
static bool blocked(const RangeLock *lock, const LockedRange *range)
{
    if (!range->exclusive && !lock->exclusives) {
        return false;
    }
    for (const LockedRange *other = TAILQ_FIRST(&lock->ranges); other && other != range;
         other = TAILQ_NEXT(other, link)) {
        if (other->start < range->end && range->start < other->end &&
            (other->exclusive || range->exclusive)) {
            return true;
        }
    }
    return false;
}

static void enqueue(RangeLock *lock, LockedRange *range)
{
    TAILQ_INSERT_TAIL(&lock->ranges, range, link);
    lock->exclusives += range->exclusive;
}

void range_lock(RangeLock *lock, LockedRange *range)
{
    pthread_mutex_lock(&lock->mutex);
    enqueue(lock, range);
    lock->waiters++;
    while (blocked(lock, range)) {
        pthread_cond_wait(&lock->released, &lock->mutex);
    }
    lock->waiters--;
    pthread_mutex_unlock(&lock->mutex);
}

bool range_trylock(RangeLock *lock, LockedRange *range)
{
    bool free;

    pthread_mutex_lock(&lock->mutex);
    free = !blocked(lock, range);
    if (free) {
        enqueue(lock, range);
    }
    pthread_mutex_unlock(&lock->mutex);
    return free;
}

void range_unlock(RangeLock *lock, LockedRange *range)
{
    pthread_mutex_lock(&lock->mutex);
    TAILQ_REMOVE(&lock->ranges, range, link);
    lock->exclusives -= range->exclusive;
    if (lock->waiters) {
        pthread_cond_broadcast(&lock->released);
    }
    pthread_mutex_unlock(&lock->mutex);
}
