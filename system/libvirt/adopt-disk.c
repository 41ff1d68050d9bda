/*
 * The rules of "adopt" for disks and their images.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "block/qcow2.h"
#include "system/libvirt/adopt-internal.h"

#include <fcntl.h>

#define DRIVE "-blockdev null-co,node-name=d "
#define NODE ",node-name=n,file=f"
#define NBD "-blockdev nbd,node-name=n,server.type=inet,server.host=h,server.port=1"
#define KEY "-object secret,id=s,data=d,keyid=k,iv=i"
#define SCSI "-device virtio-scsi-pci "
#define SOURCE "file dev pool volume mode startupPolicy index name tls tlsHostname"
#define DISK "type snapshot model"

/* ---- Images ---- */

/* What the XML of a domain that is off does not tell: features of qcow2, and backing files. */
static void check_chain(Adopt *adopt, xmlNode *disk, const char *path)
{
    static const char *const formats[] = { "raw", "luks", "qcow2", NULL };
    g_auto(GStrv) chain = qcow2_read_chain(path);

    for (char **next = chain; path; path = *next++) {
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        g_autofree char *below = NULL;
        g_autoptr(Error) err = NULL;

        if (fd < 0) {
            adopt_note(adopt, disk, "the image '%s' was not checked: %s", path, strerror(errno));
        } else if (!qcow2_check_header(fd, &below, &err)) {
            adopt_obstacle(adopt, disk, "'%s': %s", path, err->message);
        } else if (below && !g_strv_contains(formats, below)) {
            adopt_obstacle(adopt, disk, "the backing file of '%s' is not raw, LUKS or qcow2", path);
        }
        if (g_strcmp0(below, "qcow2") != 0) {
            return;
        }
    }
}

/* @holder is a <disk> or a <backingStore>. */
static const char *image_path(Adopt *adopt, xmlNode *holder)
{
    return adopt_value(adopt, holder, "source/file") ?: adopt_value(adopt, holder, "source/dev");
}

static void check_image(Adopt *adopt, xmlNode *disk)
{
    const char *path = image_path(adopt, disk);

    if (path) {
        check_chain(adopt, disk, path);
    } else if (adopt_value(adopt, disk, "source/*")) {
        adopt_note(adopt, disk, "the image was not checked, since it has no path");
    }
}

static void check_encryption(Adopt *adopt, xmlNode *node)
{
    xmlNode *holder = xml_is(node->parent, "source") ? node->parent->parent : node->parent;
    const char *path = image_path(adopt, holder);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    g_autoptr(Error) err = NULL;

    if (xml_peek(holder, "transient")) {
        adopt_obstacle(adopt, node, "the overlay of a transient disk would have its plain text");
    } else if (fd < 0) {
        adopt_note(adopt, node, "the image cannot be read, so its cipher was not checked");
    } else if (!block_check_luks_cipher(fd, 0, &err)) {
        adopt_obstacle(adopt, node, "'%s': %s", path, err->message);
    }
}

static const AdoptRule image_rules[] = {
    { "encryption", "format=luks engine=|qemu",
      .options = KEY " -blockdev luks" NODE ",key-secret=s", .check = check_encryption,
      .children = ADOPT_PLAIN("secret") },
    { "encryption", .lacks = "virtlane has no such encryption" },
    { "auth", .attributes = "username", .options = KEY, .children = ADOPT_PLAIN("secret") },
    { .children = adopt_common_rules },
};

static const AdoptRule source_children[] = {
    { "host snapshot config reconnect", .attributes = "*" },
    { "seclabel", .is_opaque = true },
    { "slices", .children = ADOPT_PLAIN("slice") },
    { "reservations", .options = "-blockdev file,node-name=n,filename=f,pr-manager=p" },
    { "dataStore", .options = "-blockdev qcow2" NODE ",data-file=d" },
    { .children = image_rules },
};

const AdoptRule adopt_source_rules[] = {
    { "source", "tls=yes", .options = NBD ",tls-creds=t", .goes_on = true },
    { "source", "protocol=", SOURCE, .children = source_children },
    { "source", "protocol=nbd", SOURCE, NBD, .children = source_children },
    { "source", "protocol=rbd", SOURCE, "-blockdev rbd,node-name=n,pool=p,image=i",
      .children = source_children },
    { "source", .lacks = "the only protocols are nbd and rbd" },
    { .children = image_rules },
};

static const AdoptRule metadata_rules[] = {
    { "metadata_cache", .children = ADOPT_PLAIN("max_size") },
    {},
};

static const AdoptRule backing_rules[] = {
    { "format", .options = "-blockdev {type}" NODE, .children = metadata_rules },
    { "backingStore", "type=|file|block|volume|network", "index", .children = backing_rules },
    { .children = adopt_source_rules },
};

