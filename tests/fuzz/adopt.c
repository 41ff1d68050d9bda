/*
 * Fuzzes "adopt": the verdict on a domain, and the options that are made of its values.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/adopt.h"

#include "tests/fuzz/guest-file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Returns whether a domain came out. */
static bool adopt(const void *data, size_t size, AdoptResult *result)
{
    Error *err = NULL;
    bool ok = adopt_domain(guest_file(data, size), "/usr/bin/virtlane", result, &err);

    check_outcome(ok, err);
    g_assert(!ok || !result->domain == !!result->obstacles->len);
    return ok && result->domain;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_auto(AdoptResult) first = { 0 }, second = { 0 };

    if (adopt(data, size, &first)) {
        g_assert(adopt(first.domain->str, first.domain->len, &second));
        g_assert(!second.name && g_string_equal(first.domain, second.domain));
    }
    return 0;
}
