/*
 * A PCI function's configuration space, and the BARs and the INTx pin that it controls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/interrupts.h"
#include "pci-internal.h"

#define PCI_CLASS_CODE_SHIFT 8
#define PCI_INTA 1
#define PCI_PORT_LIMIT UINT16_MAX
#define PCI_COMMAND_WRITABLE                                                                       \
    (PCI_COMMAND_IO | PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY |               \
     PCI_COMMAND_SERR | PCI_COMMAND_INTX_DISABLE)

static const PropType address_type = PROP_TYPE(
    "PCIAddress", PROP(STRING, "text", PCIAddressOption, text, NULL, "SLOT or SLOT.FUNCTION"),
    PROP(INT, "devfn", PCIAddressOption, devfn, NULL, "8 times the slot, plus the function",
         PROP_GIVEN(PCIAddressOption, has_devfn)));

const Prop pci_props[] = {
    PROP(ALTERNATE, "addr", PCIConf, addr, NULL,
         "slot and function in hexadecimal, as 06 or 06.1; the first free slot if left out",
         .type = &address_type),
    PROP(BOOL, "multifunction", PCIConf, multifunction, "off",
         "on function 0: the slot has further functions"),
    PROP(INT, "rombar", PCIConf, rombar, "-1",
         "whether an option ROM gets a BAR; there is no ROM, so there is no BAR either way"),
    PROP_FIXED("romfile", "", "no device has an option ROM"),
    {},
};

void pci_init_header(PCIDevice *pci, const PCIIds *ids)
{
    pci_set(pci, PCI_VENDOR_ID, 2, ids->vendor);
    pci_set(pci, PCI_DEVICE_ID, 2, ids->device);
    pci_set(pci, PCI_CLASS_REVISION, 4, ids->class_code << PCI_CLASS_CODE_SHIFT | ids->revision);
    pci_set(pci, PCI_SUBSYSTEM_VENDOR_ID, 2, ids->subsystem_vendor);
    pci_set(pci, PCI_SUBSYSTEM_ID, 2, ids->subsystem);
    pci->caps_end = PCI_STD_HEADER_SIZEOF;
}

bool pci_realize(PCIDevice *pci, const PCIDeviceOps *ops, const PCIIds *ids, Error **errp)
{
    pci->ops = ops;
    pci_init_header(pci, ids);
    pci_allow(pci, PCI_COMMAND, 2, PCI_COMMAND_WRITABLE);
    pci_allow(pci, PCI_CACHE_LINE_SIZE, 1, UINT8_MAX);
    pci_allow(pci, PCI_INTERRUPT_LINE, 1, UINT8_MAX);
    return pci_bus_attach(pci, errp);
}

unsigned pci_add_capability(PCIDevice *pci, uint8_t id, unsigned size)
{
    unsigned cap = pci->caps_end;

    assert(cap + size <= PCI_CFG_SPACE_SIZE);
    pci->config[PCI_STATUS] |= PCI_STATUS_CAP_LIST;
    pci->config[pci->last_cap ? pci->last_cap + PCI_CAP_LIST_NEXT : PCI_CAPABILITY_LIST] = cap;
    pci->config[cap + PCI_CAP_LIST_ID] = id;
    pci->last_cap = cap;
    pci->caps_end = cap + ALIGN_UP(size, sizeof(uint32_t));
    return cap;
}

/* ---- BARs ---- */

static unsigned bar_width(const PCIBar *bar)
{
    return bar->type & PCI_BASE_ADDRESS_MEM_TYPE_64 ? sizeof(uint64_t) : sizeof(uint32_t);
}

void pci_add_bar(PCIDevice *pci, unsigned index, uint8_t type, IoRegion *region)
{
    uint64_t address_bits = ~(region->size - 1);

    assert(is_power_of_2(region->size));
    pci->bars[index] = (PCIBar){ region, type };
    pci->config[pci_bar_register(index)] = type;
    memcpy(pci->writable + pci_bar_register(index), &address_bits, bar_width(&pci->bars[index]));
}

