/*
 * A configuration, checked and turned into a machine. Nothing is opened, so "explain" stops here.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"
#include "system/drive.h"
#include "system/sandbox.h"
#include "util/object.h"

/* SECTION_PROCESS */
typedef struct ProcessOptions {
    char *name, *uuid, *pidfile, *log_file, *incoming;
    char *serial, *qtest; /* ids of chardevs; empty for "none" */
    char *qtest_log;
    uint32_t quit_timeout_s;
    bool daemonize, paused, no_reboot, no_shutdown, nographic, nodefaults;
    bool console; /* an input wants a console, wherever there is room for one */
    bool skip_unsupported, snapshot, keep_going;
} ProcessOptions;

/* SECTION_MACHINE */
typedef struct MachineOptions {
    char *type, *accel, *kernel, *initrd, *append, *memory_backend;
    char *board, *firmware, *flash[MACHINE_FLASH_UNITS];
    OnOffAuto sata;
    bool dump_guest_core, mem_merge;
} MachineOptions;

extern const Prop machine_option_props[];

typedef struct Setup {
    Config *config;
    bool will_run; /* false in "explain" */
    ProcessOptions process;
    SandboxOptions sandbox;
    MachineOptions options;
    const char *flash_drives[MACHINE_FLASH_UNITS]; /* the ids of those with if=pflash */
    Machine *machine;                              /* NULL without one */
    const AccelOps *accel;                         /* NULL in a process that only serves exports */
    ObjectSet *objects;
    Object *ram;                /* one of .objects, or .default_ram */
    Object *default_ram;        /* NULL if the options name a backend */
    GHashTable *drives;         /* ConfigEntry -> Drive */
    DriveNumbers drive_numbers; /* that those have taken */
    GHashTable *device_source;  /* Device -> its entry's source */
} Setup;

/*
 * Check every option, make the machine and realize its board. @type overrides the configuration's
 * machine type unless it is NULL. @config has to outlive the setup, and gets the implied entries.
 */
Setup *setup_new(Config *config, const MachineType *type, bool will_run, Error **errp);
/* Frees the machine too. */
void setup_free(Setup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Setup, setup_free)

/* Make and realize the devices. If the machine will run they are probed, so open the chardevs. */
bool setup_realize_devices(Setup *setup, Error **errp);

/* NULL if there is none. */
Object *setup_find_object(const Setup *setup, const char *id);
/* The drive of an entry of SECTION_DRIVE. */
const Drive *setup_drive(const Setup *setup, const ConfigEntry *entry);

/* SECTION_MONITOR */
typedef struct MonitorOptions {
    char *chardev, *id;
    bool pretty;
} MonitorOptions;

extern const Prop monitor_option_props[];
