/*
 * What "virtlane serve" prints for its user to paste.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* @sockets has an absolute path for each of @images. @private: only our own user can connect. */
void serve_print_advice(char *const *images, const GPtrArray *sockets, bool private);
