/*
 * What several types of export do in the same way.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/export-type.h"
#include "hw/virtio/virtio.h"

/* The machine's soft cap, for the same reason: each queue costs memory. */
#define HOST_QUEUES_MAX 64

unsigned export_host_queues(void)
{
    return CLAMP(sysconf(_SC_NPROCESSORS_ONLN), 1, HOST_QUEUES_MAX);
}

bool export_check_writable(const BlockBackend *blk, bool writable, Error **errp)
{
    if (writable && blk_read_only(blk)) {
        error_setg(errp, "the node '%s' is read-only", block_node_name(blk_node(blk)));
        error_append_hint(errp, "leave writable=on out, or open the node with read-only=off");
        return false;
    }
    return true;
}

/* 0 for the pool. */
static size_t thread_count(const ExportConf *conf)
{
    return conf->iothread.single ? 1 : conf->iothread.multi.count;
}

static const char *thread_id(const ExportConf *conf, size_t turn)
{
    return conf->iothread.single ?: conf->iothread.multi.items[turn % thread_count(conf)];
}

bool export_check_iothreads(const ExportConf *conf, Error **errp)
{
    for (size_t i = 0; i < thread_count(conf); i++) {
        if (!export_iothread(conf, i, errp)) {
            return false;
        }
    }
    return thread_count(conf) || !conf->iothread.multi.items ||
           error_setg(errp, "iothread must be an id, or a list of ids");
}

IOThread *export_iothread(const ExportConf *conf, unsigned turn, Error **errp)
{
    return thread_count(conf) ? iothread_find(thread_id(conf, turn), errp)
                              : iothread_pool_next(errp);
}

bool export_prepare_vdev(Export *export, VirtIODevice *vdev, const VirtIOTransportOps *transport,
                         Error **errp)
{
    size_t count = thread_count(&export->conf);

    vdev->name = export->conf.id;
    vdev->transport = transport;
    vdev->transport_state = export;
    vdev->conf = (VirtIOConf){ .indirect_desc = true, .event_idx = true };
    vdev->threads.mapping.items = g_new0(VirtIOThreadMapping, count);
    vdev->threads.mapping.count = count;
    for (size_t i = 0; i < count; i++) {
        vdev->threads.mapping.items[i].iothread = g_strdup(thread_id(&export->conf, i));
    }
    return export_check_iothreads(&export->conf, errp);
}

void export_finalize_vdev(VirtIODevice *vdev, bool started)
{
    if (started) {
        virtio_stop(vdev);
    }
    virtio_finalize(vdev);
    props_free(virtio_thread_props, &vdev->threads);
}
