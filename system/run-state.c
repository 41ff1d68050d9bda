/*
 * The run state of the machine, and the QMP commands and events that go with it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/run-state.h"

#include "block/record.h"
#include "hw/core/runstate.h"
#include "system/migration.h"
#include "system/process.h"
#include "system/qmp.h"
#include "util/event.h"

static const char *const state_names[] = {
    [RUN_STATE_PRELAUNCH] = "prelaunch",
    [RUN_STATE_RUNNING] = "running",
    [RUN_STATE_PAUSED] = "paused",
    [RUN_STATE_IO_ERROR] = "io-error",
    [RUN_STATE_INTERNAL_ERROR] = "internal-error",
    [RUN_STATE_SHUTDOWN] = "shutdown",
    [RUN_STATE_INMIGRATE] = "inmigrate",
    [RUN_STATE_FINISH_MIGRATE] = "finish-migrate",
    [RUN_STATE_POSTMIGRATE] = "postmigrate",
    [RUN_STATE_GUEST_PANICKED] = "guest-panicked",
    [RUN_STATE_WATCHDOG] = "watchdog",
    NULL,
};

static const char *const reboot_actions[] = {
    [REBOOT_ACTION_RESET] = "reset",
    [REBOOT_ACTION_SHUTDOWN] = "shutdown",
    NULL,
};

static const char *const shutdown_actions[] = {
    [SHUTDOWN_ACTION_POWEROFF] = "poweroff",
    [SHUTDOWN_ACTION_PAUSE] = "pause",
    NULL,
};

static const char *const panic_actions[] = {
    [PANIC_ACTION_EXIT_FAILURE] = "exit-failure",
    [PANIC_ACTION_SHUTDOWN] = "shutdown",
    [PANIC_ACTION_PAUSE] = "pause",
    [PANIC_ACTION_NONE] = "none",
    NULL,
};

static const char *const watchdog_actions[] = {
    [WATCHDOG_ACTION_RESET] = "reset",       [WATCHDOG_ACTION_SHUTDOWN] = "shutdown",
    [WATCHDOG_ACTION_POWEROFF] = "poweroff", [WATCHDOG_ACTION_PAUSE] = "pause",
    [WATCHDOG_ACTION_NONE] = "none",         NULL,
};

const Prop vm_action_props[] = {
    PROP(ENUM, "reboot", VmActions, reboot, NULL, "when the machine is reset",
         .choices = reboot_actions),
    PROP(ENUM, "shutdown", VmActions, shutdown, NULL, "when the machine shuts down",
         .choices = shutdown_actions),
    PROP(ENUM, "panic", VmActions, panic, NULL, "when the guest reports a panic through pvpanic",
         .choices = panic_actions),
    PROP(ENUM, "watchdog", VmActions, watchdog, NULL, "when the guest's watchdog expires",
         .choices = watchdog_actions),
    {},
};

static const Prop watchdog_members[] = {
    PROP(ENUM, "action", VmActions, watchdog, NULL, "what follows when the watchdog expires",
         .choices = watchdog_actions, .required = true),
    {},
};

static const Prop panic_members[] = {
    MEMBER(ENUM, "action", "what the machine does now",
           .choices = (const char *const[]){ "pause", "poweroff", "run", NULL }),
    {},
};

static const Prop cause_members[] = {
    MEMBER(BOOL, "guest", "the guest asked for it"),
    MEMBER(STRING, "reason", "who asked, and how"),
    {},
};

static const EventType events[] = {
    { "STOP", NULL, "The machine has paused." },
    { "RESUME", NULL, "The machine goes on." },
    { "RESET", cause_members, "The machine has been reset." },
    { "POWERDOWN", NULL, "The power button has been pressed." },
    { "SHUTDOWN", cause_members, "The machine ends." },
    { "GUEST_PANICKED", panic_members, "The guest's kernel has panicked." },
    { "GUEST_CRASHLOADED", panic_members, "It has panicked, and starts its crash kernel." },
    { "WATCHDOG", watchdog_members, "The guest's watchdog has expired." },
    {},
};

EVENT_REGISTER(events)

static void handle_requests(Work *work);

static struct {
    Machine *machine;
    const AccelOps *accel;
    const char *name;
    RunState state;
    VmActions actions;
    RateLimit panic_limit; /* for a guest that goes on afterwards */
    bool autostart, has_monitor;
    bool exiting;
    int exit_status;
    uint64_t requests;      /* BIT(RunRequest); any thread adds to it */
    uint64_t held_requests; /* those from a handover, until the guest runs in this process */
    Work work;
} vm = { .work.fn = handle_requests };

