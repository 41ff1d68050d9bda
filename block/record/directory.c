/*
 * The state directories, and the files in them that keep records.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"

#define SYSTEM_DIRECTORY "/var/lib/virtlane"
#define RECORD_VERSION 1

const char *record_marker_directory(void)
{
    return g_getenv("VIRTLANE_STATE_DIR") ?: SYSTEM_DIRECTORY;
}

static char *choose_directory(void)
{
    return g_getenv("VIRTLANE_STATE_DIR") || !geteuid() || !access(SYSTEM_DIRECTORY, W_OK)
               ? g_strdup(record_marker_directory())
               : g_build_filename(g_get_user_state_dir(), "virtlane", NULL);
}

static char *state_directory;

void record_set_directory(const char *path)
{
    state_directory = g_canonicalize_filename(path, NULL);
}

const char *record_directory(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    MUTEX_GUARD(&lock);

    state_directory = state_directory ?: choose_directory();
    return state_directory;
}

char *state_path(const char *directory, const char *key, const char *suffix)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);

    return g_strconcat(directory, "/", hash, suffix, NULL);
}

int state_store(const char *path, const char *text, mode_t mode)
{
    WITHOUT_BQL();

    if (g_str_has_prefix(path, record_directory())) {
        g_mkdir_with_parents(record_directory(), RECORD_DIRECTORY_MODE);
    }
    return file_store(path, text, mode);
}

int state_remove(const char *path)
{
    WITHOUT_BQL();

    if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
        return 0;
    }
    return unlink(path) < 0 ? errno : file_sync_directory_of(path);
}

static char *record_path(const BlockNode *node, const char *suffix)
{
    g_auto(Image) image = image_find(node);

    return state_path(record_directory(), image.place, suffix);
}

bool state_store_json(const BlockNode *node, const char *suffix, const json_t *record, Error **errp)
{
    g_autofree char *path = record_path(node, suffix);
    g_autoptr(json_t) whole = json_pack("{si so sO?}", "version", RECORD_VERSION, "image",
                                        json_text(block_node_filename(node)), "record", record);
    g_autofree char *text = json_dumps(whole, JSON_COMPACT);
    int code = record ? state_store(path, text, S_IRUSR | S_IWUSR) : state_remove(path);

    if (code) {
        error_set(errp, code, "cannot write '%s'", path);
        error_append_hint(errp, "set VIRTLANE_STATE_DIR to a directory that the server can write");
    }
    return !code;
}

json_t *state_load_json(const BlockNode *node, const char *suffix)
{
    WITHOUT_BQL();
    g_autofree char *path = record_path(node, suffix);
    g_autoptr(json_t) whole = json_load_file(path, 0, NULL);

    return json_integer_value(json_object_get(whole, "version")) == RECORD_VERSION
               ? json_incref(json_object_get(whole, "record"))
               : NULL;
}
