/*
 * Finding the region that answers an access.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/iobus.h"

#define MANY 500
#define STRIDE 0x100
#define REGION_SIZE 0x40

typedef struct Probe {
    IoRegion region;
    uint64_t tag, written;
} Probe;

static uint64_t probe_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return container_of(region, Probe, region)->tag + offset;
}

static void probe_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    container_of(region, Probe, region)->written = value;
    iobus_unmap(region);
}

static Probe probe(uint64_t size, uint64_t tag)
{
    return (Probe){ { size, probe_read, probe_write }, tag };
}

static void test_many(void)
{
    g_autofree Probe *probes = g_new(Probe, MANY);
    IoBus *bus = iobus_new();

    for (uint64_t n = 0; n < MANY; n++) {
        uint64_t i = n * 7 % MANY;

        probes[i] = probe(REGION_SIZE, i << 16);
        iobus_map(bus, &probes[i].region, i * STRIDE);
    }
    for (uint64_t i = 0; i < MANY; i++) {
        uint64_t end = i * STRIDE + REGION_SIZE;

        g_assert_cmphex(iobus_read(bus, i * STRIDE, 4), ==, i << 16);
        g_assert_cmphex(iobus_read(bus, end - 4, 4), ==, (i << 16) + REGION_SIZE - 4);
        g_assert_cmphex(iobus_read(bus, end - 2, 4), ==, UINT32_MAX);
        g_assert_cmphex(iobus_read(bus, end, 1), ==, UINT8_MAX);
    }
    iobus_free(bus);
}

static void test_overlap(void)
{
    Probe outer = probe(0x1000, 0x10000), inner = probe(0x10, 0x20000);
    IoBus *bus = iobus_new();

    iobus_map(bus, &outer.region, 0);
    iobus_map(bus, &inner.region, 0x100);
    g_assert_cmphex(iobus_read(bus, 0x100, 4), ==, 0x20000);
    g_assert_cmphex(iobus_read(bus, 0x200, 4), ==, 0x10200);

    iobus_write(bus, 0x100, 1, 0x1234);
    g_assert_cmphex(inner.written, ==, 0x34);
    g_assert_null(inner.region.bus);
    g_assert_cmphex(iobus_read(bus, 0x100, 4), ==, 0x10100);
    iobus_free(bus);
}

static void test_move_to_the_top(void)
{
    Probe top = probe(0x10, 0);
    IoBus *bus = iobus_new();

    iobus_map(bus, &top.region, 0);
    iobus_map(bus, &top.region, UINT64_MAX - 7);
    g_assert_cmphex(iobus_read(bus, UINT64_MAX, 1), ==, 7);
    g_assert_cmphex(iobus_read(bus, 0, 8), ==, UINT64_MAX);
    iobus_free(bus);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/iobus/many", test_many);
    g_test_add_func("/iobus/overlap", test_overlap);
    g_test_add_func("/iobus/move-to-the-top", test_move_to_the_top);
    return g_test_run();
}
