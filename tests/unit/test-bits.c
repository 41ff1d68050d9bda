/*
 * Bits, against an array of bools.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/bits.h"

#define ROUNDS 40
#define STEPS 200

typedef struct Model {
    Bits *bits;
    bool *set; /* for each granule */
} Model;

static uint64_t below(GRand *rand, uint64_t limit)
{
    return g_rand_int_range(rand, 0, (int)limit);
}

static Model model_new(uint64_t size, unsigned shift)
{
    return (Model){ bits_new(size, shift), g_new0(bool, (size >> shift) + 1) };
}

static void model_free(Model *model)
{
    bits_free(model->bits);
    g_free(model->set);
}

/* Returns the bytes of the granules that change. */
static uint64_t model_put(Model *model, uint64_t offset, uint64_t bytes, bool value)
{
    uint64_t granule = bits_granule(model->bits), size = model->bits->size, changed = 0;

    for (uint64_t at = ALIGN_DOWN(offset, granule); bytes && at < MIN(offset + bytes, size);
         at += granule) {
        changed += model->set[at / granule] != value ? MIN(granule, size - at) : 0;
        model->set[at / granule] = value;
    }
    return changed;
}

static uint64_t model_next(const Model *model, uint64_t offset, uint64_t end, bool value)
{
    uint64_t granule = bits_granule(model->bits);

    while (offset < end && model->set[offset / granule] != value) {
        offset = ALIGN_DOWN(offset, granule) + granule;
    }
    return MIN(offset, end);
}

static void step(GRand *rand, Model *model)
{
    uint64_t size = model->bits->size, offset = below(rand, size);
    uint64_t bytes = below(rand, size - offset + 1) >> below(rand, 16);
    bool value = g_rand_boolean(rand);

    g_assert_cmpuint(bits_next_set(model->bits, offset, offset + bytes), ==,
                     model_next(model, offset, offset + bytes, true));
    g_assert_cmpuint(bits_next_clear(model->bits, offset, size), ==,
                     model_next(model, offset, size, false));
    g_assert_cmpuint((value ? bits_set : bits_clear)(model->bits, offset, bytes), ==,
                     model_put(model, offset, bytes, value));
}

static Model random_model(GRand *rand)
{
    Model model = model_new((1 + below(rand, 20000)) * 512, 9 + below(rand, 8));

    for (unsigned i = 0; i < STEPS; i++) {
        step(rand, &model);
    }
    return model;
}

/* The two differ in size and granule. */
static void test_against_a_model(void)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    for (unsigned round = 0; round < ROUNDS; round++) {
        Model to = random_model(rand), from = random_model(rand);
        uint64_t granule = bits_granule(from.bits), size = from.bits->size;

        bits_merge(to.bits, from.bits);
        for (uint64_t at = 0; at < MIN(size, to.bits->size); at += granule) {
            model_put(&to, at, from.set[at / granule] ? MIN(granule, size - at) : 0, true);
        }
        for (uint64_t at = 0; at < to.bits->size; at += bits_granule(to.bits)) {
            g_assert_cmpint(bits_get(to.bits, at), ==, to.set[at >> to.bits->shift]);
        }
        g_assert_cmpuint(bits_count(to.bits), ==, model_put(&to, 0, to.bits->size, false));
        model_free(&to);
        model_free(&from);
    }
}

static void test_another_process_maps_it(void)
{
    g_autoptr(Bits) bits = bits_new_shared((16ULL << 40), 16), mapped = NULL;

    bits_set(bits, (15ULL << 40), 1);
    mapped = bits_map(bits->fd, bits->size, bits->shift);
    g_assert_cmpuint(bits_next_set(mapped, 0, mapped->size), ==, (15ULL << 40));
    g_assert_null(bits_map(bits->fd, 2 * bits->size, bits->shift));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/bits/model", test_against_a_model);
    g_test_add_func("/bits/shared", test_another_process_maps_it);
    return g_test_run();
}
