/*
 * The keeper: a small second process that does the few things which a confined process may not.
 *
 * Landlock can allow removing every file below a directory, but not just our socket in it, and no
 * file that does not exist yet. So the keeper is told during start-up what it may be asked later,
 * and is then sealed. Without a keeper, each call does its job directly.
 *
 * Context: the main thread at start-up, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define KEEPER_TEXT_BYTES (2 * PATH_MAX)

/* A task's arguments and results. They come from a process that may have been taken over. */
typedef struct KeeperCall {
    int fd;     /* borrowed, or -1 */
    int opened; /* a result that is the caller's to close, or -1 */
    int number;
    char text[KEEPER_TEXT_BYTES], more[KEEPER_TEXT_BYTES];
} KeeperCall;

typedef struct KeeperTask {
    /* Returns 0 or more, or -errno. */
    int (*run)(KeeperCall *call);
    /* For storage. It gets a process of its own, and so changes nothing in the keeper's memory. */
    bool may_wait;
} KeeperTask;

void keeper_register(const KeeperTask *task);
#define KEEPER_TASK(name, run, may_wait)                                                           \
    static const KeeperTask name = { run, may_wait };                                              \
    AT_STARTUP(name, keeper_register(&(name)))

/* Some task will be needed after start-up. */
void keeper_retain(void);
/* Fork, before there are threads. The keeper ends with this process. */
bool keeper_start(Error **errp);
/* Start-up is over. A keeper with nothing to do ends. */
void keeper_seal(void);
void keeper_stop(void);

/* ---- Context: any thread but an iothread, or a task ---- */

bool keeper_is_sealed(void);
/* Whether there is one, other than the caller. */
bool keeper_runs(void);
/* And it still is root, as this process no longer is. */
bool keeper_outranks(void);

/* The texts may be NULL, and are cut short. */
KeeperCall *keeper_call_new(int fd, int number, const char *text, const char *more);
/* The task's result, or -EPIPE if the keeper has gone. */
int keeper_run(const KeeperTask *task, KeeperCall *call);

/* @path has just been made, for keeper_remove() to remove once. */
void keeper_adopt(const char *path);
void keeper_remove(const char *path);
