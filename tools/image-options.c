/*
 * How "serve" and "run" open an image that is given by its path.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/image-options.h"

#include "block/record.h"

const char *tool_image_format(const char *path, const char *given, bool encrypted, bool writable,
                              Error **errp)
{
    const char *format = given ?: block_format_by_name(path);

    if (!encrypted) {
        return format ?: record_settle_raw_file(path, writable, "--format ", errp) ? "raw" : NULL;
    }
    if (given && !g_str_equal(given, "luks") && !g_str_equal(given, "qcow2")) {
        error_set(errp, 0, "--key-file is for the formats luks and qcow2, and not for %s", given);
        return NULL;
    }
    return g_strcmp0(format, "qcow2") ? "luks" : format;
}

/* Holes in a LUKS image show which blocks the guest has freed, and read as noise. */
const char *tool_usual_discard(const char *format)
{
    return g_str_equal(format, "luks") ? "ignore" : "unmap";
}
