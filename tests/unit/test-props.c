/*
 * Property tables, the scalar parsers, and suggestions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/props.h"

typedef struct Sample {
    bool flag;
    uint8_t small;
    uint64_t size;
    int32_t index;
    char *name;
    OnOffAuto cache;
} Sample;

static const Prop sample_props[] = {
    PROP(BOOL, "flag", Sample, flag, "on", "a flag"),
    PROP(UINT, "small", Sample, small, "3", "a number", .min = 1),
    PROP(SIZE, "size", Sample, size, "4k", "a size"),
    PROP(INT, "index", Sample, index, "-1", "an index"),
    PROP(STRING, "name", Sample, name, NULL, "a name", .required = true),
    PROP(ON_OFF_AUTO, "cache", Sample, cache, "auto", "a switch"),
    PROP_FIXED("scsi", "off", "there is none"),
    { 0 },
};

/* The JSON is written with single quotes. */
static Error *parse(Sample *sample, const char *text)
{
    g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');
    g_autoptr(json_t) opts = json_loads(json, 0, NULL);
    Error *err = NULL;

    *sample = (Sample){ 0 };
    g_assert_nonnull(opts);
    g_assert_true(props_parse(sample_props, sample, opts, &err) == !err);
    props_free(sample_props, sample);
    return err;
}

static void test_text_and_typed_values_agree(void)
{
    static const char *const forms[] = {
        "{'name': 'a', 'flag': 'no', 'small': '0xff', 'size': '1.5M', 'index': '-2147483648', "
        "'cache': 'true', 'scsi': 'n'}",
        "{'name': 'a', 'flag': false, 'small': 255, 'size': 1572864, 'index': -2147483648, "
        "'cache': true, 'scsi': false}",
    };
    Sample sample;

    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        g_assert_null(parse(&sample, forms[i]));
        g_assert_false(sample.flag);
        g_assert_cmpuint(sample.small, ==, UINT8_MAX);
        g_assert_cmpuint(sample.size, ==, 3 * MiB / 2);
        g_assert_cmpint(sample.index, ==, INT32_MIN);
        g_assert_cmpint(sample.cache, ==, ON_OFF_AUTO_ON);
    }
    g_assert_null(parse(&sample, "{'name': ''}"));
    g_assert_true(sample.flag && sample.small == 3 && sample.size == 4 * KiB && sample.index == -1);
}

static void test_refusals(void)
{
    static const char *const cases[][3] = {
        { "{}", "parameter 'name' is missing", "name: a name" },
        { "{'nmae': 'a'}", "unknown parameter 'nmae'", "did you mean 'name'?" },
        { "{'name': 5}", "name must be of type str, not 5" },
        { "{'name': 'a', 'small': 256}", "small must be 1..255" },
        { "{'name': 'a', 'small': 0}", "small must be 1..255" },
        { "{'name': 'a', 'small': -1}", "small must be a number, 0 or more, not '-1'" },
        { "{'name': 'a', 'small': 1.5}", "small must be of type uint8, not 1.5" },
        { "{'name': 'a', 'flag': 1}", "flag must be on or off, not '1'" },
        { "{'name': 'a', 'index': 2147483648}", "index must be a 32-bit number, not '2147483648'" },
        { "{'name': 'a', 'scsi': 'on'}", "scsi=on is not supported: there is none",
          "leave it out, or use scsi=off" },
    };
    Sample sample;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Error) err = parse(&sample, cases[i][0]);

        g_assert_nonnull(err);
        g_assert_cmpstr(err->message, ==, cases[i][1]);
        g_assert_cmpstr(err->hint, ==, cases[i][2]);
    }
}

static void test_sizes(void)
{
    static const char *const bad[] = { "",    "k",  " 1",  "-1",  "1 k",
                                       "1kk", "1x", "16E", "1.5", "18446744073709551616" };
    uint64_t size;

    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_false(parse_size(bad[i], 1, &size));
    }
    g_assert_true(parse_size("15E", 1, &size) && size == 15 * BIT(60));
    g_assert_true(parse_size("010", 1, &size) && size == 10);
    g_assert_true(parse_size("0x1E", 1, &size) && size == 30);
    g_assert_true(parse_size("512", MiB, &size) && size == 512 * MiB);
    g_assert_true(parse_size("512b", MiB, &size) && size == 512);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/props/text-and-typed-values-agree", test_text_and_typed_values_agree);
    g_test_add_func("/props/refusals", test_refusals);
    g_test_add_func("/props/sizes", test_sizes);
    return g_test_run();
}
