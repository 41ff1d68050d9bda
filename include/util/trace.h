/*
 * Tracepoints for bpftrace, perf and SystemTap. docs/tracing.md lists them.
 *
 * One that is off costs a nop, and whatever it takes to compute its arguments. On a request's way,
 * pass only what is in a register, or one load away from one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#define SDT_USE_VARIADIC
#include <sys/sdt.h>

#define TRACE(name, ...) STAP_PROBEV(virtlane, name, __VA_ARGS__)
