/*
 * The PACKET command, and the reads that it asks for.
 *
 * An iothread reads a piece at a time into the drive's own buffer, and the main loop, which has to
 * raise INTx anyway, copies it to the guest. Storage never has guest memory, so a pause or a reset
 * need not wait for it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"
#include "hw/ide/atapi.h"

#define PIECE_BYTES IOTHREAD_TURN_BYTES

enum {
    FEATURE_DMA = 0x01,
    REASON_COMPLETE = 0x03, /* the count register: a status, to the host */
    ERROR_SENSE_KEY_SHIFT = 4,
};

static_assert(ATA_PACKET_MAX == SCSI_CDB_MAX, "a packet is a CDB");

/* ---- On the iothread ---- */

static void piece_read(BlockRequest *req, int ret)
{
    AtapiDrive *drive = container_of(req, AtapiDrive, piece.req);
    AtapiPiece *piece = &drive->piece;

    piece->ret = ret;
    if (ret < 0) {
        piece->action = blk_handle_error(drive->mmc.channels[0], req, ret);
        memset(piece->iov.iov_base, 0, piece->iov.iov_len); /* for rerror=ignore */
    }
    main_loop_post(&piece->ended);
}

static void submit_piece(Work *work)
{
    AtapiDrive *drive = container_of(work, AtapiDrive, piece.submit);

    blk_submit(drive->mmc.channels[0], &drive->piece.req);
}

/* ---- Under the BQL ---- */

static void finish(AtapiDrive *drive, SCSISense sense)
{
    AtaResult result = {
        .status = ATA_STATUS_READY | (sense == SENSE_NONE ? 0 : ATA_STATUS_ERROR),
        .error = SENSE_KEY(sense) << ERROR_SENSE_KEY_SHIFT,
        .count = REASON_COMPLETE,
        .pio = !(drive->command.features & FEATURE_DMA),
    };

    drive->active = false;
    mmc_set_sense(&drive->mmc, sense);
    ahci_port_finish(drive->ata.port, result);
}

static void start_piece(AtapiDrive *drive, uint64_t offset, uint64_t bytes)
{
    AtapiPiece *piece = &drive->piece;

    piece->iov.iov_len = MIN(bytes, PIECE_BYTES);
    piece->req = (BlockRequest){
        .op = BLOCK_OP_READ,
        .offset = offset,
        .bytes = piece->iov.iov_len,
        .iov = &piece->iov,
        .niov = 1,
        .done = piece_read,
    };
    drive->piece_state = PIECE_WANTED;
    iothread_post(drive->mmc.threads[0], &piece->submit);
}

/* A read comes here for each piece, so none is taken from another medium. */
static void proceed(AtapiDrive *drive)
{
    MmcResult result;

    mmc_execute(&drive->mmc, drive->command.packet, &result);
    drive->total = result.bytes;
    if (!result.bytes) {
        /* A reply that is cut short is no error: the driver has all that it made room for. */
        if (ahci_port_send(drive->ata.port, result.reply, result.size) != AHCI_SENT_FAULT) {
            finish(drive, result.sense);
        }
    } else if (drive->piece_state == PIECE_IDLE) {
        start_piece(drive, result.offset + drive->sent, result.bytes - drive->sent);
    }
}

static void deliver_piece(AtapiDrive *drive)
{
    const struct iovec *data = &drive->piece.iov;

    drive->sent += data->iov_len;
    switch (ahci_port_send(drive->ata.port, data->iov_base, data->iov_len)) {
    case AHCI_SENT_ALL:
        if (drive->sent < drive->total) {
            proceed(drive);
        } else {
            finish(drive, SENSE_NONE);
        }
        break;
    case AHCI_SENT_OVERFLOW:
        finish(drive, SENSE_DATA_PHASE_ERROR);
        break;
    case AHCI_SENT_FAULT:
        break;
    }
}

static void piece_ended(Work *work)
{
    AtapiDrive *drive = container_of(work, AtapiDrive, piece.ended);
    BlockErrorAction action = drive->piece.ret < 0 ? drive->piece.action : BLOCK_ERROR_IGNORE;
    bool wanted = drive->piece_state == PIECE_WANTED;

    drive->piece_state = PIECE_IDLE;
    if (action == BLOCK_ERROR_STOP && drive->ata.online && drive->ata.port->running) {
        runstate_request(RUN_REQUEST_IO_ERROR); /* the port starts the command again after that */
    } else if (wanted && action == BLOCK_ERROR_REPORT) {
        finish(drive, SENSE_READ_ERROR);
    } else if (wanted) {
        deliver_piece(drive);
    } else if (drive->active) {
        proceed(drive); /* this read has waited for the buffer */
    }
    ahci_port_update(drive->ata.port);
}

void atapi_packet_execute(AtapiDrive *drive, const AtaCommand *command)
{
    drive->active = true;
    drive->command = *command;
    drive->sent = 0;
    proceed(drive);
}

void atapi_packet_cancel(AtapiDrive *drive)
{
    drive->active = false;
    if (drive->piece_state == PIECE_WANTED) {
        drive->piece_state = PIECE_ORPHANED;
    }
}

void atapi_packet_init(AtapiDrive *drive)
{
    drive->piece.iov.iov_base = g_aligned_alloc(1, PIECE_BYTES, GUEST_PAGE_SIZE);
    drive->piece.submit.fn = submit_piece;
    drive->piece.ended.fn = piece_ended;
}

void atapi_packet_destroy(AtapiDrive *drive)
{
    main_loop_cancel(&drive->piece.ended);
    g_aligned_free(drive->piece.iov.iov_base);
}
