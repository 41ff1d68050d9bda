/*
 * Booleans, numbers and sizes as QEMU's command line spells them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/props.h"

bool parse_bool(const char *text, bool *value)
{
    static const char *const yes[] = { "on", "yes", "true", "y", NULL };
    static const char *const no[] = { "off", "no", "false", "n", NULL };

    *value = g_strv_contains(yes, text);
    return *value || g_strv_contains(no, text);
}

/* No sign and no white space, which strtoull() would let through. */
static bool parse_digits(const char *text, unsigned base, const char **end, uint64_t *value)
{
    if (!g_ascii_isdigit(*text)) {
        return false;
    }
    errno = 0;
    *value = g_ascii_strtoull(text, (char **)end, base);
    return !errno;
}

bool parse_uint(const char *text, uint64_t *value)
{
    const char *end;

    return parse_digits(text, 0, &end, value) && !*end;
}

bool parse_size(const char *text, uint64_t unit, uint64_t *value)
{
    static const char suffixes[] = "BKMGTPE";
    const char *end;
    double fraction = 0;

    if (!g_ascii_strncasecmp(text, "0x", 2)) {
        return parse_uint(text, value) && !__builtin_mul_overflow(*value, unit, value);
    }
    if (!parse_digits(text, 10, &end, value)) {
        return false;
    }
    if (*end == '.') {
        double weight = 1;

        while (g_ascii_isdigit(*++end)) {
            weight /= 10;
            fraction += weight * (*end - '0');
        }
    }
    if (*end) {
        const char *suffix = strchr(suffixes, g_ascii_toupper(*end));

        if (!suffix || end[1]) {
            return false;
        }
        unit = BIT(10 * (suffix - suffixes));
    }
    if (fraction > 0 && unit == 1) {
        return false;
    }
    return !__builtin_mul_overflow(*value, unit, value) &&
           !__builtin_add_overflow(*value, (uint64_t)(fraction * (double)unit), value);
}
