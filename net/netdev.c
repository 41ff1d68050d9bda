/*
 * The list of netdevs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev.h"

bool netdev_check(json_t *opts, Error **errp)
{
    return error_setg(errp, "this is not implemented");
}

bool netdev_add(json_t *opts, Error **errp)
{
    return error_setg(errp, "this is not implemented");
}

void netdev_close_all(void)
{
}
