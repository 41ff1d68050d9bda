/*
 * A virtio device as a part of a machine, whatever its transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"

static VirtIODevice *vdev_of(MemoryListener *listener)
{
    return container_of(listener, VirtIODevice, listener);
}

static void ram_changed(MemoryListener *listener)
{
    VirtIODevice *vdev = vdev_of(listener);

    virtio_set_memory(vdev, vdev->dev->machine->memory);
    virtio_restart_vhost(vdev); /* a backend gets its table with the rings */
}

static bool set_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    VirtIODevice *vdev = vdev_of(listener);

    virtio_set_dirty_log(vdev, log);
    if (vdev->ops->set_dirty_logging && !vdev->ops->set_dirty_logging(vdev, log, errp)) {
        error_prepend(errp, "%s cannot be migrated: ", vdev->name);
        return false;
    }
    return true;
}

static bool sync_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    VirtIODevice *vdev = vdev_of(listener);

    if (vdev->ops->sync_dirty) {
        vdev->ops->sync_dirty(vdev);
    }
    return true;
}

static bool check_iothread(const Machine *machine, const char *id, Error **errp)
{
    return !id || machine_check_reference(machine->iothreads, id, "-object iothread", errp);
}

bool virtio_machine_plug(VirtIODevice *vdev, Device *dev, const VirtIOTransportOps *transport,
                         void *transport_state, Error **errp)
{
    vdev->dev = dev;
    vdev->name = dev->label;
    vdev->transport = transport;
    vdev->transport_state = transport_state;
    for (size_t i = 0; i < vdev->threads.mapping.count; i++) {
        if (!check_iothread(dev->machine, vdev->threads.mapping.items[i].iothread, errp)) {
            return false;
        }
    }
    return check_iothread(dev->machine, vdev->threads.iothread, errp);
}

bool virtio_machine_start(VirtIODevice *vdev, Error **errp)
{
    if (!virtio_start(vdev, errp)) {
        return false;
    }
    vdev->listener = (MemoryListener){ NULL, ram_changed, set_log, sync_log, &vdev->dev->turn };
    if (!memory_listen(vdev->dev->machine, &vdev->listener, errp)) {
        virtio_stop(vdev);
        return false;
    }
    return true;
}

void virtio_machine_stop(VirtIODevice *vdev)
{
    memory_unlisten(vdev->dev->machine, &vdev->listener);
    virtio_stop(vdev);
}
