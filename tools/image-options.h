/*
 * How "serve" and "run" open an image that is given by its path.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* The secret that --key-file becomes. */
#define TOOL_SECRET_ID "key-file"

/* The format that is @given, or else follows from the name; NULL after an error. */
const char *tool_image_format(const char *path, const char *given, bool encrypted, bool writable,
                              Error **errp);
/* The node's option "discard". */
const char *tool_usual_discard(const char *format);
