/*
 * -run-with user=: giving root up.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/sandbox/internal.h"

#include "util/key.h"

#include <grp.h>
#include <pwd.h>

static struct {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int num_groups;
} user;

static bool parse_numbers(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    guint64 uid, gid;

    if (g_strv_length(parts) != 2 ||
        !g_ascii_string_to_unsigned(parts[0], 10, 0, UINT32_MAX - 1, &uid, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 10, 0, UINT32_MAX - 1, &gid, NULL)) {
        return false;
    }
    user.uid = uid;
    user.gid = gid;
    return true;
}

bool user_find(const char *text, Error **errp)
{
    const struct passwd *entry = getpwnam(text);

    if (entry) {
        user.uid = entry->pw_uid;
        user.gid = entry->pw_gid;
        while (getgrouplist(text, user.gid, user.groups, &user.num_groups) < 0) {
            user.groups = g_renew(gid_t, user.groups, user.num_groups);
        }
    } else if (!parse_numbers(text)) {
        error_setg(errp, "there is no user '%s'", text);
        error_append_hint(errp, "give a user's name, or UID:GID");
        return false;
    }
    return true;
}

bool user_become(Error **errp)
{
    if (geteuid() && geteuid() == user.uid && getegid() == user.gid) {
        return true;
    }
    if (setgroups(user.num_groups, user.groups) || setresgid(user.gid, user.gid, user.gid) ||
        setresuid(user.uid, user.uid, user.uid)) {
        error_setg_errno(errp, errno, "cannot change the user");
        error_append_hint(errp, "start virtlane as root, or leave this out");
        return false;
    }
    key_forbid_dumps_again();
    return true;
}
