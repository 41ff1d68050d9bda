/*
 * The CPUs among the objects and the types that QMP shows. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/x86/cpu.h"

#define CPU_UNAVAILABLE_PROPERTY "unavailable-features"

/* The CPU if @path is that of a vCPU, or else NULL. */
const X86Cpu *qmp_find_cpu(const char *path);
/* "type", a feature, or CPU_UNAVAILABLE_PROPERTY. */
json_t *qmp_cpu_get(const X86Cpu *cpu, const char *property, Error **errp);
