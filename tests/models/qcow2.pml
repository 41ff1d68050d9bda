/*
 * A reader of qcow2's mapping, which takes no lock, against the workers that change it.
 *
 * The guest clusters A and B share the cache's one slot, and so evict each other. A's table has to
 * be copied before its first change. On one side is a request for A. On the other, one worker
 * writes A, discards it or reads B, and another flushes. A cluster may be used again as soon as it
 * is free, so to touch a free one is the violation.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

/*
 * The variants: who the reader is. To keep the searches short, an iothread meets evictions and
 * flushes one at a time, unless TOGETHER is defined.
 */
mtype = { evictions, flushes, worker_read, worker_status };
#define on_iothread (variant == evictions || variant == flushes)
#ifdef TOGETHER
#define may_evict true
#define may_flush true
#else
#define may_evict (variant != flushes)
#define may_flush (variant != evictions)
#endif

/* The mutants: what each must cause, in which variants, and the barrier that it takes out. */
mtype = {
    sequence_load,      /* wrong_entry; evictions; load_acquire in peek */
    tag_load,           /* wrong_entry; evictions; load_acquire in peek */
    word_load,          /* torn_entry; evictions; load_acquire in qcow2_entry_decode */
    bitmap_load,        /* torn_entry; evictions; load_acquire in qcow2_entry_decode */
    tag_store,          /* wrong_entry; evictions; store_release in publish */
    word_store,         /* torn_entry; evictions; store_release in publish */
    sequence_store,     /* wrong_entry; evictions; store_release in publish */
    /* A reader that does not see the tag go uses the old entry, which keeps its reference. */
    untag_store,        /* nothing; evictions; store_release in set_entries */
    l1_load,            /* stale_table; worker_status; load_acquire in l1_entry */
    l1_store,           /* stale_table; worker_status; store_release in replace_table */
    users_add,          /* freed_cluster; flushes; atomic_add in qcow2_submit */
    users_store,        /* freed_cluster; flushes; store_release in put_progress */
    users_load,         /* freed_cluster; flushes; load_acquire in has_users */
    epoch_swap,         /* freed_cluster; flushes; atomic_swap in qcow2_wait_for_users */
    no_tag_check,       /* wrong_entry; evictions */
    no_odd_check,       /* wrong_entry; evictions */
    no_second_look,     /* wrong_entry; evictions */
    no_table_check,     /* stale_table; worker_status */
    no_stripe,          /* wrong_entry; worker_status */
    no_range_lock,      /* freed_cluster; worker_read */
    keep_tag,           /* stale_cache; evictions */
    release_first,      /* freed_cluster; flushes */
    release_on_failure, /* freed_cluster; flushes */
    count_late,         /* freed_cluster; flushes */
    uncount_early,      /* freed_cluster; flushes */
    one_epoch,          /* freed_cluster; flushes */
    take_after_wait     /* freed_cluster; flushes */
};

#ifndef OPERATIONS
#define OPERATIONS 2
#endif

/* An entry names its guest cluster and its host cluster, if any. Both of its words hold that. */
#define A 1
#define B 2
#define ENTRY(guest, host) ((guest) * 16 + (host))
#define guest_of(entry) ((entry) / 16)
#define host_of(entry) ((entry) % 16)
#define GARBAGE 0
#define bit_of(cluster) (1 << (cluster))

/* The clusters 0 and 1 are A's tables, and also their locations. Data follows. */
#define SHARED_TABLE 0
#define OWN_TABLE 1
#define FIRST_DATA 2

#define L1 2
#define SEQUENCE 3
#define TAG 4
#define WORD 5
#define BITMAP 6
#define EPOCH 7
#define USERS(parity) (8 + (parity))
#define STRIPE 10
#define DATA 11 /* the reader's I/O */
#define LOCATIONS 12
#define BUFFER (4 + 13 * OPERATIONS)

#include "memory.pml"

hidden byte torn_entry, wrong_entry, stale_table, stale_cache, freed_cluster;

bool stripe_locked, range_locked;
bool is_over; /* the reader has ended, and has left nothing behind that could do harm */
byte released, freed; /* sets of clusters */
byte touched;         /* the set of the reader's I/O */

/* A mutex is acquire and release, and no full barrier. */
inline lock_stripe()
{
    atomic {
        !stripe_locked || mutant == no_stripe;
        stripe_locked = true;
        see_newest(STRIPE, ORDERED)
    }
}

inline unlock_stripe()
{
    atomic {
        see_newest(STRIPE, RELAXED);
        store(STRIPE, 0, ORDERED);
        stripe_locked = false
    }
}

