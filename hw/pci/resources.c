/*
 * Firmware's part of PCI, for a kernel that is booted directly: bus numbers, BARs, bridge windows
 * and interrupt lines.
 *
 * What does not fit stays unassigned, for the guest to place or to do without.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define BRIDGE_WINDOW (-1)

/* A range that a function needs in one address space. */
typedef struct Request {
    PCIDevice *pci;
    int bar; /* or BRIDGE_WINDOW */
    uint64_t size, align;
} Request;

static GArray *collect_requests(const PCIBus *bus, bool io);

/* ---- Bus numbers ---- */

/* Number the buses behind @bus from @next on. @spare numbers are left for reserves. */
static unsigned number_buses(PCIBus *bus, unsigned next, unsigned *spare)
{
    unsigned primary = next - 1;

    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        PCIDevice *pci = bus->devices[devfn];
        unsigned secondary = next;

        if (!pci || !pci->secondary) {
            continue;
        }
        next = number_buses(pci->secondary, secondary + 1, spare);
        for (; *spare && next <= secondary + PCI_BRIDGE(pci)->conf.bus_reserve; next++) {
            --*spare;
        }
        pci_config_write(pci, PCI_PRIMARY_BUS, 1, primary);
        pci_config_write(pci, PCI_SECONDARY_BUS, 1, secondary);
        pci_config_write(pci, PCI_SUBORDINATE_BUS, 1, next - 1);
    }
    return next;
}

/* ---- Address ranges ---- */

static Request window_request(PCIDevice *pci, bool io)
{
    const PCIBridgeConf *conf = &PCI_BRIDGE(pci)->conf;
    g_autoptr(GArray) behind = collect_requests(pci->secondary, io);
    uint64_t granule = io ? PCI_BRIDGE_IO_ALIGN : PCI_BRIDGE_MEM_ALIGN;
    Request window = { pci, BRIDGE_WINDOW, 0, granule };

    for (unsigned i = 0; i < behind->len; i++) {
        const Request *request = &g_array_index(behind, Request, i);

        window.size = ALIGN_UP(window.size, request->align) + request->size;
        window.align = MAX(window.align, request->align);
    }
    window.size = MAX(window.size, io ? conf->io_reserve : conf->mem_reserve);
    window.size = ALIGN_UP(window.size, granule);
    return window;
}

static int by_falling_alignment(const void *a, const void *b)
{
    uint64_t first = ((const Request *)a)->align, second = ((const Request *)b)->align;

    return (first < second) - (first > second);
}

/* In the order that wastes the least room. */
static GArray *collect_requests(const PCIBus *bus, bool io)
{
    GArray *requests = g_array_new(false, false, sizeof(Request));

    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        PCIDevice *pci = bus->devices[devfn];

        for (int i = 0; pci && i < PCI_STD_NUM_BARS; i++) {
            const IoRegion *region = pci->bars[i].region;

            if (region && pci_bar_is_io(&pci->bars[i]) == io) {
                g_array_append_vals(requests, &(Request){ pci, i, region->size, region->size }, 1);
            }
        }
        if (pci && pci->secondary) {
            Request window = window_request(pci, io);

            g_array_append_val(requests, window);
        }
    }
    g_array_sort(requests, by_falling_alignment);
    return requests;
}

static void enable_decoding(PCIDevice *pci, bool io)
{
    uint16_t command = pci_get(pci, PCI_COMMAND, 2);

    pci_config_write(pci, PCI_COMMAND, 2, command | (io ? PCI_COMMAND_IO : PCI_COMMAND_MEMORY));
}

/* Everything goes below 4 GiB, and through the windows that are not prefetchable. */
static void place_ranges(const PCIBus *bus, bool io, PCIWindow room)
{
    g_autoptr(GArray) requests = collect_requests(bus, io);
    uint64_t next = room.base;

    for (unsigned i = 0; i < requests->len; i++) {
        const Request *request = &g_array_index(requests, Request, i);
        PCIWindow range = { ALIGN_UP(next, request->align), request->size };

        if (!range.size || range.base + range.size > room.base + room.size) {
            range = (PCIWindow){};
        }
        if (request->bar == BRIDGE_WINDOW) {
            pci_bridge_set_window(request->pci, io, range);
            place_ranges(request->pci->secondary, io, range);
        } else {
            pci_config_write(request->pci, pci_bar_register(request->bar), 4, range.base);
        }
        if (range.size) {
            enable_decoding(request->pci, io);
            next = range.base + range.size;
        }
    }
}

static void fill_interrupt_lines(const PCIBus *bus)
{
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        PCIDevice *pci = bus->devices[devfn];

        if (pci && pci->config[PCI_INTERRUPT_PIN]) {
            pci_config_write(pci, PCI_INTERRUPT_LINE, 1, bus->host->conf.gsi[pci_intx_line(pci)]);
        }
        if (pci && pci->secondary) {
            fill_interrupt_lines(pci->secondary);
        }
    }
}

void pci_host_assign_resources(PCIHost *host)
{
    unsigned spare_buses = PCI_MAX_BUSES - host->buses;

    host->config_address = 0;
    number_buses(&host->root, 1, &spare_buses);
    place_ranges(&host->root, true, host->conf.io);
    place_ranges(&host->root, false, host->conf.mem32);
    fill_interrupt_lines(&host->root);
}

/* ---- What firmware has done ---- */

static void cover(uint64_t *first, uint64_t *last, PCIWindow window)
{
    if (window.base > UINT32_MAX && window.size) {
        *first = MIN(*first, window.base);
        *last = MAX(*last, window.base + window.size - 1);
    }
}

PCIWindow pci_host_high_memory(const PCIHost *host)
{
    uint64_t first = UINT64_MAX, last = 0;

    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        const PCIDevice *pci = host->root.devices[devfn];

        for (unsigned i = 0; pci && i < PCI_STD_NUM_BARS; i++) {
            if (pci->bars[i].region && pci->bars[i].type & PCI_BASE_ADDRESS_MEM_TYPE_64) {
                uint64_t addr, size = pci->bars[i].region->size;

                memcpy(&addr, pci->config + pci_bar_register(i), sizeof(addr));
                cover(&first, &last, (PCIWindow){ ALIGN_DOWN(addr, size), size });
            }
        }
        if (pci && pci->secondary) {
            cover(&first, &last, pci_bridge_prefetch_window(pci));
        }
    }
    return first <= last ? (PCIWindow){ first, last - first + 1 } : (PCIWindow){};
}
