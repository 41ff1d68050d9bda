/*
 * Starting a thread: its signals, its name, and its place in the sandbox.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/main-loop.h"

#include <semaphore.h>
#include <signal.h>

#define THREAD_NAME_SIZE 16
/* Control code recurses through JSON and through the graph. */
#define STACK_BYTES (8 * MiB)
/* For a request down the longest chain of images. */
#ifdef CONFIG_SANITIZER
#define SMALL_STACK_BYTES STACK_BYTES
#else
#define SMALL_STACK_BYTES MiB
#endif

/* Only the maker of a confined thread waits for it, since an iothread may be making a worker. */
typedef struct Confinement {
    int (*confine)(void);
    int result;
    sem_t done;
} Confinement;

typedef struct Launch {
    char name[THREAD_NAME_SIZE];
    void *(*fn)(void *opaque);
    void *opaque;
    Confinement *confinement; /* may be NULL */
} Launch;

static __thread int (*confine_new)(void);

void thread_confine_new(int (*confine)(void))
{
    confine_new = confine;
}

static void *launch_thread(void *opaque)
{
    Launch launch = *(Launch *)opaque;
    int result = 0;

    g_free(opaque);
    pthread_setname_np(pthread_self(), launch.name); /* another thread would need /proc for it */
    if (launch.confinement) {
        result = launch.confinement->result = launch.confinement->confine();
        sem_post(&launch.confinement->done);
    }
    return result ? NULL : launch.fn(launch.opaque);
}

/* Takes @launch. Returns an errno. */
static int create(pthread_t *thread, Launch *launch, size_t stack_bytes)
{
    static const int faults[] = { SIGBUS, SIGSEGV, SIGFPE, SIGILL };
    sigset_t blocked, old;
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    sigfillset(&blocked);
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        sigdelset(&blocked, faults[i]);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &old);
    int ret = pthread_create(thread, &attributes, launch_thread, launch);

    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (ret) {
        g_free(launch);
    }
    return ret;
}

static bool start(pthread_t *thread, const char *name, void *(*fn)(void *), void *opaque,
                  size_t stack_bytes, Error **errp)
{
    Confinement confinement = { confine_new };
    Launch *launch = g_new(Launch, 1);

    *launch = (Launch){ "", fn, opaque, confinement.confine ? &confinement : NULL };
    g_strlcpy(launch->name, name, sizeof(launch->name));
    sem_init(&confinement.done, 0, 0);
    int ret = create(thread, launch, stack_bytes);

    if (!ret && confinement.confine) {
        TEMP_FAILURE_RETRY(sem_wait(&confinement.done));
    }
    sem_destroy(&confinement.done);
    if (ret) {
        error_setg_errno(errp, ret, "cannot start the thread '%s'", name);
        error_append_hint(errp, "raise 'ulimit -u', or systemd's TasksMax=");
        return false;
    }
    if (confinement.result) {
        pthread_join(*thread, NULL);
        return error_setg_errno(errp, confinement.result, "cannot confine the thread '%s'", name);
    }
    return true;
}

bool thread_start(pthread_t *thread, const char *name, void *(*fn)(void *), void *opaque,
                  Error **errp)
{
    return start(thread, name, fn, opaque, STACK_BYTES, errp);
}

bool thread_start_small(pthread_t *thread, const char *name, void *(*fn)(void *), void *opaque,
                        Error **errp)
{
    return start(thread, name, fn, opaque, SMALL_STACK_BYTES, errp);
}