/* ---- mapping.c ---- */

inline qcow2_entry_decode()
{
    load(word, WORD, UNLESS(word_load));
    load(bitmap, BITMAP, UNLESS(bitmap_load))
}

inline peek(cluster)
{
    load(sequence, SEQUENCE, UNLESS(sequence_load));
    atomic {
        load(value, TAG, UNLESS(tag_load));
        hit = value == cluster || (value && mutant == no_tag_check);
        value = 0
    }
    if
    :: hit ->
        qcow2_entry_decode();
        atomic {
            load(value, SEQUENCE, RELAXED);
            hit = (sequence % 2 == 0 || mutant == no_odd_check) &&
                  (value == sequence || mutant == no_second_look);
            value = 0
        }
    :: else
    fi;
    sequence = 0
}

/* In one step: a load need not see any of these stores, so that hides no interleaving. */
inline publish(cluster, entry)
{
    atomic {
        store(SEQUENCE, own(SEQUENCE) + 1, RELAXED);
        store(TAG, cluster, UNLESS(tag_store));
        store(WORD, entry, UNLESS(word_store));
        store(BITMAP, entry, UNLESS(word_store));
        store(SEQUENCE, own(SEQUENCE) + 1, UNLESS(sequence_store))
    }
}

inline load_slice(cluster)
{
    if
    :: own(TAG) != cluster ->
        if
        :: cluster == B -> word = ENTRY(B, 0)
        :: else ->
            do
            :: load(table, L1, UNLESS(l1_load));
                load(word, table, RELAXED); /* block_pread() */
                load(value, L1, UNLESS(l1_load));
                if
                :: value == table || mutant == no_table_check -> break
                :: else
                fi
            od
        fi;
        atomic {
            never_happens(stale_table, word == GARBAGE);
            publish(cluster, word);
            table = 0;
            value = 0
        }
    :: else
    fi
}

/* Leaves the entry in `word`, or `hit` false for -EAGAIN. */
inline get_entry(cluster, wait)
{
    peek(cluster);
    if
    :: !hit && wait ->
        lock_stripe();
        load_slice(cluster);
        atomic { word = own(WORD); bitmap = own(BITMAP); hit = true; unlock_stripe() }
    :: else
    fi;
    d_step {
        never_happens(wrong_entry,
                      hit && (guest_of(word) != cluster || guest_of(bitmap) != cluster));
        never_happens(torn_entry, hit && word != bitmap);
        word = (hit -> word : 0);
        bitmap = 0
    }
}

/* With replace_table() and copy_table(). Only one worker changes A, so the l1 lock is idle. */
inline qcow2_own_table()
{
    if
    :: own(L1) == SHARED_TABLE ->
        atomic {
            store(OWN_TABLE, own(SHARED_TABLE), RELAXED);
            store(L1, OWN_TABLE, UNLESS(l1_store));
            released = released | bit_of(SHARED_TABLE)
        }
    :: else
    fi
}

/* A write that fails may have reached the file. */
inline qcow2_entries_set(entry)
{
    lock_stripe();
    load_slice(A);
    atomic {
        if
        :: failed = false; store(OWN_TABLE, entry, RELAXED); publish(A, entry)
        :: failed = true;
            if
            :: store(OWN_TABLE, entry, RELAXED)
            :: skip
            fi;
            store(TAG, (mutant == keep_tag -> A : 0), UNLESS(untag_store))
        fi;
        never_happens(stale_cache, own(TAG) == A && own(WORD) != own(OWN_TABLE));
        unlock_stripe();
        word = 0
    }
}

/* ---- The workers ---- */

inline range_lock()
{
    atomic { !range_locked -> range_locked = true }
}

inline range_unlock()
{
    atomic {
        if
        :: variant == worker_read -> smp_mb() /* for the other side's range_lock() */
        :: else
        fi;
        range_locked = false
    }
}

inline qcow2_release(entry)
{
    released = released | (host_of(entry) -> bit_of(host_of(entry)) : 0)
}

/*
 * qcow2_execute(), down to qcow2_read(), fill_new_clusters() or unmap_some(). Its steps can be
 * long: the reader need not see the stores of one together, and forces nothing on its loads.
 */
