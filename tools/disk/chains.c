/*
 * The directory of "virtlane backup --to".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/chains.h"

#include <dirent.h>
#include <fcntl.h>

#define MANIFEST_VERSION 1
#define MANIFEST_SUFFIX ".json"
#define RUNS_PER_CHAIN 30
#define TAG_DIGITS 8
#define MAX_ID_BYTES 120
#define MAX_NAMESAKES 1000
/* Each costs every write a little. Beyond these, the next backup to another directory is a full
 * one. */
#define OTHER_BITMAPS_KEPT 3

bool chains_open(Chains *chains, const char *path, Error **errp)
{
    g_autofree char *parent = g_build_filename(path, "..", NULL), *real = NULL;
    bool made = !mkdir(path, S_IRWXU);

    *chains = (Chains){ path, .root = -1, .directory = -1 };
    if (!made && errno != EEXIST) {
        return error_setg_errno(errp, errno, "cannot make the directory '%s'", path);
    }
    if (made) {
        AUTO_CLOSE int above = directory_open(AT_FDCWD, parent, NULL);

        fsync(above);
    }
    real = realpath(path, NULL);
    chains->tag = g_compute_checksum_for_string(G_CHECKSUM_SHA256, real ?: path, -1);
    chains->tag[TAG_DIGITS] = '\0';
    chains->manifest = json_pack("{si s[]}", "version", MANIFEST_VERSION, "disks");
    chains->root = directory_open(AT_FDCWD, path, errp);
    return chains->root >= 0;
}

static void forget_chain(Chains *chains)
{
    close_fd(&chains->directory);
    g_clear_pointer(&chains->name, g_free);
    g_clear_pointer(&chains->last, json_decref);
}

void chains_close(Chains *chains)
{
    if (!chains->path) {
        return;
    }
    if (chains->is_new) {
        unlinkat(chains->root, chains->name, AT_REMOVEDIR);
    }
    forget_chain(chains);
    close_fd(&chains->root);
    json_decref(chains->manifest);
    g_free(chains->tag);
}

/* ---- Finding the chain ---- */

static GPtrArray *list_directory(int directory)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    int fd = directory_open(directory, ".", NULL);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);

    for (const struct dirent *entry; stream && (entry = readdir(stream));) {
        if (g_ascii_isdigit(*entry->d_name)) {
            g_ptr_array_add(names, g_strdup(entry->d_name));
        }
    }
    g_clear_pointer(&stream, closedir);
    return names;
}

/* The chain's last manifest, or NULL. *@highest is the highest number that any file has. */
static json_t *read_last(int directory, unsigned *highest)
{
    g_autoptr(GPtrArray) names = list_directory(directory);
    g_autoptr(json_t) manifest = NULL;
    const char *last = NULL;
    AUTO_CLOSE int fd = -1;

    *highest = 0;
    for (unsigned i = 0, last_number = 0; i < names->len; i++) {
        char *rest;
        unsigned number = MIN(g_ascii_strtoull(names->pdata[i], &rest, 10), INT_MAX);

        *highest = MAX(*highest, number);
        if (g_str_equal(rest, MANIFEST_SUFFIX) && number > last_number) {
            last_number = number;
            last = names->pdata[i];
        }
    }
    fd = last ? openat(directory, last, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    manifest = fd < 0 ? NULL : json_loadfd(fd, 0, NULL);
    return json_integer_value(json_object_get(manifest, "version")) == MANIFEST_VERSION
               ? g_steal_pointer(&manifest)
               : NULL;
}

/* The entry of @manifest that a bitmap of @disk continues, and that *@bitmap; or NULL. */
static json_t *continued(json_t *manifest, const Disk *disk, json_t **bitmap)
{
    json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(manifest, "disks"), i, entry) {
        *bitmap = json_find(json_object_get(disk->image, "dirty-bitmaps"), "name",
                            opts_text(entry, "bitmap"));
        if (json_is_true(json_object_get(*bitmap, "recorded"))) {
            return entry;
        }
    }
    return NULL;
}