Machine *vm_machine(Error **errp)
{
    if (!vm.machine) {
        error_set(errp, 0, "there is no machine: this process only serves exports");
    }
    return vm.machine;
}

const AccelOps *vm_accel(void)
{
    return vm.accel;
}

RunState vm_run_state(void)
{
    return vm.state;
}

bool vm_autostart(void)
{
    return vm.autostart;
}

static void post_request(RunRequest request)
{
    atomic_or(&vm.requests, BIT(request));
    main_loop_post(&vm.work);
}

static bool take_request(RunRequest request)
{
    return atomic_and(&vm.requests, ~BIT(request)) & BIT(request);
}

/* Returns whether the machine was running. */
static bool pause_machine(void)
{
    if (!vm.machine || !vm.machine->running) {
        return false;
    }
    machine_set_running(vm.machine, false);
    return true;
}

static void run_machine(void)
{
    /* Held requests are retried now, and ask again if they fail again. */
    take_request(RUN_REQUEST_IO_ERROR);
    if (vm.state == RUN_STATE_GUEST_PANICKED) {
        main_loop_post(&vm.work); /* for the requests that had to wait */
    }
    if (vm.held_requests) {
        atomic_or(&vm.requests, vm.held_requests);
        vm.held_requests = 0;
        main_loop_post(&vm.work);
    }
    vm.state = RUN_STATE_RUNNING;
    vm.autostart = true;
    machine_set_running(vm.machine, true);
}

void vm_stop(RunState state)
{
    bool was_running = pause_machine();

    if (vm.state == RUN_STATE_FINISH_MIGRATE) {
        main_loop_post(&vm.work); /* for the requests that had to wait */
    }
    vm.state = state;
    if (was_running) {
        event_emit("STOP", NULL);
    }
}

/* Leaves the reason for an earlier pause as it is. */
static void stop_if_running(RunState state)
{
    if (vm.state == RUN_STATE_RUNNING) {
        vm_stop(state);
    }
}

bool vm_resume(Error **errp)
{
    if (!vm_machine(errp)) {
        return false;
    }
    if (vm.state == RUN_STATE_RUNNING) {
        return true;
    }
    if (!block_set_all_active(true, errp)) {
        return false;
    }
    record_expect_images(NULL);
    event_emit("RESUME", NULL);
    run_machine();
    return true;
}

/* Returns whether the guest has asked for it. */
static bool hold_request(RunRequest request)
{
    vm.held_requests |= take_request(request) ? BIT(request) : 0;
    return vm.held_requests & BIT(request);
}

VmHandover vm_begin_handover(void)
{
    VmHandover handover;

    handover.state = vm.state;
    vm_stop(RUN_STATE_FINISH_MIGRATE);
    handover.wants_reset = hold_request(RUN_REQUEST_RESET);
    handover.wants_power_off = hold_request(RUN_REQUEST_POWER_OFF);
    handover.has_panicked = hold_request(RUN_REQUEST_PANIC);
    return handover;
}

