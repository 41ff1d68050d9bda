/*
 * The file names that stand for network disks in -drive.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* Whether @protocol, the part of a name before its colon, is one of these. */
bool network_name_known(const char *protocol);
/* The options of the node that @name means, by their dotted keys. No error quotes @name. */
json_t *network_name_parse(const char *name, Error **errp);
