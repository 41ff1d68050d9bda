/*
 * Translates the guest's side of each <disk>.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

#define LETTERS 26
#define TARGET_LETTERS_MAX 4

typedef struct Disk {
    xmlNode *node;
    const char *bus;
    unsigned index; /* 0 for vda, 26 for vdaa */
    unsigned group; /* the position of the first disk on that kind of bus */
} Disk;

static Disk read_target(Xml *xml, xmlNode *node)
{
    static const struct {
        const char *prefix, *bus;
    } names[] = { { "vd", "virtio" }, { "sd", "scsi" }, { "hd", "ide" },
                  { "fd", "fdc" },    { "xvd", "xen" }, { "ubd", "uml" } };
    xmlNode *target = xml_child(xml, node, "target");
    const char *dev = target ? xml_required(xml, target, "dev") : "";
    Disk disk = { node, xml_text(xml, target, "bus") };

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *letters =
            g_str_has_prefix(dev, names[i].prefix) ? dev + strlen(names[i].prefix) : "";
        size_t count = strspn(letters, G_CSET_a_2_z);

        if (count && count <= TARGET_LETTERS_MAX) {
            for (size_t k = 0; k < count; k++) {
                disk.index = (disk.index + (k > 0)) * LETTERS + (letters[k] - 'a');
            }
            disk.bus = disk.bus ?: names[i].bus;
            return disk;
        }
    }
    if (disk.bus && strcmp(disk.bus, "virtio") != 0 && strcmp(disk.bus, "scsi") != 0) {
        return disk;
    }
    xml_fail(xml, target ?: node, "a disk needs a <target> whose dev is a name such as vda or sdb");
    disk.bus = "";
    return disk;
}

static void copy_policies(Xml *xml, xmlNode *driver, json_t *opts)
{
    static const char *const policies[] = {
        "default", "stop", "report", "ignore", "enospace", NULL
    };
    static const char *const actions[] = { NULL, "stop", "report", "ignore", "enospc" };
    const char *on_write = actions[xml_choice(xml, driver, "error_policy", policies, 0)];
    const char *on_read = actions[xml_choice(xml, driver, "rerror_policy", policies, 0)];

    opts_set_text(opts, "werror", on_write);
    opts_set_text(opts, "rerror", on_read ?: g_strcmp0(on_write, "enospc") ? on_write : NULL);
}

bool domain_disk_opts(Domain *dom, xmlNode *node, json_t *opts)
{
    static const XmlRename sizes[] = { { "logical_block_size", "logical_block_size" },
                                       { "physical_block_size", "physical_block_size" },
                                       {} };
    static const XmlRename geometry[] = {
        { "cyls", "cyls" }, { "heads", "heads" }, { "secs", "secs" }, {}
    };
    Xml *xml = &dom->xml;
    xmlNode *blockio = xml_child(xml, node, "blockio");

    xml_copy_numbers(xml, blockio, sizes, opts);
    opts_set_text(opts, "discard_granularity", xml_text(xml, blockio, "discard_granularity"));
    xml_copy_numbers(xml, xml_child(xml, node, "geometry"), geometry, opts);
    /* To libvirt, spaces at its ends are part of a serial. */
    opts_set_text(opts, "serial", xml_content(xml, xml_child(xml, node, "serial")));
    if (xml_child(xml, node, "shareable")) {
        json_object_set_new(opts, "share-rw", json_true());
    }
    copy_policies(xml, xml_child(xml, node, "driver"), opts);
    return domain_add_storage(dom, node, opts);
}

/* Takes @opts. */
static void finish_disk(Domain *dom, xmlNode *node, json_t *opts)
{
    if (domain_disk_opts(dom, node, opts)) {
        domain_add_storage_device(dom, node, opts);
    } else {
        json_decref(opts);
    }
}

/* Takes @opts. */
static void finish_vhost_user(Domain *dom, xmlNode *node, json_t *opts)
{
    Xml *xml = &dom->xml;
    xmlNode *source = xml_child(xml, node, "source");
    xmlNode *reconnect = xml_child(xml, source, "reconnect");
    const char *id = xml_printf(xml, "chr-vu-%s", opts_text(opts, "id"));
    uint64_t timeout = xml_number(xml, reconnect, "timeout", 0, UINT32_MAX / MS_PER_S);

    xml_choice(xml, source, "type", (const char *const[]){ "unix", NULL }, 0);
    xml_choice(xml, xml_peek(node, "driver"), "type", (const char *const[]){ "raw", NULL }, 0);
    xml_add(xml, source ?: node, SECTION_CHARDEV,
            json_pack("{s:s, s:s, s:s, s:I}", "backend", "socket", "id", id, "path",
                      xml_required(xml, source ?: node, "path"), "reconnect-ms",
                      (json_int_t)(xml_flag(xml, reconnect, "enabled") ? timeout * MS_PER_S : 0)));
    opts_set_text(opts, "chardev", id);
    domain_add_storage_device(dom, node, opts);
}

const char *domain_virtio_disk_id(Domain *dom, xmlNode *node)
{
    Xml *xml = &dom->xml;

    return domain_device_id(dom, node,
                            xml_printf(xml, "virtio-disk%u", read_target(xml, node).index));
}

