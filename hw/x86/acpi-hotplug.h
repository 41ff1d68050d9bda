/*
 * PCI hotplug through ACPI, for the root bus and the conventional bridges. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "aml.h"
#include "ged.h"
#include "hw/pci/host.h"

/* The method, in the scope of the root bus, that handles GED_EVENT_PCI_HOTPLUG. */
#define ACPI_HOTPLUG_METHOD "SCAN"

typedef struct AcpiHotplug AcpiHotplug;

AcpiHotplug *acpi_hotplug_new(PCIHost *host, Ged *ged);
void acpi_hotplug_free(AcpiHotplug *hotplug);
/* Take stock of the buses, and complete the removals that the guest has left undone. */
void acpi_hotplug_reset(AcpiHotplug *hotplug);
/* The slots and their methods, inside the device of the root bus. */
void acpi_hotplug_aml(const AcpiHotplug *hotplug, Aml *aml);
void acpi_hotplug_state(AcpiHotplug *hotplug, StateIO *s);
