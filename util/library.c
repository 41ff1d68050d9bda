/*
 * Loads shared libraries on first use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/library.h"

#include "util/main-loop.h"

#include <dlfcn.h>

bool library_load(const char *soname, const char *const *names, void *functions, Error **errp)
{
    void **addresses = functions;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *library;
    MUTEX_GUARD(&lock);

    if (addresses[g_strv_length((char **)names) - 1]) {
        return true;
    }
    library = dlopen(soname, RTLD_NOW);
    while (library && *names && (*addresses++ = dlsym(library, *names))) {
        names++;
    }
    if (*names) {
        error_setg(errp, "cannot load a library: %s", dlerror());
        error_append_hint(errp, "install or upgrade the package that has %s", soname);
        return false;
    }
    return true;
}
