/*
 * Encrypted qcow2 images. Only data clusters are encrypted, with their place in the file as the
 * tweak. A cluster from the reserve does not read as zeroes then, so each is written whole.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* Eight key slots take 2 MiB. */
#define MAX_LUKS_BYTES (16 * MiB)

static const char *const format_names[] = { "luks", "ephemeral", NULL };

const PropType qcow2_encryption_type =
    PROP_TYPE("BlockdevQcow2Encryption",
              PROP(ENUM, "format", Qcow2Encryption, format, "luks",
                   "ephemeral: a random key for an empty image, whose data end with the node",
                   .choices = format_names),
              PROP_INCLUDE(crypt_props, Qcow2Encryption, crypt));

static bool is_ephemeral(const Qcow2 *s)
{
    return s->encryption && s->encryption->format == QCOW2_EPHEMERAL;
}

bool qcow2_encryption_check(Qcow2 *s, Error **errp)
{
    s->crypt = s->encryption ? &s->encryption->crypt : NULL;
    return !s->crypt || !s->crypt->secret == is_ephemeral(s) ||
           error_setg(errp, "encrypt: the format luks needs 'key-secret', and no other takes it");
}

static bool check_volume(LuksPlace place, LuksVolume *volume, Error **errp)
{
    volume->data_offset = 0;
    return volume->version == 1 ||
           qcow2_damaged(errp, "its LUKS header has another version than 1");
}

static bool unlock(Qcow2 *s, const Qcow2Header *header, Error **errp)
{
    LuksPlace place = { s->file, header->luks_offset, header->luks_bytes };
    uint64_t size = block_node_size(s->file);

    if (!place.bytes || place.bytes > MAX_LUKS_BYTES || place.offset % BIT(header->cluster_bits) ||
        place.offset > size || place.bytes > size - place.offset) {
        return qcow2_damaged(errp, "its LUKS header is missing, too large, or outside the file");
    }
    return crypt_unlock(s->crypt, place, check_volume, errp);
}

bool qcow2_unlock_data(Qcow2 *s, const Qcow2Header *header, Error **errp)
{
    bool has_passphrase = s->crypt && s->crypt->secret;

    if (header->encrypted && !has_passphrase) {
        error_setg(errp, "it is encrypted, and needs its passphrase");
        error_append_hint(errp, CRYPT_SECRET_HINT("encrypt.key-secret"));
        return false;
    }
    if (has_passphrase && !header->encrypted) {
        error_setg(errp, "it is given a passphrase, but is not encrypted");
        error_append_hint(errp, "'qemu-img convert -o encrypt.format=luks' makes a copy that is");
        return false;
    }
    s->node->crypt = s->crypt;
    if (s->crypt && !has_passphrase) {
        return s->crypt->volume.key || crypt_use_random_key(s->crypt, errp);
    }
    return !has_passphrase || unlock(s, header, errp);
}

bool qcow2_check_ephemeral(Qcow2 *s, Error **errp)
{
    if (!is_ephemeral(s) || s->encryption->found_empty) {
        return true;
    }
    s->encryption->found_empty =
        !s->header.snapshots && buffer_is_zero(s->l1, s->header.l1_size * sizeof(*s->l1));
    return s->encryption->found_empty ||
           error_setg(errp, "an ephemeral key is only for an empty image");
}

int qcow2_execute_data(Qcow2 *s, BlockRequest *req)
{
    return s->crypt ? crypt_execute(s->crypt, s->file, req) : block_execute(s->file, req);
}

void qcow2_data_channel_open(Qcow2 *s, Qcow2Channel *channel)
{
    const NodeChannel *base = &channel->base;

    channel->data = base->file;
    if (s->crypt) {
        channel->cipher.base =
            (NodeChannel){ .node = base->node, .thread = base->thread, .file = base->file };
        crypt_channel_open(&channel->cipher, s->crypt);
        channel->data = &channel->cipher.base;
    }
}
