/*
 * PCI hotplug through ACPI, for the root bus and the conventional bridges. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "aml.h"
#include "hw/pci/host.h"

/* The method, in the scope of the root bus, that the board's event has to call. */
#define ACPI_HOTPLUG_METHOD "SCAN"

typedef struct AcpiHotplugConf {
    uint16_t port;
    void (*raise_event)(Machine *machine);
} AcpiHotplugConf;

/*
 * A part of a board, after pci_host_type, wired with an AcpiHotplugConf. Its reset takes stock of
 * the buses, and completes the removals that the guest has left undone.
 */
extern const DeviceType acpi_hotplug_type;

/* The slots and their methods, inside the device of the root bus. */
void acpi_hotplug_aml(const Machine *machine, Aml *aml);
