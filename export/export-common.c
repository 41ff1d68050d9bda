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

json_t *export_iothread_ids(const ExportConf *conf, Error **errp)
{
    json_t *given = conf->iothread;
    g_autoptr(json_t) ids = !given                 ? json_array()
                            : json_is_array(given) ? json_incref(given)
                                                   : json_pack("[O]", given);
    bool ok = !given || json_array_size(ids);
    size_t i;
    json_t *id;

    json_array_foreach (ids, i, id) {
        ok &= json_is_string(id);
    }
    return ok || error_setg(errp, "iothread must be an id, or a list of ids")
               ? g_steal_pointer(&ids)
               : NULL;
}

IOThread *export_iothread(json_t *ids, unsigned turn, Error **errp)
{
    size_t count = json_array_size(ids);

    return count ? iothread_find(json_string_value(json_array_get(ids, turn % count)), errp)
                 : iothread_pool_next(errp);
}

bool export_prepare_vdev(Export *export, VirtIODevice *vdev, const VirtIOTransportOps *transport,
                         Error **errp)
{
    g_autoptr(json_t) ids = export_iothread_ids(&export->conf, errp);
    size_t i;
    json_t *id;

    vdev->name = export->conf.id;
    vdev->transport = transport;
    vdev->transport_state = export;
    vdev->conf = (VirtIOConf){ .indirect_desc = true, .event_idx = true };
    vdev->threads.mapping = json_array_size(ids) ? json_array() : NULL;
    json_array_foreach (ids, i, id) {
        json_array_append_new(vdev->threads.mapping, json_pack("{s:O}", "iothread", id));
    }
    return ids;
}

void export_finalize_vdev(VirtIODevice *vdev, bool started)
{
    if (started) {
        virtio_stop(vdev);
    }
    virtio_finalize(vdev);
    props_free(virtio_thread_props, &vdev->threads);
}
