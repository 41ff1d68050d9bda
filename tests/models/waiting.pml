/*
 * qcow2's waiting L2 entries: the log, the cache, the file's table, and two kinds of crash.
 *
 * All of it is under mutexes, so there is no weak memory here, only the order of the steps. One
 * entry goes through the versions 1 to CHANGES, each of which points to new data. The log's place
 * N has version N + 1, so .head is the last version that was retired.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

/* The variants: whether the slice can be evicted from the cache. */
mtype = { cached, evicted };

/* The mutants: what each must cause, and in which variants. */
mtype = {
    no_data_sync,     /* entry_before_data; * */
    no_undo,          /* entry_before_data; * */
    retire_first,     /* lost_by_kill; cached */
    retire_too_much,  /* lost_by_kill; cached */
    no_last_sync,     /* lost_by_power; * */
    shared_too_early, /* lost_by_power; * */
    no_apply,         /* stale_entry; evicted */
    no_head_check     /* stale_entry; evicted */
};

#ifndef CHANGES
#define CHANGES 2
#endif
#define ABSENT 255
#define LOCATIONS 1
#define BUFFER 1

#include "memory.pml"

hidden byte entry_before_data, lost_by_kill, lost_by_power, stale_entry;

byte head, tail, cache;
byte written, written_stable; /* the newest version whose data are in the file, and on the disk */
byte table, table_stable;     /* a power loss leaves either, or one in between */
bool stripe, write_lock;

inline lock(mutex)
{
    atomic { !mutex -> mutex = true }
}

/* It covers what was written before it began. */
inline qcow2_sync()
{
    atomic { seen_data = written; seen = table }
    atomic {
        written_stable = (seen_data > written_stable -> seen_data : written_stable);
        table_stable = (seen > table_stable -> seen : table_stable);
        seen = 0;
        seen_data = 0
    }
}

inline load_slice()
{
    do
    :: cache != ABSENT -> break
    :: else ->
        seen_head = head;
        seen = table;
        atomic { /* qcow2_log_apply() */
            if
            :: head == seen_head || mutant == no_head_check ->
                cache = (head != tail && mutant != no_apply -> tail : seen);
                never_happens(stale_entry, cache != tail)
            :: else
            fi;
            seen = 0;
            seen_head = 0
        }
    od
}

/* The next server replays the log over the table, so the tail has to be in one of them. */
inline retire(place)
{
    atomic { head = place; never_happens(lost_by_kill, head == tail && table != tail) }
}

proctype writer()
{
    byte seen, seen_head;

    do
    :: written < CHANGES ->
        written++;
        lock(stripe);
        load_slice();
        tail++; /* set_waiting() */
        cache = tail;
        stripe = false
    :: else -> break
    od
}

proctype evict()
{
end:
    do
    :: atomic { !stripe && cache != ABSENT -> cache = ABSENT }
    od
}

/* qcow2_write_out(), and the sync that follows it. */
proctype flush()
{
    byte needed, last, slice, seen, seen_data, seen_head;

    atomic { needed = tail; seen = head }
    lock(write_lock);
    atomic { last = (mutant == shared_too_early && head != seen -> head : tail); seen = 0 }
    if
    :: head < needed && head < last ->
        if
        :: mutant != no_data_sync -> qcow2_sync()
        :: else
        fi;
        if
        :: mutant == retire_first -> retire(last)
        :: else
        fi;
        lock(stripe); /* qcow2_slice_write() */
        load_slice();
        atomic { slice = (mutant == no_undo -> cache : last); stripe = false }
        atomic { table = slice; never_happens(entry_before_data, table > written_stable) }
        last = (mutant == retire_too_much -> tail : last);
        retire(last)
    :: else
    fi;
    write_lock = false;
    if
    :: mutant != no_last_sync -> qcow2_sync()
    :: else
    fi;
    never_happens(lost_by_power, table_stable < needed)
}

init
{
    atomic {
        choose_variant_and_mutant();
        run writer();
        run flush();
        run flush();
        if
        :: variant == evicted -> run evict()
        :: else
        fi
    }
}
