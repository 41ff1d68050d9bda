/*
 * Auto-converge: slows down a guest that writes to its RAM faster than the link carries it away.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migration-internal.h"

/* Passes may be very short, so they are judged together. */
#define PERIOD_NS NS_PER_S
/* One bad period may be a burst. */
#define LOSSES_BEFORE_THROTTLE 2

static void set_throttle(Machine *machine, MigrationStats *stats, unsigned percent)
{
    stats->throttle_percent = percent;
    if (machine->accel->set_throttle) {
        machine->accel->set_throttle(machine, percent);
    }
}

static void tighten(Machine *machine, MigrationStats *stats)
{
    const MigrationParameters *limits = &migration_parameters;
    unsigned percent = stats->throttle_percent
                           ? stats->throttle_percent + limits->throttle_increment
                           : limits->throttle_initial;

    set_throttle(machine, stats, MIN(percent, limits->throttle_max));
}

void converge_after_pass(Converge *converge, Machine *machine, MigrationStats *stats)
{
    uint64_t now = clock_ns(), elapsed_ns = now - (converge->started_ns ?: stats->active_ns);
    uint64_t sent = stats->transferred - converge->transferred;

    converge->dirtied_pages += stats->dirty_pages;
    if (elapsed_ns < PERIOD_NS) {
        return;
    }
    stats->dirty_pages_per_s = converge->dirtied_pages * MS_PER_S / (elapsed_ns / NS_PER_MS);
    /* The migration gains only if each pass is much shorter than the last. */
    if (converge->dirtied_pages * GUEST_PAGE_SIZE > sent / 2) {
        converge->losses++;
    }
    if (converge->losses >= LOSSES_BEFORE_THROTTLE && migration_has(CAPABILITY_AUTO_CONVERGE)) {
        converge->losses = 0;
        tighten(machine, stats);
    }
    *converge = (Converge){ now, stats->transferred, .losses = converge->losses };
}

void converge_end(Machine *machine, MigrationStats *stats)
{
    set_throttle(machine, stats, 0);
}
