/*
 * MODE SENSE and MODE SELECT. The write cache is the one setting that a guest can change.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

enum {
    CDB_NO_DESCRIPTOR = 0x08,
    CDB_LONG_LBA = 0x10,
    CDB_PAGE_FORMAT = 0x10,

    MODE_DATA_MAX = 128,
    HEADER_WRITE_PROTECTED = 0x80,
    HEADER_DPOFUA = 0x10,
    HEADER_LONG_LBA = 0x01,
    SHORT_DESCRIPTOR_SIZE = 8,
    LONG_DESCRIPTOR_SIZE = 16,

    PAGE_HAS_SUBPAGE = 0x40,
    PAGE_GEOMETRY = 0x04,
    PAGE_CACHING = 0x08,
    PAGE_CONTROL = 0x0a,

    AUTOMATIC_REALLOCATION = 0x80,
    WRITE_CACHE_ENABLED = 0x04,
    UNRESTRICTED_REORDERING = 0x10,
    DEFAULT_ROTATION_RATE = 5400,
};

typedef struct ModePage {
    uint8_t code, size;
    void (*fill)(const SCSIDisk *disk, uint8_t *page);
} ModePage;

static void fill_error_recovery(const SCSIDisk *disk, uint8_t *page)
{
    page[2] = AUTOMATIC_REALLOCATION;
}

static void fill_geometry(const SCSIDisk *disk, uint8_t *page)
{
    put_be(page + 2, 3, disk->geometry.cyls);
    page[5] = disk->geometry.heads;
    put_be(page + 20, 2, disk->conf.rotation_rate ?: DEFAULT_ROTATION_RATE);
}

static void fill_caching(const SCSIDisk *disk, uint8_t *page)
{
    page[2] = load_relaxed(&disk->write_cache) ? WRITE_CACHE_ENABLED : 0;
}

static void fill_control(const SCSIDisk *disk, uint8_t *page)
{
    page[3] = UNRESTRICTED_REORDERING;
}

static const ModePage pages[] = {
    { PAGE_ERROR_RECOVERY, 12, fill_error_recovery },
    { PAGE_GEOMETRY, 24, fill_geometry },
    { PAGE_CACHING, 20, fill_caching },
    { PAGE_CONTROL, 12, fill_control },
};

static const ModePage *find_page(uint8_t code)
{
    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        if (pages[i].code == code) {
            return &pages[i];
        }
    }
    return NULL;
}

/* @out is zeroed. */
static void put_page(const SCSIDisk *disk, const ModePage *page, PageControl control, uint8_t *out)
{
    out[0] = page->code;
    out[1] = page->size - PAGE_HEADER_SIZE;
    if (control != VALUES_CHANGEABLE) {
        page->fill(disk, out);
    }
    if (page->code == PAGE_CACHING && control != VALUES_CURRENT) {
        bool set = control == VALUES_DEFAULT ? disk->default_write_cache
                                             : !SCSI_CONTROLLER(disk->bus)->conf.stateless;

        out[2] = set ? WRITE_CACHE_ENABLED : 0;
    }
}

static bool is_short_form(const SCSIRequest *req)
{
    return scsi_cdb_length(req->cdb[0]) == 6;
}

/* The allocation length of MODE SENSE, or the parameter list length of MODE SELECT. */
static unsigned data_length(const SCSIRequest *req)
{
    return is_short_form(req) ? req->cdb[4] : get_be(req->cdb + 7, 2);
}

/* ---- MODE SENSE ---- */

static size_t put_descriptor(const SCSIRequest *req, uint8_t *out)
{
    uint64_t blocks = load_relaxed(&req->disk->blocks);

    if (req->cdb[1] & CDB_NO_DESCRIPTOR) {
        return 0;
    }
    if (req->cdb[1] & CDB_LONG_LBA) {
        put_be(out, 8, blocks);
        put_be(out + 12, 4, BIT(req->disk->block_bits));
        return LONG_DESCRIPTOR_SIZE;
    }
    put_be(out, 4, MIN(blocks, UINT32_MAX));
    put_be(out + 5, 3, BIT(req->disk->block_bits));
    return SHORT_DESCRIPTOR_SIZE;
}

static void put_header(const SCSIRequest *req, uint8_t *data, size_t descriptor, size_t size)
{
    uint8_t flags = (req->disk->read_only ? HEADER_WRITE_PROTECTED : 0) |
                    (req->disk->conf.dpofua ? HEADER_DPOFUA : 0);

    if (is_short_form(req)) {
        data[0] = size - 1;
        data[2] = flags;
        data[3] = descriptor;
    } else {
        put_be(data, 2, size - 2);
        data[3] = flags;
        data[4] = descriptor == LONG_DESCRIPTOR_SIZE ? HEADER_LONG_LBA : 0;
        put_be(data + 6, 2, descriptor);
    }
}

