/*
 * Limits on requests and bytes per second, and the groups of disks that share them.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef enum ThrottleKind {
    THROTTLE_BPS_TOTAL,
    THROTTLE_BPS_READ,
    THROTTLE_BPS_WRITE,
    THROTTLE_IOPS_TOTAL,
    THROTTLE_IOPS_READ,
    THROTTLE_IOPS_WRITE,
    THROTTLE_KINDS,
} ThrottleKind;

typedef struct ThrottleLimit {
    uint64_t rate;          /* per second; 0 for no limit */
    uint64_t burst_rate;    /* 0 for no bursts */
    uint64_t burst_seconds; /* 0 counts as 1 */
} ThrottleLimit;

typedef struct ThrottleLimits {
    ThrottleLimit kinds[THROTTLE_KINDS];
    uint64_t request_bytes; /* a larger request counts as several; 0 if none does */
} ThrottleLimits;

/* The same fields, named as in "iops-read-max", "x-iops-read-max" and QMP's "iops_rd_max". */
extern const Prop throttle_limit_props[], throttle_flat_props[], throttle_qmp_props[];

bool throttle_limits_check(const ThrottleLimits *limits, Error **errp);
bool throttle_limits_any(const ThrottleLimits *limits);

/*
 * Give @limits to the disk @name: a drive if @is_drive, else a device or an export. They become the
 * limits of its whole group, which is @group, or else its present one, or else one called @name.
 */
bool block_set_throttle(const char *name, bool is_drive, const char *group,
                        const ThrottleLimits *limits, Error **errp);
