/*
 * The parameters and capabilities of migrations, and their QMP commands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migration-internal.h"
#include "system/qmp.h"

#define MAX_DOWNTIME_MS 2000000
#define MAX_THROTTLE_PERCENT 99

MigrationParameters migration_parameters = {
    .downtime_limit_ms = 300,
    .max_bandwidth = 128 * MiB,
    .throttle_initial = 20,
    .throttle_increment = 10,
    .throttle_max = MAX_THROTTLE_PERCENT,
};

#define PROP_PERCENT(name, field, help)                                                            \
    PROP(UINT, name, MigrationParameters, field, NULL, help, .min = 1, .max = MAX_THROTTLE_PERCENT)

static const Prop parameter_props[] = {
    PROP(UINT, "downtime-limit", MigrationParameters, downtime_limit_ms, NULL, "in milliseconds",
         .max = MAX_DOWNTIME_MS),
    PROP(SIZE, "max-bandwidth", MigrationParameters, max_bandwidth, NULL,
         "in bytes a second; 0: any", .max = INT64_MAX),
    PROP_PERCENT("cpu-throttle-initial", throttle_initial,
                 "the percentage of the vCPUs' time that auto-converge takes at first"),
    PROP_PERCENT("cpu-throttle-increment", throttle_increment, "what it adds each time"),
    PROP_PERCENT("max-cpu-throttle", throttle_max, "the most that it takes"),
    PROP_INCLUDE(bitmap_mapping_props, MigrationParameters, bitmap_mapping),
    PROP_INCLUDE(migration_tls_props, MigrationParameters, tls),
    {},
};

static const PropType parameters_type = { "MigrationParameters", parameter_props };

static json_t *qmp_set_parameters(void *args, Error **errp)
{
    MigrationParameters *now = &migration_parameters, wanted = *now;

    wanted.bitmap_mapping = (BitmapMapping){ 0 };
    wanted.tls = (MigrationTls){ 0 };
    if (!props_parse(parameter_props, &wanted, args, errp) ||
        !bitmap_mapping_check(&wanted.bitmap_mapping, errp) ||
        !migration_tls_check(&wanted.tls, errp)) {
        props_free(parameter_props, &wanted);
        return NULL;
    }
    if (wanted.bitmap_mapping.nodes.items) {
        props_free(bitmap_mapping_props, &now->bitmap_mapping);
        now->bitmap_mapping = wanted.bitmap_mapping;
    }
    migration_tls_take(&wanted.tls);
    store_relaxed(&now->downtime_limit_ms, wanted.downtime_limit_ms);
    store_relaxed(&now->max_bandwidth, wanted.max_bandwidth);
    now->throttle_initial = wanted.throttle_initial;
    now->throttle_increment = wanted.throttle_increment;
    now->throttle_max = wanted.throttle_max;
    return qmp_ok(true);
}

static json_t *qmp_query_parameters(void *args, Error **errp)
{
    return props_get(parameter_props, &migration_parameters);
}

static const char *const capability_names[] = {
    [CAPABILITY_EVENTS] = "events",
    [CAPABILITY_RETURN_PATH] = "return-path",
    [CAPABILITY_AUTO_CONVERGE] = "auto-converge",
    [CAPABILITY_PAUSE_BEFORE_SWITCHOVER] = "pause-before-switchover",
    [CAPABILITY_DIRTY_BITMAPS] = "dirty-bitmaps",
    NULL,
};

static uint64_t capabilities;

bool migration_has(MigrationCapability capability)
{
    return capabilities & BIT(capability);
}

typedef struct Capability {
    MigrationCapability which;
    bool state;
} Capability;

typedef struct CapabilityArgs {
    PROP_LIST_OF(Capability) list;
} CapabilityArgs;

static const PropType capability_type =
    PROP_TYPE("MigrationCapabilityStatus",
              PROP(ENUM, "capability", Capability, which, NULL, "its name",
                   .choices = capability_names, .required = true),
              PROP(BOOL, "state", Capability, state, NULL, "whether it is on", .required = true));

static const Prop capability_args[] = {
    PROP_LIST(STRUCT, "capabilities", CapabilityArgs, list, "what to turn on or off",
              .type = &capability_type, .required = true),
    {},
};

static json_t *qmp_set_capabilities(void *opaque, Error **errp)
{
    const CapabilityArgs *args = opaque;
    uint64_t wanted = capabilities;

    for (size_t i = 0; i < args->list.count; i++) {
        const Capability *item = &args->list.items[i];

        wanted = item->state ? wanted | BIT(item->which) : wanted & ~BIT(item->which);
    }
    if (migration.outgoing && migration_in_progress() &&
        (wanted ^ capabilities) & ~BIT(CAPABILITY_EVENTS)) {
        return qmp_ok(error_setg(errp, "a migration is under way; wait for it, or cancel it"));
    }
    capabilities = wanted;
    return qmp_ok(true);
}

static json_t *qmp_query_capabilities(void *args, Error **errp)
{
    json_t *list = json_array();

    for (unsigned i = 0; capability_names[i]; i++) {
        json_array_append_new(list, json_pack("{ss sb}", "capability", capability_names[i], "state",
                                              migration_has(i)));
    }
    return list;
}

static const QmpCommand settings_commands[] = {
    { "migrate-set-parameters", parameter_props, .run = qmp_set_parameters,
      .help = "Change the limits of migrations." },
    { "query-migrate-parameters", .run = qmp_query_parameters, .concurrent = true,
      .returns = QMP_STRUCT(parameters_type), .help = "Show those limits." },
    { "migrate-set-capabilities", capability_args, sizeof(CapabilityArgs),
      .run = qmp_set_capabilities, .help = "Turn features of migration on or off." },
    { "query-migrate-capabilities", .run = qmp_query_capabilities, .concurrent = true,
      .returns = QMP_LIST(capability_type), .help = "Show which are on." },
    {},
};

QMP_REGISTER(settings_commands)
