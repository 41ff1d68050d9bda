/*
 * The translation of a libvirt domain into the configuration tree.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/libvirt/xml.h"

/* Without an address, libvirt fills each controller as if it were a narrow SCSI bus. */
#define DISKS_PER_CONTROLLER 7

typedef struct PciLayout PciLayout;

typedef struct Domain {
    Xml xml;
    xmlNode *devices;
    bool is_x86, is_s390, is_loongarch;
    bool is_express; /* its root bus is PCI Express, as on q35 */
    bool is_mmio;    /* a virtio device without an address gets virtio-mmio */
    const char *machine;
    GHashTable *elements; /* NULL, or by id each storage device's; NULL for one that is implied */
    PciLayout *pci;
    json_t *scsi_buses;      /* by controller index: a bus's name, or null if not virtio-scsi */
    json_t *throttle_groups; /* the set of those that are defined */
    bool has_virtio_scsi;
    unsigned scsi_disks;
    unsigned nodes; /* block nodes so far */
} Domain;

/* ---- domain.c ---- */

/* Of an open .xml. An error goes there. */
void domain_translate(Domain *dom);
void domain_add_iothreads(Xml *xml);

/* ---- devices.c ---- */

void domain_add_devices(Domain *dom);
/* A disk or a controller. Takes @opts. @node is NULL for one that libvirt adds. */
void domain_add_storage_device(Domain *dom, xmlNode *node, json_t *opts);
/* The user's "ua-" alias of a device, or else @fallback, which is libvirt's name for it. */
const char *domain_device_id(Domain *dom, xmlNode *device, const char *fallback);
/*
 * The options that every virtio device has: its id, address and transport, and those of its
 * <driver>. @base is the type's name less the transport; @model may ask for a transitional form.
 */
json_t *domain_virtio_opts(Domain *dom, xmlNode *device, const char *base, const char *model,
                           const char *id);
/* Add iothread or iothread-vq-mapping from a <driver>. */
void domain_copy_iothreads(Domain *dom, xmlNode *driver, json_t *opts);
/* The bus of the SCSI controller @index. NULL unless that is virtio-scsi. */
const char *domain_scsi_bus(Domain *dom, unsigned index);

/* ---- console.c ---- */

void domain_add_console(Domain *dom);

/* ---- disk.c ---- */

void domain_add_disks(Domain *dom);
/* Such as "virtio", also where only the name of the target says so. */
const char *domain_disk_bus(Domain *dom, xmlNode *node);
/* The alias that libvirt gives a disk on the virtio bus. */
const char *domain_virtio_disk_id(Domain *dom, xmlNode *node);
/* What virtio-blk and scsi-hd have in common, storage included. False as domain_add_storage(). */
bool domain_disk_opts(Domain *dom, xmlNode *node, json_t *opts);

/* ---- storage.c ---- */

/* Only libvirt's qemu.conf names the certificates, so they come from an -object with this id. */
#define DOMAIN_NBD_TLS_ID "nbd-tls"

/* Add the nodes of @disk, and point the device's @opts at them. False if it has to be left out. */
bool domain_add_storage(Domain *dom, xmlNode *disk, json_t *opts);
/* The <encryption> of a <disk> or a <backingStore>, or NULL. */
xmlNode *domain_disk_encryption(const xmlNode *holder);

/* ---- qemu-namespace.c ---- */

#define QEMU_NAMESPACE "http://libvirt.org/schemas/domain/qemu/1.0"

/* As xml_is() and xml_next(), in libvirt's namespace for QEMU. */
bool xml_is_qemu(const xmlNode *node, const char *name);
xmlNode *xml_next_qemu(xmlNode *node, const char *name);
#define XML_FOREACH_QEMU(child, parent, name)                                                      \
    for (xmlNode * (child) = xml_next_qemu((parent)->children, name); (child);                     \
         (child) = xml_next_qemu((child)->next, name))
/* By alias, a GPtrArray of the <qemu:device>s in <qemu:override>. */
GHashTable *domain_index_overrides(Xml *xml);
/* Whether what the domain hands to QEMU could put a device on a bus that its others do not use. */
bool domain_may_name_any_bus(Xml *xml);
/*
 * Apply <qemu:override> and <qemu:commandline> to the devices so far. Only an override of queues
 * and vectors counts as used, and a guest that will run gets no other.
 */
void domain_apply_qemu_elements(Domain *dom);

/* ---- pci.c ---- */

/* Read the PCI controllers and the addresses that are taken, and add the bridges. */
void domain_pci_init(Domain *dom);
void domain_pci_free(Domain *dom);
/* Set "bus" and "addr" from the device's <address>, or choose them as libvirt would. */
void domain_pci_place(Domain *dom, xmlNode *device, bool conventional, json_t *opts);
/* Leave the address free that libvirt would give to a device that is not translated. */
void domain_pci_reserve(Domain *dom, xmlNode *device);
