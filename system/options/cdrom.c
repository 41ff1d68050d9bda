/*
 * -cdrom, which is short for a -drive.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/table.h"

/* The master of a PC's second IDE channel, where QEMU puts it. */
#define CDROM_INDEX 2

bool option_add_cdrom(const OptionUse *use, Error **errp)
{
    json_t *opts = json_pack("{ss ss si}", "if", "ide", "media", "cdrom", "index", CDROM_INDEX);

    opts_set_text(opts, "file", use->arg);
    config_add(use->config, SECTION_DRIVE, opts, use->source);
    return true;
}
