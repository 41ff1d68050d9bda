/*
 * Throttle groups, and which disks are in them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/throttle/throttle.h"
#include "util/object.h"

typedef struct ThrottleGroupConf {
    char *id;
    ThrottleLimits limits;
} ThrottleGroupConf;

static const PropType limits_type = { "ThrottleLimits", throttle_limit_props };

static const Prop throttle_group_props[] = {
    PROP(STRING, "id", ThrottleGroupConf, id, NULL, "its name", .required = true),
    PROP(STRUCT, "limits", ThrottleGroupConf, limits, NULL,
         "limits.iops-total, limits.bps-write-max and so on", .type = &limits_type),
    PROP_INCLUDE(throttle_flat_props, ThrottleGroupConf, limits),
    {},
};

static GSList *groups;

ThrottleGroup *throttle_group_find(const char *name)
{
    for (GSList *item = groups; item; item = item->next) {
        ThrottleGroup *group = item->data;

        if (g_str_equal(group->name, name)) {
            return group;
        }
    }
    return NULL;
}

/* A reference to the group @name, which is made without limits if there is none. */
static ThrottleGroup *throttle_group_get(const char *name)
{
    ThrottleGroup *group = throttle_group_find(name);

    if (!group) {
        group = g_new0(ThrottleGroup, 1);
        group->name = g_strdup(name);
        pthread_mutex_init(&group->lock, NULL);
        groups = g_slist_prepend(groups, group);
    }
    return throttle_group_ref(group);
}

ThrottleGroup *throttle_group_ref(ThrottleGroup *group)
{
    if (group) {
        group->refs++;
    }
    return group;
}

void throttle_group_unref(ThrottleGroup *group)
{
    if (group && !--group->refs) {
        groups = g_slist_remove(groups, group);
        g_free(group->name);
        g_free(group);
    }
}

ThrottleGroup *throttle_group_of(ThrottleGroup *own, const BlockNode *node)
{
    return own ?: throttle_node_group(block_skip_implicit(node));
}

static void reset_meter(ThrottleGroup *group, const ThrottleLimits *limits)
{
    MUTEX_GUARD(&group->lock);

    group->meter = (ThrottleMeter){ *limits };
}

static void set_limits(ThrottleGroup *group, const ThrottleLimits *limits)
{
    BlockBackend *blk;

    reset_meter(group, limits);
    /* What waits now has its time from the old limits. */
    TAILQ_FOREACH (blk, &block_backends, link) {
        if (throttle_group_of(blk->throttle, blk_node(blk)) == group &&
            blk->pace == BLOCK_PACE_KEEP) {
            blk_pace(blk, BLOCK_PACE_BYPASS);
            blk_pace(blk, BLOCK_PACE_KEEP);
        }
    }
}

static bool check_object(Object *object, Error **errp)
{
    const ThrottleGroupConf *conf = object->data;

    return throttle_limits_check(&conf->limits, errp);
}

/* The group lasts as long as the process. */
static bool start_object(Object *object, Error **errp)
{
    const ThrottleGroupConf *conf = object->data;

    set_limits(throttle_group_get(conf->id), &conf->limits);
    return true;
}

static const ObjectType throttle_group_type = {
    .name = "throttle-group",
    .help = "limits that throttle nodes share",
    .tables = { throttle_group_props },
    .size = sizeof(ThrottleGroupConf),
    .position = 6,
    .check = check_object,
    .start = start_object,
};

OBJECT_TYPE_REGISTER(throttle_group_type)

void throttle_group_describe(const ThrottleGroup *group, json_t *info)
{
    static const ThrottleLimits none;

    for (const Prop *prop = throttle_qmp_props; prop->name; prop++) {
        g_autoptr(json_t) value = prop_get(prop, group ? &group->meter.limits : &none);

        /* Only the plain rates are always there. */
        if (json_integer_value(value) ||
            (!strstr(prop->name, "max") && !strstr(prop->name, "size"))) {
            json_object_set(info, prop->name, value);
        }
    }
    if (group) {
        json_object_set_new(info, "group", json_text(group->name));
    }
}

/* ---- The limits of one disk ---- */

/* One of the two may be NULL. */
typedef struct Disk {
    BlockDrive *drive;
    BlockBackend *blk;
} Disk;

static void join_group(const Disk *disk, ThrottleGroup *group)
{
    if (disk->blk && disk->blk->throttle != group) {
        blk_set_throttle(disk->blk, group);
    }
    if (disk->drive) {
        throttle_group_ref(group);
        throttle_group_unref(disk->drive->throttle);
        disk->drive->throttle = group;
    }
}

bool block_set_throttle(const char *name, bool is_drive, const char *group_name,
                        const ThrottleLimits *limits, Error **errp)
{
    BLOCK_SCOPE();
    ThrottleGroup *own, *of_node, *group;
    Disk disk;

    if (!throttle_limits_check(limits, errp) ||
        !block_find_disk(name, is_drive, !is_drive, &disk.drive, &disk.blk, errp)) {
        return false;
    }
    own = disk.drive ? disk.drive->throttle : disk.blk->throttle;
    of_node = throttle_group_of(NULL, disk.drive ? disk.drive->edge.node : blk_node(disk.blk));
    name = is_drive ? name : disk.blk->user.name;
    group = throttle_group_get(group_name ?: own ? own->name : of_node ? of_node->name : name);
    if (group == of_node) {
        join_group(&disk, NULL);
        set_limits(group, limits);
    } else if (throttle_limits_any(limits)) {
        set_limits(group, limits);
        join_group(&disk, group);
    } else {
        join_group(&disk, NULL);
    }
    throttle_group_unref(group);
    return true;
}
