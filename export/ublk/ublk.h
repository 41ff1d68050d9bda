/*
 * The ublk export: a node as a block device of this host. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "export/disk-options.h"

#include <liburing.h>
#include <linux/ublk_cmd.h>
#include <sys/ioctl.h>

/* From Linux 6.4 commands are encoded as ioctls are, and distributions build only that form in. */
#define UBLK_ENCODE_READ(command) _IOR('u', command, struct ublksrv_ctrl_cmd)
#define UBLK_ENCODE(command) _IOWR('u', command, struct ublksrv_ctrl_cmd)
#define UBLK_ENCODE_IO(command) _IOWR('u', command, struct ublksrv_io_cmd)

/* From Linux 6.9. */
#ifndef UBLK_U_CMD_DEL_DEV_ASYNC
#define UBLK_U_CMD_DEL_DEV_ASYNC UBLK_ENCODE_READ(0x14)
#endif

/* From Linux 6.16. An older kernel drops the flag, and refuses the command. */
#ifndef UBLK_F_UPDATE_SIZE
#define UBLK_F_UPDATE_SIZE BIT(10)
#define UBLK_U_CMD_UPDATE_SIZE UBLK_ENCODE(0x15)
#endif

#define UBLK_MAX_REQUEST_BYTES (512 * KiB)
#define UBLK_ANY_DEVICE UINT32_MAX

/* ---- control.c: the kernel's devices ---- */

typedef struct UblkControl {
    int fd;
} UblkControl;

/* See export_prepare(). */
void ublk_prepare(void);
UblkControl *ublk_control_open(Error **errp);
void ublk_control_close(UblkControl *control);

/* 0 or -errno. It may wait for I/O. Context: any thread but an iothread. */
int ublk_command(UblkControl *control, unsigned op, uint32_t id, void *buf, size_t size,
                 uint64_t data);

typedef struct UblkDisk {
    struct ublk_params params;
    /* Whether the device @id, which waits for a server, may have this disk's files. */
    bool (*check_files)(void *opaque, uint32_t id, Error **errp);
    void *opaque;
} UblkDisk;

/*
 * Take over the device that an earlier process left with the tag in *@info, or else make one as
 * *@info and @disk say. *@info then describes it, and *@recovering tells which happened.
 */
bool ublk_claim(UblkControl *control, struct ublksrv_ctrl_dev_info *info, UblkDisk *disk,
                bool *recovering, Error **errp);
/* Whether the block device @id, or a partition of it, is mounted or open. */
bool ublk_in_use(uint32_t id);
/* Delete a device that is stopped, without waiting for its last user. */
void ublk_delete(UblkControl *control, uint32_t id);
/* Give the started device @id the size @sectors, unless it has that. 0 or -errno. */
int ublk_set_size(UblkControl *control, uint32_t id, uint64_t sectors);

/* ---- queue.c ---- */

typedef struct UblkQueue UblkQueue;

/* Start fetching requests from the character device @fd. With @fua every write is stable. */
UblkQueue *ublk_queue_new(int fd, unsigned index, unsigned depth, BlockBackend *blk,
                          IOThread *thread, bool fua, Error **errp);
/* Fail the requests that wait for a retry, from now on. */
void ublk_queue_give_up(UblkQueue *queue);
/* Wait until the kernel, which has stopped the device, has ended every command. */
void ublk_queue_free(UblkQueue *queue);
/*
 * Wait for the requests at the storage, and take no more: the kernel gives the rest to the next
 * server. Its commands stay pending, so the queue's memory stays until the process ends.
 */
void ublk_queue_abandon(UblkQueue *queue);
