/*
 * QEMU's and qemu-storage-daemon's command line.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef enum OptionsResult {
    OPTIONS_ERROR,
    OPTIONS_OK,
    OPTIONS_ANSWERED, /* help was printed, and nothing is left to do */
} OptionsResult;

/* Add the options in @words, which ends with NULL, to @config. */
OptionsResult options_parse(Config *config, char *const *words, Error **errp);

/* Whether the option @word, with its dashes, is followed by an argument. */
bool options_takes_argument(const char *word);

/* The name of every option, without a dash. Free only the list, which ends with NULL. */
const char **options_names(void);
/* The same for what -device takes besides the device types: spellings, and what is left out. */
const char **options_other_devices(void);

/* Every option, with a line of help. */
void options_print_help(FILE *out);
