/*
 * Shared libraries that are loaded on first use, so that they cost other users no time or memory.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* For a list of functions: a struct's members, and their names in the same order. */
#define LIBRARY_MEMBER(function) __typeof__(function) *function; /* NOLINT(bugprone-macro-*) */
#define LIBRARY_NAME(function) #function,

/*
 * Fill the struct @functions with the addresses of @names (NULL-terminated), unless that is done.
 * The library stays loaded. Context: any thread but an iothread.
 */
bool library_load(const char *soname, const char *const *names, void *functions, Error **errp);
