/*
 * The accelerators.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/accel.h"

extern const AccelOps kvm_accel;
extern const AccelOps qtest_accel;

/*
 * Serve QEMU's qtest protocol on the chardev @chardev, once the machine has started. @log is a
 * file for the traffic, or NULL. Context: control.
 */
bool qtest_serve(Machine *machine, const char *chardev, const char *log, Error **errp);
