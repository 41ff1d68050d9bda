/*
 * "virtlane disk resize" and "virtlane disk throttle".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/throttle.h"
#include "tools/disk/commands.h"

bool disk_resize_command(DiskOptions *options, Disk *disk, Error **errp)
{
    const char *text = *options->operands;
    uint64_t old = node_size(disk->image), size;

    if (!parse_size(text + (*text == '+'), 1, &size) || size > INT64_MAX / 2) {
        error_setg(errp, "'%s' is not a size", text);
        error_append_hint(errp, "write it as 40G, or as +10G to add that");
        return false;
    }
    size += *text == '+' ? old : 0;
    if (size < old && !options->force) {
        g_autofree char *now = g_format_size_full(old, G_FORMAT_SIZE_IEC_UNITS);

        error_setg(errp, "the disk has %s, and shrinking it destroys what lies past its new end",
                   now);
        error_append_hint(errp, "write +%s to add that much, or give --force", text);
        return false;
    }
    return qmp_client_run(
        options->session.client, "block_resize",
        json_pack("{ss sI}", "node-name", node_name(disk->image), "size", (json_int_t)size), errp);
}

static void print_limits(const ThrottleLimits *limits)
{
    g_autoptr(json_t) values = props_get(throttle_limit_props, limits);
    const char *name;
    json_t *value;

    json_object_foreach (values, name, value) {
        if (json_integer_value(value) && throttle_limits_any(limits)) {
            printf("%s=%" JSON_INTEGER_FORMAT "\n", name, json_integer_value(value));
        }
    }
}

static bool change_limits(ThrottleLimits *limits, char **words, Error **errp)
{
    g_autoptr(json_t) opts = json_object();

    for (; *words; words++) {
        g_auto(GStrv) pair = g_strsplit(*words, "=", 2);

        if (g_str_equal(*words, "off")) {
            *limits = (ThrottleLimits){ 0 };
        } else if (g_strv_length(pair) == 2 && g_str_is_ascii(pair[0])) {
            opts_set_text(opts, pair[0], pair[1]);
        } else {
            error_setg(errp, "'%s' is not a limit", *words);
            error_append_hint(errp, "write iops-total=2000, bps-write=100M and so on, or off");
            return false;
        }
    }
    return props_parse(throttle_limit_props, limits, opts, errp) &&
           throttle_limits_check(limits, errp);
}

bool disk_throttle_command(DiskOptions *options, Disk *disk, Error **errp)
{
    ThrottleLimits limits = { 0 };
    json_t *args;

    if (!props_apply(throttle_qmp_props, &limits, json_object_get(disk->entry, "inserted"), errp)) {
        return false;
    }
    if (!options->operands) {
        print_limits(&limits);
        return true;
    }
    if (!change_limits(&limits, options->operands, errp)) {
        return false;
    }
    args = props_get(throttle_qmp_props, &limits);
    json_object_update_new(
        args, json_pack("{sO sb}", "id", json_object_get(disk->entry, "qdev"), "recorded", true));
    return qmp_client_run(options->session.client, "block_set_io_throttle", args, errp);
}
