/*
 * The seam between devices and whatever runs the guest: KVM, or a qtest client.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/memory.h"
#include "hw/core/state.h"

typedef struct Machine Machine;
/* See hw/x86/cpu.h. */
typedef struct X86Cpu X86Cpu;
typedef struct X86Host X86Host;

typedef struct MsiMessage {
    uint64_t addr;
    uint32_t data;
} MsiMessage;

/* A write of @size bytes (0: any) at @addr, and if @match is set only of @value. */
typedef struct Doorbell {
    bool port;
    uint64_t addr;
    unsigned size;
    bool match;
    uint64_t value;
} Doorbell;

typedef struct AccelOps {
    const char *name;
    bool has_cpus; /* false: no kernel is loaded */

    /*
     * Can it work on this host? Asked before anything is opened, and @machine may be NULL. May be
     * NULL itself.
     */
    bool (*probe)(Machine *machine, Error **errp);
    /* After the board's RAM exists, before devices start. The vCPUs start paused. */
    bool (*start)(Machine *machine, Error **errp);
    /* Once the devices are gone. Also if start failed or never ran. */
    void (*stop)(Machine *machine);
    /* Pausing releases the BQL while it waits for the vCPUs. Never called on a vCPU's thread. */
    void (*set_running)(Machine *machine, bool running);
    /* While paused, after the board's reset. NULL without CPUs. */
    void (*reset)(Machine *machine);

    /* Devices reach these through interrupts.h. The first sets the level of a line. */
    void (*set_irq)(Machine *machine, unsigned gsi, bool level);
    /* Context: any thread. */
    void (*signal_msi)(Machine *machine, MsiMessage msg);

    /* The rest is NULL where there is no kernel to bypass. They return -errno on failure. */
    int (*set_ioeventfd)(Machine *machine, const Doorbell *doorbell, int fd, bool assign);
    /* Returns a route, or -ENOSPC. */
    int (*msi_route_add)(Machine *machine, MsiMessage msg);
    int (*msi_route_update)(Machine *machine, int route, MsiMessage msg);
    void (*msi_route_del)(Machine *machine, int route);
    int (*set_irqfd)(Machine *machine, int route, int fd, bool assign);

    /* What a guest's CPU can have here, once the probe has succeeded. NULL without CPUs. */
    const X86Host *(*host_cpu)(void);
    /* The id of a vCPU's thread. May release the BQL. NULL without CPUs. */
    pid_t (*cpu_thread)(Machine *machine, unsigned index);

    /* Migration; NULL without CPUs. */

    /* Add what the guest sees of its CPUs, which both sides of a migration have to agree on. */
    void (*describe)(Machine *machine, json_t *abi);
    /* What else the guest relies on. A destination names what it lacks of that. */
    json_t *(*list_features)(Machine *machine);
    bool (*check_features)(Machine *machine, json_t *features, Error **errp);
    /* Keep the vCPUs out of the guest for @percent of the time, which is less than 100. */
    void (*set_throttle)(Machine *machine, unsigned percent);
    /* vCPUs, interrupt controllers and clocks. While paused. */
    void (*state)(Machine *machine, StateIO *s);

    /*
     * A PC's PIC and PIT, which exist from their first reset on. NULL without CPUs. With @catch_up
     * the guest gets the ticks that it has missed.
     */
    bool (*pic_pit_reset)(Machine *machine, bool catch_up, Error **errp);
    void (*pic_pit_state)(Machine *machine, StateIO *s);
} AccelOps;