static bool check_mode_sense(SCSIRequest *req, uint8_t code, PageControl control)
{
    if (code != PAGE_ALL && !find_page(code)) {
        return scsi_req_bad_field(req, 2);
    }
    if (req->cdb[3] && req->cdb[3] != SUBPAGE_ALL) {
        return scsi_req_bad_field(req, 3);
    }
    return control != VALUES_SAVED || scsi_req_fail(req, SENSE_SAVING_NOT_SUPPORTED);
}

void scsi_mode_sense(SCSIRequest *req)
{
    uint8_t data[MODE_DATA_MAX] = { 0 };
    uint8_t code = req->cdb[2] & PAGE_CODE_MASK;
    PageControl control = req->cdb[2] >> PAGE_CONTROL_SHIFT;
    size_t size = is_short_form(req) ? MODE_HEADER_6_SIZE : MODE_HEADER_10_SIZE;
    size_t descriptor = put_descriptor(req, data + size);

    if (!check_mode_sense(req, code, control)) {
        return;
    }
    size += descriptor;
    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        if (code == PAGE_ALL || code == pages[i].code) {
            put_page(req->disk, &pages[i], control, data + size);
            size += pages[i].size;
        }
    }
    put_header(req, data, descriptor, size);
    scsi_req_reply(req, data, size, data_length(req));
}

/* ---- MODE SELECT ---- */

typedef struct ModeList {
    const uint8_t *data;
    size_t size, at;
    int write_cache; /* -1 unless the list has the caching page */
} ModeList;

static bool need_bytes(SCSIRequest *req, const ModeList *list, size_t bytes)
{
    return bytes <= list->size - list->at || scsi_req_fail(req, SENSE_PARAMETER_LIST_LENGTH);
}

static bool parse_header(SCSIRequest *req, ModeList *list)
{
    size_t header = is_short_form(req) ? MODE_HEADER_6_SIZE : MODE_HEADER_10_SIZE;
    size_t descriptor;

    if (!need_bytes(req, list, header)) {
        return false;
    }
    descriptor = is_short_form(req) ? list->data[3] : get_be(list->data + 6, 2);
    if (descriptor && descriptor != SHORT_DESCRIPTOR_SIZE && descriptor != LONG_DESCRIPTOR_SIZE) {
        return scsi_req_bad_parameter(req, header - 1);
    }
    if (!need_bytes(req, list, header + descriptor)) {
        return false;
    }
    list->at = header + descriptor;
    /* Both kinds of descriptor end with the block size. */
    return !descriptor || get_be(list->data + list->at - 3, 3) == BIT(req->disk->block_bits) ||
           scsi_req_bad_parameter(req, list->at - 3);
}

static bool parse_page(SCSIRequest *req, ModeList *list)
{
    const uint8_t *sent = list->data + list->at;
    const ModePage *page = find_page(sent[0] & (PAGE_HAS_SUBPAGE | PAGE_CODE_MASK));
    uint8_t current[MODE_DATA_MAX] = { 0 };
    uint8_t changeable[MODE_DATA_MAX] = { 0 };

    if (!page) {
        return scsi_req_bad_parameter(req, list->at);
    }
    if (!need_bytes(req, list, page->size)) {
        return false;
    }
    put_page(req->disk, page, VALUES_CURRENT, current);
    put_page(req->disk, page, VALUES_CHANGEABLE, changeable);
    changeable[1] = 0; /* the length */
    for (unsigned i = 1; i < page->size; i++) {
        if ((sent[i] ^ current[i]) & ~changeable[i]) {
            return scsi_req_bad_parameter(req, list->at + i);
        }
    }
    if (page->code == PAGE_CACHING) {
        list->write_cache = !!(sent[2] & WRITE_CACHE_ENABLED);
    }
    list->at += page->size;
    return true;
}

static bool parse_list(SCSIRequest *req, ModeList *list)
{
    bool ok = !list->size || parse_header(req, list);

    if (ok && list->at < list->size && !(req->cdb[1] & CDB_PAGE_FORMAT)) {
        return scsi_req_bad_field(req, 1);
    }
    while (ok && list->at < list->size) {
        ok = parse_page(req, list);
    }
    return ok;
}

void scsi_mode_select(SCSIRequest *req)
{
    g_autofree uint8_t *data = g_malloc(data_length(req));
    ModeList list = { .data = data, .size = data_length(req), .write_cache = -1 };

    if (!scsi_req_receive(req, data, list.size) || !parse_list(req, &list)) {
        return;
    }
    if (list.write_cache >= 0) {
        store_relaxed(&req->disk->write_cache, list.write_cache);
    }
    if (list.write_cache) {
        scsi_req_good(req, list.size);
    } else {
        scsi_req_flush(req, list.size); /* the guest will never ask for that again */
    }
}
