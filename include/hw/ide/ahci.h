/*
 * The ICH9's SATA controller, which carries CD-ROM drives.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/device.h"

#define AHCI_PORTS 6
/* The buses of a controller without an id, such as a board's: this, a dot, and the port. */
#define AHCI_DEFAULT_BUS_NAME "ide"

/* As a part of a board, its wiring is a PCIWiring. */
extern const DeviceType ich9_ahci_type;

/* Keep the drives that have no bus= off @ports, a bit for each. Context: realize. */
void ahci_reserve_ports(Device *controller, uint32_t ports);
