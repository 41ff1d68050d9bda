/*
 * What a guest asks while it scans the bus: INQUIRY with its pages, REPORT LUNS and REQUEST SENSE.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

enum {
    CDB_DESCRIPTOR_SENSE = 0x01,

    /* Byte 0 of the replies for an absent LUN: the qualifier and the device type. */
    PERIPHERAL_NOT_CONNECTED = 0x3f,
    PERIPHERAL_IMPOSSIBLE = 0x7f,

    STANDARD_SIZE = 96,
    HIERARCHICAL_FORMAT_2 = 0x12,
    COMMAND_QUEUING = 0x02,

    VPD_HEADER_SIZE = 4,
    VPD_MAX_SIZE = 512,
    VPD_FIRST_OF_TYPE = 0xb0, /* from here on, the device type says what a page is */
    VPD_BLOCK_PAGE_SIZE = 64,
    VPD_PROVISIONING_SIZE = 8,
    WRITE_SAME_NON_ZERO = 0x01,
    UNMAP_AND_WRITE_SAME = 0xe0,
    PROVISIONING_RESOURCE = 1,
    PROVISIONING_THIN = 2,

    /* The first two bytes of a designator: protocol, code set, association and type. */
    DESIGNATOR_TEXT = 0x0200,
    DESIGNATOR_UNIT_NAA = 0x0103,
    DESIGNATOR_SAS_PORT_NAA = 0x6193,
    DESIGNATOR_SAS_PORT_NUMBER = 0x6194,
    DESIGNATOR_HEADER_SIZE = 4,

    SELECT_WELL_KNOWN = 1,
    SELECT_ALL = 2,
    LUN_SIZE = 8,

    SENSE_CURRENT_DESCRIPTOR = 0x72,
    SENSE_DESCRIPTOR_SIZE = 8,
};

static size_t standard_data(const SCSIDisk *disk, uint8_t *data)
{
    static const uint16_t standards[] = { 0x0060 /* SAM-3 */, 0x0300 /* SPC-3 */,
                                          0x04c0 /* SBC-3 */ };

    data[2] = SCSI_VERSION_SPC_3;
    data[3] = HIERARCHICAL_FORMAT_2;
    data[4] = STANDARD_SIZE - 5;
    data[7] = COMMAND_QUEUING;
    scsi_put_names(data, disk ? disk->conf.vendor : "", disk ? disk->conf.product : "",
                   disk ? disk->conf.version : "");
    for (size_t i = 0; disk && i < G_N_ELEMENTS(standards); i++) {
        put_be(data + 58 + 2 * i, 2, standards[i]);
    }
    return STANDARD_SIZE;
}

/* ---- Vital product data. Each fills a zeroed page, and returns its size: 0 if there is none. */

static size_t vpd_serial(const SCSIDisk *disk, uint8_t *page)
{
    const char *serial = disk->conf.serial;

    if (!serial) {
        return 0;
    }
    scsi_put_text(page + VPD_HEADER_SIZE, strlen(serial), serial);
    return VPD_HEADER_SIZE + strlen(serial);
}

static size_t put_designator_header(uint8_t *out, uint16_t kind, size_t size)
{
    put_be(out, 2, kind);
    out[3] = size;
    return DESIGNATOR_HEADER_SIZE + size;
}

static size_t put_number_designator(uint8_t *out, uint16_t kind, unsigned size, uint64_t value)
{
    if (!value) {
        return 0;
    }
    put_be(out + DESIGNATOR_HEADER_SIZE, size, value);
    return put_designator_header(out, kind, size);
}

static size_t vpd_identification(const SCSIDisk *disk, uint8_t *page)
{
    const SCSIDiskConf *conf = &disk->conf;
    size_t length = conf->device_id ? strlen(conf->device_id) : 0;
    uint8_t *out = page + VPD_HEADER_SIZE;

    if (length) {
        scsi_put_text(out + DESIGNATOR_HEADER_SIZE, length, conf->device_id);
        out += put_designator_header(out, DESIGNATOR_TEXT, length);
    }
    out += put_number_designator(out, DESIGNATOR_UNIT_NAA, 8, conf->wwn);
    out += put_number_designator(out, DESIGNATOR_SAS_PORT_NAA, 8, conf->port_wwn);
    out += put_number_designator(out, DESIGNATOR_SAS_PORT_NUMBER, 4, conf->port_index);
    return out - page;
}

static size_t vpd_block_limits(const SCSIDisk *disk, uint8_t *page)
{
    uint32_t granularity = MIN(disk->conf.block.min_io_size >> disk->block_bits, UINT16_MAX);

    page[4] = WRITE_SAME_NON_ZERO;
    put_be(page + 6, 2, MIN(granularity, disk->max_io_blocks));
    put_be(page + 8, 4, disk->max_io_blocks);
    put_be(page + 12, 4,
           MIN(disk->conf.block.opt_io_size >> disk->block_bits, disk->max_io_blocks));
    put_be(page + 20, 4, disk->max_unmap_blocks);
    put_be(page + 24, 4, SCSI_MAX_UNMAP_EXTENTS);
    put_be(page + 28, 4, disk->unmap_granularity);
    put_be(page + 36, 8, disk->max_io_blocks); /* of WRITE SAME */
    return VPD_BLOCK_PAGE_SIZE;
}

