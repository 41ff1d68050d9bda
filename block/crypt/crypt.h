/*
 * The encryption of an image's data, which the drivers luks and qcow2 share.
 *
 * Data pass through buffers of our own in both directions, so a guest sees no cipher text, and
 * cannot change what a cipher is working on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"
#include "block/crypt/luks.h"
#include "util/cipher.h"

/* For an image that lacks its passphrase. */
#define CRYPT_SECRET_HINT(option)                                                                  \
    "add -object secret,id=ID,file=PATH and " option "=ID; or --key-file PATH to 'serve' or 'run'"

/* The options, and what they have unlocked. It starts zeroed. */
struct Crypt {
    char *secret; /* NULL if the key is random */
    LuksLimits limits;

    /* These change under the BQL, and only while no request is in flight. */
    LuksVolume volume; /* a request's offset makes its tweak, and goes .data_offset further down */
    unsigned generation;
    GBytes *start; /* of the header that was unlocked */

    pthread_mutex_t lock;
    GSList *spare; /* each an Xts, for threads that block */
};

/* They fill a Crypt. */
extern const Prop crypt_props[];

/* ---- key.c. Context: a driver's hooks that may wait, unless said. ---- */

/* Judges a header, and may adapt what the driver takes from it. */
typedef bool CryptCheck(LuksPlace place, LuksVolume *volume, Error **errp);

/* Get the key from the header at @place, unless that is still the one that it came from. */
bool crypt_unlock(Crypt *crypt, LuksPlace place, CryptCheck *check, Error **errp);
bool crypt_use_random_key(Crypt *crypt, Error **errp);
void crypt_forget_key(Crypt *crypt);
/* Context: any thread. NULL if the library fails. */
Xts *crypt_borrow(Crypt *crypt);
void crypt_give_back(Crypt *crypt, Xts *xts);
/* For a new image with the same passphrase, which is as slow to try there. Context: control. */
GBytes *crypt_new_header_like(const Crypt *crypt, Error **errp);
/* Add to QMP's BlockDeviceInfo and its ImageInfo. Context: control. */
void crypt_describe(const Crypt *crypt, json_t *info, json_t *image);

/* ---- io.c ---- */

/* A read, a write or a write of zeroes, through the cipher to @file. Context: no iothread. */
int crypt_execute(Crypt *crypt, BlockNode *file, const BlockRequest *req);

/* It takes reads and writes. */
typedef struct CryptChannel {
    NodeChannel base;
    Crypt *crypt;
    Xts *xts;
    unsigned generation; /* of that */
    STAILQ_HEAD(, BlockRequest) waiting;
    uint64_t buffered; /* the bytes of its parts */
    bool starting;
    BlockPool parts;
} CryptChannel;

/* Its .base has the node, the thread and the file's channel. Context: control. */
void crypt_channel_open(CryptChannel *channel, Crypt *crypt);
void crypt_channel_close(CryptChannel *channel);
/* Context: the channel's iothread. */
void crypt_submit(NodeChannel *base, BlockRequest *req);

/* ---- policy.c. Context: control. ---- */

/* That of the highest encrypted image that @node reads from, or NULL. */
const Crypt *block_find_crypt(const BlockNode *node);
/* That through which writes to @node pass, or NULL. */
const Crypt *block_write_crypt(const BlockNode *node);

/* Whether old data of @source may wait in @scratch. */
bool block_check_scratch(const BlockNode *source, const BlockNode *scratch, Error **errp);
/* Whether @target may keep a copy of it. One in plain text gets a warning. */
bool block_check_copy(const BlockNode *source, const BlockNode *target, Error **errp);
/* Whether @overlay may take its writes. */
bool block_check_overlay_key(const BlockNode *source, const BlockNode *overlay, Error **errp);
/* Whether whoever has the options of @source could open @successor. */
bool block_shares_secret(const BlockNode *source, const BlockNode *successor);
