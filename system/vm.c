/*
 * Starts the process's machine, nodes, exports and monitors in their one order, and ends them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/vm.h"

#include "accel/accel.h"
#include "block/job.h"
#include "block/record.h"
#include "export/export.h"
#include "hw/core/machine-type.h"
#include "net/netdev.h"
#include "system/drive.h"
#include "system/keep-going.h"
#include "system/memory-backend.h"
#include "system/migration.h"
#include "system/process.h"
#include "system/qmp.h"
#include "system/run-state.h"
#include "util/chardev.h"
#include "util/fd-limit.h"
#include "util/iothread.h"
#include "util/log.h"
#include "util/service.h"

static bool open_chardev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Chardev *chr = chardev_new(entry->opts, errp);

    return chr && chardev_open(chr, errp);
}

static bool open_netdev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    return netdev_add(entry->opts, errp);
}

static bool open_blockdev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    const Setup *setup = opaque;

    if (setup->machine) {
        return block_node_add(entry->opts, errp); /* it opens only what it is told */
    }
    return setup->process.keep_going ? keep_going_add_node(entry->opts, errp)
                                     : record_add_node(entry->opts, errp) != NULL;
}

static bool open_drive(void *opaque, const ConfigEntry *entry, Error **errp)
{
    return drive_open(setup_drive(opaque, entry), errp);
}

typedef struct ObjectRound {
    const Setup *setup;
    ObjectPhase phase;
} ObjectRound;

static bool start_object(void *opaque, const ConfigEntry *entry, Error **errp)
{
    const ObjectRound *round = opaque;
    Object *object = setup_find_object(round->setup, opts_text(entry->opts, "id"));

    return object->type->phase != round->phase || object_start(object, errp);
}

static bool start_objects(const Setup *setup, ObjectPhase phase, Error **errp)
{
    return config_foreach(setup->config, SECTION_OBJECT, start_object,
                          &(ObjectRound){ setup, phase }, errp);
}

static bool start_nbd_server(void *opaque, const ConfigEntry *entry, Error **errp)
{
    return nbd_server_start(entry->opts, false, errp);
}

static bool start_export(void *opaque, const ConfigEntry *entry, Error **errp)
{
    const Setup *setup = opaque;

    if (setup->process.keep_going) {
        keep_going_add_export(entry->opts);
        return true;
    }
    return export_add(entry->opts, errp);
}

static bool start_monitor(void *opaque, const ConfigEntry *entry, Error **errp)
{
    MonitorOptions monitor = { 0 };
    bool ok = props_parse(monitor_option_props, &monitor, entry->opts, errp) &&
              qmp_monitor_add(monitor.chardev, monitor.pretty, errp);

    props_free(monitor_option_props, &monitor);
    return ok;
}

static bool open_storage(Setup *setup, Error **errp)
{
    return start_objects(setup, OBJECT_BEFORE_STORAGE, errp) &&
           config_foreach(setup->config, SECTION_BLOCKDEV, open_blockdev, setup, errp) &&
           config_foreach(setup->config, SECTION_DRIVE, open_drive, setup, errp) &&
           sandbox_admit_overlays(errp) && start_objects(setup, OBJECT_AFTER_STORAGE, errp);
}

static bool start_board(Setup *setup, Error **errp)
{
    Machine *machine = setup->machine;

    if (!ram_allocate(&machine->ram, setup->ram, errp)) {
        error_prepend(errp, "%s%s: ", setup->ram->id ? "memory backend " : "-m",
                      setup->ram->id ?: "");
        return false;
    }
    return board_start(machine, errp) && machine->accel->start(machine, errp);
}

/* Start the realized devices, and bring the machine to its power-on state. */
static bool start_devices(Setup *setup, Error **errp)
{
    Machine *machine = setup->machine;

    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        if (!device_start(dev, errp)) {
            error_prepend(errp, "%s: ", (char *)g_hash_table_lookup(setup->device_source, dev));
            return false;
        }
    }
    machine_reset(machine);
    return true;
}

static bool start_qtest(Setup *setup, Error **errp)
{
    const ProcessOptions *process = &setup->process;
    const char *log = g_strcmp0(process->qtest_log, "none") ? process->qtest_log : NULL;

    return !process->qtest || !*process->qtest ||
           qtest_serve(setup->machine, process->qtest, log, errp) ||
           config_blame(setup->config, SECTION_PROCESS, "qtest", errp);
}

/* Of a destination, from its start until it has made its devices. */
static Setup *preview;

Machine *vm_awaited_machine(void)
{
    return preview ? preview->machine : NULL;
}

static bool make_devices(void *setup, Error **errp)
{
    bool ok = setup_realize_devices(setup, errp) && start_devices(setup, errp);

    g_clear_pointer(&preview, setup_free);
    return ok && qmp_run_postponed(errp);
}

/* As the options of a guest may, if an earlier release started it. */
static bool fits_other_board(Config *config)
{
    g_autoptr(Setup) trial = setup_new(config, NULL, false, NULL);
    const Board *other = machine_other_board(trial->machine);

    return other && board_change(trial->machine, other, NULL) && setup_realize_devices(trial, NULL);
}

/* The devices wait for the source's queue counts, but a bad option should not. */
static bool check_devices(Config *config, Error **errp)
{
    Error *err = NULL;

    preview = setup_new(config, NULL, false, errp);
    if (!preview || setup_realize_devices(preview, &err)) {
        return preview;
    }
    if (fits_other_board(config)) {
        error_free(err);
        return true;
    }
    error_propagate(errp, err);
    return false;
}

