/*
 * Reads the file of a -readconfig.
 *
 *     # a comment
 *     [group "id"]
 *       key = "value"
 *
 * Whoever wrote the input has chosen the path, and the file may be anything that we can read. So
 * it has to be a regular file, and no message quotes it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input/qemu-options.h"

#include <fcntl.h>
#include <sys/stat.h>

/* For all the files of one guest. */
#define CONFIG_MAX_MIB 1
#define BLANKS " \t"
#define UTF8_BOM "\xef\xbb\xbf"

typedef struct Parser {
    QemuOptions *options;
    const char *source;
    unsigned line;
    /* The section that is being read. */
    json_t *opts;
    Section section;
    unsigned first_line;
} Parser;

/* QEMU's working directory is unknown, unless it runs. A copy of the file lies beside the input. */
static char *find_file(const char *input, const char *path)
{
    g_autofree char *directory = g_path_get_dirname(input);
    g_autofree char *beside = g_build_filename(
        directory, g_pattern_match_simple("/proc/*/cmdline", input) ? "cwd" : "", path, NULL);

    return !g_path_is_absolute(path) && g_file_test(beside, G_FILE_TEST_EXISTS)
               ? g_steal_pointer(&beside)
               : g_strdup(path);
}

static char *read_file(QemuOptions *options, const char *given, Error **errp)
{
    g_autofree char *path = find_file(options->import->file, given), *text = NULL;
    AUTO_CLOSE int fd = -1;
    struct stat st;

    if (stat(path, &st) < 0 ||
        (S_ISREG(st.st_mode) && (fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)) {
        error_set(errp, errno, "cannot read it");
    } else if (fd < 0) {
        error_set(errp, 0, "it is not a regular file");
    } else if ((uint64_t)st.st_size > CONFIG_MAX_MIB * MiB - options->config_bytes) {
        error_set(errp, 0, "the guest's files are over %d MiB", CONFIG_MAX_MIB);
    } else {
        options->config_bytes += st.st_size;
        text = g_malloc0(st.st_size + 1);
        if (read(fd, text, st.st_size) == st.st_size && strlen(text) == (size_t)st.st_size) {
            return g_steal_pointer(&text);
        }
        error_set(errp, 0, "it cannot be read as text");
    }
    return NULL;
}

static void end_section(Parser *parser)
{
    g_autofree char *source = NULL;
    json_t *opts = g_steal_pointer(&parser->opts);

    if (!opts || parser->section == SECTION_COUNT) {
        json_decref(opts);
        return;
    }
    source = g_strdup_printf("%s:%u", parser->source, parser->first_line);
    json_object_set_new_nocheck(parser->options->import->config->facts.confidential, source,
                                json_true());
    qemu_options_add(parser->options, parser->section, opts, source);
}

/* The text between the quotes that @text starts with, or NULL. Nothing in it is escaped. */
static char *unquote(char *text)
{
    char *end = *text == '"' ? strchr(text + 1, '"') : NULL;

    if (end) {
        *end = '\0';
    }
    return end ? text + 1 : NULL;
}

static bool begin_section(Parser *parser, char *group)
{
    char *end = group + strcspn(group, BLANKS "]");
    char *rest = end + strspn(end, BLANKS);
    const char *id = unquote(rest);

    if (!id && *rest != ']') {
        return false;
    }
    *end = '\0';
    end_section(parser);
    parser->opts = opts_with_text("id", id);
    parser->section = qemu_options_group(group);
    parser->first_line = parser->line;
    return true;
}

static bool add_setting(Parser *parser, char *key)
{
    char *end = key + strcspn(key, BLANKS "=");
    char *equals = end + strspn(end, BLANKS);
    const char *value = *equals == '=' ? unquote(equals + 1 + strspn(equals + 1, BLANKS)) : NULL;

    if (!value || !parser->opts) {
        return false;
    }
    *end = '\0';
    opts_set_text(parser->opts, key, value);
    return true;
}

static bool parse_line(Parser *parser, char *line)
{
    line = g_strstrip(line);
    if (strchr(line, '\r')) { /* QEMU would miss what follows it */
        return false;
    }
    if (!*line || *line == '#') {
        return true;
    }
    return *line == '[' ? begin_section(parser, line + 1) : add_setting(parser, line);
}

void readconfig_parse(QemuOptions *options, const char *path, const char *source)
{
    g_autofree char *file = g_strdup_printf("%s %.*s", source, QUOTED_NAME_MAX, path);
    g_autoptr(Error) err = NULL;
    g_autofree char *text = read_file(options, path, &err);
    char *rest = text && g_str_has_prefix(text, UTF8_BOM) ? text + strlen(UTF8_BOM) : text;
    Parser parser = { options, file };

    while (rest && !err) {
        char *line = strsep(&rest, "\n");

        parser.line++;
        if (!parse_line(&parser, line)) {
            error_set(&err, 0, "line %u is neither [group \"id\"] nor key = \"value\" after one",
                      parser.line);
        }
    }
    end_section(&parser);
    if (err) {
        import_unknown(options->import, file, err->message);
    }
}
