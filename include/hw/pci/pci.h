/*
 * A PCI function: its place on a bus, its configuration space, its BARs and its interrupts.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

#include <linux/pci_regs.h>

#define PCI_VENDOR_REDHAT 0x1b36
#define PCI_VENDOR_VIRTIO 0x1af4
/* With that vendor, the subsystem by which guests and firmware know a virtual machine's devices. */
#define PCI_SUBSYSTEM_VIRTUAL 0x1100

#define PCI_CLASS_UNCLASSIFIED 0x00ff00
#define PCI_CLASS_STORAGE_SCSI 0x010000
#define PCI_CLASS_HOST_BRIDGE 0x060000

typedef struct PCIBus PCIBus;
typedef struct PCIDevice PCIDevice;
typedef struct PCIMsix PCIMsix;

typedef struct PCIAddressOption {
    char *text;
    int64_t devfn;
    bool has_devfn;
} PCIAddressOption;

/* The properties of every function. Their owner is "pci-device". */
typedef struct PCIConf {
    PCIAddressOption addr;
    bool multifunction;
    int32_t rombar;
} PCIConf;

extern const Prop pci_props[];

/* How dev->wiring starts, for a function that is a part of the board. */
typedef struct PCIWiring {
    unsigned devfn;
    bool multifunction;
} PCIWiring;

typedef struct PCIIds {
    uint16_t vendor, device;
    uint16_t subsystem_vendor, subsystem; /* a bridge has none */
    uint32_t class_code;
    uint8_t revision;
} PCIIds;

typedef struct PCIBar {
    IoRegion *region; /* NULL: there is no such BAR */
    uint8_t type;     /* the register's low bits */
} PCIBar;

/* Any may be NULL. */
typedef struct PCIDeviceOps {
    /* Bring the bytes up to date before the guest reads them. */
    void (*config_read)(PCIDevice *pci, unsigned offset, unsigned size);
    void (*config_written)(PCIDevice *pci, unsigned offset, unsigned size);
    /* BAR @index is still mapped, but about to go away or to move. */
    void (*bar_unmapping)(PCIDevice *pci, unsigned index);
    /* What msix_route() says of @vector has changed. */
    void (*route_changed)(PCIDevice *pci, unsigned vector);
} PCIDeviceOps;

struct PCIDevice {
    Device dev;
    PCIConf conf;
    const PCIDeviceOps *ops;
    PCIBus *bus;       /* NULL until it has its place */
    PCIBus *secondary; /* a bridge's; else NULL */
    uint8_t devfn;
    bool movable; /* it got its address automatically, and may share its slot */
    bool present; /* the guest can find it */
    bool unplug_requested;

    uint8_t config[PCI_CFG_SPACE_SIZE];
    uint8_t writable[PCI_CFG_SPACE_SIZE];
    uint8_t clearable[PCI_CFG_SPACE_SIZE]; /* bits that writing a one clears */
    unsigned last_cap, caps_end;
    PCIBar bars[PCI_STD_NUM_BARS];
    PCIMsix *msix;    /* may be NULL */
    bool intx_raised; /* at the host bridge */
};

/* The register of @size bytes at @offset, with no side effect. */
static inline uint32_t pci_get(const PCIDevice *pci, unsigned offset, unsigned size)
{
    uint32_t value = 0;

    memcpy(&value, pci->config + offset, size);
    return value;
}

static inline void pci_set(PCIDevice *pci, unsigned offset, unsigned size, uint32_t value)
{
    memcpy(pci->config + offset, &value, size);
}

/* Let the guest write the bits of @mask. A reset clears them, and they are saved. */
static inline void pci_allow(PCIDevice *pci, unsigned offset, unsigned size, uint32_t mask)
{
    memcpy(pci->writable + offset, &mask, size);
}

static inline bool pci_command(const PCIDevice *pci, uint16_t bit)
{
    return pci_get(pci, PCI_COMMAND, 2) & bit;
}

/* Whether an access of @size bytes at @offset touches the @length bytes from @reg. */
static inline bool pci_touches(unsigned offset, unsigned size, unsigned reg, unsigned length)
{
    return offset < reg + length && reg < offset + size;
}

/* ---- Building a function. Context: realize. ---- */

/* Whether it is going behind a root port. Valid before pci_realize(). */
bool pci_on_express_bus(const PCIDevice *pci);
/* Give it its address and a header. */
bool pci_realize(PCIDevice *pci, const PCIDeviceOps *ops, const PCIIds *ids, Error **errp);
/* The size of @region is a power of two. */
void pci_add_bar(PCIDevice *pci, unsigned index, uint8_t type, IoRegion *region);
/* Returns its offset. */
unsigned pci_add_capability(PCIDevice *pci, uint8_t id, unsigned size);
/* The capabilities of a PCI Express endpoint. */
void pci_add_express_endpoint(PCIDevice *pci);
/* Give it the pin INTA. */
void pci_add_intx(PCIDevice *pci);

/* ---- The hooks of its DeviceType. A type with more to do calls them from its own. ---- */

/* Call it last: a hot-added function is announced to the guest. It never fails. */
bool pci_start(Device *dev, Error **errp);
/* Take it out of the guest's sight, and unmap its BARs. It may still send interrupts. */
void pci_hide(PCIDevice *pci);
/* When nothing calls msix_notify() any more. */
void pci_stop(Device *dev);
void pci_finalize(Device *dev);
void pci_reset(Device *dev);
bool pci_unplug_request(Device *dev, Error **errp);
void pci_describe(Device *dev, json_t *abi);
/* A load does not call config_written(), and leaves the INTx level to the caller. */
void pci_state(Device *dev, StateIO *s);

/* ---- Accesses and interrupts ---- */

/* As the guest does. The access lies inside the first 256 bytes, and has at most 4. */
uint32_t pci_config_read(PCIDevice *pci, unsigned offset, unsigned size);
void pci_config_write(PCIDevice *pci, unsigned offset, unsigned size, uint32_t value);

void pci_set_intx(PCIDevice *pci, bool level);

#define MSIX_MAX_VECTORS (PCI_MSIX_FLAGS_QSIZE + 1)
/* The vectors of one machine that msix_notify() gives an irqfd. The others take an ioctl. */
#define MSIX_MAX_IRQFDS 256

/* The table gets BAR @bar to itself. Context: realize. */
void msix_init(PCIDevice *pci, unsigned vectors, unsigned bar);
/* How many of @wanted irqfds the machine has left to count for this function. Context: realize. */
unsigned msix_plan_irqfds(PCIDevice *pci, unsigned wanted);
/* Context: any thread. */
bool msix_enabled(const PCIDevice *pci);
/*
 * Send the message of @vector, or leave it pending while it is masked. A vector beyond the table
 * does nothing. Context: any thread; it takes no lock.
 */
void msix_notify(PCIDevice *pci, unsigned vector);
/* The accelerator's route for an irqfd of the caller's. Negative if masked, or if there is none. */
int msix_route(PCIDevice *pci, unsigned vector);
void msix_clear_pending(PCIDevice *pci);
