/*
 * A machine: its versioned type, its board, and its devices.
 *
 * Nothing here is global, so that "explain" can realize many machines in one process. Context:
 * control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/accel.h"
#include "hw/core/address-space.h"
#include "hw/core/board.h"
#include "hw/core/iobus.h"

#define MACHINE_MAX_CPUS 255
#define MACHINE_DEFAULT_RAM (128 * MiB)
#define MACHINE_MAX_GLOBALS 1024

typedef struct CpuTopology {
    unsigned cpus; /* present at boot */
    unsigned max_cpus, sockets, dies, cores, threads;
} CpuTopology;

#define MACHINE_FLASH_UNITS 2

/* What the options say of firmware. Any pointer may be NULL. */
typedef struct FirmwareConf {
    bool used; /* else the board does firmware's job itself */
    char *bios;
    char *flash[MACHINE_FLASH_UNITS]; /* drives or nodes: the code, and the variables */
    json_t *smbios;                   /* a list of the options of -smbios */

    /* -boot */
    char *order, *once;
    bool strict, menu;
    int32_t menu_ms, retry_ms; /* -1: the firmware's own time; never */
} FirmwareConf;

struct Machine {
    const MachineType *type;
    const char *type_name; /* as it was given; borrowed */
    const Board *board;
    bool board_is_given;   /* so a migration cannot choose another */
    const AccelOps *accel; /* NULL in "explain" */
    void *accel_state;

    char *name, *uuid; /* may be NULL */
    CpuTopology smp;
    X86Cpu *cpu;
    MemoryBlock ram;                 /* which the board splits around its holes */
    char *kernel, *initrd, *cmdline; /* may be NULL */
    FirmwareConf firmware;
    OnOffAuto sata;
    int64_t rtc_offset_s; /* from UTC, at the start */
    char *serial;         /* the id of the console's chardev, or NULL */
    bool serial_escapes;  /* -nographic: Ctrl-c goes to the guest, and Ctrl-a x quits */

    /*
     * Objects as sets of names, for realize to check references against. In .drives, the id of a
     * -drive has the value "drive", and the name of a node is not a string.
     */
    json_t *iothreads, *rngs, *chardevs, *drives;
    json_t *netdevs; /* the same, with each one's options as its value */
    /* An incoming migration's request queue counts, by device label; else NULL. */
    json_t *incoming_queues;

    GPtrArray *globals;
    GPtrArray *buses;
    GPtrArray *board_devices;
    GPtrArray *devices;    /* the user's, in the order given */
    GHashTable *by_label;  /* the same */
    unsigned scsi_devices; /* how many of them are on a SCSI bus */
    IoBus *ports, *mmio;
    GPtrArray *windows, *listeners; /* see address-space.h */
    GuestMemory *memory;            /* the windows of RAM, which devices reach */
    unsigned memory_serial;         /* counts its changes */
    GuestMemory *ram_and_rom;
    DirtyLog *dirty_log; /* NULL unless a migration needs it; others read it with load_acquire() */
    bool running;
    bool lost_data; /* a device has stopped with some that it could not store */
};

/* The error names the nearest type. */
const MachineType *machine_type_find(const char *name, Error **errp);
/* The name that aliases and distributions' names resolve to. */
const char *machine_type_name(const MachineType *type);

Machine *machine_new(const MachineType *type);
/* From any step. */
void machine_free(Machine *machine);
/* The first part of machine_free(), after which the accelerator can stop. */
void machine_free_devices(Machine *machine);
/* A -global. Fails if no type has that name and property. */
bool machine_add_global(Machine *machine, const char *driver, const char *property, json_t *value,
                        Error **errp);

/* Without "bus=", a device goes on the first bus of its kind. */
void machine_add_bus(Machine *machine, Bus *bus);
void machine_remove_bus(Machine *machine, Bus *bus);
/* By name or alias, or the first of its kind if @name is NULL. NULL if there is none. */
Bus *machine_find_bus(Machine *machine, BusKind kind, const char *name);
/* By label, which is the id where there is one. The error's code is ENODEV. */
Device *machine_find_device(Machine *machine, const char *id, Error **errp);
/* The guest has given @dev up: the main loop frees it, and emits DEVICE_DELETED. */
void machine_unplugged(Device *dev);

/* Fail unless @name is in @set, one of the machine's sets of objects; @option would add it. */
bool machine_check_reference(json_t *set, const char *name, const char *option, Error **errp);

/* vCPUs and devices. Pausing releases the BQL while it waits for the vCPUs. */
void machine_set_running(Machine *machine, bool running);
/* While paused. */
void machine_reset(Machine *machine);
/* Tell every device. False if none has a use for @event. */
bool machine_notify(Machine *machine, MachineEvent event);
