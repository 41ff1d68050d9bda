/*
 * Answers for one guest: under a given QEMU, on another machine type, or against another guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct Audit {
    const Config *options; /* for every guest */
    unsigned qemu;         /* the release to answer for, or 0 for virtlane */
    const char *move_to;   /* a machine type, or NULL */
} Audit;

/*
 * The report on the guest of @input, or with NULL on the one that the options describe. If @disks
 * is not NULL, it gets what the guest sees of its disks, for audit_differences().
 */
json_t *audit_guest(const Audit *audit, const ConfigEntry *input, json_t **disks, Error **errp);

/* The list of abi_compare(), with a "remedy" in each entry that would make @b as @a is. */
json_t *audit_differences(json_t *a, json_t *b);
