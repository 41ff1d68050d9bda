/*
 * Serving virtio-blk requests.
 *
 * A request is a byte stream in each direction: the header and then the data to write; the data
 * read and then the status. Where the descriptors cut them means nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-blk-request.h"

#define HEADER_SIZE sizeof(struct virtio_blk_outhdr)
#define STATUS_SIZE 1

static_assert(sizeof(BlockRequest) <= VIRTQUEUE_PRIVATE_SIZE, "the request fits its element");

static inline BlockRequest *request_of(VirtQueueElement *elem)
{
    return (BlockRequest *)elem->private;
}

static inline void complete(VirtQueueElement *elem, uint8_t status)
{
    const struct iovec *last = &elem->in[elem->in_num - 1];

    ((uint8_t *)last->iov_base)[last->iov_len - 1] = status;
    virtqueue_push(elem, MIN(elem->in_len, UINT32_MAX));
}

static bool well_formed(VirtQueueElement *elem)
{
    if (likely(elem->out_len >= HEADER_SIZE && elem->in_len >= STATUS_SIZE)) {
        return true;
    }
    virtqueue_drop(elem, "a request lacks its header or its status byte");
    return false;
}

void virtio_blk_fail(VirtQueueElement *elem)
{
    if (well_formed(elem)) {
        complete(elem, VIRTIO_BLK_S_IOERR);
    }
}

static COLD void request_failed(BlockRequest *req, int ret)
{
    VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);
    VirtIOBlock *vblk = virtio_blk_of(elem->vq->vdev);
    BlockErrorAction action = BLOCK_ERROR_REPORT;

    if (ret == BLOCK_RECALLED) {
        virtqueue_put_off(elem);
        return;
    }
    if (ret == -EFAULT) {
        virtqueue_touch_buffers(elem);
    } else {
        action = blk_handle_error(vblk->channels[elem->vq->lane], req, ret);
    }

    if (action == BLOCK_ERROR_STOP) {
        virtqueue_hold(elem);
    } else {
        complete(elem, action == BLOCK_ERROR_IGNORE ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR);
    }
}

static void request_done(BlockRequest *req, int ret)
{
    if (unlikely(ret)) {
        request_failed(req, ret);
    } else {
        complete(VIRTQUEUE_ELEMENT(req), VIRTIO_BLK_S_OK);
    }
}

static inline void submit(VirtIOBlock *vblk, VirtQueueElement *elem, BlockOp op, unsigned flags,
                          uint64_t sector, uint64_t bytes)
{
    BlockRequest *req = request_of(elem);

    req->op = op;
    req->flags = flags;
    req->offset = sector << BLOCK_SECTOR_BITS;
    req->bytes = bytes;
    req->done = request_done;
    blk_submit(vblk->channels[elem->vq->lane], req);
}

/* Whole logical blocks, inside the disk. */
static inline bool range_ok(const VirtIOBlock *vblk, uint64_t sector, uint64_t bytes)
{
    uint64_t sectors = load_relaxed(&vblk->sectors);

    return sector <= sectors && bytes <= BLOCK_REQUEST_MAX_BYTES &&
           bytes >> BLOCK_SECTOR_BITS <= sectors - sector &&
           !((sector << BLOCK_SECTOR_BITS | bytes) & (vblk->conf.block.logical_block_size - 1));
}

static inline unsigned write_flags(const VirtIOBlock *vblk)
{
    return load_relaxed(&vblk->write_back) ? 0 : BLOCK_FUA;
}

static ALWAYS_INLINE void transfer(VirtIOBlock *vblk, VirtQueueElement *elem, uint64_t sector,
                                   bool write)
{
    BlockRequest *req = request_of(elem);
    uint64_t bytes = write ? elem->out_len - HEADER_SIZE : elem->in_len - STATUS_SIZE;

    if (unlikely(!range_ok(vblk, sector, bytes) || (write && vblk->read_only))) {
        complete(elem, VIRTIO_BLK_S_IOERR);
    } else if (unlikely(!bytes)) {
        complete(elem, VIRTIO_BLK_S_OK);
    } else {
        req->iov = virtqueue_slice(elem, !write, write ? HEADER_SIZE : 0, bytes, &req->niov);
        submit(vblk, elem, write ? BLOCK_OP_WRITE : BLOCK_OP_READ, write ? write_flags(vblk) : 0,
               sector, bytes);
    }
}

