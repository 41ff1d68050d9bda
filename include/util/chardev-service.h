/*
 * A protocol that is served on a chardev, by a thread of its own, to one peer after another.
 *
 * Output is queued, so that no sender ever waits for the peer. While much of it is queued no more
 * input is taken, and a peer that lets the queue grow beyond that is dropped.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/chardev.h"

typedef struct ChardevService ChardevService;

/* Context: the service's thread, without the BQL. */
typedef struct ChardevServiceOps {
    const char *name; /* of the thread, and of the chardev's user */
    /* A peer has come, or has gone. */
    void (*connection)(ChardevService *service, void *opaque, bool up);
    /* Returns how many of the @size bytes it took: at least one. */
    size_t (*input)(void *opaque, const char *data, size_t size);
    /* Optional. Takes a descriptor that came with the input that follows. */
    void (*descriptor)(void *opaque, int fd);
} ChardevServiceOps;

/* A client that does not reconnect fails here if it cannot connect. Context: control. */
ChardevService *chardev_service_start(const char *chardev, const ChardevServiceOps *ops,
                                      void *opaque, Error **errp);
/* Send what is queued if the peer reads, and free. Context: control; releases the BQL. */
void chardev_service_stop(ChardevService *service);

/* Dropped while there is no peer. Context: any thread. */
void chardev_service_send(ChardevService *service, const char *data, size_t size);