/* Where the guest reaches the BAR, or 0. */
static uint64_t bar_address(const PCIDevice *pci, unsigned index)
{
    const PCIBar *bar = &pci->bars[index];
    bool io = pci_bar_is_io(bar);
    uint64_t first = 0, last;

    if (!pci->present || !pci_command(pci, io ? PCI_COMMAND_IO : PCI_COMMAND_MEMORY)) {
        return 0;
    }
    memcpy(&first, pci->config + pci_bar_register(index), bar_width(bar));
    first &= ~(bar->region->size - 1);
    last = first + bar->region->size - 1;

    /* A half that is all ones is being sized. */
    if (io ? last > PCI_PORT_LIMIT : last == UINT32_MAX || last >= ~(uint64_t)UINT32_MAX) {
        return 0;
    }
    for (const PCIDevice *up = pci->bus->bridge; up; up = up->bus->bridge) {
        if (!pci_bridge_forwards(up, io, first, last)) {
            return 0;
        }
    }
    return first;
}

static void update_bar(PCIDevice *pci, unsigned index)
{
    const PCIBar *bar = &pci->bars[index];
    Machine *machine = pci->dev.machine;
    uint64_t addr = bar_address(pci, index);

    if (bar->region->bus && bar->region->addr != addr) {
        if (pci->ops->bar_unmapping) {
            pci->ops->bar_unmapping(pci, index);
        }
        iobus_unmap(bar->region);
    }
    if (!bar->region->bus && addr) {
        bar->region->turn = &pci->dev.turn;
        iobus_map(pci_bar_is_io(bar) ? machine->ports : machine->mmio, bar->region, addr);
    }
}

/* Map or unmap the BARs, of all that is behind a bridge too, as the registers now say. */
static void pci_update_mappings(PCIDevice *pci)
{
    for (unsigned i = 0; i < PCI_STD_NUM_BARS; i++) {
        if (pci->bars[i].region) {
            update_bar(pci, i);
        }
    }
    for (unsigned devfn = 0; pci->secondary && devfn < PCI_DEVFNS; devfn++) {
        if (pci->secondary->devices[devfn]) {
            pci_update_mappings(pci->secondary->devices[devfn]);
        }
    }
}

/* ---- INTx ---- */

void pci_add_intx(PCIDevice *pci)
{
    pci->config[PCI_INTERRUPT_PIN] = PCI_INTA;
}

unsigned pci_intx_line(const PCIDevice *pci)
{
    unsigned line = 0;

    /* Each bridge, and the host's too, rotates the pins by the number of the slot. */
    for (; pci; pci = pci->bus->bridge) {
        line += PCI_SLOT(pci->devfn);
    }
    return line % PCI_NUM_INTX;
}

static void update_intx(PCIDevice *pci)
{
    bool raised = (pci->config[PCI_STATUS] & PCI_STATUS_INTERRUPT) &&
                  !pci_command(pci, PCI_COMMAND_INTX_DISABLE);
    PCIHost *host = pci->bus->host;
    unsigned line;

    if (raised == pci->intx_raised) {
        return;
    }
    pci->intx_raised = raised;
    line = pci_intx_line(pci);
    if (raised ? host->intx_sources[line]++ == 0 : --host->intx_sources[line] == 0) {
        machine_set_irq(host->machine, host->conf.gsi[line], raised);
    }
}

void pci_set_intx(PCIDevice *pci, bool level)
{
    pci->config[PCI_STATUS] &= ~PCI_STATUS_INTERRUPT;
    pci->config[PCI_STATUS] |= level ? PCI_STATUS_INTERRUPT : 0;
    update_intx(pci);
}

/* ---- The configuration space ---- */

static void apply_config(PCIDevice *pci)
{
    pci_update_mappings(pci);
    update_intx(pci);
    msix_config_changed(pci);
}

