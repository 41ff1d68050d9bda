/*
 * The ACPI Generic Event Device, with the sleep and reset registers. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "layout.h"

/* Registers, from GED_PORT. */
#define GED_EVENTS 0 /* 32 bits; a read clears them */
#define GED_EVENTS_SIZE 4
#define GED_SLEEP_CONTROL 4
#define GED_SLEEP_STATUS 5
#define GED_RESET 6
#define GED_SIZE 8

#define GED_SLEEP_TYPE_OFF 5
#define GED_RESET_VALUE 1

/* Bits of GED_EVENTS. The DSDT's _EVT method acts on each. */
typedef enum GedEvent {
    GED_EVENT_POWER_BUTTON = 1 << 0,
    GED_EVENT_PCI_HOTPLUG = 1 << 1,
    GED_EVENT_GENERATION = 1 << 2,
} GedEvent;

extern const DeviceType ged_type;

void ged_raise(Machine *machine, GedEvent event);
/* For AcpiHotplugConf. */
void ged_raise_pci_hotplug(Machine *machine);
