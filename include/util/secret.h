/*
 * Secrets: keys that other options refer to by id. No message quotes one. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/key.h"

/* A copy of that of "-object secret,id=@id". */
Key *secret_get(const char *id, Error **errp);
/* The same as a new string. */
char *secret_get_base64(const char *id, Error **errp);
