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

/* Completed writes have to survive this process, and an iothread must not wait. */
static const struct {
    const char *name, *value;
} fixed_settings[] = {
    { "rbd_cache", "false" },
    { "rbd_non_blocking_aio", "true" },
};

typedef struct Monitor {
    char *host;
    uint16_t port;
} Monitor;

static const Prop monitor_props[] = {
    PROP(STRING, "host", Monitor, host, NULL, "a monitor's name or address", .required = true),
    PROP(UINT, "port", Monitor, port, "0", "its port; 0 for Ceph's usual ones"),
    {},
};

static bool append_monitor(GString *text, json_t *opts, Error **errp)
{
    Monitor monitor = { 0 };
    bool ok = props_parse(monitor_props, &monitor, opts, errp);

    if (ok) {
        g_string_append_printf(text, strchr(monitor.host, ':') ? "[%s]" : "%s", monitor.host);
    }
    if (ok && monitor.port) {
        g_string_append_printf(text, ":%u", monitor.port);
    }
    props_free(monitor_props, &monitor);
    return ok;
}

static bool append_auth_mode(GString *text, json_t *value, Error **errp)
{
    const char *mode = json_string_value(value) ?: "";

    g_string_append(text, mode);
    return g_str_equal(mode, "cephx") || g_str_equal(mode, "none") ||
           error_setg(errp, "each must be cephx or none");
}

/* The elements of the option @name as one of Ceph's lists; empty if @list is NULL. */
static char *join(const char *name, json_t *list, bool (*append)(GString *, json_t *, Error **),
                  Error **errp)
{
    g_autoptr(GString) text = g_string_new(NULL);
    json_t *element;
    size_t i;

    if (list && !json_is_array(list)) {
        error_setg(errp, "'%s' must be a list", name);
        error_append_hint(errp, "number its elements: %s.0, %s.1", name, name);
        return NULL;
    }
    json_array_foreach (list, i, element) {
        g_string_append(text, i ? ";" : "");
        if (!append(text, element, errp)) {
            error_prepend(errp, "%s: ", name);
            return NULL;
        }
    }
    return g_strdup(text->str);
}

static bool join_lists(const RbdState *s, char **monitors, char **modes, Error **errp)
{
    *monitors = join("server", s->servers, append_monitor, errp);
    *modes = *monitors ? join("auth-client-required", s->auth_modes, append_auth_mode, errp) : NULL;
    return *modes;
}

bool rbd_cluster_check(const RbdState *s, Error **errp)
{
    g_autofree char *monitors = NULL, *modes = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(fixed_settings); i++) {
        const char *name = fixed_settings[i].name, *value = fixed_settings[i].value;
        const char *given = json_string_value(json_object_get(s->settings, name));

        if (given && !g_str_equal(given, value)) {
            return error_setg(errp, "Ceph's setting %s can only be %s", name, value);
        }
    }
    return join_lists(s, &monitors, &modes, errp);
}

static bool set(const RbdState *s, const char *name, const char *value, Error **errp)
{
    return (value && librbd.rados_conf_set(s->cluster, name, value) == 0) ||
           error_setg(errp, "Ceph does not take the setting '%s' or its value", name);
}

static bool set_key(const RbdState *s, Error **errp)
{
    g_autofree char *key = secret_get_base64(s->key_secret, errp);

    return key && set(s, "key", key, errp);
}

static bool configure(const RbdState *s, Error **errp)
{
    g_autofree char *monitors = NULL, *modes = NULL;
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
    return join_lists(s, &monitors, &modes, errp) &&
           (!*monitors || set(s, "mon_host", monitors, errp)) &&
           (!*modes || set(s, "auth_client_required", modes, errp)) &&
           (!s->key_secret || set_key(s, errp));
}

bool rbd_cluster_connect(RbdState *s, Error **errp)
{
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
