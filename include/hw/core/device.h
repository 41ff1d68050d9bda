/*
 * The device model: types with typed properties, and the life of a device.
 *
 * A device comes up in two steps. Realize opens nothing and starts nothing: it settles and checks
 * all that the guest will see, and "explain" stops there. Start then opens and allocates. Context:
 * control. A hook may release the BQL, and only the holder of machine_turn adds or frees a device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/state.h"
#include "util/main-loop.h"
#include "util/props.h"

/* A device's path in QMP is one of these, and its label. */
#define DEVICE_PATH_NAMED "/machine/peripheral/"
#define DEVICE_PATH_ANONYMOUS "/machine/peripheral-anon/"
/* QEMU splits a virtio device into a proxy and this child; here one device has both parts. */
#define DEVICE_PATH_BACKEND "/virtio-backend"

typedef struct Machine Machine;
typedef struct MachineType MachineType;
typedef struct Device Device;
typedef struct QueuePlan QueuePlan;

/* For whatever concerns the machine as a whole. Take it before a device's; a vCPU never does. */
extern Turn machine_turn;

/* Where a property's value came from, in rising precedence. */
typedef enum PropOrigin {
    PROP_ORIGIN_DEFAULT,
    PROP_ORIGIN_MACHINE_TYPE,
    PROP_ORIGIN_GLOBAL,
    PROP_ORIGIN_EXPLICIT,
} PropOrigin;

/*
 * Properties that a type shares with others. Compat tables and -global reach them through .owner
 * ("virtio-blk-device", "virtio-pci"; may be NULL) or through the type's own name. A name that is
 * an owner of any group reaches all of the device's properties. Where two names set the same
 * property, the later group's wins, and the type's own name comes last.
 */
typedef struct PropGroup {
    const char *owner;
    const Prop *props;
    size_t offset; /* of the table's struct in the device's */
} PropGroup;

typedef enum BusKind {
    BUS_NONE,
    BUS_PCI,
    BUS_SCSI,
    BUS_MMIO,
    BUS_CCW,
    BUS_IDE,
    BUS_VIRTIO_SERIAL,
} BusKind;

/* Embedded in the struct of the particular bus. */
typedef struct Bus {
    BusKind kind;
    char *name;
    const char *alias; /* a second name, or NULL */
    Device *parent;    /* NULL: the board's */
} Bus;

typedef enum DeviceCategory {
    DEVICE_CATEGORY_MISC,
    DEVICE_CATEGORY_STORAGE,
    DEVICE_CATEGORY_BRIDGE,
    DEVICE_CATEGORY_NETWORK,
} DeviceCategory;

typedef enum MachineEvent {
    MACHINE_EVENT_POWER_BUTTON,
    MACHINE_EVENT_RESTORED, /* the guest has been loaded from a file, so there may be copies */
} MachineEvent;

/* Any hook may be NULL. */
typedef struct DeviceType {
    const char *name;
    const char *help;
    DeviceCategory category;
    size_t size;             /* of the device's struct, which starts with its Device */
    BusKind bus;             /* dev->bus is set before realize */
    const PropGroup *groups; /* ends with an empty entry */

    /* Before realize, only when the machine will run: ask a backend for its limits. */
    bool (*probe)(Device *dev, Error **errp);
    bool (*realize)(Device *dev, Error **errp);
    /* On failure it has undone its own work. */
    bool (*start)(Device *dev, Error **errp);
    /* Undo start: finish the requests in flight, and close. */
    void (*stop)(Device *dev);
    /* Free what probe and realize made. Always called, even if they failed or never ran. */
    void (*finalize)(Device *dev);

    void (*reset)(Device *dev);
    /* A started device is paused at first. While paused it changes neither RAM nor its image. */
    void (*set_running)(Device *dev, bool running);
    /* Ask the guest to give the device up. Whoever completes it calls machine_unplugged(). */
    bool (*unplug_request)(Device *dev, Error **errp);

    /*
     * Add all that the guest sees to the flat object @abi, under the name of the property that
     * sets it where there is one. Migration refuses any difference. Needs realize only.
     */
    void (*describe)(Device *dev, json_t *abi);
    /* Save or load, while paused; RAM is loaded first. */
    void (*state)(Device *dev, StateIO *s);
    /* Something has happened to the whole machine. False if the device has no use for it. */
    bool (*notify)(Device *dev, MachineEvent event);
} DeviceType;

struct Device {
    const DeviceType *type;
    Machine *machine;
    char *id;           /* NULL if the user gave none */
    char *label;        /* for messages: the id, or else the type and a number */
    const void *wiring; /* of a part of the board: its addresses and interrupts, or NULL */
    char *bus_name;
    Bus *bus;
    QueuePlan *queues; /* set by realize, in a device that has request queues */
    Turn turn;         /* held around each hook, and each access of the guest */
    bool started;
    bool hotplugged;
    GHashTable *origins; /* property name -> PropOrigin */
    Work unplug_work;
};

void device_type_register(const DeviceType *type);
#define DEVICE_TYPE_REGISTER(type) AT_STARTUP(type, device_type_register(&(type)))

/* The error suggests a name. */
const DeviceType *device_type_find(const char *name, Error **errp);
/* The same, but "virtio-blk" and its like stand for the machine type's usual transport. */
const DeviceType *device_type_resolve(const MachineType *machine_type, const char *name,
                                      Error **errp);
/* Every DeviceType, by name. */
const GPtrArray *device_types(void);
const char *bus_kind_name(BusKind kind);

const Prop *device_type_find_prop(const DeviceType *type, const char *name, Error **errp);
/* Whether a type that @driver reaches has the property, and takes @value. */
bool device_check_global(const char *driver, const char *property, json_t *value, Error **errp);

/* "driver", "id" and "bus". */
extern const Prop device_name_props[];

/*
 * Make a device from the options of -device (@opts is borrowed; "driver", "id" and "bus" among
 * them), with the machine's compat table and -global values applied. It is not realized yet.
 */
Device *device_new(Machine *machine, json_t *opts, Error **errp);
/* Its path in QMP, followed by @child: DEVICE_PATH_BACKEND, or "". */
char *device_path(const Device *dev, const char *child);
PropOrigin device_prop_origin(const Device *dev, const char *name);
/* A new reference. The queue count reads as its resolved value. */
json_t *device_prop_get(Device *dev, const char *name, Error **errp);

/* Make and realize a part of the board. If that fails, the machine is fit only to be freed. */
bool device_add_to_board(Machine *machine, const DeviceType *type, const void *wiring,
                         Error **errp);

/* The steps. Realize finds the bus, and adds the device to the machine. */
bool device_probe(Device *dev, Error **errp);
bool device_realize(Device *dev, Error **errp);
bool device_start(Device *dev, Error **errp);
/* From any step: free the devices on its buses, stop it, and take it out of the machine. */
void device_free(Device *dev);
