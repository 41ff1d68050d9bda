/*
 * The arithmetic of throttling, on a clock that the test sets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/throttle/throttle.h"

#define BLOCK (4 * KiB)
/* Something like a month of uptime. */
#define BOOT_NS (UINT64_C(2600000) * NS_PER_S)

static uint64_t now;

static ThrottleMeter meter_with(ThrottleKind kind, ThrottleLimit limit)
{
    ThrottleMeter meter = { 0 };

    now = BOOT_NS;
    meter.limits.kinds[kind] = limit;
    g_assert_true(throttle_limits_check(&meter.limits, NULL));
    return meter;
}

/* How many requests a guest starts in @seconds, if each takes no time. */
static unsigned run_for(ThrottleMeter *meter, bool write, uint64_t bytes, double seconds)
{
    uint64_t end = now + (uint64_t)(seconds * NS_PER_S);
    unsigned count = 0;

    for (; now < end; count++) {
        uint64_t start = throttle_meter_admit(meter, write, bytes, now);

        g_assert_cmpuint(start, >=, now);
        now = start;
    }
    return count;
}

#define ASSERT_ABOUT(count, expected) g_assert_cmpfloat_with_epsilon(count, expected, 2.5)

static void test_rates(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_IOPS_TOTAL, (ThrottleLimit){ 100 });

    ASSERT_ABOUT(run_for(&meter, false, BLOCK, 10), 1010);
    ASSERT_ABOUT(run_for(&meter, true, MiB, 10), 1000);
    /* A rest earns a tenth of a second, however long it is. */
    now += 3600 * NS_PER_S;
    ASSERT_ABOUT(run_for(&meter, true, BLOCK, 1), 110);

    meter = meter_with(THROTTLE_BPS_TOTAL, (ThrottleLimit){ 100 * MiB });
    ASSERT_ABOUT(run_for(&meter, false, MiB, 10), 1010);
    ASSERT_ABOUT(run_for(&meter, true, BLOCK, 1), 25600 - 256); /* less the last read */
}

static void test_a_request_above_the_rate(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_BPS_WRITE, (ThrottleLimit){ KiB });

    g_assert_cmpuint(throttle_meter_admit(&meter, true, MiB, now), ==, now);
    g_assert_cmpuint((throttle_meter_admit(&meter, true, BLOCK, now) - now) / NS_PER_S, ==, 1023);
}

static void test_directions(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_IOPS_WRITE, (ThrottleLimit){ 10 });

    /* A long line of writes holds no read back, although they share the bandwidth. */
    meter.limits.kinds[THROTTLE_BPS_TOTAL].rate = GiB;
    for (unsigned i = 0; i < 100; i++) {
        throttle_meter_admit(&meter, true, BLOCK, now);
    }
    g_assert_cmpuint(throttle_meter_admit(&meter, false, BLOCK, now), ==, now);
    g_assert_cmpuint(throttle_meter_admit(&meter, true, BLOCK, now), >, now + 9 * NS_PER_S);

    meter = meter_with(THROTTLE_IOPS_READ, (ThrottleLimit){ 50 });
    meter.limits.kinds[THROTTLE_BPS_READ].rate = 10 * MiB;
    ASSERT_ABOUT(run_for(&meter, false, BLOCK, 10), 505);
    ASSERT_ABOUT(run_for(&meter, false, MiB, 10), 101);
    g_assert_cmpuint(throttle_meter_admit(&meter, true, MiB, now), ==, now);
}

static void test_bursts(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_IOPS_TOTAL, (ThrottleLimit){ 100, 2000, 60 });

    for (unsigned round = 0; round < 2; round++) {
        ASSERT_ABOUT(run_for(&meter, false, BLOCK, 60), 120200);
        run_for(&meter, false, BLOCK, 10);
        ASSERT_ABOUT(run_for(&meter, false, BLOCK, 10), 1000);
        now += 1201 * NS_PER_S; /* 60 s of 2000, at 100 a second */
    }
}

static void test_request_size(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_IOPS_TOTAL, (ThrottleLimit){ 100 });

    meter.limits.request_bytes = BLOCK;
    ASSERT_ABOUT(run_for(&meter, false, BLOCK / 8, 10), 1010);
    ASSERT_ABOUT(run_for(&meter, false, BLOCK * 5 / 2, 10), 400);
}

/* Deep queues on threads whose clocks differ a little. */
static void test_order_and_total(void)
{
    ThrottleMeter meter = meter_with(THROTTLE_BPS_TOTAL, (ThrottleLimit){ 10 * MiB });
    GRand *random = g_rand_new_with_seed(1);
    uint64_t last = 0, before = 0;

    for (unsigned i = 0; i < 100000; i++) {
        uint64_t bytes = (uint64_t)g_rand_int_range(random, 1, 256) * BLOCK_SECTOR_SIZE;
        uint64_t arrival = now + g_rand_int_range(random, 0, 100);
        uint64_t start = throttle_meter_admit(&meter, g_rand_boolean(random), bytes, arrival);

        g_assert_cmpuint(start + NS_PER_US, >=, last);
        g_assert_cmpfloat(before, <=, (double)(start - BOOT_NS) / NS_PER_S * 10 * MiB + MiB + 1);
        last = start;
        before += bytes;
        now += g_rand_int_range(random, 0, 1000000);
    }
    g_assert_cmpfloat(before, >, (double)(last - BOOT_NS) / NS_PER_S * 10 * MiB);
    g_rand_free(random);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/throttle/rates", test_rates);
    g_test_add_func("/throttle/large-request", test_a_request_above_the_rate);
    g_test_add_func("/throttle/directions", test_directions);
    g_test_add_func("/throttle/bursts", test_bursts);
    g_test_add_func("/throttle/request-size", test_request_size);
    g_test_add_func("/throttle/order-and-total", test_order_and_total);
    return g_test_run();
}
