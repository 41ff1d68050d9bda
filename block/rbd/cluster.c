/*
 * Turns the options of an rbd node into Ceph's settings, and connects.
 *
 * A setting may be a key, so no message quotes a value.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/rbd/rbd.h"
#include "util/secret.h"

/* Ceph's own default is five minutes. */
#define CONNECT_TIMEOUT_S "30"
#define FSID_BYTES 64

/* Completed writes have to survive this process, and an iothread must not wait. */
static const struct {
    const char *name, *value;
} fixed_settings[] = {
    { "rbd_cache", "false" },
    { "rbd_non_blocking_aio", "true" },
};

const PropType rbd_monitor_type = PROP_TYPE(
    "InetSocketAddressBase",
    PROP(STRING, "host", RbdMonitor, host, NULL, "a monitor's name or address", .required = true),
    PROP(UINT, "port", RbdMonitor, port, "0", "its port; 0 for Ceph's usual ones"));

const char *const rbd_auth_modes[] = { "cephx", "none", NULL };

/* These two make Ceph's lists. */
static char *join_monitors(const RbdState *s)
{
    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < s->servers.count; i++) {
        const RbdMonitor *monitor = &s->servers.items[i];

        g_string_append_printf(text, strchr(monitor->host, ':') ? "%s[%s]" : "%s%s", i ? ";" : "",
                               monitor->host);
        if (monitor->port) {
            g_string_append_printf(text, ":%u", monitor->port);
        }
    }
    return g_string_free(text, false);
}

static char *join_auth_modes(const RbdState *s)
{
    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < s->auth_modes.count; i++) {
        g_string_append_printf(text, "%s%s", i ? ";" : "", rbd_auth_modes[s->auth_modes.items[i]]);
    }
    return g_string_free(text, false);
}

bool rbd_cluster_check(const RbdState *s, Error **errp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(fixed_settings); i++) {
        const char *name = fixed_settings[i].name, *value = fixed_settings[i].value;
        const char *given = json_string_value(json_object_get(s->settings, name));

        if (given && !g_str_equal(given, value)) {
            return error_setg(errp, "Ceph's setting %s can only be %s", name, value);
        }
    }
    return true;
}

static bool set(const RbdState *s, const char *name, const char *value, Error **errp)
{
    return (value && librbd.rados_conf_set(s->cluster, name, value) == 0) ||
           error_setg(errp, "Ceph does not take the setting '%s' or its value", name);
}

static bool set_key(const RbdState *s, Error **errp)
{
    WITH_BQL();
    g_autofree char *key = secret_get_base64(s->key_secret, errp);

    return key && set(s, "key", key, errp);
}

static bool configure(const RbdState *s, Error **errp)
{
    g_autofree char *monitors = join_monitors(s), *modes = join_auth_modes(s);
    int ret = librbd.rados_conf_read_file(s->cluster, s->conf);
    const char *name;
    json_t *value;

    if (ret < 0 && s->conf) {
        return error_setg_errno(errp, -ret, "cannot read the configuration '%s'", s->conf);
    }
    if (!set(s, "client_mount_timeout", CONNECT_TIMEOUT_S, errp)) {
        return false;
    }
    json_object_foreach (s->settings, name, value) {
        if (!set(s, name, json_string_value(value), errp)) {
            return false;
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(fixed_settings); i++) {
        if (!set(s, fixed_settings[i].name, fixed_settings[i].value, errp)) {
            return false;
        }
    }
    return (!*monitors || set(s, "mon_host", monitors, errp)) &&
           (!*modes || set(s, "auth_client_required", modes, errp)) &&
           (!s->key_secret || set_key(s, errp));
}

bool rbd_cluster_connect(RbdState *s, Error **errp)
{
    char fsid[FSID_BYTES] = "";
    int ret = librbd.rados_create(&s->cluster, s->user);

    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot start Ceph's client");
    }
    if (!configure(s, errp)) {
        return false;
    }
    ret = librbd.rados_connect(s->cluster);
    if (ret < 0) {
        error_setg_errno(errp, -ret, "cannot connect to the cluster");
        error_append_hint(errp, "check 'server' or 'conf', and 'user' with its key");
        return false;
    }
    librbd.rados_cluster_fsid(s->cluster, fsid, sizeof(fsid) - 1);
    s->identity = g_strconcat(s->filename, ":fsid=", fsid, NULL);
    return true;
}

bool rbd_check_overrides(const RbdState *s, Error **errp)
{
    g_autofree rbd_config_option_t *options = NULL;
    int count = 0, ret;
    bool ok = true;

    while ((ret = librbd.rbd_config_image_list(s->image, options, &count)) == -ERANGE) {
        options = g_renew(rbd_config_option_t, options, count);
    }
    if (ret < 0) {
        return error_setg_errno(errp, -ret, "cannot read the image's settings");
    }
    for (int n = 0; options && n < count; n++) {
        for (size_t i = 0; ok && i < G_N_ELEMENTS(fixed_settings); i++) {
            const char *name = fixed_settings[i].name, *value = fixed_settings[i].value;

            if (g_str_equal(options[n].name, name) && !g_str_equal(options[n].value, value)) {
                ok = error_setg(errp, "the image or its pool sets %s, which must be %s", name,
                                value);
                error_append_hint(errp, "remove that with 'rbd config image|pool remove'");
            }
        }
    }
    librbd.rbd_config_image_list_cleanup(options, count);
    return ok;
}
