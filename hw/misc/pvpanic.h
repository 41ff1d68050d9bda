/*
 * The one register of pvpanic, wherever it is. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

typedef struct PVPanic {
    IoRegion region;
    uint8_t events;
} PVPanic;

extern const Prop pvpanic_props[];

/* The register is the first of the region's @size bytes. */
void pvpanic_init(PVPanic *pvpanic, uint64_t size);
void pvpanic_describe(const PVPanic *pvpanic, json_t *abi);
