/*
 * What the parts of the sandbox share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/sandbox.h"

#include <sys/types.h>

/* What a process may do besides serving what it has open. */
typedef enum SandboxNeeds {
    NEED_NOTHING = 0,
    NEED_CONNECT = 1 << 0, /* reach a backend or a storage server again */
    NEED_RESOLVE = 1 << 1, /* and that by the name of a host or a service */
    NEED_MANAGE = 1 << 2,  /* make files and sockets, as hotplug, migration and backup do */
    NEED_NOTIFY = 1 << 3,  /* talk to systemd */
    NEED_START = 1 << 4,   /* make rings, and set the sandbox up */
    NEED_INET = 1 << 5,    /* open TCP and UDP sockets for a guest */
    NEED_TAP = 1 << 6,     /* adapt a tap to a guest's driver */
    NEED_LUKS = 1 << 7,    /* unlock an image that comes late, or has got a new header */
} SandboxNeeds;

/* A sanitizer reads /proc and traces the process, and coverage is written to files at the end. */
#if defined(CONFIG_SANITIZER) || defined(CONFIG_COVERAGE_DIR)
#define SANDBOX_INSTRUMENTED 1
#else
#define SANDBOX_INSTRUMENTED 0
#endif

/* ---- syscalls.c ---- */

/* Before the first filter, which relies on it. */
bool syscalls_refuse_clone3(Error **errp);
/* Deny every thread the system calls that @needs does not call for. Filters add up. */
bool syscalls_restrict(SandboxNeeds needs, Error **errp);

/* ---- files.c ---- */

typedef enum FileAccess {
    FILES_READ,
    FILES_WRITE,  /* those that exist */
    FILES_MANAGE, /* and make and remove files and sockets */
} FileAccess;

/* Begin the list of files, with what the system has to provide for @needs. */
bool files_begin(SandboxNeeds needs, bool writes_markers, Error **errp);
/* Add a file, or all below a directory. */
bool files_allow(const char *path, FileAccess access, Error **errp);
/* Hold the calling thread, and those that it will start, to the list so far. Returns an errno. */
int files_confine_thread(void);
void files_end(void);

/* ---- user.c ---- */

/* Look @text, a name or UID:GID, up. */
bool user_find(const char *text, Error **errp);
/* Make every thread that user, for good. */
bool user_become(Error **errp);
