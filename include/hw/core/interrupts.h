/*
 * How a device interrupts its guest and hears its doorbells, whichever accelerator runs the guest.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

static inline void machine_set_irq(Machine *machine, unsigned gsi, bool level)
{
    machine->accel->set_irq(machine, gsi, level);
}

/* Context: any thread. */
static inline void machine_signal_msi(Machine *machine, MsiMessage msg)
{
    machine->accel->signal_msi(machine, msg);
}

/* ---- Bypassing this process, where there is a kernel to do that. Failures are -errno. ---- */

/* Returns a route, which the next three take. */
static inline int machine_add_msi_route(Machine *machine, MsiMessage msg)
{
    return machine->accel->msi_route_add ? machine->accel->msi_route_add(machine, msg) : -ENOSYS;
}

static inline int machine_update_msi_route(Machine *machine, int route, MsiMessage msg)
{
    return machine->accel->msi_route_update(machine, route, msg);
}

static inline void machine_del_msi_route(Machine *machine, int route)
{
    machine->accel->msi_route_del(machine, route);
}

static inline int machine_set_irqfd(Machine *machine, int route, int fd, bool assign)
{
    return machine->accel->set_irqfd(machine, route, fd, assign);
}

static inline bool machine_has_ioeventfds(const Machine *machine)
{
    return machine->accel->set_ioeventfd;
}

static inline int machine_set_ioeventfd(Machine *machine, const Doorbell *doorbell, int fd,
                                        bool assign)
{
    return machine->accel->set_ioeventfd(machine, doorbell, fd, assign);
}
