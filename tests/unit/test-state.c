/*
 * Saving and loading fields.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/state.h"

typedef struct Sample {
    uint16_t half;
    bool flag;
    uint32_t word;
} Sample;

static const uint8_t saved[] = { 0x02, 0x01, 1, 0x06, 0x05, 0x04, 0x03 };

static void sample_state(Sample *sample, StateIO *s)
{
    STATE_FIELD(s, sample->half);
    state_bool(s, &sample->flag);
    STATE_FIELD(s, sample->word);
}

static Error *load(Sample *sample, const uint8_t *bytes, size_t size)
{
    g_autoptr(GByteArray) data = g_byte_array_append(g_byte_array_new(), bytes, size);
    StateIO s = { .loading = true, .data = data };

    *sample = (Sample){ UINT16_MAX, true, UINT32_MAX };
    sample_state(sample, &s);
    return s.error;
}

static void test_round_trip(void)
{
    g_autoptr(GByteArray) data = g_byte_array_new();
    Sample sample = { 0x0102, true, 0x03040506 };

    sample_state(&sample, &(StateIO){ .data = data });
    g_assert_cmpmem(data->data, data->len, saved, sizeof(saved));
    g_assert_null(load(&sample, saved, sizeof(saved)));
    g_assert_true(sample.half == 0x0102 && sample.flag && sample.word == 0x03040506);
}

/* A device as a later release has it: .word came with version 2. */
static void later_state(void *opaque, StateIO *s)
{
    Sample *sample = opaque;

    STATE_FIELD(s, sample->half);
    if (state_since(s, 2, sample->word != 0)) {
        STATE_FIELD(s, sample->word);
    }
}

static void earlier_state(void *opaque, StateIO *s)
{
    STATE_FIELD(s, ((Sample *)opaque)->half);
}

static Error *move(StateFunc *from, StateFunc *to, Sample sent, uint32_t version)
{
    g_autoptr(GByteArray) data = g_byte_array_new();
    StateIO s = { .loading = true, .data = data };
    Sample got = { 0 };

    g_assert_cmpuint(state_save(from, &sent, data, NULL), ==, version);
    state_load(to, &got, version, &s);
    g_assert_true(s.error || (got.half == sent.half && got.word == sent.word));
    return s.error;
}

static void test_versions(void)
{
    const Sample plain = { .half = 7 }, using = { .half = 7, .word = 9 };
    g_autoptr(Error) err = move(later_state, earlier_state, using, 2);

    g_assert_cmpstr(err->message, ==,
                    "its state has version 2, and this release reads versions up to 1");
    g_assert_null(move(later_state, later_state, using, 2));
    g_assert_null(move(later_state, earlier_state, plain, 1));
    g_assert_null(move(earlier_state, later_state, plain, 1));
}

static void test_truncated(void)
{
    for (size_t size = 1; size < sizeof(saved); size++) {
        Sample sample;
        g_autoptr(Error) err = load(&sample, saved, size);

        g_assert_nonnull(err);
        g_assert_cmpuint(sample.word, ==, 0);
    }
}

static void test_first_failure_sticks(void)
{
    Sample sample;
    g_autoptr(Error) err = load(&sample, (const uint8_t[]){ 0, 0, 2 }, 3);

    g_assert_nonnull(strstr(err->message, "0 or 1"));
    g_assert_false(sample.flag);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/state/round-trip", test_round_trip);
    g_test_add_func("/state/truncated", test_truncated);
    g_test_add_func("/state/first-failure-sticks", test_first_failure_sticks);
    g_test_add_func("/state/versions", test_versions);
    return g_test_run();
}
