/*
 * Cutting a stream into JSON values.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/json-stream.h"

typedef struct Case {
    const char *name, *input;
    const char *values; /* compact, with "!" for an error */
} Case;

static const Case cases[] = {
    { "joined", " {\"a\":1}[2]\r\n{\n}", "{\"a\":1}[2]{}" },
    { "braces-in-strings", "{\"}\":\"{\\\"\\\\\"}", "{\"}\":\"{\\\"\\\\\"}" },
    { "single-quotes", "{'a':'b\"\\'c'}", "{\"a\":\"b\\\"'c\"}" },
    { "bare-value", "42\n{}", "42{}" },
    { "junk-line", "what is this\n{}", "!{}" },
    { "stray-brace", "}{}", "!{}" },
    { "open-string", "{\"a\n{}", "!{}" },
    { "resync", "{\"a\":[[\xff{}", "!{}" },
    { "duplicate-key", "{\"a\":1,\"a\":2}{}", "!{}" },
};

static char *split(const char *input, size_t chunk)
{
    GString *found = g_string_new(NULL);
    JsonStream stream = {};

    for (size_t pos = 0, size = strlen(input); pos < size;) {
        g_autoptr(json_t) value = NULL;
        g_autoptr(Error) err = NULL;

        pos += json_stream_feed(&stream, input + pos, MIN(chunk, size - pos), &value, &err);
        if (value) {
            char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

            g_string_append(found, text);
            free(text);
        } else if (err) {
            g_string_append_c(found, '!');
        }
    }
    json_stream_reset(&stream);
    return g_string_free(found, false);
}

static void test_case(const void *opaque)
{
    const Case *c = opaque;

    for (size_t chunk = 1; chunk <= strlen(c->input); chunk++) {
        g_autofree char *found = split(c->input, chunk);

        g_assert_cmpstr(found, ==, c->values);
    }
}

static void test_too_long(void)
{
    g_autofree char *filler = g_strnfill(3 * JSON_STREAM_MAX_SIZE, '}');
    g_autofree char *input = g_strdup_printf("{\"a\":\"%s\"}[1]", filler);
    g_autofree char *found = split(input, KiB);

    g_assert_cmpstr(found, ==, "![1]");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/json-stream/", cases[i].name, NULL);

        g_test_add_data_func(path, &cases[i], test_case);
    }
    g_test_add_func("/json-stream/too-long", test_too_long);
    return g_test_run();
}
