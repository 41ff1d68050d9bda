/*
 * A device's end of a chardev: buffers in both directions, peers that come and go, and the log.
 *
 * Nothing here waits for the peer while the machine runs. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct CharFrontend CharFrontend;

/* What becomes of the output once the peer has stopped reading for a while. */
typedef enum CharStall {
    CHAR_STALL_WAIT,        /* the guest waits */
    CHAR_STALL_DROP_ON_PTY, /* the same, unless it is a terminal that somebody has left alone */
    CHAR_STALL_DROP,        /* it is dropped */
} CharStall;

typedef struct CharFrontendConf {
    const char *chardev;
    const char *user; /* for messages; borrowed for the frontend's life */
    CharStall stall;
    bool escapes; /* the terminal passes Ctrl-c on to the guest, and Ctrl-a x quits */
    /* The main loop calls it when there is input or room again, or a peer has come or gone. */
    void (*ready)(void *opaque);
    void *opaque;
} CharFrontendConf;

CharFrontend *char_frontend_new(const CharFrontendConf *conf, Error **errp);
/* With @linger, wait without the BQL for a peer that is still reading the output. */
void char_frontend_free(CharFrontend *fe, bool linger);

/* There is a peer, or input that one has left behind. */
bool char_frontend_is_connected(const CharFrontend *fe);
/* Whether the guest has its end open, for query-chardev. It has at first. */
void char_frontend_set_open(CharFrontend *fe, bool open);

/* How much may be written now. */
size_t char_frontend_room(const CharFrontend *fe);
/* @data is lost if there is no peer, or if the caller goes on for long without room. */
void char_frontend_write(CharFrontend *fe, const void *data, size_t size);

/* The input that waits, and its *@size. It stays until it is consumed. */
const uint8_t *char_frontend_input(const CharFrontend *fe, size_t *size);
void char_frontend_consume(CharFrontend *fe, size_t size);
