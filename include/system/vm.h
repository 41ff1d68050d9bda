/*
 * The process's one running machine, and its run state. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"
#include "system/config.h"

typedef enum RunState {
    RUN_STATE_PRELAUNCH,
    RUN_STATE_RUNNING,
    RUN_STATE_PAUSED,
    RUN_STATE_IO_ERROR,
    RUN_STATE_INTERNAL_ERROR,
    RUN_STATE_SHUTDOWN,
    RUN_STATE_INMIGRATE,
    RUN_STATE_FINISH_MIGRATE,
    RUN_STATE_POSTMIGRATE,
    RUN_STATE_GUEST_PANICKED,
    RUN_STATE_WATCHDOG,
} RunState;

/* What follows when the guest reboots, powers off, panics or hangs. Each default is the first. */
typedef struct VmActions {
    enum {
        REBOOT_ACTION_RESET,
        REBOOT_ACTION_SHUTDOWN
    } reboot;
    enum {
        SHUTDOWN_ACTION_POWEROFF,
        SHUTDOWN_ACTION_PAUSE
    } shutdown;
    enum {
        PANIC_ACTION_EXIT_FAILURE,
        PANIC_ACTION_SHUTDOWN,
        PANIC_ACTION_PAUSE,
        PANIC_ACTION_NONE,
    } panic;
    enum {
        WATCHDOG_ACTION_RESET,
        WATCHDOG_ACTION_SHUTDOWN,
        WATCHDOG_ACTION_POWEROFF,
        WATCHDOG_ACTION_PAUSE,
        WATCHDOG_ACTION_NONE,
    } watchdog;
} VmActions;

/* Of -action and set-action. They leave alone what is not given. */
extern const Prop vm_action_props[];

/*
 * Start all that @config describes, call @ready (may be NULL), run until the end, and return the
 * exit status. Reports its own errors. Context: the main thread, once, before main_loop_init().
 */
int vm_run(Config *config, void (*ready)(void *opaque), void *opaque);

/* Fails in a process that only serves exports. */
Machine *vm_machine(Error **errp);
/* Also with -machine none. NULL in a process that only serves exports. */
const AccelOps *vm_accel(void);
/*
 * A destination makes its devices once the source has sent its queue counts. Until then this is a
 * machine that has them realized, and never started; at any other time it is NULL.
 */
Machine *vm_awaited_machine(void);
RunState vm_run_state(void);
/* Whether the machine is to run once it can: -S and "stop" say no, "cont" says yes. */
bool vm_autostart(void);

/* Pause if running, with a STOP event, and enter @state. Releases the BQL while it waits. */
void vm_stop(RunState state);
/* Take the images back if they are inactive, and run, with a RESUME event. */
bool vm_resume(Error **errp);

/* What a migration carries of the run state. */
typedef struct VmHandover {
    RunState state;
    /* The guest asked just as it was paused. Whichever side runs it next carries that out. */
    bool wants_reset, wants_power_off, has_panicked;
} VmHandover;

/* Pause, and enter RUN_STATE_FINISH_MIGRATE. Releases the BQL while it waits. */
VmHandover vm_begin_handover(void);
/*
 * The guest is this process's, again or for the first time. With @take_images, take them, and run
 * if the guest was running and nobody has said "stop". Without, or if that fails, stay paused.
 */
bool vm_end_handover(VmHandover handover, bool take_images, Error **errp);

/* End the process from the main loop, with @status, after draining and flushing. */
void vm_request_exit(int status);