bool vm_end_handover(VmHandover handover, bool take_images, Error **errp)
{
    bool was_running = handover.state == RUN_STATE_RUNNING;

    vm.state = was_running ? RUN_STATE_PAUSED : handover.state;
    main_loop_post(&vm.work); /* for the requests that had to wait */
    /* Until "cont", a manager may still give the guest back to the source. */
    vm.held_requests = (handover.has_panicked ? BIT(RUN_REQUEST_PANIC) : 0) |
                       (handover.wants_reset ? BIT(RUN_REQUEST_RESET) : 0) |
                       (handover.wants_power_off ? BIT(RUN_REQUEST_POWER_OFF) : 0);
    if (!take_images) {
        return true;
    }
    return was_running && vm.autostart && !vm.exiting ? vm_resume(errp)
                                                      : block_set_all_active(true, errp);
}

void vm_request_exit(int status)
{
    vm.exit_status = MAX(vm.exit_status, status);
    vm.exiting = true;
    main_loop_post(&vm.work);
}

static void emit_cause(const char *event, const char *reason)
{
    event_emit(event, json_pack("{s:b, s:s}", "guest", g_str_has_prefix(reason, "guest-"), "reason",
                                reason));
}

void run_state_quit(const char *reason)
{
    if (!vm.exiting && vm.machine) {
        emit_cause("SHUTDOWN", reason);
    }
    vm_request_exit(EXIT_SUCCESS);
}

static void shut_down(const char *reason)
{
    if (vm.actions.shutdown == SHUTDOWN_ACTION_POWEROFF) {
        run_state_quit(reason);
    } else if (vm.state != RUN_STATE_SHUTDOWN) {
        emit_cause("SHUTDOWN", reason);
        vm_stop(RUN_STATE_SHUTDOWN);
    }
}

static void reset(const char *reason)
{
    bool was_running;

    if (vm.actions.reboot == REBOOT_ACTION_SHUTDOWN) {
        shut_down(reason);
        return;
    }
    was_running = pause_machine();
    /* Until the vCPUs stopped, the guest could ask again. */
    take_request(RUN_REQUEST_RESET);
    take_request(RUN_REQUEST_PANIC);
    take_request(RUN_REQUEST_WATCHDOG);
    vm.held_requests = 0;
    machine_reset(vm.machine);
    record_expect_images(NULL); /* a guest that boots can take any disk */
    emit_cause("RESET", reason);
    if (was_running) {
        run_machine();
    } else {
        vm.state = RUN_STATE_PRELAUNCH;
    }
}

static void emit_panic(const char *event, const char *action)
{
    event_emit(event, json_pack("{s:s}", "action", action));
}

static void note_panic(const char *event)
{
    if (rate_limit_allow(&vm.panic_limit)) {
        emit_panic(event, "run");
    }
}

static void panic(void)
{
    bool pauses =
        vm.actions.panic == PANIC_ACTION_PAUSE || vm.actions.shutdown == SHUTDOWN_ACTION_PAUSE;
    bool fails = vm.actions.panic == PANIC_ACTION_EXIT_FAILURE;

    if (vm.actions.panic == PANIC_ACTION_NONE) {
        note_panic("GUEST_PANICKED");
        return;
    }
    error_report("the guest has panicked%s", pauses ? ", and is paused" : "");
    emit_panic("GUEST_PANICKED", pauses ? "pause" : "poweroff");
    vm_stop(RUN_STATE_GUEST_PANICKED);
    take_request(RUN_REQUEST_PANIC); /* a guest with two such devices tells both */
    if (!pauses) {
        run_state_quit("guest-panic");
        vm_request_exit(fails ? EXIT_FAILURE : EXIT_SUCCESS);
    }
}

static bool press_power_button(void)
{
    if (!machine_notify(vm.machine, MACHINE_EVENT_POWER_BUTTON)) {
        return false;
    }
    event_emit("POWERDOWN", NULL);
    return true;
}

