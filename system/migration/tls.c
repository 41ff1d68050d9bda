/*
 * The parameters that make a migration use TLS.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migration-internal.h"

static const PropType name_type = PROP_TYPE(
    "StrOrNull", PROP(STRING, "s", MigrationTlsName, text, NULL, "a name, or empty for none"),
    PROP(NIL, "n", MigrationTlsName, is_null, NULL, "none"));

const Prop migration_tls_props[] = {
    PROP(ALTERNATE, "tls-creds", MigrationTls, creds, NULL, "demand TLS, with these credentials",
         .type = &name_type),
    PROP(ALTERNATE, "tls-hostname", MigrationTls, hostname, NULL,
         "the name in the destination's certificate, if that is not the URI's host",
         .type = &name_type),
    PROP_FIXED("tls-authz", "", TLS_NO_AUTHZ),
    {},
};

/* libvirt takes it from the reply to query-migrate-parameters that there is TLS. */
static void start_empty(MigrationTls *tls)
{
    tls->creds.text = g_strdup("");
    tls->hostname.text = g_strdup("");
}

AT_STARTUP(migration_tls, start_empty(&migration_parameters.tls))

/* Its user would take the destination for safe, while it lets anybody in. */
bool migration_tls_check(const MigrationTls *wanted, Error **errp)
{
    const char *creds = wanted->creds.text;

    if (migration.channel && !migration.outgoing && creds && *creds &&
        !g_str_equal(creds, migration_parameters.tls.creds.text)) {
        return error_setg(errp, "the destination is waiting already; start it with -incoming "
                                "defer, and set tls-creds before migrate-incoming");
    }
    return true;
}

static void take_name(MigrationTlsName *now, const MigrationTlsName *wanted)
{
    if (wanted->text || wanted->is_null) {
        g_free(now->text);
        now->text = wanted->text ?: g_strdup("");
    }
}

void migration_tls_take(const MigrationTls *wanted)
{
    take_name(&migration_parameters.tls.creds, &wanted->creds);
    take_name(&migration_parameters.tls.hostname, &wanted->hostname);
}

bool migration_tls_apply(Channel *channel, TlsEndpoint endpoint, Error **errp)
{
    const MigrationTls *tls = &migration_parameters.tls;

    return !*tls->creds.text ||
           channel_demand_tls(channel, tls->creds.text, tls->hostname.text, endpoint, errp);
}