static size_t vpd_characteristics(const SCSIDisk *disk, uint8_t *page)
{
    put_be(page + 4, 2, disk->conf.rotation_rate);
    return VPD_BLOCK_PAGE_SIZE;
}

static size_t vpd_provisioning(const SCSIDisk *disk, uint8_t *page)
{
    page[5] = UNMAP_AND_WRITE_SAME;
    page[6] = disk->unmap_granularity ? PROVISIONING_THIN : PROVISIONING_RESOURCE;
    return VPD_PROVISIONING_SIZE;
}

static const struct {
    uint8_t code;
    size_t (*fill)(const SCSIDisk *disk, uint8_t *page);
} vpd_pages[] = {
    { 0x80, vpd_serial },          { 0x83, vpd_identification }, { 0xb0, vpd_block_limits },
    { 0xb1, vpd_characteristics }, { 0xb2, vpd_provisioning },
};

static bool may_have_page(const SCSIDisk *disk, uint8_t code)
{
    return code < VPD_FIRST_OF_TYPE || disk->type == SCSI_TYPE_DISK;
}

/* Page 0, which lists itself first. An absent LUN has no other. */
static size_t vpd_supported(const SCSIDisk *disk, uint8_t *page)
{
    size_t size = VPD_HEADER_SIZE + 1;
    uint8_t scratch[VPD_MAX_SIZE];

    for (size_t i = 0; disk && i < G_N_ELEMENTS(vpd_pages); i++) {
        if (may_have_page(disk, vpd_pages[i].code) && vpd_pages[i].fill(disk, scratch)) {
            page[size++] = vpd_pages[i].code;
        }
    }
    return size;
}

static size_t vpd_page(const SCSIDisk *disk, uint8_t code, uint8_t *page)
{
    size_t size = code ? 0 : vpd_supported(disk, page);

    for (size_t i = 0; disk && i < G_N_ELEMENTS(vpd_pages); i++) {
        if (vpd_pages[i].code == code && may_have_page(disk, code)) {
            size = vpd_pages[i].fill(disk, page);
        }
    }
    page[1] = code;
    put_be(page + 2, 2, size - VPD_HEADER_SIZE);
    return size;
}

static SCSIAddress address_of(const SCSIRequest *req)
{
    SCSIAddress address;

    scsi_address_parse(req->header.lun, &address);
    return address;
}

void scsi_inquiry(SCSIRequest *req)
{
    uint8_t data[VPD_MAX_SIZE] = { req->disk ? req->disk->type : 0 };
    uint8_t code = req->cdb[2];
    size_t size = 0;

    if (req->cdb[1] & SCSI_INQUIRY_VPD) {
        size = vpd_page(req->disk, code, data);
    } else if (!code) {
        size = standard_data(req->disk, data);
    }
    if (!size) {
        scsi_req_bad_field(req, 2);
        return;
    }
    if (!req->disk) {
        /* A guest that finds LUN 0 merely not connected goes on to REPORT LUNS. */
        data[0] = address_of(req).lun ? PERIPHERAL_IMPOSSIBLE : PERIPHERAL_NOT_CONNECTED;
    }
    scsi_req_reply(req, data, size, get_be(req->cdb + 3, 2));
}

/* LUN 0 is always listed, since it answers whether or not it has a disk. */
static void list_luns(GByteArray *list, const SCSITarget *target)
{
    unsigned end = target ? load_relaxed(&target->end) : 1;

    for (unsigned lun = 0; lun < end; lun++) {
        uint8_t entry[LUN_SIZE] = { 0 };

        if (!lun || scsi_target_disk(target, lun)) {
            put_be(entry, 2, scsi_lun_encode(lun));
            g_byte_array_append(list, entry, sizeof(entry));
        }
    }
}

void scsi_report_luns(SCSIRequest *req)
{
    static const uint8_t header[LUN_SIZE];
    const SCSIBus *bus = &scsi_req_controller(req)->bus;
    unsigned id = address_of(req).target;
    g_autoptr(GByteArray) list = g_byte_array_new();

    if (req->cdb[2] > SELECT_ALL) {
        scsi_req_bad_field(req, 2);
        return;
    }
    g_byte_array_append(list, header, sizeof(header));
    if (req->cdb[2] != SELECT_WELL_KNOWN) {
        /* Cleared first, so that a change that the list misses raises it again. */
        scsi_target_set_attention(bus, id, SCSI_ATTENTION_LUNS, false);
        list_luns(list, scsi_bus_target(bus, id));
    }
    put_be(list->data, 4, list->len - sizeof(header));
    scsi_req_reply(req, list->data, list->len, get_be(req->cdb + 6, 4));
}

/* A failed command delivers its own sense data, so only a unit attention can be waiting. */
void scsi_request_sense(SCSIRequest *req)
{
    SCSISense sense = req->disk ? scsi_disk_take_attention(req->disk) : SENSE_LUN_NOT_SUPPORTED;
    uint8_t data[SENSE_FIXED_SIZE] = { SENSE_CURRENT_DESCRIPTOR, SENSE_KEY(sense), SENSE_ASC(sense),
                                       SENSE_ASCQ(sense) };

    if (req->cdb[1] & CDB_DESCRIPTOR_SENSE) {
        scsi_req_reply(req, data, SENSE_DESCRIPTOR_SIZE, req->cdb[4]);
    } else {
        scsi_sense_build(data, sense);
        scsi_req_reply(req, data, sizeof(data), req->cdb[4]);
    }
}
