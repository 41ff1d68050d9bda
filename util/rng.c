/*
 * Sources of random bytes: a file, or the host's kernel.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/rng.h"

#include "util/file.h"
#include "util/object.h"

#include <sys/random.h>

struct Rng {
    char *id;
    char *filename; /* NULL: getrandom() */
    int fd;
    Object *object; /* NULL for the source without an id */
    RateLimit log_limit;
};

static const Prop builtin_props[] = {
    PROP(STRING, "id", Rng, id, NULL, "its name", .required = true),
    {},
};

static const Prop random_props[] = {
    PROP(STRING, "id", Rng, id, NULL, "its name", .required = true),
    PROP(STRING, "filename", Rng, filename, "/dev/urandom", "where the bytes come from"),
    {},
};

static bool rng_check(Object *object, Error **errp)
{
    Rng *rng = object->data;

    rng->object = object;
    rng->fd = -1;
    return true;
}

static bool random_start(Object *object, Error **errp)
{
    Rng *rng = object->data;
    AUTO_FILE_CLOSE int fd = file_open(rng->filename, O_RDONLY | O_NONBLOCK, errp);
    struct stat st;

    if (fd < 0) {
        return false;
    }
    /* A device or a pipe from /dev/fdset comes with its sender's flags. */
    if (fstat(fd, &st) < 0 || fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) < 0) {
        return error_setg_errno(errp, errno, "cannot use '%s'", rng->filename);
    }
    if (S_ISDIR(st.st_mode)) {
        error_set(errp, 0, "'%s' is a directory", rng->filename);
        error_append_hint(errp, "name a device such as /dev/urandom, a pipe or a file");
        return false;
    }
    rng->fd = g_steal_fd(&fd);
    return true;
}

static void random_stop(Object *object)
{
    Rng *rng = object->data;

    file_close(&rng->fd);
}

static const ObjectType rng_builtin_type = {
    .name = "rng-builtin",
    .help = "random bytes from the host's kernel",
    .parent = TYPE_RNG,
    .tables = { builtin_props },
    .size = sizeof(Rng),
    .hotpluggable = true,
    .check = rng_check,
};

static const ObjectType rng_random_type = {
    .name = "rng-random",
    .help = "random bytes from a file",
    .parent = TYPE_RNG,
    .tables = { random_props },
    .size = sizeof(Rng),
    .hotpluggable = true,
    .check = rng_check,
    .start = random_start,
    .stop = random_stop,
};

OBJECT_TYPE_REGISTER(rng_builtin_type)
OBJECT_TYPE_REGISTER(rng_random_type)

Rng *rng_get(const char *id, Error **errp)
{
    static Rng builtin = { .fd = -1 };
    Object *object;

    if (!id) {
        return &builtin;
    }
    object = object_find(id, TYPE_RNG, errp);
    if (!object) {
        return NULL;
    }
    object->users++;
    return object->data;
}

void rng_put(Rng *rng)
{
    if (rng->object) {
        assert(rng->object->users);
        rng->object->users--;
    }
}

size_t rng_read(Rng *rng, void *buf, size_t size)
{
    ssize_t count = TEMP_FAILURE_RETRY(rng->filename ? read(rng->fd, buf, size)
                                                     : getrandom(buf, size, GRND_NONBLOCK));

    if (count < 0 && errno != EAGAIN && rate_limit_allow(&rng->log_limit)) {
        warn_report("cannot read random bytes from %s: %s", rng->filename ?: "the kernel",
                    strerror(errno));
    }
    return MAX(count, 0);
}
