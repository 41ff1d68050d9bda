/*
 * The defaults that older machine types keep.
 *
 * To change a default that a guest can see, add a machine type, and a line here that gives the old
 * value to the type before it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"

const CompatProp machine_compat_props[] = {
    /* QEMU has no soft cap on PCI, one queue on CCW, and one worker for vhost-scsi. */
    { QEMU_NEWEST, "virtio-pci", "max-auto-queues", "1024" },
    { QEMU_NEWEST, "virtio-blk-ccw", "max-auto-queues", "1" },
    { QEMU_NEWEST, "virtio-scsi-ccw", "max-auto-queues", "1" },
    { QEMU_NEWEST, "vhost-scsi", "worker_per_virtqueue", "off" },
    { QEMU_NEWEST, "scsi-hd", "max_unmap_size", "1G" }, /* which libiscsi finds implausible */

    { QEMU_VERSION(10, 0), "scsi-hd", "dpofua", "off" },

    { QEMU_VERSION(7, 1), "virtio-device", "queue_reset", "off" },

    { QEMU_VERSION(5, 2), "virtio-blk-device", "report-discard-granularity", "off" },

    { QEMU_VERSION(5, 1), "virtio-blk-device", "num-queues", "1" },
    { QEMU_VERSION(5, 1), "virtio-scsi-device", "num_queues", "1" },
    { QEMU_VERSION(5, 1), "vhost-user-blk", "num-queues", "1" },
    { QEMU_VERSION(5, 1), "vhost-user-scsi", "num_queues", "1" },
    { QEMU_VERSION(5, 1), "vhost-scsi", "num_queues", "1" },

    { QEMU_VERSION(4, 2), "virtio-blk-device", "queue-size", "128" },
    { QEMU_VERSION(4, 2), "virtio-blk-device", "seg-max-adjust", "off" },
    { QEMU_VERSION(4, 2), "virtio-blk-device", "x-enable-wce-if-config-wce", "off" },
    { QEMU_VERSION(4, 2), "virtio-scsi-device", "virtqueue_size", "128" },
    { QEMU_VERSION(4, 2), "virtio-scsi-device", "seg_max_adjust", "off" },

    { QEMU_VERSION(3, 1), "virtio-blk-device", "discard", "off" },
    { QEMU_VERSION(3, 1), "virtio-blk-device", "write-zeroes", "off" },

    { QEMU_VERSION(2, 11), "virtio-blk-pci", "vectors", "2" },
    { QEMU_VERSION(2, 11), "vhost-user-blk-pci", "vectors", "2" },

    { QEMU_VERSION(2, 7), "virtio-pci", "page-per-vq", "on" },

    /* Only the audit has the types from here on. */
    { QEMU_VERSION(2, 6), "virtio-pci", "disable-modern", "on" },
    { QEMU_VERSION(2, 6), "virtio-pci", "disable-legacy", "off" },

    { QEMU_VERSION(2, 3), "virtio-blk-pci", "any_layout", "off" },

    { QEMU_VERSION(1, 4), "virtio-blk-pci", "discard_granularity", "0" },
    { QEMU_VERSION(1, 4), "scsi-hd", "discard_granularity", "0" },
    {},
};