/* ---- Drives ---- */

const AdoptRule adopt_mapping_rules[] = {
    { "iothreads", .children = ADOPT_RULES(NULL, { "iothread", .attributes = "id",
                                                   .children = ADOPT_PLAIN("queue") }) },
    { .children = metadata_rules },
};

static const AdoptRule drive_rules[] = {
    { "driver", "type=*", .options = "-blockdev {type}" NODE, .goes_on = true },
    { "driver", "copy_on_read=on", .options = "-blockdev copy-on-read" NODE, .goes_on = true },
    { "driver", "discard_no_unref=*", .goes_on = true,
      .options = "-blockdev qcow2" NODE ",discard-no-unref={discard_no_unref}" },
    { "driver",
      .attributes = "name type cache io discard detect_zeroes error_policy rerror_policy iothread "
                    "copy_on_read discard_no_unref",
      .options = ADOPT_VIRTIO_OPTIONS ",num-queues={queues},queue-size={queue_size}"
                                      ",ioeventfd={ioeventfd},event_idx={event_idx}",
      .children = adopt_mapping_rules },
    { "target", .attributes = "dev bus tray",
      .options = ",rotation_rate={rotation_rate},removable={removable},dpofua={dpofua}" },
    { "serial", .options = ",serial={.}" },
    { "wwn vendor product readonly shareable" },
    { "transient", .attributes = "shareBacking" },
    { "boot", .attributes = "order" },
    { "geometry", .options = ",cyls={cyls},heads={heads},secs={secs},bios-chs-trans={trans}" },
    { "blockio", .options = ",logical_block_size={logical_block_size}"
                            ",physical_block_size={physical_block_size}"
                            ",discard_granularity={discard_granularity}" },
    { "iotune", .children = ADOPT_PLAIN(
                    "group_name size_iops_sec total_bytes_sec read_bytes_sec write_bytes_sec "
                    "total_iops_sec read_iops_sec write_iops_sec total_bytes_sec_max "
                    "read_bytes_sec_max write_bytes_sec_max total_iops_sec_max read_iops_sec_max "
                    "write_iops_sec_max total_bytes_sec_max_length read_bytes_sec_max_length "
                    "write_bytes_sec_max_length total_iops_sec_max_length "
                    "read_iops_sec_max_length write_iops_sec_max_length") },
    { "mirror", .lacks = "a block job has to end first" },
    { .children = backing_rules },
};

static void check_scsi_controller(Adopt *adopt, xmlNode *disk)
{
    if (!adopt->has_scsi && !adopt->is_ours) {
        adopt_obstacle(adopt, disk, "it has no <controller>, so QEMU gives it an LSI adapter");
    }
}

static void note_ide(Adopt *adopt, xmlNode *disk)
{
    if (!adopt->is_ours) {
        adopt_note(adopt, disk, "the drive moves from IDE to SATA, so the guest needs AHCI for it");
    }
}

const AdoptRule adopt_disk_rules[] = {
    { "disk", "type=dir|nvme|vhostvdpa", .lacks = "virtlane has no such type of disk" },
    { "disk", "device=lun", .lacks = "virtlane passes no SCSI commands through" },
    { "disk", "driver/type=qcow2", .check = check_image, .goes_on = true },
    { "disk", "type=vhostuser", "device snapshot model",
      "-machine memory-backend=m -object memory-backend-memfd,id=m,size=128M "
      "-chardev socket,id=c,path=p -device vhost-user-blk-pci,chardev=c",
      .children = ADOPT_RULES(
          drive_rules, { "source", "type=unix", "path", .children = ADOPT_PLAIN("reconnect") }) },
    { "disk", "device=|disk target/bus=virtio", DISK, DRIVE "-device virtio-blk-pci,drive=d",
      .children = drive_rules },
    { "disk", "device=|disk target/bus=scsi", DISK, DRIVE SCSI "-device scsi-hd,drive=d",
      .check = check_scsi_controller, .children = drive_rules },
    { "disk", "device=cdrom target/bus=scsi", DISK, SCSI "-device scsi-cd",
      .check = check_scsi_controller, .children = drive_rules },
    { "disk", "device=cdrom target/bus=sata", DISK, "-device ich9-ahci,id=s -device ide-cd,bus=s.0",
      .children = drive_rules },
    { "disk", "device=cdrom target/bus=ide", DISK, "-device ide-cd,bus=ide.0", .check = note_ide,
      .children = drive_rules },
    { "disk", .lacks = "disks have to be on virtio or SCSI, and CD-ROMs on SCSI, SATA or IDE" },
    {},
};
