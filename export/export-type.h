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
typedef struct VirtIODevice VirtIODevice;
typedef struct VirtIOTransportOps VirtIOTransportOps;

typedef struct ExportThreads {
    char *single;
    PROP_LIST_OF(char *) multi;
} ExportThreads;

/* The options of every export. */
typedef struct ExportConf {
    char *type, *id, *node_name;
    bool writable, writethrough, share_rw, fixed_iothread;
    ExportThreads iothread;
    BlockOnError rerror, werror;
} ExportConf;

typedef struct ExportType {
    const char *name;
    const char *help;
    size_t size;             /* of the type's struct, which starts with its Export */
    const PropGroup *groups; /* its own options; ends with an empty entry */

    /* See export_prepare(), which may call it again. May be NULL. */
    void (*prepare)(void);
    bool (*start)(Export *export, Error **errp);
    bool (*has_client)(Export *export);
    /* Take no more requests. Does not wait, so that exports wind down together. May be NULL. */
    void (*request_stop)(Export *export);
    /* Wait for that, with the BQL released, and undo start, however far it came. */
    void (*stop)(Export *export);
    /* Add to its entry of query-block-exports. May be NULL. */
    void (*describe)(Export *export, json_t *info);
} ExportType;

struct Export {
    const ExportType *type;
    ExportConf conf;
    bool starting, stopping;
    bool exiting; /* with the process, so a successor may want to take over */
};

void export_type_register(const ExportType *type);
#define EXPORT_TYPE_REGISTER(type) AT_STARTUP(type, export_type_register(&(type)))

/* ---- For the types ---- */

/* The queues of an export that this host's own CPUs submit to. */
unsigned export_host_queues(void);
bool export_check_writable(const BlockBackend *blk, bool writable, Error **errp);
/* Whether the option "iothread" names threads that exist. */
bool export_check_iothreads(const ExportConf *conf, Error **errp);
/* The thread for queue or connection @turn. */
IOThread *export_iothread(const ExportConf *conf, unsigned turn, Error **errp);

/* Set the name, the threads, the usual ring features and the transport, whose state is @export. */
bool export_prepare_vdev(Export *export, VirtIODevice *vdev, const VirtIOTransportOps *transport,
                         Error **errp);
/* Undo that, the device's realize, and virtio_start() if it was @started. */
void export_finalize_vdev(VirtIODevice *vdev, bool started);