static bool start_destination(Setup *setup, Error **errp)
{
    block_set_start_inactive(true); /* until the guest has arrived: for blockdev-add too */
    return check_devices(setup->config, errp) && open_storage(setup, errp) &&
           start_board(setup, errp) && start_qtest(setup, errp) &&
           (migration_expect(setup->process.incoming, make_devices, setup, errp) ||
            config_blame(setup->config, SECTION_PROCESS, "incoming", errp));
}

static bool start_machine(Setup *setup, Error **errp)
{
    if (setup->process.incoming) {
        return start_destination(setup, errp);
    }
    return setup_realize_devices(setup, errp) && open_storage(setup, errp) &&
           start_board(setup, errp) && start_devices(setup, errp) && start_qtest(setup, errp);
}

static bool write_pidfile(const Setup *setup, Error **errp)
{
    return !setup->process.pidfile || pidfile_create(setup->process.pidfile, errp) ||
           config_blame(setup->config, SECTION_PROCESS, "pidfile", errp);
}

static bool msg_is_on(const Config *config, const char *key)
{
    const ConfigEntry *entry = config_last(config, SECTION_MSG, key);

    return entry && opts_is_on(entry->opts, key);
}

static void set_log_prefix(const Config *config)
{
    const char *name = config_text(config, SECTION_PROCESS, "name");

    log_set_prefix(msg_is_on(config, "timestamp"), msg_is_on(config, "guest-name") ? name : NULL);
}

static bool open_log(const Setup *setup, Error **errp)
{
    if (!setup->process.log_file) {
        return !setup->process.daemonize || log_open_syslog(errp);
    }
    return log_open_file(setup->process.log_file, errp) ||
           config_blame(setup->config, SECTION_PROCESS, "log-file", errp);
}

static void terminate(void)
{
    run_state_quit("host-signal");
}

/* Descriptors are counted to the end, so that a shortage is named once and in full. */
static bool open_all(Setup *setup, Error **errp)
{
    Error *err = NULL;
    bool ok;

    fd_limit_defer(true);
    ok = config_foreach(setup->config, SECTION_CHARDEV, open_chardev, NULL, &err) &&
         config_foreach(setup->config, SECTION_NETDEV, open_netdev, NULL, &err) &&
         (setup->machine ? start_machine(setup, &err) : open_storage(setup, &err)) &&
         config_foreach(setup->config, SECTION_NBD_SERVER, start_nbd_server, NULL, &err) &&
         config_foreach(setup->config, SECTION_EXPORT, start_export, setup, &err);
    record_end_start();
    fd_limit_defer(false);
    if (ok || err->code == EMFILE) {
        ok &= fd_limit_check(0, errp);
    }
    error_propagate(errp, err);
    return ok;
}

static bool start(Setup *setup, Error **errp)
{
    const Config *config = setup->config;
    Machine *machine = setup->machine;

    run_state_attach(setup);
    object_set_select(setup->objects);
    if (machine && setup->process.keep_going) {
        return error_setg(errp, "-keep-going is for exports: a machine needs all its disks");
    }
    if (!fdsets_add_inherited(config, errp) || !process_catch_signals(terminate, errp) ||
        !open_log(setup, errp) || !sandbox_begin(setup, errp) ||
        (setup->accel && setup->accel->probe && !setup->accel->probe(machine, errp)) ||
        !open_all(setup, errp) || !write_pidfile(setup, errp) || !sandbox_close(errp)) {
        return false;
    }
    /* Before the monitors, which are not told of the first start. */
    if (vm_run_state() == RUN_STATE_PRELAUNCH && vm_autostart() && !vm_resume(errp)) {
        return false;
    }
    return config_foreach(config, SECTION_MONITOR, start_monitor, NULL, errp) &&
           keep_going_retry(errp) && process_limit_quit(setup->process.quit_timeout_s, errp);
}

/* Undo start(), however far it came. False if data may be lost. */
static bool finish(Setup *setup)
{
    Machine *machine = setup->machine;
    Error *err = NULL;
    bool flushed, lost_data = false;

    service_notify("STOPPING=1");
    qmp_monitor_close_all();
    job_remove_all();
    nbd_server_stop(NULL);
    export_del_all();
    migration_shutdown();
    g_clear_pointer(&preview, setup_free);
    run_state_halt();
    run_state_attach(NULL);
    if (machine) {
        machine_free_devices(machine);
        lost_data = machine->lost_data;
        machine->accel->stop(machine);
        g_clear_pointer(&setup->machine, machine_free);
    }
    netdev_close_all();
    flushed = block_close_all(&err);
    if (!flushed) {
        error_report_err(err);
    }
    iothread_destroy_all();
    object_set_select(NULL);
    chardev_close_all();
    pidfile_remove();
    sandbox_end();
    return flushed && !lost_data;
}

int vm_run(Config *config, void (*ready)(void *opaque), void *opaque)
{
    g_autoptr(Setup) setup = NULL;
    Error *err = NULL;
    int status = EXIT_SUCCESS;

    set_log_prefix(config);
    fd_limit_raise();
    setup = setup_new(config, NULL, true, &err);
    if (!setup || (setup->process.daemonize && !process_fork_daemon(&err))) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    main_loop_init();
    if (start(setup, &err)) {
        if (ready) {
            ready(opaque);
        }
        service_notify("READY=1");
        log_end_start();
        process_detach();
        status = run_state_loop();
    } else if (process_was_signalled() && err->code == EINTR) {
        error_free(err);
    } else {
        error_report_err(err);
        status = EXIT_FAILURE;
    }
    return finish(setup) ? status : EXIT_FAILURE;
}
