/*
 * A file that a tool makes, which gets its name only when it is whole.
 *
 * It never replaces another file, and nothing stays of it if the tool fails or is killed before.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/guard.h"

#include <sys/stat.h>

typedef struct NewFile {
    int fd;
    int directory;   /* where it was made */
    char *temporary; /* its name there, if it needs one */
    Guard guard;     /* removes that */
    int home;        /* the directory of .name */
    char *name;      /* once it has one */
    char *label;     /* for messages */
    bool keep;       /* set this, or new_file_free() removes it again */
} NewFile;

/*
 * Make a private file in @directory. The kernel never knows the path of a file that began without
 * a name, so one that is to become a disk has to be @named from the start.
 */
NewFile *new_file_in(int directory, const char *label, bool named, Error **errp);
/* The same in the directory of @path, which must not exist. */
NewFile *new_file_for(const char *path, bool named, Error **errp);
void new_file_free(NewFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NewFile, new_file_free)

/* Give it the owner and the permissions of the image at @path, and never wider ones. */
void new_file_inherit(NewFile *file, const char *path, const struct stat *st);
/* Put it on stable storage as @name in @directory. */
bool new_file_publish_as(NewFile *file, int directory, const char *name, Error **errp);
/* The same, at the path of new_file_for(). */
bool new_file_publish(NewFile *file, Error **errp);

/* Returns a descriptor, or -1. @parent may be AT_FDCWD. */
int directory_open(int parent, const char *path, Error **errp);
bool directory_sync(int directory, const char *label, Error **errp);
