/*
 * Splits a saved QEMU command into words.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input/words.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define UTF16LE_BOM "\xff\xfe"
#define UTF16BE_BOM "\xfe\xff"
/* What libvirt's log puts before each command. */
#define LOG_COMMAND_START "\nLC_ALL="
#define SPACES " \t\n"
#define PARTS_MAX 1000000
/* Linux passes no longer argument to a program. */
#define WORD_MAX_SIZE (128 * KiB)

/* Each word, parameter and level of nesting will take memory. */
static bool check_parts(const char *text, size_t size, Error **errp)
{
    static const char starts[] = " \t\n,.[{"; /* and its NUL */
    size_t parts = 0;

    for (size_t i = 0; i < size; i++) {
        parts += memchr(starts, text[i], sizeof(starts)) != NULL;
    }
    return parts <= PARTS_MAX ||
           error_setg(errp, "the command has more than %d words and parameters", PARTS_MAX);
}

static char **split_at_nuls(const char *text, size_t size)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

    for (size_t at = 0; at < size;) {
        g_autofree char *word = g_strndup(text + at, size - at);

        g_strv_builder_add(builder, word);
        at += strlen(word) + 1;
    }
    return g_strv_builder_end(builder);
}

/* Of a log, keep the last command: up to the first line that has no backslash at its end. */
static void cut_out_of_log(GString *text)
{
    const char *start = g_strrstr(text->str, LOG_COMMAND_START), *end;

    if (!start) {
        return;
    }
    end = start;
    do {
        end = strchr(end + 1, '\n');
    } while (end && end[-1] == '\\');
    g_string_truncate(text, end ? (size_t)(end - text->str) : text->len);
    g_string_erase(text, 0, start - text->str);
}

/* Add @bytes to @text, with Windows' and the old Mac's line ends as newlines. */
static void append_lines(GString *text, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != '\n' || !i || bytes[i - 1] != '\r') {
            g_string_append_c(text, bytes[i] == '\r' ? '\n' : bytes[i]);
        }
    }
}

/* Whether an option is followed by JSON with no quotes around it, which no shell would pass on. */
static bool is_from_ps(const char *text)
{
    for (const char *json = text; (json = strstr(json, " {\"")); json++) {
        const char *word = json;

        while (g_ascii_isalpha(word[-1])) {
            word--;
        }
        if (word < json && word[-1] == '-') {
            return true;
        }
    }
    return false;
}

/* Of the JSON object that @text starts with; all of @text if that is cut off. */
static size_t json_length(const char *text)
{
    const char *next = text;
    bool in_string = false;
    size_t depth = 0;

    do {
        in_string ^= *next == '"';
        depth += in_string ? 0 : (*next == '{') - (*next == '}');
        next += *next == '\\' && next[1] ? 2 : 1;
    } while (depth && *next);
    return next - text;
}

/* ps quotes nothing, so a quote is text, unless somebody has put a word in quotes since. */
static char **split_as_ps(const char *text)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

    while (*(text += strspn(text, SPACES))) {
        const char *close = *text == '\'' || *text == '"' ? strchr(text + 1, *text) : NULL;
        size_t length = *text == '{' ? json_length(text) : strcspn(text, SPACES);
        g_autofree char *word =
            close ? g_strndup(text + 1, close - text - 1) : g_strndup(text, length);

        text = close ? close + 1 : text + length;
        if (strcmp(word, "\\") != 0) {
            g_strv_builder_add(builder, word);
        }
    }
    return g_strv_builder_end(builder);
}

static char **split_as_shell(const char *bytes, size_t size, Error **errp)
{
    g_autoptr(GString) text = g_string_new("\n");
    size_t skip = size >= strlen(UTF8_BOM) && !memcmp(bytes, UTF8_BOM, strlen(UTF8_BOM))
                      ? strlen(UTF8_BOM)
                      : 0;
    char **words = NULL;

    append_lines(text, bytes + skip, size - skip);
    cut_out_of_log(text);
    if (text->str[strspn(text->str, SPACES)] == '<') {
        error_set(errp, 0, "this is XML, not a command line");
        error_append_hint(errp, "give it to -domain");
    } else if (!check_parts(text->str, text->len, errp)) {
        return NULL;
    } else if (is_from_ps(text->str)) {
        words = split_as_ps(text->str);
    } else if (!g_shell_parse_argv(text->str, NULL, &words, NULL)) {
        error_set(errp, 0, "it has no words, or a quote that is never closed");
        error_append_hint(errp, "copy the whole command, or /proc/PID/cmdline");
    }
    return words;
}

static char **split(const GByteArray *bytes, Error **errp)
{
    const char *text = (const char *)bytes->data;
    g_autofree char *converted = NULL;
    size_t size = bytes->len;

    if (size > 2 && (!memcmp(text, UTF16LE_BOM, 2) || !memcmp(text, UTF16BE_BOM, 2))) {
        text = converted = g_convert(text, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL);
        if (!text) {
            error_set(errp, 0, "it starts as UTF-16 text, but is not");
            return NULL;
        }
    }
    if (!memchr(text, '\0', size)) {
        return split_as_shell(text, size, errp);
    }
    return check_parts(text, size, errp) ? split_at_nuls(text, size) : NULL;
}

static bool is_program(const char *word, bool is_first)
{
    const char *slash = strrchr(word, '/');
    const char *name = slash ? slash + 1 : word;

    return !strchr(word, '=') && !strchr(name, '.') &&
           (g_str_has_prefix(name, "qemu-system-") || !strcmp(name, "qemu-kvm") ||
            ((slash || is_first) && !strcmp(name, "kvm")));
}

char **command_words(const GByteArray *bytes, char **program, Error **errp)
{
    g_auto(GStrv) words = split(bytes, errp);
    char **start = NULL;

    for (char **word = words; word && *word; word++) {
        if (strlen(*word) > WORD_MAX_SIZE) {
            error_set(errp, 0, "a word of the command is over %" PRIu64 " KiB",
                      WORD_MAX_SIZE / KiB);
            error_append_hint(errp, "look for a stray quote");
            return NULL;
        }
        if (!is_program(*word, word == words) || (word > words && !strcmp(word[-1], "-name"))) {
            continue;
        }
        if (start) {
            error_set(errp, 0, "it holds more than one command");
            error_append_hint(errp, "put each in a file of its own");
            return NULL;
        }
        start = word + 1;
        *program = g_strdup(*word);
    }
    if (words && !start) {
        for (start = words; *start && **start != '-';) {
            start++;
        }
    }
    return g_strdupv(start);
}