static void add_virtio_disk(Domain *dom, const Disk *disk)
{
    static const XmlRename numbers[] = { { "queues", "num-queues" },
                                         { "queue_size", "queue-size" },
                                         {} };
    Xml *xml = &dom->xml;
    xmlNode *node = disk->node, *driver = xml_peek(node, "driver");
    bool vhost_user = xml_has(xml, node, "type", "vhostuser");
    json_t *opts =
        domain_virtio_opts(dom, node, vhost_user ? "vhost-user-blk" : "virtio-blk",
                           xml_text(xml, node, "model"), domain_virtio_disk_id(dom, node));

    xml_copy_numbers(xml, driver, numbers, opts);
    if (vhost_user) {
        finish_vhost_user(dom, node, opts);
    } else {
        domain_copy_iothreads(dom, driver, opts);
        finish_disk(dom, node, opts);
    }
}

static void copy_scsi_identity(Xml *xml, xmlNode *node, json_t *opts)
{
    const char *wwn = xml_text(xml, xml_child(xml, node, "wwn"), NULL);
    const char *serial = xml_content(xml, xml_peek(node, "serial"));
    xmlNode *target = xml_peek(node, "target");

    if (wwn) {
        opts_set_text(opts, "wwn",
                      g_str_has_prefix(wwn, "0x") ? wwn : xml_printf(xml, "0x%s", wwn));
    }
    opts_set_text(opts, "device_id", serial ?: xml_printf(xml, "drive-%s", opts_text(opts, "id")));
    opts_set_text(opts, "vendor", xml_text(xml, xml_child(xml, node, "vendor"), NULL));
    opts_set_text(opts, "product", xml_text(xml, xml_child(xml, node, "product"), NULL));
    xml_copy_numbers(xml, target, (const XmlRename[]){ { "rotation_rate", "rotation_rate" }, {} },
                     opts);
    xml_copy_switches(
        xml, target,
        (const XmlRename[]){ { "removable", "removable" }, { "dpofua", "dpofua" }, {} }, opts);
}

static void add_scsi_disk(Domain *dom, const Disk *disk, const char *refusal)
{
    Xml *xml = &dom->xml;
    xmlNode *node = disk->node, *address = xml_child(xml, node, "address");
    unsigned controller = xml_number(xml, address, "controller",
                                     address ? 0 : disk->index / DISKS_PER_CONTROLLER, UINT16_MAX);
    unsigned channel = xml_number(xml, address, "bus", 0, UINT8_MAX);
    unsigned target = xml_number(xml, address, "target", 0, UINT16_MAX);
    unsigned lun = xml_number(xml, address, "unit",
                              address ? 0 : disk->index % DISKS_PER_CONTROLLER, UINT16_MAX);
    const char *bus = domain_scsi_bus(dom, controller);
    const char *id = xml_printf(xml, "scsi%u-%u-%u-%u", controller, channel, target, lun);
    json_t *opts;

    dom->scsi_disks++;
    xml_choice(xml, address, "type", (const char *const[]){ "drive", NULL }, 0);
    if (refusal || !bus) {
        xml_unsupported(xml, node, refusal ?: "a disk on a SCSI controller other than virtio-scsi");
        return;
    }
    opts = json_pack("{s:s, s:s, s:s, s:i, s:i, s:i}", "driver", "scsi-hd", "id",
                     domain_device_id(dom, node, id), "bus", bus, "channel", channel, "scsi-id",
                     target, "lun", lun);
    copy_scsi_identity(xml, node, opts);
    finish_disk(dom, node, opts);
}

const char *domain_disk_bus(Domain *dom, xmlNode *node)
{
    return read_target(&dom->xml, node).bus;
}

static void add_disk(Domain *dom, const Disk *disk)
{
    static const char *const devices[] = { "disk", "cdrom", "floppy", "lun", NULL };
    static const char *const refusals[] = { NULL, "a CD-ROM", "a floppy drive",
                                            "SCSI passthrough (device='lun')" };
    Xml *xml = &dom->xml;
    const char *refusal = refusals[xml_choice(xml, disk->node, "device", devices, 0)];
    g_autofree char *bus = g_ascii_strup(disk->bus, -1);

    xml_use(disk->node);
    if (!strcmp(disk->bus, "scsi")) {
        add_scsi_disk(dom, disk, refusal);
    } else if (strcmp(disk->bus, "virtio") != 0) {
        xml_unsupported(xml, disk->node, refusal ?: xml_printf(xml, "a disk on the %s bus", bus));
    } else {
        if (refusal) {
            xml_unsupported(xml, disk->node, refusal);
        }
        /* Its queues are still worth explaining. */
        if (!refusal || !xml->import->will_run) {
            add_virtio_disk(dom, disk);
        }
    }
}

static int compare_disks(const void *opaque_a, const void *opaque_b)
{
    const Disk *a = opaque_a, *b = opaque_b;

    return a->group != b->group ? (int)a->group - (int)b->group : (int)a->index - (int)b->index;
}

/* libvirt sorts the disks of each kind of bus by their names. */
void domain_add_disks(Domain *dom)
{
    g_autoptr(GArray) disks = g_array_new(false, false, sizeof(Disk));
    g_autoptr(json_t) groups = json_object();

    XML_FOREACH (node, dom->devices, "disk") {
        Disk disk = read_target(&dom->xml, node);

        if (!json_object_get(groups, disk.bus)) {
            json_object_set_new(groups, disk.bus, json_integer(disks->len));
        }
        disk.group = json_integer_value(json_object_get(groups, disk.bus));
        g_array_append_val(disks, disk);
    }
    g_array_sort(disks, compare_disks);
    for (unsigned i = 0; i < disks->len && !dom->xml.error; i++) {
        add_disk(dom, &g_array_index(disks, Disk, i));
    }
}
