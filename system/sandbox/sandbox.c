/*
 * What a configuration needs of its host, and the steps that take the rest away.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/sandbox/internal.h"

#include "block/encryption.h"
#include "block/record.h"
#include "export/export.h"
#include "net/netdev.h"
#include "system/drive.h"
#include "system/setup.h"
#include "util/iothread.h"
#include "util/keeper.h"
#include "util/own-files.h"
#include "util/service.h"

/* ---- Options ---- */

static const PropType dirs_type = PROP_TYPE(
    "SandboxDirs", PROP(STRING, "joined", SandboxDirs, joined, NULL, "with colons between them"),
    PROP_LIST(STRING, "list", SandboxDirs, list, "one by one"));

const Prop sandbox_props[] = {
    PROP(ON_OFF_AUTO, "enable", SandboxOptions, enable, "auto",
         "on: refuse a kernel without seccomp, where auto only warns"),
    PROP(ALTERNATE, "dirs", SandboxOptions, dirs, NULL,
         "where hotplug, migration and backup may reach: DIR[:DIR]..., or a list",
         .type = &dirs_type),
    PROP_FIXED("obsolete", "deny", "only the calls in use are allowed"),
    PROP_FIXED("elevateprivileges", "deny", "no privilege can be gained"),
    PROP_FIXED("spawn", "deny", "no program can be run"),
    PROP_FIXED("resourcecontrol", "deny", "affinity and priority are set from outside"),
    {},
};

const Prop run_with_props[] = {
    PROP(STRING, "user", SandboxOptions, user, NULL,
         "whom to become after start-up: NAME or UID:GID"),
    PROP(STRING, "state", SandboxOptions, state, NULL,
         "a server's own directory for records; it then opens no file but its own images"),
    PROP_FIXED("chroot", NULL, "use -sandbox dirs="),
    PROP_FIXED("async-teardown", "off", "memory is freed before the process ends"),
    {},
};

/* As a list of texts, whichever way they were written. */
static bool parse_dirs(SandboxOptions *options, Error **errp)
{
    SandboxDirs *dirs = &options->dirs;
    bool ok = true;

    if (dirs->joined) {
        dirs->list.items = g_strsplit(dirs->joined, ":", -1);
        dirs->list.count = g_strv_length(dirs->list.items);
    }
    for (size_t i = 0; i < dirs->list.count; i++) {
        ok = ok && *dirs->list.items[i];
    }
    if (!ok) {
        error_setg(errp, "dirs must be paths");
        error_append_hint(errp,
                          "write dirs=/a:/b, or dirs.0=/a,dirs.1=/b; dirs= alone allows none");
        return false;
    }
    return options->enable != ON_OFF_AUTO_OFF || error_setg(errp, "dirs needs the sandbox on");
}

bool sandbox_options_parse(SandboxOptions *options, const Config *config, Error **errp)
{
    return config_merge(config, SECTION_SANDBOX, sandbox_props, options, errp) &&
           config_merge(config, SECTION_RUN_WITH, run_with_props, options, errp) &&
           ((!options->dirs.joined && !options->dirs.list.items) || parse_dirs(options, errp) ||
            config_blame(config, SECTION_SANDBOX, "dirs", errp));
}

void sandbox_options_free(SandboxOptions *options)
{
    props_free(sandbox_props, options);
    props_free(run_with_props, options);
}

/* ---- What a configuration needs ---- */

static bool needs_lookup(json_t *address)
{
    const char *host = opts_text(address, "host"), *port = opts_text(address, "port") ?: "";

    return host && (!g_hostname_is_ip_address(host) || port[strspn(port, "0123456789")]);
}

/* Of a node, and of those that are nested in it. Adds the files that it reads to @files. */
static SandboxNeeds node_needs(json_t *opts, GPtrArray *files)
{
    const char *driver = opts_text(opts, "driver"), *key;
    SandboxNeeds needs = block_opts_secret(opts) ? NEED_LUKS : NEED_NOTHING;
    json_t *member;

    if (!g_strcmp0(driver, "rbd")) { /* Ceph's own settings name keyrings, logs and sockets */
        needs |= NEED_CONNECT | NEED_MANAGE;
        if (opts_text(opts, "conf")) {
            g_ptr_array_add(files, (char *)opts_text(opts, "conf"));
        }
    } else if (!g_strcmp0(driver, "nbd")) {
        needs |= NEED_CONNECT;
    } else if (needs_lookup(opts)) {
        needs |= NEED_RESOLVE;
    }
    json_object_foreach (opts, key, member) {
        needs |= node_needs(member, files);
    }
    return needs;
}

