/*
 * The system calls that the process may make, with seccomp.
 *
 * Any other fails with ENOSYS, and the kernel logs it. A library that tries a newer call then falls
 * back on an older one, where killing the process would stop a guest's disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/sandbox/internal.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/netlink.h>
#include <linux/vduse.h>
#include <linux/vhost.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/* From this level libseccomp can filter all threads at once, log, and leave speculation alone. */
#define SECCOMP_API_LEVEL 4
#define OPTIMIZE_AS_TREE 2
#define CLONE_NAMESPACES                                                                           \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |  \
     CLONE_NEWNET)

/* Allowed with any arguments. Libraries differ in which form of a call they use, so list all. */
static const struct {
    SandboxNeeds need;
    const char *names;
} plain_calls[] = {
    /* Storage */
    { NEED_NOTHING, "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 "
                    "fsync fdatasync sync_file_range fallocate ftruncate lseek fadvise64 "
                    "io_uring_enter io_setup io_submit io_getevents io_pgetevents io_destroy" },
    /* Files. Landlock decides which can be opened and removed. */
    { NEED_NOTHING,
      "openat close dup dup2 dup3 fstat newfstatat statx fstatfs access getcwd "
      "readlink readlinkat getdents64 unlink fgetxattr flistxattr fremovexattr utimensat "
      "memfd_create" },
    /* Events, and the sockets that are there */
    { NEED_NOTHING, "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait "
                    "epoll_pwait epoll_pwait2 eventfd2 pipe pipe2 timerfd_create timerfd_settime "
                    "accept accept4 socketpair sendto sendmsg recvfrom recvmsg shutdown "
                    "getsockopt setsockopt getsockname getpeername" },
    /* Memory, threads and time */
    { NEED_NOTHING,
      "brk mmap mremap munmap mprotect madvise mlock munlock futex rseq set_robust_list "
      "sched_yield sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn "
      "rt_sigtimedwait sigaltstack restart_syscall clock_gettime clock_getres "
      "clock_nanosleep gettimeofday time timer_create timer_settime timer_delete "
      "getrandom getpid gettid getuid geteuid getgid getegid uname sysinfo wait4 "
      "getppid getrusage getcpu pause exit exit_group" },
    /* The resolver binds a netlink socket, and sends its queries together. */
    { NEED_CONNECT, "connect bind sendmmsg" },
    { NEED_INET, "connect" },
    { NEED_MANAGE,
      "listen rename linkat mkdir chmod fchmod fchmodat fchmodat2 lchown fchown fsetxattr "
      "faccessat2 statfs" },
    { NEED_START, "io_uring_setup io_uring_register landlock_create_ruleset landlock_add_rule "
                  "landlock_restrict_self seccomp prctl arch_prctl setgroups setresgid setresuid "
                  "unlinkat close_range" },
#if SANDBOX_INSTRUMENTED
    { NEED_NOTHING, "open stat lstat getdents ptrace prctl nanosleep mkdir rmdir" },
#endif
};

typedef struct Filter {
    scmp_filter_ctx context;
    int result; /* the first failure */
} Filter;

static void note(Filter *filter, int result)
{
    filter->result = filter->result ?: result;
}

static void allow_names(Filter *filter, const char *list)
{
    g_auto(GStrv) names = g_strsplit(list, " ", -1);

    for (char **name = names; *name; name++) {
        int call = seccomp_syscall_resolve_name(*name);

        if (call != __NR_SCMP_ERROR) { /* else newer than libseccomp, and so than glibc */
            note(filter, seccomp_rule_add(filter->context, SCMP_ACT_ALLOW, call, 0));
        }
    }
}

/* Allow @call if the bits @mask of its argument @index are @value. */
static void allow_masked(Filter *filter, int call, unsigned index, uint32_t mask, uint32_t value)
{
    note(filter, seccomp_rule_add(filter->context, SCMP_ACT_ALLOW, call, 1,
                                  SCMP_CMP(index, SCMP_CMP_MASKED_EQ, mask, value)));
}

static void allow_values(Filter *filter, int call, unsigned index, const uint32_t *values,
                         size_t size)
{
    for (size_t i = 0; i < size / sizeof(*values); i++) {
        allow_masked(filter, call, index, UINT32_MAX, values[i]);
    }
}

#define ALLOW_VALUES(filter, name, index, ...)                                                     \
    allow_values(filter, SCMP_SYS(name), index, (const uint32_t[]){ __VA_ARGS__ },                 \
                 sizeof((const uint32_t[]){ __VA_ARGS__ }))

