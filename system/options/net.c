/*
 * -nic and -netdev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/table.h"

bool option_add_nic(const OptionUse *use, Error **errp)
{
    return !strcmp(use->arg, "none") || error_setg(errp, "this is not implemented");
}

bool option_add_netdev(const OptionUse *use, Error **errp)
{
    return error_setg(errp, "this is not implemented");
}

bool help_netdevs(const char *topic, Error **errp)
{
    return error_setg(errp, "this is not implemented");
}
