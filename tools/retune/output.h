/*
 * Where "virtlane retune" puts the new domains. It never writes over a file that it was given.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct RetuneOutput RetuneOutput;

/* Into @folder, which is made if need be; or with NULL to standard output. */
RetuneOutput *retune_output_new(const char *folder, const GPtrArray *inputs, Error **errp);
void retune_output_free(RetuneOutput *output);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RetuneOutput, retune_output_free)

/* A file appears whole or not at all, under the name of @input and with its permissions. */
bool retune_output_write(RetuneOutput *output, const char *input, const GByteArray *domain,
                         Error **errp);
