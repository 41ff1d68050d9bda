/*
 * "virtlane explain --diff": compares two guests, or two folders of them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/audit/audit.h"

/* The exit statuses, which are those of diff(1). */
typedef enum DiffStatus {
    DIFF_SAME,
    DIFF_DIFFERENT,
    DIFF_TROUBLE
} DiffStatus;

DiffStatus explain_diff(const Audit *audit, const GPtrArray *inputs, bool json);
