/*
 * What the fuzzers that play a guest share: a machine without a CPU, and the steps of an input.
 *
 * An input is a byte that chooses the machine, and then steps, each after the word "STEP". A step
 * is a letter and its little-endian arguments; those that are missing are 0. guest.py writes them.
 * Each input gets a new machine. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"
#include "system/setup.h"
#include "tests/fuzz/input.h"

#define GUEST_RAM (2 * MiB)
#define GUEST_DISK_SIZE (256 * KiB)
/* The nodes are named d0, d1 and so on. The last one is read-only. */
#define GUEST_DISKS 8
#define GUEST_MAX_DEVICES 8
#define GUEST_MAX_QUEUES 4

/* Where the driver puts its next chain. Starts zeroed. */
typedef struct DriverRing {
    uint16_t next;
    bool second_lap;
} DriverRing;

typedef struct GuestMachine {
    const char *options; /* its iothreads are io0 and io1 */
    const char *spares;  /* -device options for hotplug, or NULL */
    bool split_ram;      /* two regions that are neighbours only in the guest */
    Config *config, *spare_config;
} GuestMachine;

typedef struct Guest {
    const GuestMachine *kind;
    Setup *setup;
    Machine *machine;
    DriverRing rings[GUEST_MAX_DEVICES][GUEST_MAX_QUEUES];
    uint64_t buffers_used;
} Guest;

typedef struct Step {
    char letter;
    void (*run)(Guest *guest, Input *args);
    const struct Step *more; /* in a list's last entry, which has no run(): a list that follows */
} Step;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* ---- guest-machine.c ---- */

/* With its board started, but no devices yet. */
Guest *guest_new(GuestMachine *kind);
/* A MigrationMakeDevices. */
bool guest_make_devices(void *guest, Error **errp);
/* Hangs if a request does. */
void guest_free(Guest *guest);
/* Let the iothreads and the main loop catch up. */
void guest_settle(void);
/* Abort with @err, which nothing that a guest does may cause, unless it is NULL. */
void guest_check(const Error *err);
/* The whole of an input, for one of the @count @machines. */
void guest_fuzz(Input input, GuestMachine *machines, size_t count, const Step *steps);

/* ---- guest-ram.c ---- */

/* A new reference to the one mapping, which is zeroed. */
HostMapping *guest_ram_get(void);
void guest_ram_split(Machine *machine);
void guest_write(const Guest *guest, uint64_t addr, const void *data, size_t size);
/* Turn the dirty log on, or check it and turn it off. */
void step_log(Guest *guest, Input *args);
/* The latter, if the log is on. While paused. */
void guest_log_end(Machine *machine);

/* ---- guest-storage.c ---- */

void guest_storage_open(Config *config);
void guest_storage_restore(void);
void step_storage(Guest *guest, Input *args);
void step_resize(Guest *guest, Input *args);

/* ---- guest-steps.c ---- */

/* Take one step off @input. Returns its letter, or -1 at the end. */
int input_next_step(Input *input, Input *args);
/* @steps, which may be NULL, add to those that every guest has. */
void guest_run(Guest *guest, Input *input, const Step *steps);
/* One read or write at @addr, whose size and value are in @args. */
void guest_access(IoBus *bus, uint64_t addr, Input *args);
void step_poke(Guest *guest, Input *args);

/* ---- guest-driver.c ---- */

void step_request(Guest *guest, Input *args);
void step_kick(Guest *guest, Input *args);
void step_corrupt_ring(Guest *guest, Input *args);
/* The steps that do to a device what its transport would. */
extern const Step guest_driver_steps[];