static SandboxNeeds netdev_needs(json_t *opts)
{
    static const SandboxNeeds by_reach[] = {
        [NETDEV_REACHES_NOTHING] = NEED_NOTHING,
        [NETDEV_REACHES_TAP] = NEED_TAP,
        [NETDEV_REACHES_SOCKET] = NEED_CONNECT,
        [NETDEV_REACHES_INTERNET] = NEED_INET | NEED_RESOLVE,
    };

    return by_reach[netdev_traits(opts).reach];
}

static SandboxNeeds setup_needs(const Setup *setup, GPtrArray *files)
{
    GPtrArray *const *entries = setup->config->entries;
    SandboxNeeds needs = entries[SECTION_MONITOR]->len ? NEED_CONNECT | NEED_MANAGE : NEED_NOTHING;

    for (unsigned i = 0; i < entries[SECTION_BLOCKDEV]->len; i++) {
        needs |= node_needs(((ConfigEntry *)entries[SECTION_BLOCKDEV]->pdata[i])->opts, files);
    }
    for (unsigned i = 0; i < entries[SECTION_DRIVE]->len; i++) {
        needs |= node_needs(drive_node_opts(setup_drive(setup, entries[SECTION_DRIVE]->pdata[i])),
                            files);
    }
    for (unsigned i = 0; i < entries[SECTION_CHARDEV]->len; i++) {
        json_t *opts = ((ConfigEntry *)entries[SECTION_CHARDEV]->pdata[i])->opts;

        if (!g_strcmp0(opts_text(opts, "backend"), "socket") && !opts_is_on(opts, "server")) {
            needs |= NEED_CONNECT;
        }
    }
    for (unsigned i = 0; i < entries[SECTION_NETDEV]->len; i++) {
        needs |= netdev_needs(((ConfigEntry *)entries[SECTION_NETDEV]->pdata[i])->opts);
    }
    if (setup->machine && entries[SECTION_MONITOR]->len) {
        needs |= NEED_TAP; /* for netdev_add */
    }
    if (setup->sandbox.state) {
        needs |= NEED_MANAGE; /* for its records */
    }
    return needs | (service_is_managed() ? NEED_NOTIFY : NEED_NOTHING);
}

/* ---- The steps ---- */

static struct {
    const Setup *setup;
    SandboxNeeds needs;
    bool filters_calls, confines_files;
} sandbox;

static bool prepare_export(void *opaque, const ConfigEntry *entry, Error **errp)
{
    const char *type = opts_text(entry->opts, "type");

    if (sandbox.setup->sandbox.user && !g_strcmp0(type, "ublk")) {
        error_setg(errp, "ublk needs root to the end, to remove its device");
        error_append_hint(errp, "leave the user to run with out");
        return false;
    }
    export_prepare(type ?: "");
    return true;
}

static bool begin_calls(const SandboxOptions *options, Error **errp)
{
    g_autoptr(Error) err = NULL;

    if (options->enable == ON_OFF_AUTO_OFF) {
        return true;
    }
    if (!sandbox_probe_seccomp(
            options->enable == ON_OFF_AUTO_ON || options->dirs.list.items ? errp : &err)) {
        if (err) {
            warn_report("%s", err->message);
        }
        return err;
    }
    sandbox.filters_calls = true;
    return syscalls_refuse_clone3(errp) &&
           syscalls_restrict(NEED_CONNECT | NEED_MANAGE | NEED_START | NEED_TAP, errp);
}

