/*
 * What a type of export implements. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"
#include "export/export.h"
#include "hw/core/device.h"

typedef struct Export Export;

/* The options of every export. */
typedef struct ExportConf {
    char *type, *id, *node_name;
    bool writable, writethrough, share_rw, fixed_iothread;
    json_t *iothread; /* an id, or a list of them */
    BlockOnError rerror, werror;
} ExportConf;

typedef struct ExportType {
    const char *name;
    const char *help;
    size_t size;             /* of the type's struct, which starts with its Export */
    const PropGroup *groups; /* its own options; ends with an empty entry */

    bool (*start)(Export *export, Error **errp);
    bool (*has_client)(Export *export);
    /* Take no more requests. Does not wait, so that many exports wind down together. */
    void (*request_stop)(Export *export);
    /* Wait for that, with the BQL released, and undo start, however far it came. */
    void (*stop)(Export *export);
} ExportType;

struct Export {
    const ExportType *type;
    ExportConf conf;
    bool stopping;
};

void export_type_register(const ExportType *type);
#define EXPORT_TYPE_REGISTER(type) AT_STARTUP(type, export_type_register(&(type)))