uint32_t pci_config_read(PCIDevice *pci, unsigned offset, unsigned size)
{
    if (pci->ops->config_read) {
        pci->ops->config_read(pci, offset, size);
    }
    return pci_get(pci, offset, size);
}

void pci_config_write(PCIDevice *pci, unsigned offset, unsigned size, uint32_t value)
{
    for (unsigned at = offset; at < offset + size; at++, value >>= CHAR_BIT) {
        pci->config[at] = (pci->config[at] & ~pci->writable[at]) | (value & pci->writable[at]);
        pci->config[at] &= ~(value & pci->clearable[at]);
    }
    apply_config(pci);
    if (pci->ops->config_written) {
        pci->ops->config_written(pci, offset, size);
    }
}

/* The bits of a byte that are state. The others follow from the device's settings. */
static uint8_t state_bits(const PCIDevice *pci, unsigned offset)
{
    return pci->writable[offset] | pci->clearable[offset];
}

/* ---- The life of a function ---- */

bool pci_start(Device *dev, Error **errp)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);

    pci->present = true;
    pci_bus_announce(pci);
    return true;
}

void pci_hide(PCIDevice *pci)
{
    pci->present = false;
    pci_update_mappings(pci);
}

void pci_stop(Device *dev)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);

    pci_hide(pci);
    pci_set_intx(pci, false);
    msix_reset(pci);
}

void pci_finalize(Device *dev)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);

    if (pci->bus) {
        pci->bus->devices[pci->devfn] = NULL;
    }
    msix_free(pci);
}

void pci_reset(Device *dev)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);

    for (unsigned i = 0; i < PCI_CFG_SPACE_SIZE; i++) {
        pci->config[i] &= ~state_bits(pci, i);
    }
    pci_set_intx(pci, false);
    apply_config(pci);
    msix_reset(pci);
}

void pci_describe(Device *dev, json_t *abi)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);

    json_object_set_new(abi, "bus", json_string(pci->bus->bus.name));
    json_object_set_new(abi, "addr",
                        json_sprintf("%02x.%x", PCI_SLOT(pci->devfn), PCI_FUNC(pci->devfn)));
    json_object_set_new(abi, "multifunction",
                        json_boolean(pci->config[PCI_HEADER_TYPE] & ~PCI_HEADER_TYPE_MASK));
    json_object_set_new(
        abi, "pci-id",
        json_sprintf("%04x:%04x", pci_get(pci, PCI_VENDOR_ID, 2), pci_get(pci, PCI_DEVICE_ID, 2)));
}

static void load_config(PCIDevice *pci, const uint8_t *saved, StateIO *s)
{
    for (unsigned i = 0; i < PCI_CFG_SPACE_SIZE; i++) {
        if (saved[i] & ~state_bits(pci, i)) {
            state_fail(s, "PCI configuration byte 0x%02x sets bits that no guest can set", i);
            return;
        }
    }
    for (unsigned i = 0; i < PCI_CFG_SPACE_SIZE; i++) {
        pci->config[i] = (pci->config[i] & ~state_bits(pci, i)) | saved[i];
    }
    apply_config(pci);
}

void pci_state(Device *dev, StateIO *s)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);
    uint8_t saved[PCI_CFG_SPACE_SIZE];

    /* The main loop has yet to free it, and a destination would bring it back. */
    if (!pci->present) {
        state_fail(s, "the guest has just given the device up");
    }
    for (unsigned i = 0; i < PCI_CFG_SPACE_SIZE; i++) {
        saved[i] = pci->config[i] & state_bits(pci, i);
    }
    STATE_FIELD(s, saved);
    state_bool(s, &pci->unplug_requested);
    if (s->loading && state_ok(s)) {
        load_config(pci, saved, s);
    }
    if (s->loading && pci->unplug_requested && pci_slot_is_fixed(pci->bus, PCI_SLOT(pci->devfn))) {
        state_fail(s, "a slot with a bridge in it is being unplugged");
    }
    msix_state(pci, s);
}
