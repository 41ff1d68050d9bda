/*
 * The directory of "virtlane backup --to": its chains, and the manifest of each run.
 *
 * docs/backup.md describes the names and the manifests, which are a released format.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/disk.h"
#include "tools/disk/new-file.h"

/* Starts the name of each bitmap that continues a backup. */
#define CHAIN_BITMAP_PREFIX "backup-"

typedef struct Chains {
    const char *path;
    int root;
    char *tag;       /* in the names of the bitmaps that lead here */
    char *name;      /* of the chain that this run adds to */
    int directory;   /* that chain's, or -1 */
    bool is_new;     /* this run has made it */
    unsigned number; /* of this run in it */
    json_t *last;    /* the manifest of its last run, or NULL */
    json_t *manifest;
    bool found_any; /* there are chains, even if none can be continued */
} Chains;

/* Opens the directory @path, and makes it if it is missing. */
bool chains_open(Chains *chains, const char *path, Error **errp);
/* Also removes a chain that this run has made and left empty. */
void chains_close(Chains *chains);

/* Find the chain that the bitmaps of @disks continue. */
void chains_find(Chains *chains, const GPtrArray *disks);
/* Whether that has had its share of runs. */
bool chains_is_long(const Chains *chains);
/*
 * The entry in its last manifest that an increment of @disk can build on; else NULL, and *@why is
 * a new string.
 */
json_t *chains_base(const Chains *chains, const Disk *disk, bool encrypted, char **why);
/* Have this run start a new chain. */
bool chains_start(Chains *chains, Error **errp);

char *chains_file_name(const Chains *chains, const Disk *disk);
/* For messages. */
char *chains_path(const Chains *chains, const char *name);
char *chains_new_bitmap(const Chains *chains);
/* Those of @disk's bitmaps that no later run needs. @used may be NULL. */
GPtrArray *chains_spent_bitmaps(const Chains *chains, const Disk *disk, const char *used);

/* Note the published @file, with the @base that it builds on and the @bitmap that continues it. */
void chains_add(Chains *chains, const Disk *disk, const NewFile *file, json_t *base,
                const char *bitmap, bool encrypted);
/* Write the manifest, which makes the run count. */
bool chains_finish(Chains *chains, Error **errp);

/* The name of the file that an entry of a manifest stands for. */
const char *chains_entry_file(json_t *entry);
