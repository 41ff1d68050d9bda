/*
 * The names of the limits, and which combinations make sense.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/throttle.h"

/* QEMU's, and small enough for a double to count in single bytes. */
#define LIMIT_MAX UINT64_C(1000000000000000)
#define PROPS_PER_KIND 3

#define LIMIT(name, field, help)                                                                   \
    PROP(SIZE, name, ThrottleLimits, field, NULL, help, .max = LIMIT_MAX)
#define KIND(name, joint, kind, what)                                                              \
    LIMIT(name, kinds[kind].rate, what " per second"),                                             \
        LIMIT(name joint "max", kinds[kind].burst_rate, "the same during a burst"),                \
        LIMIT(name joint "max" joint "length", kinds[kind].burst_seconds, "a burst's seconds")
#define LIMITS(prefix, joint, total, read, write)                                                  \
    KIND(prefix "bps" total, joint, THROTTLE_BPS_TOTAL, "bytes"),                                  \
        KIND(prefix "bps" read, joint, THROTTLE_BPS_READ, "bytes read"),                           \
        KIND(prefix "bps" write, joint, THROTTLE_BPS_WRITE, "bytes written"),                      \
        KIND(prefix "iops" total, joint, THROTTLE_IOPS_TOTAL, "requests"),                         \
        KIND(prefix "iops" read, joint, THROTTLE_IOPS_READ, "reads"),                              \
        KIND(prefix "iops" write, joint, THROTTLE_IOPS_WRITE, "writes"),                           \
        LIMIT(prefix "iops" joint "size", request_bytes, "a larger request counts as several")

const Prop throttle_limit_props[] = { LIMITS("", "-", "-total", "-read", "-write"), {} };
const Prop throttle_flat_props[] = { LIMITS("x-", "-", "-total", "-read", "-write"), {} };
const Prop throttle_qmp_props[] = { LIMITS("", "_", "", "_rd", "_wr"), {} };

static const char *kind_name(ThrottleKind kind)
{
    return throttle_limit_props[(size_t)kind * PROPS_PER_KIND].name;
}

static bool check_limit(const ThrottleLimit *limit, const char *name, Error **errp)
{
    if (limit->burst_rate && (!limit->rate || limit->burst_rate < limit->rate)) {
        return error_setg(errp, "%s-max needs a %s that is no higher", name, name);
    }
    if (limit->burst_seconds > 1 && !limit->burst_rate) {
        return error_setg(errp, "%s-max-length needs %s-max", name, name);
    }
    if (limit->burst_rate && limit->burst_seconds > LIMIT_MAX / limit->burst_rate) {
        return error_setg(errp, "%s-max-length is too long for that %s-max", name, name);
    }
    return true;
}

static bool check_total(const ThrottleLimits *limits, ThrottleKind total, Error **errp)
{
    const ThrottleLimit *limit = &limits->kinds[total];

    if (limit[0].rate && (limit[1].rate || limit[2].rate)) {
        error_setg(errp, "%s cannot be combined with %s or %s", kind_name(total),
                   kind_name(total + 1), kind_name(total + 2));
        error_append_hint(errp, "limit either the total, or each direction");
        return false;
    }
    return true;
}

bool throttle_limits_check(const ThrottleLimits *limits, Error **errp)
{
    const ThrottleLimit *iops = &limits->kinds[THROTTLE_IOPS_TOTAL];

    for (ThrottleKind kind = 0; kind < THROTTLE_KINDS; kind++) {
        if (!check_limit(&limits->kinds[kind], kind_name(kind), errp)) {
            return false;
        }
    }
    if (limits->request_bytes && !iops[0].rate && !iops[1].rate && !iops[2].rate) {
        return error_setg(errp, "iops-size needs iops-total, iops-read or iops-write");
    }
    return check_total(limits, THROTTLE_BPS_TOTAL, errp) &&
           check_total(limits, THROTTLE_IOPS_TOTAL, errp);
}

bool throttle_limits_any(const ThrottleLimits *limits)
{
    for (ThrottleKind kind = 0; kind < THROTTLE_KINDS; kind++) {
        if (limits->kinds[kind].rate) {
            return true;
        }
    }
    return false;
}
