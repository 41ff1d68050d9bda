/*
 * The vhost-user-scsi export: the virtio-scsi core and its disks on the vhost-user transport.
 *
 * A running guest is not told about a restart, so for the same options the disks and their
 * addresses never change, in any release.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/disk-options.h"
#include "export/vhost-user/vhost-user.h"
#include "hw/scsi/virtio-scsi.h"

/* An entry of "luns". */
typedef struct ExportedLun {
    SCSIDisk disk;
    ExportBlockSizes sizes;
    char *node_name;
    bool writable;
    char *name;
} ExportedLun;

typedef struct VhostUserSCSIExport {
    VhostUserExport vu;
    VirtIOSCSI scsi;
    PROP_LIST_OF(json_t *) lun_list;
    /* Without a list, the one disk's options stand among the export's own. */
    SCSIDiskConf disk_conf;
    ExportBlockSizes sizes;
    GPtrArray *luns;
} VhostUserSCSIExport;

static const PropType lun_type = PROP_TYPE(
    "ExportedLun",
    PROP(STRING, "node-name", ExportedLun, node_name, NULL, "the node", .required = true),
    PROP(BOOL, "writable", ExportedLun, writable, NULL, "in place of the export's setting"),
    PROP_INCLUDE(export_block_size_props, ExportedLun, sizes),
    PROP_INCLUDE(scsi_disk_props, ExportedLun, disk.conf));

static const Prop scsi_export_props[] = {
    PROP_LIST(
        ANY, "luns", VhostUserSCSIExport, lun_list,
        "several disks, in place of node-name: each has node-name, writable and the options below",
        .type = &lun_type),
    { 0 },
};

static void lun_free(void *opaque)
{
    ExportedLun *lun = opaque;

    props_free(lun_type.props, lun);
    g_free(lun->name);
    g_free(lun);
}

static bool add_lun(VhostUserSCSIExport *export, json_t *opts, Error **errp)
{
    ExportConf common = export->vu.export.conf;
    ExportedLun *lun = g_new0(ExportedLun, 1);
    SCSIDiskConf *conf = &lun->disk.conf;

    g_ptr_array_add(export->luns, lun);
    lun->writable = common.writable;
    if (!props_parse(lun_type.props, lun, opts, errp)) {
        return false;
    }
    common.node_name = lun->node_name;
    conf->read_only = !lun->writable;
    if (!export_configure_disk(&conf->block, &common, &lun->sizes, errp) ||
        !scsi_disk_realize(&lun->disk, &export->scsi.bus, errp)) {
        return false;
    }
    lun->name = export->lun_list.items
                    ? g_strdup_printf("%s.%u.%u", common.id, conf->target, conf->lun)
                    : g_strdup(common.id);
    return true;
}

/* Add to @opts what differs between @obj and @defaults. */
static void collect_changes(json_t *opts, const Prop *props, const void *obj, const void *defaults)
{
    for (const Prop *prop = props; prop->name; prop++) {
        g_autoptr(json_t) value = prop_get(prop, obj), usual = prop_get(prop, defaults);

        if (!json_equal(value, usual)) {
            json_object_set(opts, prop->name, value);
        }
    }
}

/* The disk's options among the export's own, as an entry of "luns" would have them. */
static json_t *own_disk_options(const VhostUserSCSIExport *export)
{
    const char *node_name = export->vu.export.conf.node_name;
    json_t *opts = json_object();
    SCSIDiskConf conf = { 0 };
    ExportBlockSizes sizes = { 0 };

    if (node_name) {
        json_object_set_new(opts, "node-name", json_string_nocheck(node_name));
    }
    props_set_defaults(scsi_disk_props, &conf);
    props_set_defaults(export_block_size_props, &sizes);
    collect_changes(opts, scsi_disk_props, &export->disk_conf, &conf);
    collect_changes(opts, export_block_size_props, &export->sizes, &sizes);
    props_free(scsi_disk_props, &conf);
    return opts;
}

static bool add_luns(VhostUserSCSIExport *export, Error **errp)
{
    g_autoptr(json_t) own = own_disk_options(export);
    const char *stray = json_object_iter_key(json_object_iter(own));

    if (!export->lun_list.items) {
        return add_lun(export, own, errp);
    }
    if (stray) {
        error_set(errp, 0, "%s cannot stand beside luns", stray);
        error_append_hint(errp, "give it to each disk, as in luns.0.%s", stray);
        return false;
    }
    for (size_t i = 0; i < export->lun_list.count; i++) {
        if (!add_lun(export, export->lun_list.items[i], errp)) {
            error_prepend(errp, "luns.%zu: ", i);
            return false;
        }
    }
    return export->lun_list.count ||
           error_setg(errp, "luns must be a list of disks, as in luns.0.node-name=NODE");
}

static bool start_luns(VhostUserSCSIExport *export, Error **errp)
{
    for (unsigned i = 0; i < export->luns->len; i++) {
        ExportedLun *lun = export->luns->pdata[i];

        if (!scsi_disk_start(&lun->disk, lun->name, errp) ||
            !vhost_user_export_add_disk(&export->vu, lun->disk.blk, lun->writable, errp)) {
            return false;
        }
    }
    return true;
}

static bool scsi_export_start(Export *base, Error **errp)
{
    VhostUserSCSIExport *export = container_of(base, VhostUserSCSIExport, vu.export);
    VhostUserExport *vu = &export->vu;
    VirtIOSCSI *scsi = &export->scsi;

    export->luns = g_ptr_array_new_with_free_func(lun_free);
    props_set_defaults(virtio_scsi_props, &scsi->conf);
    scsi->conf.stateless = true;
    vu->no_config = true;
    return vhost_user_export_prepare(vu, &scsi->vdev, VIRTIO_SCSI_FIXED_QUEUES, errp) &&
           virtio_scsi_realize(scsi, errp) && add_luns(export, errp) &&
           vhost_user_export_start_device(vu, errp) && start_luns(export, errp) &&
           vhost_user_export_listen(vu, errp);
}

static void scsi_export_stop(Export *base)
{
    vhost_user_export_stop(base);
    g_ptr_array_unref(container_of(base, VhostUserSCSIExport, vu.export)->luns);
}

static const PropGroup scsi_export_groups[] = {
    VHOST_USER_EXPORT_PROP_GROUPS,
    { NULL, scsi_export_props, 0 },
    { NULL, export_block_size_props, offsetof(VhostUserSCSIExport, sizes) },
    { NULL, scsi_disk_props, offsetof(VhostUserSCSIExport, disk_conf) },
    { 0 },
};

static const ExportType vhost_user_scsi_export = {
    .name = "vhost-user-scsi",
    .help = "a SCSI controller and its disks, for QEMU's vhost-user-scsi-pci",
    .size = sizeof(VhostUserSCSIExport),
    .groups = scsi_export_groups,
    .start = scsi_export_start,
    .describe = vhost_user_export_describe,
    .has_client = vhost_user_export_has_client,
    .request_stop = vhost_user_export_request_stop,
    .stop = scsi_export_stop,
};

EXPORT_TYPE_REGISTER(vhost_user_scsi_export)
