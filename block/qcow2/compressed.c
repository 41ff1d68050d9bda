/*
 * Reads of compressed clusters.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#include <zlib.h>
#ifdef CONFIG_ZSTD
#include <zstd.h>
#endif

/* Both stop once they have a whole cluster: the input may go on with the next one's bytes. */
static bool inflate_zlib(void *out, size_t out_bytes, void *in, size_t in_bytes)
{
    z_stream stream = {
        .next_in = in, .avail_in = in_bytes, .next_out = out, .avail_out = out_bytes
    };
    int ret;

    /* A negative window size means that there is no zlib header. */
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) {
        return false;
    }
    ret = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    return (ret == Z_STREAM_END || ret == Z_BUF_ERROR) && !stream.avail_out;
}

#ifdef CONFIG_ZSTD
/* Frame by frame and in one step each, which needs no memory for a window. */
static bool inflate_zstd(void *out, size_t out_bytes, void *in, size_t in_bytes)
{
    size_t produced = 0, used = 0;

    while (produced < out_bytes) {
        size_t frame = ZSTD_findFrameCompressedSize((char *)in + used, in_bytes - used), length;

        if (ZSTD_isError(frame)) {
            return false;
        }
        length =
            ZSTD_decompress((char *)out + produced, out_bytes - produced, (char *)in + used, frame);
        if (ZSTD_isError(length)) {
            return false;
        }
        produced += length;
        used += frame;
    }
    return true;
}
#endif

static bool (*const inflaters[])(void *out, size_t out_bytes, void *in, size_t in_bytes) = {
    [QCOW2_ZLIB] = inflate_zlib,
#ifdef CONFIG_ZSTD
    [QCOW2_ZSTD] = inflate_zstd,
#endif
};

static int fill_slot(Qcow2 *s, Qcow2Inflated *slot, uint64_t word)
{
    uint64_t bytes, offset = qcow2_compressed_offset(s, word, &bytes);
    g_autofree void *input = g_malloc(bytes);
    int ret = qcow2_read_bytes(s, offset, input, bytes);

    if (ret < 0) {
        return ret;
    }
    if (!slot->data) {
        slot->data = g_malloc(s->cluster_size);
    }
    slot->word = 0;
    if (!inflaters[s->header.compression](slot->data, s->cluster_size, input, bytes)) {
        return qcow2_corrupt(s, "the compressed cluster at %#" PRIx64 " is invalid", offset);
    }
    slot->word = word;
    return 0;
}

/* A slot never goes stale: no compressed cluster is written, so an entry is never used again. */
int qcow2_read_compressed(Qcow2 *s, uint64_t word, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    Qcow2Inflated *slot = &s->inflated[(offset >> s->cluster_bits) % QCOW2_INFLATED_SLOTS];
    QCOW2_GUARD(&slot->lock);
    int ret = slot->word == word ? 0 : fill_slot(s, slot, word);

    if (!ret) {
        iov_from_buf(data.iov, data.niov, data.skip, (char *)slot->data + offset % s->cluster_size,
                     bytes);
    }
    return ret;
}

void qcow2_inflated_free(Qcow2 *s)
{
    for (unsigned i = 0; i < QCOW2_INFLATED_SLOTS; i++) {
        g_clear_pointer(&s->inflated[i].data, g_free);
        s->inflated[i].word = 0;
    }
}
