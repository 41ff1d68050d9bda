/*
 * The QMP monitor.
 *
 * Commands are tables with typed arguments and replies, from which the schema and the reference
 * come. Each monitor has a thread, which runs one command at a time with the BQL held. Context:
 * control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"
#include "util/props.h"

typedef struct QmpCommand {
    const char *name;
    /*
     * The arguments are parsed into a struct of .args_size bytes. NULL: it takes none. Without a
     * size, .run gets the JSON object, for a parser that the command line uses too and that works
     * from the same table.
     */
    const Prop *args;
    size_t args_size;
    /* Returns the reply (qmp_ok() if there is nothing to say), or NULL with an error. */
    json_t *(*run)(void *args, Error **errp);
    /* It does without machine_turn, and so runs while another command waits. */
    bool concurrent;
    const Prop *returns; /* NULL: the empty object */
    const char *help;    /* what it does, as a sentence */
    const char
        *feature; /* a flag in the schema, by which QEMU's clients know that it can do more */
} QmpCommand;

/* For .returns: an object of the PropType @type_, a list of them, or a value of any kind. */
#define QMP_STRUCT(type_) QMP_VALUE(STRUCT, .type = &(type_))
#define QMP_LIST(type_) QMP_VALUE(STRUCT, .type = &(type_), .list = true)
#define QMP_VALUE(kind_, ...) (&(const Prop)MEMBER_OPT(kind_, "return", NULL, __VA_ARGS__))

/* @table ends with an empty entry. */
void qmp_register(const QmpCommand *table);
#define QMP_REGISTER(commands) AT_STARTUP(commands, qmp_register(commands))

/* Every QmpCommand, by name. */
GPtrArray *qmp_commands(void);
/* The entry of the command that this thread runs, for a .run that serves several. */
const QmpCommand *qmp_running_command(void);

/* The empty reply, or NULL if @succeeded is false. An error with the code ENODEV is DeviceNotFound.
 */
static inline json_t *qmp_ok(bool succeeded)
{
    return succeeded ? json_object() : NULL;
}

/*
 * Call @fn once, when the client of the running command has gone or its monitor closes: on that
 * monitor's thread, with the BQL held, and the latest first. Context: a command's .run.
 */
void qmp_on_disconnect(void (*fn)(void *opaque), void *opaque);

/*
 * For the .run of a command that sets something on a device which a destination has yet to make:
 * succeed, and run the command again in qmp_run_postponed().
 */
json_t *qmp_postpone(void);
bool qmp_run_postponed(Error **errp);

/* Serve QMP on the chardev @chardev. Commands run once the BQL is released. */
bool qmp_monitor_add(const char *chardev, bool pretty, Error **errp);
/* Send what is queued, and end every monitor. Releases the BQL while it waits. */
void qmp_monitor_close_all(void);

/* Carry out -add-fd. Context: control. */
bool fdsets_add_inherited(const Config *config, Error **errp);
