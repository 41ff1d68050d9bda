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
    /* Of 256 buses. 0: the board has a chipset, with a function at 00.0 that places ECAM. */
    uint64_t ecam_base;
    PCIWindow io, mem32;
    /* Pin P (0 is INTA) of root slot S raises gsi[(S + P) % 4], level-triggered and active high. */
    unsigned gsi[PCI_NUM_INTX];
} PCIHostConf;

/*
 * A part of a board, wired with a PCIHostConf. It adds the bus "pcie.0", alias "pci.0", and the
 * ports 0xcf8 and 0xcfc.
 */
extern const DeviceType pci_host_type;

PCIHost *pci_host_of(const Machine *machine);

/*
 * Do firmware's job after a reset: number the buses, place BARs and bridge windows, and fill in
 * the interrupt lines.
 */
void pci_host_assign_resources(PCIHost *host);

/* Move ECAM to @base, or with 0 take it away. */
void pci_host_set_ecam(PCIHost *host, uint64_t base);
uint64_t pci_host_ecam(const PCIHost *host);
/* What covers all that firmware has put on the root bus above 4 GiB. Its size is 0 if nothing. */
PCIWindow pci_host_high_memory(const PCIHost *host);
