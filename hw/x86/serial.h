/*
 * The serial port: a 16550A at SERIAL_PORT, on the chardev machine->serial. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "layout.h"

#define SERIAL_PORTS 8

typedef struct Serial Serial;

Serial *serial_new(Machine *machine, Error **errp);
void serial_free(Serial *serial);
void serial_reset(Serial *serial);
void serial_state(Serial *serial, StateIO *s);
