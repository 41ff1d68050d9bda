/*
 * Bounds on what peers can claim.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/budget.h"

static uint64_t borrowed(const Budget *budget, uint64_t held)
{
    return held - MIN(held, budget->own);
}

bool budget_take(Budget *budget, uint64_t *held, uint64_t amount)
{
    uint64_t after = borrowed(budget, *held + amount), more = after - borrowed(budget, *held);

    if (amount > budget->total + budget->own) {
        return false;
    }
    if (more && atomic_add(&budget->used, more) + more + after > budget->total) {
        atomic_add(&budget->used, -more);
        return false;
    }
    *held += amount;
    return true;
}

void budget_give(Budget *budget, uint64_t *held, uint64_t amount)
{
    uint64_t less = borrowed(budget, *held) - borrowed(budget, *held - amount);

    *held -= amount;
    if (less) {
        atomic_add(&budget->used, -less);
    }
}
