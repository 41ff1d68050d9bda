/*
 * The commands of a disk, for the table in commands.c.
 *
 * Each gets a CDB whose reserved bits are clear, and ends the request, at once or later. Context:
 * the queue's iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/request.h"

typedef void SCSIHandler(SCSIRequest *req);

/* An UNMAP takes this many extents at most. */
#define SCSI_MAX_UNMAP_EXTENTS 255

/* commands.c: check any element of a request queue, and run its command. */
void scsi_execute(VirtQueueElement *elem);
/* The part of that for a disk, or for an absent LUN. */
SCSIHandler scsi_disk_dispatch;

/* inquiry.c. These three also answer for an absent LUN. */
SCSIHandler scsi_inquiry, scsi_report_luns, scsi_request_sense;

/* mode.c */
SCSIHandler scsi_mode_sense, scsi_mode_select;

/* read-write.c */
SCSIHandler scsi_read, scsi_write, scsi_write_and_verify;
SCSIHandler scsi_pre_fetch, scsi_synchronize_cache, scsi_start_stop_unit;
/* Read or write a range that has been checked, to or from the command's data. */
void scsi_transfer(SCSIRequest *req, BlockOp op, unsigned flags, uint64_t offset, uint64_t bytes);
void scsi_transfer_done(BlockRequest *io, int ret);

/* ranges.c */
SCSIHandler scsi_verify, scsi_write_same, scsi_unmap;

/* capacity.c */
SCSIHandler scsi_read_capacity_10, scsi_read_capacity_16, scsi_get_lba_status;