static unsigned count_continued(json_t *manifest, const GPtrArray *disks)
{
    unsigned count = 0;

    for (unsigned i = 0; i < disks->len; i++) {
        count += continued(manifest, disks->pdata[i], &(json_t *){ NULL }) != NULL;
    }
    return count;
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

void chains_find(Chains *chains, const GPtrArray *disks)
{
    g_autoptr(GPtrArray) names = list_directory(chains->root);
    unsigned best = 1;

    g_ptr_array_sort(names, compare_names);
    for (unsigned i = 0; i < names->len; i++) {
        unsigned highest = 0;
        AUTO_CLOSE int directory = directory_open(chains->root, names->pdata[i], NULL);
        g_autoptr(json_t) last = directory < 0 ? NULL : read_last(directory, &highest);
        unsigned count = count_continued(last, disks);

        chains->found_any |= last != NULL;
        if (last && count >= best) {
            best = count;
            forget_chain(chains);
            chains->name = g_strdup(names->pdata[i]);
            chains->directory = g_steal_fd(&directory);
            chains->last = g_steal_pointer(&last);
            chains->number = highest + 1;
        }
    }
}

bool chains_is_long(const Chains *chains)
{
    return chains->last && chains->number > RUNS_PER_CHAIN;
}

static json_t *describe_file(const char *name, const struct stat *st)
{
    return json_pack("{ss sI so}", "name", name, "size", (json_int_t)st->st_size, "mtime",
                     json_sprintf("%jd.%09ld", (intmax_t)st->st_mtime, st->st_mtim.tv_nsec));
}

/* The name of a file of @entry's chain that is not as its run left it, or NULL. */
static const char *find_changed(const Chains *chains, json_t *entry)
{
    json_t *file;
    size_t i;

    json_array_foreach (json_object_get(entry, "files"), i, file) {
        const char *name = opts_text(file, "name") ?: "";
        struct stat st;
        g_autoptr(json_t) now = strchr(name, '/') || fstatat(chains->directory, name, &st, 0)
                                    ? NULL
                                    : describe_file(name, &st);

        if (!json_equal(now, file)) {
            return name;
        }
    }
    return i ? NULL : "";
}

const char *chains_entry_file(json_t *entry)
{
    return opts_text(json_array_get(json_object_get(entry, "files"), 0), "name");
}

json_t *chains_base(const Chains *chains, const Disk *disk, bool encrypted, char **why)
{
    json_t *bitmap, *entry = continued(chains->last, disk, &bitmap);
    const char *changed = entry ? find_changed(chains, entry) : NULL;

    if (!entry) {
        *why = g_strdup(chains->found_any
                            ? "the server has no record of what has changed since a backup here: "
                              "the disk is new, or its server was killed"
                            : "it is the first here");
    } else if (json_is_true(json_object_get(bitmap, "inconsistent"))) {
        *why = g_strdup(opts_text(bitmap, "reason") ?: "its bitmap is inconsistent");
    } else if (json_is_true(json_object_get(entry, "encrypted")) != encrypted) {
        *why = g_strdup(encrypted ? "the last one is plain text" : "the last one is encrypted");
    } else if (changed) {
        g_autofree char *path = chains_path(chains, changed);

        *why = g_strdup_printf("'%s' is missing, or has been changed", path);
    }
    return *why ? NULL : entry;
}

bool chains_start(Chains *chains, Error **errp)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *stem = g_date_time_format(now, "%Y%m%dT%H%M%SZ");

    forget_chain(chains);
    chains->number = 1;
    for (unsigned i = 0; !chains->is_new; i++) {
        g_free(chains->name);
        chains->name = i ? g_strdup_printf("%s-%03u", stem, i) : g_strdup(stem);
        chains->is_new = !mkdirat(chains->root, chains->name, S_IRWXU);
        if (!chains->is_new && (errno != EEXIST || i == MAX_NAMESAKES)) {
            return error_setg_errno(errp, errno, "cannot make a directory in '%s'", chains->path);
        }
    }
    chains->directory = directory_open(chains->root, chains->name, errp);
    return chains->directory >= 0;
}

/* ---- Names ---- */

char *chains_file_name(const Chains *chains, const Disk *disk)
{
    g_autofree char *plain = g_uri_escape_string(disk->id, NULL, false);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, disk->id, -1);

    return g_strdup_printf("%02u-%.*s%.*s.qcow2", chains->number, MAX_ID_BYTES, plain,
                           strlen(plain) > MAX_ID_BYTES ? TAG_DIGITS : 0, hash);
}

char *chains_path(const Chains *chains, const char *name)
{
    return g_build_filename(chains->path, chains->name, name, NULL);
}

/* With the time first, so that they sort by age. */
char *chains_new_bitmap(const Chains *chains)
{
    g_autofree char *id = random_id();

    return g_strdup_printf(CHAIN_BITMAP_PREFIX "%014" PRIx64 "-%s-%s", g_get_real_time(), id,
                           chains->tag);
}

GPtrArray *chains_spent_bitmaps(const Chains *chains, const Disk *disk, const char *used)
{
    g_autoptr(GPtrArray) others = g_ptr_array_new();
    GPtrArray *spent = g_ptr_array_new();
    json_t *bitmap;
    size_t i;

    json_array_foreach (json_object_get(disk->image, "dirty-bitmaps"), i, bitmap) {
        char *name = (char *)opts_text(bitmap, "name");

        if (json_is_true(json_object_get(bitmap, "recorded")) &&
            g_str_has_prefix(name, CHAIN_BITMAP_PREFIX)) {
            g_ptr_array_add(g_str_has_suffix(name, chains->tag) || !g_strcmp0(name, used) ? spent
                                                                                          : others,
                            name);
        }
    }
    g_ptr_array_sort(others, compare_names);
    for (i = 0; i + OTHER_BITMAPS_KEPT < others->len; i++) {
        g_ptr_array_add(spent, others->pdata[i]);
    }
    return spent;
}

/* ---- The manifest ---- */

void chains_add(Chains *chains, const Disk *disk, const NewFile *file, json_t *base,
                const char *bitmap, bool encrypted)
{
    struct stat st = { 0 };
    json_t *files;

    fstat(file->fd, &st);
    files = json_pack("[o]", describe_file(file->name, &st));
    json_array_extend(files, json_object_get(base, "files"));
    json_array_append_new(json_object_get(chains->manifest, "disks"),
                          json_pack("{ss sO ss so* so}", "disk", disk->id, "image",
                                    json_object_get(disk->image, "file"), "bitmap", bitmap,
                                    "encrypted", encrypted ? json_true() : NULL, "files", files));
}

bool chains_finish(Chains *chains, Error **errp)
{
    g_autofree char *name = g_strdup_printf("%02u" MANIFEST_SUFFIX, chains->number);
    g_autofree char *label = chains_path(chains, name),
                    *text = json_dumps(chains->manifest, JSON_INDENT(2));
    g_autoptr(NewFile) file = new_file_in(chains->directory, label, false, errp);

    if (!file) {
        return false;
    }
    if (dprintf(file->fd, "%s\n", text) < 0) {
        return error_setg_errno(errp, errno, "cannot write '%s'", label);
    }
    file->keep = (!chains->is_new || directory_sync(chains->root, label, errp)) &&
                 new_file_publish_as(file, chains->directory, name, errp);
    return file->keep;
}
