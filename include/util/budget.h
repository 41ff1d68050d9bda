/*
 * A bound on what all peers together can claim of something, which no few of them can use up.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef struct Budget {
    uint64_t total;
    uint64_t own; /* what each holder can have in any case, which does not count */
    uint64_t used;
} Budget;

/*
 * Raise *@held by @amount, unless the holder would then have borrowed more than is left. So the
 * greedy are refused first. Context: any thread, one at a time for each holder.
 */
bool budget_take(Budget *budget, uint64_t *held, uint64_t amount);
void budget_give(Budget *budget, uint64_t *held, uint64_t amount);