static void watchdog_expired(void)
{
    const char *action = watchdog_actions[vm.actions.watchdog];

    warn_report("the guest's watchdog has expired; the action is %s", action);
    event_emit("WATCHDOG", json_pack("{s:s}", "action", action));
    switch (vm.actions.watchdog) {
    case WATCHDOG_ACTION_RESET:
        reset("guest-reset");
        break;
    case WATCHDOG_ACTION_SHUTDOWN:
        press_power_button();
        break;
    case WATCHDOG_ACTION_POWEROFF:
        run_state_quit("guest-shutdown");
        break;
    case WATCHDOG_ACTION_PAUSE:
        vm_stop(RUN_STATE_WATCHDOG);
        break;
    case WATCHDOG_ACTION_NONE:
        break;
    }
}

static void handle_requests(Work *work)
{
    TAKE_TURN(&machine_turn);

    if (!vm.machine || vm.exiting) {
        return;
    }
    if (take_request(RUN_REQUEST_QUIT)) {
        run_state_quit("host-ui");
    }
    if (take_request(RUN_REQUEST_CRASH_LOADED)) {
        note_panic("GUEST_CRASHLOADED");
    }
    /* Any other state would let "cont" run the guest beside the destination's. */
    if (vm.state == RUN_STATE_FINISH_MIGRATE) {
        return;
    }
    if (take_request(RUN_REQUEST_PANIC)) {
        panic();
    }
    /* A kernel may reboot right after its panic, sooner than it can be paused. */
    if (vm.state == RUN_STATE_GUEST_PANICKED) {
        return;
    }
    if (take_request(RUN_REQUEST_INTERNAL_ERROR)) {
        vm_stop(RUN_STATE_INTERNAL_ERROR);
        if (!vm.has_monitor) {
            vm_request_exit(EXIT_FAILURE); /* nobody could ever reset it */
        }
    }
    if (take_request(RUN_REQUEST_POWER_OFF)) {
        shut_down("guest-shutdown");
    }
    if (take_request(RUN_REQUEST_RESET)) {
        reset("guest-reset");
    }
    if (take_request(RUN_REQUEST_IO_ERROR)) {
        stop_if_running(RUN_STATE_IO_ERROR);
    }
    /* If a pause came first, the watchdog expires again wherever the guest goes on. */
    if (take_request(RUN_REQUEST_WATCHDOG) && vm.state == RUN_STATE_RUNNING && !vm.exiting) {
        watchdog_expired();
    }
}

/* -action has been checked, and has set the flags that are its other spellings. */
static VmActions configured_actions(const Setup *setup)
{
    const ProcessOptions *process = &setup->process;
    VmActions actions = { 0 };

    config_merge(setup->config, SECTION_ACTION, vm_action_props, &actions, NULL);
    actions.reboot = process->no_reboot ? REBOOT_ACTION_SHUTDOWN : REBOOT_ACTION_RESET;
    actions.shutdown = process->no_shutdown ? SHUTDOWN_ACTION_PAUSE : SHUTDOWN_ACTION_POWEROFF;
    return actions;
}

void run_state_attach(const Setup *setup)
{
    vm.machine = setup ? setup->machine : NULL;
    vm.accel = setup ? setup->accel : NULL;
    vm.name = setup ? setup->process.name : NULL;
    if (setup) {
        vm.state = vm.machine ? RUN_STATE_PRELAUNCH : RUN_STATE_RUNNING;
        vm.autostart = !setup->process.paused;
        vm.actions = configured_actions(setup);
        vm.has_monitor = setup->config->entries[SECTION_MONITOR]->len;
        runstate_set_hook(post_request);
    }
}

int run_state_loop(void)
{
    while (!vm.exiting) {
        main_loop_iterate();
    }
    return vm.exit_status;
}

void run_state_halt(void)
{
    TAKE_TURN(&machine_turn);

    pause_machine();
}

static json_t *qmp_query_status(void *args, Error **errp)
{
    return json_pack("{s:s, s:b}", "status", state_names[vm.state], "running",
                     vm.state == RUN_STATE_RUNNING);
}

static json_t *qmp_stop(void *args, Error **errp)
{
    if (!vm_machine(errp)) {
        return NULL;
    }
    vm.autostart = false;
    stop_if_running(RUN_STATE_PAUSED);
    return qmp_ok(true);
}

