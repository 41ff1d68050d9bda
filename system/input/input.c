/*
 * Reads the files of -domain and -cmdline, and decides whether a guest can run without what
 * virtlane lacks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"

#include "system/input/import.h"

#include <fcntl.h>

#define INPUT_MAX_SIZE (16 * MiB)
#define READ_SIZE (16 * KiB)

const char *input_path(const ConfigEntry *input)
{
    return opts_text(input->opts, "domain") ?: opts_text(input->opts, "cmdline") ?: opts_text(input->opts, "either");
}

static bool read_all(const char *path, GByteArray *bytes, Error **errp)
{
    AUTO_CLOSE int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    uint8_t buf[READ_SIZE];
    ssize_t count = -1;

    while (fd >= 0 && (count = TEMP_FAILURE_RETRY(read(fd, buf, sizeof(buf)))) > 0) {
        g_byte_array_append(bytes, buf, count);
        if (bytes->len > INPUT_MAX_SIZE) {
            return error_setg(errp, "it is over %" PRIu64 " MiB, too long to describe a guest",
                              INPUT_MAX_SIZE / MiB);
        }
    }
    if (count < 0) {
        return error_setg_errno(errp, errno, "cannot read it");
    }
    return bytes->len || error_setg(errp, "it is empty");
}

#ifndef CONFIG_LIBXML2
bool import_domain(const Import *import, const GByteArray *bytes, Error **errp)
{
    error_set(errp, 0, "%s: this virtlane was built without libxml2", import->file);
    error_append_hint(errp, "configure it with --enable-libxml2");
    return false;
}
#endif

const char *input_name(const char *path)
{
    return strcmp(path, "-") ? path : "standard input";
}

GByteArray *input_read(const char *path, Error **errp)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();

    if (!read_all(path, bytes, errp)) {
        error_prepend(errp, "%s: ", input_name(path));
        return NULL;
    }
    return g_steal_pointer(&bytes);
}

/* Whether its first character is '<', in UTF-8 or UTF-16. */
static bool looks_like_xml(const GByteArray *bytes)
{
    static const char before[] = " \t\r\n\xef\xbb\xbf\xfe\xff"; /* and its NUL */
    size_t at = 0;

    while (at < bytes->len && memchr(before, bytes->data[at], sizeof(before))) {
        at++;
    }
    return at < bytes->len && bytes->data[at] == '<';
}

static Config *load(Import import, const GByteArray *bytes, bool is_domain, Error **errp)
{
    g_autoptr(Config) config = import_begin(&import);

    if (!(is_domain ? import_domain : import_cmdline)(&import, bytes, errp)) {
        return NULL;
    }
    import_finish(&import);
    return g_steal_pointer(&config);
}

Config *input_load(const ConfigEntry *input, const Config *options, bool will_run, Error **errp)
{
    const char *path = input_path(input);
    g_autoptr(GByteArray) bytes = input_read(path, errp);

    if (!bytes) {
        return NULL;
    }
    return load((Import){ NULL, options, input_name(path), will_run }, bytes,
                json_object_get(input->opts, "either") ? looks_like_xml(bytes)
                                                       : !!json_object_get(input->opts, "domain"),
                errp);
}

Config *input_load_domain(const char *path, const GByteArray *bytes, const Config *options,
                          Error **errp)
{
    return load((Import){ NULL, options, input_name(path) }, bytes, true, errp);
}

char *input_skipped_note(json_t *skipped)
{
    GString *note;
    json_t *item;
    size_t i;

    if (!json_array_size(skipped)) {
        return NULL;
    }
    note = g_string_new("skipped, as the guest does without: ");
    json_array_foreach (skipped, i, item) {
        g_string_append_printf(note, "%s%s", i ? ", " : "", json_string_value(item));
    }
    return g_string_free(note, false);
}

static bool check_supported(const Config *config, Error **errp)
{
    bool skip = config_last(config, SECTION_PROCESS, "skip-unsupported");
    json_t *item;
    size_t i;

    json_array_foreach (config->unsupported, i, item) {
        if (skip) {
            warn_report("left out, as unsupported: %s", json_string_value(item));
        } else {
            error_report("unsupported: %s", json_string_value(item));
        }
    }
    if (skip || !json_array_size(config->unsupported)) {
        return true;
    }
    error_set(errp, 0, "the guest would miss what is listed above");
    error_append_hint(errp, "-skip-unsupported runs it all the same. Under libvirt, 'virtlane "
                            "adopt' runs a whole domain, and 'virtlane offload' only its disks");
    return false;
}

Config *input_load_to_run(const Config *options, Error **errp)
{
    const ConfigEntry *input = config_last(options, SECTION_INPUT, NULL);
    g_autoptr(Config) config = NULL;
    g_autofree char *note = NULL;

    if (options->entries[SECTION_INPUT]->len > 1 || !json_object_get(input->opts, "domain")) {
        error_set(errp, 0, "%s: one -domain can be run, and no -cmdline", input->source);
        error_append_hint(errp, "'virtlane explain' takes any number of both");
        return NULL;
    }
    config = input_load(input, options, true, errp);
    if (!config || !check_supported(config, errp)) {
        return NULL;
    }
    note = input_skipped_note(config->skipped);
    if (note) {
        note_report("%s: %s", input_path(input), note);
    }
    return g_steal_pointer(&config);
}
