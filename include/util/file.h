/*
 * Opens the files that a user names: by a path, or as /dev/fdset/N.
 *
 * The calls may wait for storage, and need no BQL. Context: any thread but an iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <fcntl.h>
#include <sys/stat.h>

/*
 * As open(), and close-on-exec. A new file gets the mode 0666, less the umask. The error's code is
 * the errno. What the sandbox forbids, the keeper opens if it is one of the server's own files.
 *
 * From a set, a regular file or a block device has @flags, and an open file description whose locks
 * nobody else uses. O_CREAT and O_EXCL mean nothing there.
 */
int file_open(const char *path, int flags, Error **errp);
/* As close_fd(), for what file_open() returned. Its locks go, even if its sender has a copy. */
void file_close(int *fd);
#define AUTO_FILE_CLOSE __attribute__((cleanup(file_close)))
/* Close the file at @fd, and move that at *@from to its number. On failure nothing has changed. */
bool file_replace(int fd, int *from, Error **errp);

bool file_is_fdset(const char *path);
bool file_is_same(int fd, const struct stat *other);
/* The absolute path that the file of @fd has now, or NULL if it has none. Context: any thread. */
char *file_real_path(int fd);
/* A path by which open() reaches the file of @fd again, if permissions and the sandbox allow. */
char *file_proc_path(int fd);

/* Absolute, with the links resolved that lead somewhere. The file need not exist. */
char *file_resolve(const char *path);
/* Whether @path is @place, or below it. Both are real paths. */
bool file_is_within(const char *path, const char *place);

/* These two return 0 or an errno. The second replaces the file, atomically and durably. */
int file_sync_directory_of(const char *path);
int file_store(const char *path, const char *text, mode_t mode);

/* Zero if there is none. */
struct timespec file_mtime(int fd);
/* Wait until a write would give the file another @mtime. */
void file_await_tick(struct timespec mtime);
/* Its inode and, if known, its time of birth. They outlast a reboot, and a file made anew differs.
 */
char *file_identity(int fd);
