/*
 * Exports: block nodes served to other processes. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

/*
 * Before the sandbox and any thread: get what exports of the type @name (NULL: any) could not get
 * later.
 */
void export_prepare(const char *name);
/* From the arguments of block-export-add, which are borrowed. */
bool export_add(json_t *opts, Error **errp);
/* Makes what the export of @opts needs. */
typedef bool ExportPrepareFn(json_t *opts, Error **errp);
/* At start-up that has failed for @why, which is taken. Say so, and keep its socket. */
void export_defer(json_t *opts, Error *why, ExportPrepareFn *prepare);
/* After start-up: try those again and again. */
bool export_retry_deferred(Error **errp);
/* Unless @hard, it fails while a client is connected. May release the BQL while it waits. */
bool export_del(const char *id, bool hard, Error **errp);
/* Finish what is in flight, and remove every export. May release the BQL while it waits. */
void export_del_all(void);
/* From the borrowed options of --nbd-server, or @of_qmp those of nbd-server-start. */
bool nbd_server_start(json_t *opts, bool of_qmp, Error **errp);
/* Removes its exports too. May release the BQL while it waits. */
bool nbd_server_stop(Error **errp);

/* The arguments of block-export-add and of nbd-server-start. */
extern const Prop export_add_props[], nbd_server_qmp_props[];
/* The reply to query-block-exports. */
json_t *export_query(void);
/* The types and their options, for "--export help". */
void export_print_help(FILE *out);
