/*
 * The PCI root bus, as a board sees it. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

#define PCI_NUM_INTX 4

typedef struct PCIHost PCIHost;

typedef struct PCIWindow {
    uint64_t base, size;
} PCIWindow;

typedef struct PCIHostConf {
    uint64_t ecam_base; /* 256 buses */
    PCIWindow io, mem32;
    /* Pin P (0 is INTA) of root slot S raises gsi[(S + P) % 4], level-triggered and active high. */
    unsigned gsi[PCI_NUM_INTX];
} PCIHostConf;

/*
 * A part of a board, wired with a PCIHostConf. It adds the bus "pcie.0", alias "pci.0", with a host
 * bridge at 00.0, ports 0xcf8/0xcfc and ECAM.
 */
extern const DeviceType pci_host_type;

PCIHost *pci_host_of(const Machine *machine);

/*
 * Do firmware's job after a reset: number the buses, place BARs and bridge windows, and fill in
 * the interrupt lines.
 */
void pci_host_assign_resources(PCIHost *host);
