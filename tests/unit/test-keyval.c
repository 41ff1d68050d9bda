/*
 * The syntax of options' arguments.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/keyval.h"

static void test_good(void)
{
    static const char *const cases[][2] = {
        { "", "{}" },
        { "a,b=1,flag,", "{'first':'a','b':'1','flag':'on'}" },
        { "b=1,a", "{'b':'1','a':'on'}" },
        { "a,,b,c=,,,d=x=y,e=", "{'first':'a,b','c':',','d':'x=y','e':''}" },
        { "unix:/a=b,server", "{'first':'unix:/a=b','server':'on'}" },
        { "a=1,a=2", "{'a':'2'}" },
        { "x,help", "{'first':'x','help':'on'}" },
        { "a.b.c=1,a.d=2", "{'a':{'b':{'c':'1'},'d':'2'}}" },
        { "l.1.v.0=c,l.0.t=a,l.1.t=b", "{'l':[{'t':'a'},{'t':'b','v':['c']}]}" },
        { "{\"a\":9223372036854775807,\"b\":[9223372036854775808],\"c\":"
          "\"\\\"99999999999999999999\"}",
          "{'a':9223372036854775807,'b':['9223372036854775808'],'c':'\\'99999999999999999999'}" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdelimit(g_strdup(cases[i][1]), "'", '"');
        g_autoptr(json_t) wanted = json_loads(text, 0, NULL);
        g_autoptr(json_t) got = keyval_parse(cases[i][0], "first", NULL);

        g_test_message("%s", cases[i][0]);
        g_assert_true(json_equal(got, wanted));
    }
}

static void test_bad(void)
{
    static const char *const cases[] = {
        ",",
        "=1",
        "a=1,b c=2",
        "a..b=1",
        "a.=1",
        "a=1,a.b=2",
        "a.b=2,a=1",
        "l.1=a",
        "l.0=a,l.x=b",
        "l.0=a,l.2=b",
        "{\"a\":1,}",
        "{} x",
        "{\"a\":1,\"a\":2}",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Error) err = NULL;

        g_test_message("%s", cases[i]);
        g_assert_null(keyval_parse(cases[i], "first", &err));
        g_assert_nonnull(err);
    }
}

/* Any value survives once its commas are doubled, and any text gives a result or an error. */
static void test_random(void)
{
    static const char alphabet[] = ",,==..01ab{\"\\\xff ";
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    for (int round = 0; round < 20000; round++) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_autoptr(Error) err = NULL;

        for (int left = g_rand_int_range(rand, 0, 14); left; left--) {
            g_string_append_c(text, alphabet[g_rand_int_range(rand, 0, sizeof(alphabet) - 1)]);
        }
        g_autofree char *value = g_strdup(text->str);
        g_autoptr(json_t) any = keyval_parse(value, NULL, &err);

        g_assert_true(!any != !err);
        g_string_replace(text, ",", ",,", 0);
        g_string_append(g_string_prepend(text, "key="), ",next=1");
        g_autoptr(json_t) opts = keyval_parse(text->str, NULL, NULL);

        g_assert_cmpuint(json_object_size(opts), ==, 2);
        g_assert_cmpstr(json_string_value(json_object_get(opts, "key")), ==, value);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/keyval/good", test_good);
    g_test_add_func("/keyval/bad", test_bad);
    g_test_add_func("/keyval/random", test_random);
    return g_test_run();
}
