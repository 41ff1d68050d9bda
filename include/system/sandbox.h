/*
 * The sandbox, which docs/security.md describes. Context: the main thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct Setup Setup;

typedef struct SandboxDirs {
    char *joined;
    PROP_LIST_OF(char *) list; /* once they are parsed, in either case */
} SandboxDirs;

/* SECTION_SANDBOX and SECTION_RUN_WITH */
typedef struct SandboxOptions {
    OnOffAuto enable;
    SandboxDirs dirs;
    char *user, *state;
} SandboxOptions;

extern const Prop sandbox_props[], run_with_props[];

/* Opens nothing. Call sandbox_options_free() after a failure too. */
bool sandbox_options_parse(SandboxOptions *options, const Config *config, Error **errp);
void sandbox_options_free(SandboxOptions *options);

/*
 * Before there are threads. From here on no program can be run, and each new thread is confined
 * before it does anything. Only the main thread can still open any file.
 */
bool sandbox_begin(const Setup *setup, Error **errp);
/* Once the images are open, and before a thread starts that may take one over. */
bool sandbox_admit_overlays(Error **errp);
/* Everything is open: drop root, confine the main thread, and forbid what only start-up needs. */
bool sandbox_close(Error **errp);
void sandbox_end(void);

/* Whether this kernel can filter system calls, and restrict files. */
bool sandbox_probe_seccomp(Error **errp);
bool sandbox_probe_landlock(Error **errp);