static bool begin_files(const Setup *setup, const GPtrArray *to_read, Error **errp)
{
    char **dirs = setup->sandbox.dirs.list.items;

    if (!sandbox.filters_calls || (!dirs && !setup->sandbox.state && sandbox.needs & NEED_MANAGE)) {
        return true;
    }
    if (!sandbox_probe_landlock(dirs ? errp : NULL)) {
        if (!dirs && setup->sandbox.state) {
            warn_report(
                "this kernel has no Landlock, so only their modes keep files from the server");
        }
        return !dirs;
    }
    /* With state=, other servers have their directories there, and the keeper writes markers. */
    if (!files_begin(sandbox.needs, sandbox.needs & NEED_MANAGE && !setup->sandbox.state, errp)) {
        return false;
    }
    for (size_t i = 0; dirs && i < setup->sandbox.dirs.list.count; i++) {
        if (!files_allow(dirs[i], FILES_MANAGE, errp)) {
            return false;
        }
    }
    for (unsigned i = 0; i < to_read->len; i++) {
        files_allow(to_read->pdata[i], FILES_READ, NULL); /* its reader says what is wrong */
    }
    if (setup->process.incoming) { /* its devices start late */
        files_allow("/dev/vhost-scsi", FILES_WRITE, NULL);
    }
    iothread_pool_size(); /* reads the cgroup's files, once */
    thread_confine_new(files_confine_thread);
    sandbox.confines_files = true;
    return true;
}

/* The list lies beside the directory, where the user cannot write. */
static bool begin_keeper(const Setup *setup, Error **errp)
{
    const SandboxOptions *options = &setup->sandbox;
    g_autofree char *list = options->state ? g_strconcat(record_directory(), ".files", NULL) : NULL;

    if (!sandbox.confines_files && !options->user) {
        return true;
    }
    return (setup->machine || own_files_begin(list, errp)) && keeper_start(errp);
}

bool sandbox_begin(const Setup *setup, Error **errp)
{
    const SandboxOptions *options = &setup->sandbox;
    const Config *config = setup->config;
    g_autoptr(GPtrArray) to_read = g_ptr_array_new();

    if (options->state && (!options->user || !*options->state || setup->machine)) {
        error_set(errp, 0, "state= takes a directory, needs user=, and is not for a machine");
        return config_blame(config, SECTION_RUN_WITH, "state", errp);
    }
    if (options->state) {
        record_set_directory(options->state);
    }
    record_directory(); /* is chosen once, and for the user who starts the process */
    if (!setup->accel) {
        block_expect_exports(); /* so that images get their records while files can be made */
        g_mkdir_with_parents(record_pages_directory(), RECORD_DIRECTORY_MODE);
    }
    sandbox.setup = setup;
    block_confine_backing_files(options->dirs.list.items, options->dirs.list.count);
    sandbox.needs = setup_needs(setup, to_read);
    if (options->user && !user_find(options->user, errp)) {
        return config_blame(config, SECTION_RUN_WITH, "user", errp);
    }
    if (config->entries[SECTION_MONITOR]->len && !options->user) {
        export_prepare(NULL);
    }
    if (!config_foreach(config, SECTION_EXPORT, prepare_export, NULL, errp)) {
        return false;
    }
    if (!begin_calls(options, errp) || !begin_files(setup, to_read, errp)) {
        return config_blame(config, SECTION_SANDBOX, NULL, errp);
    }
    return begin_keeper(setup, errp);
}

/* An inactive image is led to its overlay only when it is taken over. */
bool sandbox_admit_overlays(Error **errp)
{
    g_autoptr(GPtrArray) dirs = keeper_runs() ? record_prepare_successors() : NULL;
    bool admits = sandbox.confines_files && !sandbox.setup->sandbox.state;

    for (unsigned i = 0; dirs && admits && i < dirs->len; i++) {
        if (!files_allow(dirs->pdata[i], FILES_WRITE, errp)) {
            return false;
        }
    }
    return true;
}

static bool close_files(Error **errp)
{
    int code = files_confine_thread();

    thread_confine_new(NULL);
    files_end();
    error_explain(EACCES,
                  sandbox.setup->sandbox.state
                      ? "the server opens only its own images, and what -sandbox dirs= names"
                      : "the sandbox admits only what -sandbox dirs= names");
    return !code || error_setg_errno(errp, code, "cannot restrict files");
}

bool sandbox_close(Error **errp)
{
    const Setup *setup = sandbox.setup;

    if (!own_files_end(errp)) {
        return false;
    }
    keeper_seal();
    if (sandbox.filters_calls) {
        iothread_reserve_rings(setup->config->entries[SECTION_MONITOR]->len ||
                               setup->process.keep_going);
    }
    if (setup->sandbox.user && !user_become(errp)) {
        return config_blame(setup->config, SECTION_RUN_WITH, "user", errp);
    }
    return (!sandbox.confines_files || close_files(errp)) &&
           (!sandbox.filters_calls || syscalls_restrict(sandbox.needs, errp));
}

void sandbox_end(void)
{
    keeper_stop();
}
