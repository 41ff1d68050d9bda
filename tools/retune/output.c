/*
 * Where "virtlane retune" puts the new domains.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/retune/output.h"

#include "system/input.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

struct RetuneOutput {
    const char *folder;
    GHashTable *inputs;  /* the set of their identities */
    GHashTable *written; /* the name of each file so far -> its input */
};

static char *identity(const struct stat *st)
{
    return g_strdup_printf("%ju/%ju", (uintmax_t)st->st_dev, (uintmax_t)st->st_ino);
}

static bool stat_input(const char *path, struct stat *st)
{
    return !(strcmp(path, "-") ? stat(path, st) : fstat(STDIN_FILENO, st)) && S_ISREG(st->st_mode);
}

static bool is_input(const RetuneOutput *output, const struct stat *st)
{
    g_autofree char *key = identity(st);

    return g_hash_table_contains(output->inputs, key);
}

RetuneOutput *retune_output_new(const char *folder, const GPtrArray *inputs, Error **errp)
{
    g_autoptr(RetuneOutput) output = g_new(RetuneOutput, 1);
    struct stat st;

    *output = (RetuneOutput){ folder, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                              g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
    for (unsigned i = 0; i < inputs->len; i++) {
        if (stat_input(input_path(inputs->pdata[i]), &st)) {
            g_hash_table_add(output->inputs, identity(&st));
        }
    }
    if (!fstat(STDOUT_FILENO, &st) && is_input(output, &st)) {
        error_set(errp, 0, "retune: standard output is one of the domains");
        error_append_hint(errp, "send it to a new file");
        return NULL;
    }
    if (folder && g_mkdir_with_parents(folder, ACCESSPERMS) < 0) {
        error_set(errp, errno, "cannot make the folder '%s'", folder);
        return NULL;
    }
    return g_steal_pointer(&output);
}

void retune_output_free(RetuneOutput *output)
{
    g_hash_table_unref(output->inputs);
    g_hash_table_unref(output->written);
    g_free(output);
}

static bool check_place(const RetuneOutput *output, const char *input, const char *path,
                        Error **errp)
{
    const char *earlier = g_hash_table_lookup(output->written, path);
    struct stat st;

    if (!strcmp(input, "-")) {
        error_set(errp, 0, "standard input has no name to take in '%s'", output->folder);
        error_append_hint(errp, "leave out --out, and the domain is printed");
    } else if (!stat(path, &st) && is_input(output, &st)) {
        error_set(errp, 0, "%s: '%s' is one of the domains, and is never overwritten", input, path);
        error_append_hint(errp, "give --out another folder");
    } else if (earlier && strcmp(earlier, input) != 0) {
        error_set(errp, 0, "%s: '%s' has been written for %s already", input, path, earlier);
        error_append_hint(errp, "rename one of the two, or give it another --out");
    } else {
        return true;
    }
    return false;
}

static bool write_all(int fd, const GByteArray *bytes)
{
    for (size_t done = 0; done < bytes->len;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes->data + done, bytes->len - done));

        if (count < 0) {
            return false;
        }
        done += count;
    }
    return true;
}

/* There is no sync, since the inputs stay, and a fleet has thousands of files. 0 or an errno. */
static int replace_file(const char *folder, const char *path, const GByteArray *bytes, mode_t mode)
{
    g_autofree char *temporary = g_build_filename(folder, ".retune.XXXXXX", NULL);
    int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, (int)mode), code = 0;

    if (fd < 0) {
        return errno;
    }
    if (!write_all(fd, bytes)) {
        code = errno;
    }
    if ((close(fd) < 0 || (!code && rename(temporary, path) < 0)) && !code) {
        code = errno;
    }
    if (code) {
        unlink(temporary);
    }
    return code;
}

/* Ctrl-C takes effect afterwards, or the temporary file would stay. */
static int replace_file_undisturbed(const char *folder, const char *path, const GByteArray *bytes,
                                    mode_t mode)
{
    sigset_t all, before;
    int code;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    code = replace_file(folder, path, bytes, mode);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

/* To replace a file is costly, since ext4 then writes the new one out at once. */
static bool is_there_already(const char *path, const GByteArray *bytes, mode_t mode)
{
    g_autoptr(GByteArray) old = NULL;
    struct stat st;

    if (lstat(path, &st) < 0 || !S_ISREG(st.st_mode) || st.st_size != bytes->len ||
        (st.st_mode & ALLPERMS & ~mode)) {
        return false;
    }
    old = input_read(path, NULL);
    return old && old->len == bytes->len && !memcmp(old->data, bytes->data, bytes->len);
}

bool retune_output_write(RetuneOutput *output, const char *input, const GByteArray *domain,
                         Error **errp)
{
    g_autofree char *name = NULL, *path = NULL;
    struct stat st;
    mode_t mode;
    int code;

    if (!output->folder) {
        fwrite(domain->data, 1, domain->len, stdout);
        return true;
    }
    name = g_path_get_basename(input);
    path = g_build_filename(output->folder, name, NULL);
    if (!check_place(output, input, path, errp)) {
        return false;
    }
    /* A domain can hold passwords. */
    mode = stat_input(input, &st) ? st.st_mode & DEFFILEMODE : S_IRUSR | S_IWUSR;
    code = is_there_already(path, domain, mode)
               ? 0
               : replace_file_undisturbed(output->folder, path, domain, mode);
    if (code) {
        return error_setg_errno(errp, code, "%s: cannot write '%s'", input, path);
    }
    g_hash_table_insert(output->written, g_steal_pointer(&path), (char *)input);
    return true;
}
