/*
 * A PCI function: its place on a bus, its configuration space, its BARs and its INTx pin.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

#include <linux/pci_regs.h>

typedef struct PCIBus PCIBus;
typedef struct PCIDevice PCIDevice;
typedef struct PCIMsix PCIMsix;

/* The properties of every function. Their owner is "pci-device". */
typedef struct PCIConf {
    json_t *addr;
    bool multifunction;
    char *romfile;
    int32_t rombar;
} PCIConf;

extern const Prop pci_props[];

typedef struct PCIBar {
    IoRegion *region; /* NULL: there is no such BAR */
    uint8_t type;     /* the register's low bits */
} PCIBar;

/* Any may be NULL. */
typedef struct PCIDeviceOps {
    /* Bring the bytes up to date before the guest reads them. */
    void (*config_read)(PCIDevice *pci, unsigned offset, unsigned size);
    void (*config_written)(PCIDevice *pci, unsigned offset, unsigned size);
    /* BAR @index has been mapped, unmapped or moved. */
    void (*bar_moved)(PCIDevice *pci, unsigned index);
} PCIDeviceOps;

struct PCIDevice {
    Device dev;
    PCIConf conf;
    const PCIDeviceOps *ops;
    PCIBus *bus; /* NULL until it has its place */
    uint8_t devfn;

    uint8_t config[PCI_CFG_SPACE_SIZE];
    uint8_t writable[PCI_CFG_SPACE_SIZE];
    uint8_t clearable[PCI_CFG_SPACE_SIZE]; /* bits that writing a one clears */
    unsigned caps_end;
    PCIBar bars[PCI_STD_NUM_BARS];
    PCIMsix *msix; /* may be NULL */
    bool intx_raised;
};
