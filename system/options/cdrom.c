/*
 * -cdrom.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/table.h"

bool option_add_cdrom(const OptionUse *use, Error **errp)
{
    return error_setg(errp, "this is not implemented");
}