proctype changer(bit me)
{
    bool hit, changing, failed;
    byte sequence, word, bitmap, table, value, old, fresh, done;

end:
    do
    :: atomic {
            done < OPERATIONS && !is_over ->
            done++;
            if
            :: may_evict -> get_entry(B, true); word = 0
            :: range_lock(); qcow2_own_table(); changing = true
            fi
        }
        if
        :: atomic {
                changing ->
                get_entry(A, true);
                old = word;
                if
                :: mutant == release_first -> qcow2_release(old)
                :: else
                fi
            }
            atomic {
                if
                :: fresh = ENTRY(A, FIRST_DATA + done)
                :: fresh = ENTRY(A, 0)
                fi;
                qcow2_entries_set(fresh);
                if
                :: !failed || mutant == release_on_failure -> qcow2_release(old)
                :: else
                fi;
                range_unlock();
                changing = false;
                failed = false;
                old = 0;
                fresh = 0
            }
        :: else
        fi
    od
}

/* The first has_users() that finds none ends the wait. */
inline qcow2_wait_for_users()
{
    do
    :: turn < (mutant == one_epoch -> 1 : 2) ->
        atomic {
            parity = own(EPOCH);
            store(EPOCH, 1 - parity, RELAXED);
            smp_mb_unless(epoch_swap)
        }
        do
        :: atomic {
                load(value, USERS(parity), UNLESS(users_load));
                if
                :: value -> value = 0
                :: else -> turn++; parity = 0; break
                fi
            }
        od
    :: else -> turn = 0; break
    od
}

/* One at a time, under the reclaim lock. */
proctype reclaim(bit me)
{
    byte list, turn, parity, value;

end:
    do
    :: atomic { released && !is_over -> list = released; released = 0 } /* take_released() */
        if
        :: on_iothread -> qcow2_wait_for_users()
        :: else -> smp_mb() /* what is left of that without iothreads */
        fi;
        atomic { /* drop_references() */
            if
            :: mutant == take_after_wait -> list = list | released; released = 0
            :: else
            fi;
            freed = freed | list;
            never_happens(freed_cluster, (touched & list) && is_unseen(DATA));
            if
            :: list & bit_of(SHARED_TABLE) -> store(SHARED_TABLE, GARBAGE, ORDERED)
            :: else
            fi;
            list = 0
        }
    od
}

/* ---- The reader ---- */

/* A read or a write of the cluster, which may happen at any time before its completion. */
inline transfer()
{
    if
    :: atomic {
            host_of(word) ->
            touched = bit_of(host_of(word));
            never_happens(freed_cluster, touched & freed);
            store(DATA, 1, RELAXED);
            word = 0
        }
    :: else
    fi
}

/* Like the swap of the epoch, this is a locked instruction, and so a full barrier on x86-64. */
inline count_user()
{
    atomic { store(USERS(parity), 1, RELAXED); smp_mb_unless(users_add) }
}

inline put_progress()
{
    store(USERS(parity), 0, UNLESS(users_store))
}

/* Requests share nothing but the counts, which one thread changes, so one stands for all. */
proctype qcow2_submit(bit me)
{
    bool hit;
    byte sequence, word, bitmap, table, value, parity;

    load(parity, EPOCH, RELAXED);
    if
    :: mutant != count_late -> count_user()
    :: else
    fi;
    get_entry(A, false);
    if
    :: mutant == count_late -> count_user()
    :: mutant == uncount_early -> put_progress()
    :: else
    fi;
    transfer();
    atomic { put_progress(); is_over = !touched }
}

/* A read holds the guest's range. qcow2_status() holds nothing, and touches no data. */
proctype qcow2_execute(bit me)
{
    bool hit;
    byte sequence, word, bitmap, table, value;
    bool locks = variant == worker_read && mutant != no_range_lock;

    if
    :: locks -> range_lock()
    :: else
    fi;
    load(value, L1, UNLESS(l1_load)); /* map_one() */
    value = 0;
    get_entry(A, true);
    if
    :: variant == worker_read -> transfer()
    :: else
    fi;
    if
    :: locks -> range_unlock()
    :: else
    fi
}

init
{
    atomic {
        choose_variant_and_mutant();
        if
        :: may_evict -> initially(SHARED_TABLE, ENTRY(A, FIRST_DATA))
        :: else -> /* A has its own table, and is in the cache */
            initially(L1, OWN_TABLE);
            initially(OWN_TABLE, ENTRY(A, FIRST_DATA));
            initially(TAG, A);
            initially(WORD, ENTRY(A, FIRST_DATA));
            initially(BITMAP, ENTRY(A, FIRST_DATA))
        fi;
        run changer(1);
        if
        :: may_flush -> run reclaim(1)
        :: else
        fi;
        if
        :: on_iothread -> run qcow2_submit(0)
        :: else -> run qcow2_execute(0)
        fi
    }
}