static bool check_not_migrating(Error **errp)
{
    if (vm.state == RUN_STATE_INMIGRATE || vm.state == RUN_STATE_FINISH_MIGRATE) {
        return error_setg(errp, "the machine is being migrated; wait for that, or cancel it");
    }
    return vm_machine(errp);
}

static json_t *qmp_cont(void *args, Error **errp)
{
    migration_await_end(); /* a libvirtd that has restarted sends this right after a cancel */
    if (vm.state == RUN_STATE_INMIGRATE) {
        vm.autostart = true;
        return qmp_ok(true);
    }
    if (vm.state == RUN_STATE_SHUTDOWN || vm.state == RUN_STATE_INTERNAL_ERROR) {
        return qmp_ok(error_setg(errp, "the machine has ended (%s); use system_reset first",
                                 state_names[vm.state]));
    }
    return qmp_ok(check_not_migrating(errp) && vm_resume(errp));
}

static json_t *qmp_quit(void *args, Error **errp)
{
    run_state_quit("host-qmp-quit");
    process_begin_quit();
    return qmp_ok(true);
}

static json_t *qmp_system_reset(void *args, Error **errp)
{
    if (!check_not_migrating(errp)) {
        return NULL;
    }
    reset("host-qmp-system-reset");
    return qmp_ok(true);
}

static json_t *qmp_system_powerdown(void *args, Error **errp)
{
    if (!check_not_migrating(errp)) {
        return NULL;
    }
    return qmp_ok(press_power_button() ||
                  error_setg(errp, "this board has no power button; use quit"));
}

static json_t *qmp_set_action(void *args, Error **errp)
{
    VmActions actions = vm.actions;

    if (!vm_machine(errp) || !props_parse(vm_action_props, &actions, args, errp)) {
        return NULL;
    }
    vm.actions = actions;
    return qmp_ok(true);
}

static json_t *qmp_watchdog_set_action(void *args, Error **errp)
{
    if (!vm_machine(errp)) {
        return NULL;
    }
    vm.actions.watchdog = ((const VmActions *)args)->watchdog;
    return qmp_ok(true);
}

static json_t *qmp_query_name(void *args, Error **errp)
{
    return json_pack("{so*}", "name", vm.name ? json_text(vm.name) : NULL);
}

static const PropType name_type =
    PROP_TYPE("NameInfo", MEMBER_OPT(STRING, "name", "as -name gave it"));
static const PropType status_type =
    PROP_TYPE("StatusInfo", MEMBER(ENUM, "status", "the run state", .choices = state_names),
              MEMBER(BOOL, "running", "the guest runs"));

static const QmpCommand run_state_commands[] = {
    { "query-status", .run = qmp_query_status, .concurrent = true,
      .returns = QMP_STRUCT(status_type), .help = "Show the run state." },
    { "query-name", .run = qmp_query_name, .concurrent = true, .returns = QMP_STRUCT(name_type),
      .help = "Show the guest's name." },
    { "stop", .run = qmp_stop, .help = "Pause the machine." },
    { "cont", .run = qmp_cont,
      .help = "Let the machine go on. After shutdown or internal-error, reset it first." },
    { "quit", .run = qmp_quit, .concurrent = true, .help = "End the process." },
    { "system_reset", .run = qmp_system_reset,
      .help = "Reset the devices, and load the kernel again." },
    { "system_powerdown", .run = qmp_system_powerdown, .help = "Press the ACPI power button." },
    { "set-action", vm_action_props, .run = qmp_set_action, .concurrent = true,
      .help = "Choose what follows when the guest reboots, powers off, panics or hangs." },
    { "watchdog-set-action", watchdog_members, sizeof(VmActions), qmp_watchdog_set_action,
      .concurrent = true, .help = "The same as set-action with watchdog." },
    {},
};
QMP_REGISTER(run_state_commands)
