/*
 * The host's end of the serial port: a chardev behind two buffers.
 *
 * Nothing here waits for the peer while the machine runs. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct Console Console;

/*
 * With @escapes, the terminal passes Ctrl-c on to the guest, and Ctrl-a x quits. The main loop
 * calls @ready when there is input, or room for output again.
 */
Console *console_new(const char *chardev, bool escapes, void (*ready)(void *opaque), void *opaque,
                     Error **errp);
/* Waits for a peer that is still reading the output. */
void console_free(Console *console);

bool console_has_room(const Console *console);
/* @byte is lost if there is no peer, or if the caller goes on for long without room. */
void console_put(Console *console, uint8_t byte);
/* False if there is no input. */
bool console_get(Console *console, uint8_t *byte);
