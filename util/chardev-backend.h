/*
 * What a kind of chardev implements. Each registers itself, from a file of its own.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/chardev.h"

struct ChardevBackend {
    const char *name;
    const char *short_form; /* for -serial and -qmp; a path follows if it ends in a colon */
    unsigned position;      /* in messages, from 1; those without one follow by name */
    size_t size;            /* of its struct, which starts with the Chardev */
    const Prop *props;      /* they fill that struct; may be NULL */
    bool exclusive;         /* the process can have only one */

    /* Any hook but connect may be NULL. This one opens nothing. */
    bool (*check)(Chardev *chr, Error **errp);
    /* On failure it has undone its own work. */
    bool (*open)(Chardev *chr, Error **errp);
    /*
     * As chardev_connect(). Both descriptors start as -1, and are closed after a failure. Context:
     * any thread but an iothread.
     */
    bool (*connect)(Chardev *chr, int *in, int *out, Error **errp);
    /* As chardev_connect_now(), if connect can wait. */
    bool (*connect_now)(Chardev *chr, int *in, int *out, Error **errp);
    /* Undo open. */
    void (*close)(Chardev *chr);
    /* As chardev_filename(), if that is more than the name of the kind. */
    char *(*filename)(const Chardev *chr);
};

void chardev_register(const ChardevBackend *backend);
#define CHARDEV_REGISTER(backend) AT_STARTUP(backend, chardev_register(&(backend)))