static void allow_ioctls(Filter *filter)
{
    static const uint8_t families[] = { KVMIO, VHOST_VIRTIO, VDUSE_BASE };

    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        allow_masked(filter, SCMP_SYS(ioctl), 1, _IOC_TYPEMASK << _IOC_TYPESHIFT,
                     families[i] << _IOC_TYPESHIFT);
    }
    /* Not TIOCSTI, with which the console could type into the user's shell. */
    ALLOW_VALUES(filter, ioctl, 1, BLKDISCARD, BLKROGET, BLKSSZGET, FIONREAD, FIONBIO, TIOCOUTQ,
                 TCGETS, TCSETS, TCSETSW, TCSETSF, TCFLSH, TIOCGPTN, TIOCSPTLCK);
    /* glibc 2.42 asks for the same with a larger structure. */
    for (uint32_t number = 0x2a; number <= 0x2d; number++) {
        allow_masked(filter, SCMP_SYS(ioctl), 1, UINT16_MAX, _IO('T', number));
    }
}

static void allow_by_arguments(Filter *filter, SandboxNeeds needs)
{
    bool may_fork = needs & NEED_START || SANDBOX_INSTRUMENTED;
    uint32_t thread = may_fork ? 0 : CLONE_THREAD;

    allow_names(filter, "clone3"); /* see syscalls_refuse_clone3() */
    allow_masked(filter, SCMP_SYS(clone), 0, CLONE_NAMESPACES | thread, thread);
    ALLOW_VALUES(filter, tgkill, 0, getpid());
    ALLOW_VALUES(filter, prlimit64, 0, 0);
    ALLOW_VALUES(filter, prctl, 0, PR_SET_NAME, PR_GET_NAME, PR_SET_VMA, PR_SET_IO_FLUSHER);
    note(filter, seccomp_rule_add(filter->context, SCMP_ACT_ALLOW, SCMP_SYS(prctl), 2,
                                  SCMP_A0(SCMP_CMP_EQ, PR_SET_DUMPABLE), SCMP_A1(SCMP_CMP_EQ, 0)));
    /* Not F_SETOWN, which sends signals to other processes. */
    ALLOW_VALUES(filter, fcntl, 1, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD, F_DUPFD_CLOEXEC,
                 F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_ADD_SEALS, F_GET_SEALS);
    allow_ioctls(filter);
    if (needs & NEED_NOTIFY) {
        note(filter, seccomp_rule_add(filter->context, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
                                      SCMP_A0(SCMP_CMP_EQ, AF_UNIX),
                                      SCMP_A1(SCMP_CMP_EQ, SOCK_DGRAM | SOCK_CLOEXEC)));
    }
    if (needs & NEED_TAP) {
        ALLOW_VALUES(filter, ioctl, 1, TUNSETOFFLOAD, TUNSETVNETHDRSZ, TUNSETQUEUE);
    }
    if (needs & NEED_TAP && needs & NEED_MANAGE) {
        ALLOW_VALUES(filter, ioctl, 1, TUNSETIFF, TUNGETIFF, TUNSETSNDBUF);
    }
    if (needs & (NEED_CONNECT | NEED_INET)) {
        ALLOW_VALUES(filter, socket, 0, AF_INET, AF_INET6);
        ALLOW_VALUES(filter, ioctl, 1, SIOCGIFINDEX, SIOCGIFNAME); /* for fe80::1%eth0 */
    }
    if (needs & NEED_CONNECT) {
        ALLOW_VALUES(filter, socket, 0, AF_UNIX);
        note(filter, seccomp_rule_add(filter->context, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
                                      SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
                                      SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE)));
    }
}

bool sandbox_probe_seccomp(Error **errp)
{
    if (seccomp_api_get() < SECCOMP_API_LEVEL) {
        error_setg(errp, "this kernel cannot filter system calls, so there is no sandbox");
        error_append_hint(errp, "run Linux 4.17 or later with CONFIG_SECCOMP_FILTER, and no "
                                "emulator such as valgrind");
        return false;
    }
    return true;
}

static Filter filter_new(uint32_t otherwise, bool logs)
{
    Filter filter = { seccomp_init(otherwise) };

    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_NNP, 1));
    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_TSYNC, 1));
    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_LOG, logs));
    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
    /* As is the default from Linux 5.16: a filter does not turn store bypassing off. */
    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_SSB, 1));
    note(&filter, seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_TREE));
    return filter;
}

static bool filter_load(Filter *filter, Error **errp)
{
    note(filter, filter->result ?: seccomp_load(filter->context));
    seccomp_release(filter->context);
    return !filter->result || error_setg_errno(errp, -filter->result, "cannot filter system calls");
}

/* It hides its flags from a filter. glibc tries it for each thread, so this one logs nothing. */
bool syscalls_refuse_clone3(Error **errp)
{
    Filter filter = filter_new(SCMP_ACT_ALLOW, false);

    note(&filter, seccomp_rule_add(filter.context, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0));
    return filter_load(&filter, errp);
}

bool syscalls_restrict(SandboxNeeds needs, Error **errp)
{
    Filter filter = filter_new(SCMP_ACT_ERRNO(ENOSYS), true);

    for (size_t i = 0; i < G_N_ELEMENTS(plain_calls); i++) {
        if (!(plain_calls[i].need & ~needs)) {
            allow_names(&filter, plain_calls[i].names);
        }
    }
    allow_by_arguments(&filter, needs);
    return filter_load(&filter, errp);
}