static void discard_or_zero(VirtIOBlock *vblk, VirtQueueElement *elem, bool zero)
{
    const VirtIOBlockConf *conf = &vblk->conf;
    uint32_t known_flags = zero ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;
    uint32_t max_sectors = zero ? conf->max_write_zeroes_sectors : conf->max_discard_sectors;
    struct virtio_blk_discard_write_zeroes range = { 0 };
    size_t got = iov_to_buf(elem->out, elem->out_num, HEADER_SIZE, &range, sizeof(range));
    uint64_t bytes = (uint64_t)range.num_sectors << BLOCK_SECTOR_BITS;

    if (!(zero ? conf->write_zeroes : conf->discard) || range.flags & ~known_flags ||
        elem->out_len > HEADER_SIZE + sizeof(range)) {
        complete(elem, VIRTIO_BLK_S_UNSUPP);
    } else if (got < sizeof(range) || range.num_sectors > max_sectors || vblk->read_only ||
               !range_ok(vblk, range.sector, bytes)) {
        complete(elem, VIRTIO_BLK_S_IOERR);
    } else if (!bytes) {
        complete(elem, VIRTIO_BLK_S_OK);
    } else if (zero) {
        submit(vblk, elem, BLOCK_OP_WRITE_ZEROES,
               write_flags(vblk) | (range.flags ? BLOCK_MAY_UNMAP : 0), range.sector, bytes);
    } else {
        submit(vblk, elem, BLOCK_OP_DISCARD, 0, range.sector, bytes);
    }
}

static void get_id(const VirtIOBlock *vblk, VirtQueueElement *elem)
{
    const char *serial = vblk->conf.serial ? vblk->conf.serial : "";
    char id[VIRTIO_BLK_ID_BYTES] = { 0 };

    memcpy(id, serial, strnlen(serial, sizeof(id)));
    iov_from_buf(elem->in, elem->in_num, 0, id, MIN(sizeof(id), elem->in_len - STATUS_SIZE));
    complete(elem, VIRTIO_BLK_S_OK);
}

static COLD void handle_other(VirtIOBlock *vblk, VirtQueueElement *elem, uint32_t type)
{
    request_of(elem)->iov = NULL;
    request_of(elem)->niov = 0;

    switch (type) {
    case VIRTIO_BLK_T_FLUSH:
    case VIRTIO_BLK_T_FLUSH | VIRTIO_BLK_T_OUT: /* as the first drivers sent it */
        submit(vblk, elem, BLOCK_OP_FLUSH, 0, 0, 0);
        break;
    case VIRTIO_BLK_T_DISCARD:
    case VIRTIO_BLK_T_WRITE_ZEROES:
        discard_or_zero(vblk, elem, type == VIRTIO_BLK_T_WRITE_ZEROES);
        break;
    case VIRTIO_BLK_T_GET_ID:
        get_id(vblk, elem);
        break;
    default:
        complete(elem, VIRTIO_BLK_S_UNSUPP);
    }
}

void virtio_blk_handle(VirtQueueElement *elem)
{
    VirtIOBlock *vblk = virtio_blk_of(elem->vq->vdev);
    struct virtio_blk_outhdr header;

    if (unlikely(!well_formed(elem))) {
        return;
    }
    if (unlikely(elem->overlong)) {
        complete(elem, VIRTIO_BLK_S_IOERR);
        return;
    }
    if (likely(elem->out[0].iov_len >= HEADER_SIZE)) {
        memcpy(&header, elem->out[0].iov_base, HEADER_SIZE);
        compiler_barrier(); /* the guest can change its copy after our checks */
    } else {
        iov_to_buf(elem->out, elem->out_num, 0, &header, HEADER_SIZE);
    }

    if (header.type == VIRTIO_BLK_T_IN) {
        transfer(vblk, elem, header.sector, false);
    } else if (header.type == VIRTIO_BLK_T_OUT) {
        transfer(vblk, elem, header.sector, true);
    } else {
        handle_other(vblk, elem, header.type);
    }
}
