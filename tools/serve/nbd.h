/*
 * "virtlane serve --nbd": the server, its credentials for TLS, and the images' URIs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct ServeNbd {
    char *address; /* NULL without --nbd */
    char *certificates, *psk;
} ServeNbd;

void serve_nbd_clear(ServeNbd *nbd);
/* Add what the options ask for, if anything. @access has "owner", "group" and "mode". */
bool serve_nbd_configure(const ServeNbd *nbd, json_t *access, Config *config, Error **errp);
/* The options that the export of @image has besides those of any type. */
json_t *serve_nbd_export(const char *image);
/* One to a line and nothing else, for scripts. */
void serve_nbd_print_uris(const ServeNbd *nbd, char **images);
