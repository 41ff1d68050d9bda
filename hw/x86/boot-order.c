/*
 * The boot order, as the Open Firmware paths by which SeaBIOS and OVMF know devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/pci/bus.h"
#include "pc.h"

/* -1 if the device has no such property. */
static json_int_t number_of(Device *dev, const char *property)
{
    g_autoptr(json_t) value = device_prop_get(dev, property, NULL);

    return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* As in -boot; 0 for a device that does not boot. */
static char letter_of(Device *dev)
{
    if (!device_type_find_prop(dev->type, "bootindex", NULL)) {
        return 0;
    }
    if (dev->type->category == DEVICE_CATEGORY_NETWORK) {
        return 'n';
    }
    return g_str_has_suffix(dev->type->name, "-cd") ? 'd' : 'c';
}

static void append_function(GString *path, Device *dev, const char *name)
{
    const PCIDevice *pci = container_of(dev, PCIDevice, dev);

    if (dev->bus->parent) {
        append_function(path, dev->bus->parent, "pci-bridge");
    } else {
        g_string_append(path, "/pci@i0cf8");
    }
    g_string_append_printf(path, "/%s@%x", name, PCI_SLOT(pci->devfn));
    if (PCI_FUNC(pci->devfn)) {
        g_string_append_printf(path, ",%x", PCI_FUNC(pci->devfn));
    }
}

static void append_lun(GString *path, Device *controller, json_int_t target, json_int_t lun)
{
    append_function(path, controller, "scsi");
    g_string_append_printf(path, "/channel@0/disk@%x,%x", (unsigned)target, (unsigned)lun);
}

static void append_device(GString *path, Device *dev)
{
    if (dev->type->bus == BUS_SCSI) {
        append_lun(path, dev->bus->parent, number_of(dev, "scsi-id"), number_of(dev, "lun"));
    } else if (dev->type->bus != BUS_PCI) { /* a port of AHCI, whose bus ends in its number */
        append_function(path, dev->bus->parent, "pci8086,2922");
        g_string_append_printf(path, "/drive@%s/disk@0", strrchr(dev->bus->name, '.') + 1);
    } else if (letter_of(dev) == 'n') {
        append_function(path, dev, "ethernet");
        g_string_append(path, "/ethernet-phy@0");
    } else if (number_of(dev, "boot_tpgt") >= 0) {
        append_lun(path, dev, number_of(dev, "boot_tpgt"), 0);
    } else {
        append_function(path, dev, "scsi");
        g_string_append(path, "/disk@0,0");
    }
    g_string_append_c(path, '\n');
}

static void append_kinds(GString *order, const Machine *machine, const char *letters)
{
    for (const char *letter = letters; letter && *letter; letter++) {
        for (unsigned i = 0; strchr(letters, *letter) == letter && i < machine->devices->len; i++) {
            if (letter_of(machine->devices->pdata[i]) == *letter) {
                append_device(order, machine->devices->pdata[i]);
            }
        }
    }
}

static int by_bootindex(const void *a, const void *b)
{
    json_int_t first = number_of(*(Device *const *)a, "bootindex");
    json_int_t second = number_of(*(Device *const *)b, "bootindex");

    return (first > second) - (first < second);
}

void boot_order_append(GString *order, const Machine *machine, const char *once,
                       const char *letters)
{
    g_autoptr(GPtrArray) indexed = g_ptr_array_new();

    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        if (letter_of(dev) && number_of(dev, "bootindex") >= 0) {
            g_ptr_array_add(indexed, dev);
        }
    }
    g_ptr_array_sort(indexed, by_bootindex);
    append_kinds(order, machine, once);
    for (unsigned i = 0; i < indexed->len; i++) {
        append_device(order, indexed->pdata[i]);
    }
    append_kinds(order, machine, letters);
}
