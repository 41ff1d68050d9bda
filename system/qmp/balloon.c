/*
 * The QMP commands for the memory balloon, and its properties that change while the guest runs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/balloon.h"
#include "hw/misc/virtio-balloon.h"
#include "system/qmp.h"
#include "system/vm.h"

static VirtIOBalloon *find_balloon(Error **errp)
{
    const Machine *machine = vm_machine(NULL);
    VirtIOBalloon *balloon = machine ? virtio_balloon_find(machine) : NULL;

    if (balloon && balloon->vdev.dev->started) {
        return balloon;
    }
    error_set(errp, 0, "the machine has no balloon");
    error_append_hint(errp, "add a virtio-balloon-pci device");
    if (errp) {
        (*errp)->code = ESRCH;
    }
    return NULL;
}

static VirtIOBalloon *awaited_balloon(void)
{
    return vm_awaited_machine() ? virtio_balloon_find(vm_awaited_machine()) : NULL;
}

static VirtIOBalloon *as_balloon(const Device *dev)
{
    VirtIOBalloon *balloon = find_balloon(NULL);

    return balloon && balloon->vdev.dev == dev ? balloon : NULL;
}

json_t *qmp_balloon_get(const Device *dev, const char *property)
{
    const VirtIOBalloon *balloon =
        strcmp(property, BALLOON_STATS_PROPERTY) ? NULL : as_balloon(dev);

    return balloon ? balloon_stats_query(&balloon->stats) : NULL;
}

bool qmp_balloon_set_interval(const Device *dev, json_t *value, Error **errp)
{
    VirtIOBalloon *balloon = as_balloon(dev);

    if (!balloon) {
        return error_setg(errp, "%s is not a balloon", dev->label);
    }
    if (!prop_set(props_find(virtio_balloon_props, BALLOON_INTERVAL_PROPERTY), balloon, value,
                  errp)) {
        return false;
    }
    balloon_stats_reschedule(&balloon->stats);
    return true;
}

typedef struct BalloonArgs {
    uint64_t value;
} BalloonArgs;

static const Prop balloon_args[] = {
    PROP(UINT, "value", BalloonArgs, value, NULL, "the bytes of RAM that the guest keeps", .min = 1,
         .max = INT64_MAX, .required = true),
    {},
};

static json_t *qmp_balloon(void *opaque, Error **errp)
{
    const BalloonArgs *args = opaque;
    VirtIOBalloon *balloon;

    if (awaited_balloon()) {
        return qmp_postpone();
    }
    balloon = find_balloon(errp);
    if (!balloon) {
        return NULL;
    }
    /* The device has been saved. */
    if (vm_run_state() == RUN_STATE_FINISH_MIGRATE) {
        return qmp_ok(error_setg(errp, "the machine is being handed over; wait for that"));
    }
    TAKE_TURN(&balloon->vdev.dev->turn);

    virtio_balloon_set_target(balloon, args->value);
    return qmp_ok(true);
}

static json_t *qmp_query_balloon(void *args, Error **errp)
{
    const VirtIOBalloon *balloon = awaited_balloon() ?: find_balloon(errp);

    return balloon ? json_pack("{sI}", "actual", (json_int_t)virtio_balloon_actual(balloon)) : NULL;
}

static const PropType info_type =
    PROP_TYPE("BalloonInfo", MEMBER(UINT, "actual", "the guest's RAM, less the balloon"));

static const QmpCommand balloon_commands[] = {
    { "balloon", balloon_args, sizeof(BalloonArgs), qmp_balloon,
      .help = "Ask the guest to give memory up, or let it take memory back." },
    { "query-balloon", .run = qmp_query_balloon, .concurrent = true,
      .returns = QMP_STRUCT(info_type), .help = "Show how much memory the guest has kept." },
    {},
};

QMP_REGISTER(balloon_commands)
