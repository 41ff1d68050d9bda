/*
 * What the files of hw/pci share. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/pci/bus.h"

#define PCI_MAX_BUSES 256
/* The granularity of a bridge's windows. */
#define PCI_BRIDGE_IO_ALIGN (4 * KiB)
#define PCI_BRIDGE_MEM_ALIGN MiB

struct PCIHost {
    Device dev;
    Machine *machine;
    PCIHostConf conf;
    PCIBus root;
    PCIDevice bridge;
    PCIHotplug *hotplug;
    unsigned buses;
    unsigned irqfds, irqfds_planned; /* any function may use what another has planned */
    unsigned intx_sources[PCI_NUM_INTX];
    IoRegion address_port, data_port, ecam;
    uint32_t config_address;
};

/* The room that a bridge keeps for hot-added devices: the least size of each range. */
typedef struct PCIBridgeConf {
    uint32_t bus_reserve;
    uint64_t io_reserve, mem_reserve;
} PCIBridgeConf;

typedef struct PCIBridge {
    PCIDevice pci;
    PCIBridgeConf conf;
    PCIBus secondary;
    uint8_t chassis;
} PCIBridge;

#define PCI_BRIDGE(device) container_of(device, PCIBridge, pci)

static inline bool pci_bar_is_io(const PCIBar *bar)
{
    return bar->type & PCI_BASE_ADDRESS_SPACE_IO;
}

static inline unsigned pci_bar_register(unsigned index)
{
    return PCI_BASE_ADDRESS_0 + index * sizeof(uint32_t);
}

/* pci.c */
void pci_init_header(PCIDevice *pci, const PCIIds *ids);
/* The index into PCIHostConf.gsi at which its pin arrives. */
unsigned pci_intx_line(const PCIDevice *pci);

/* bus.c */
void pci_bus_init(PCIBus *bus, PCIHost *host, PCIDevice *bridge, const char *name);
void pci_bus_destroy(PCIBus *bus);
bool pci_bus_attach(PCIDevice *pci, Error **errp);
/* The function has started. */
void pci_bus_announce(PCIDevice *pci);
/* Reset every function on the bus, and behind it. */
void pci_bus_reset(PCIBus *bus);

/* msix.c; each does nothing for a function without MSI-X. */
void msix_config_changed(PCIDevice *pci);
/* Mask and clear every vector, and give back the routes. */
void msix_reset(PCIDevice *pci);
void msix_state(PCIDevice *pci, StateIO *s);
void msix_free(PCIDevice *pci);

/* express.c. Adds the capability for the PCI_EXP_TYPE_* @type, and returns its offset. */
unsigned pci_add_express(PCIDevice *pci, unsigned type);

/* bridge.c */
extern const Prop pci_bridge_props[];
bool pci_bridge_realize(PCIBridge *bridge, const PCIDeviceOps *ops, uint16_t device_id,
                        Error **errp);
void pci_bridge_config_written(PCIDevice *pci, unsigned offset, unsigned size);
void pci_bridge_finalize(Device *dev);
void pci_bridge_describe(Device *dev, json_t *abi);
/* Whether it passes on accesses to all of the addresses from @first to @last. */
bool pci_bridge_forwards(const PCIDevice *pci, bool io, uint64_t first, uint64_t last);
PCIWindow pci_bridge_prefetch_window(const PCIDevice *pci);
/* Program its I/O or its memory window. A size of 0 closes it. */
void pci_bridge_set_window(PCIDevice *pci, bool io, PCIWindow window);

#define PCI_BRIDGE_PROP_GROUPS                                                                     \
    { "pci-device", pci_props, offsetof(PCIBridge, pci.conf) },                                    \
    {                                                                                              \
        NULL, pci_bridge_props, offsetof(PCIBridge, conf)                                          \
    }
