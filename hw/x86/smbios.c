/*
 * SMBIOS 3.0 (DMTF's DSP0134): what dmidecode and cloud-init read about the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pc.h"

#define MAKER "virtlane"
#define TABLES_MAX (32 * KiB)
#define NO_ERROR_HANDLE 0xfffe
#define HANDLE(type, index) ((type) << 8 | (index))

typedef enum SmbiosType {
    TYPE_BIOS = 0,
    TYPE_SYSTEM = 1,
    TYPE_BOARD = 2,
    TYPE_CHASSIS = 3,
    TYPE_PROCESSOR = 4,
    TYPE_OEM_STRINGS = 11,
    TYPE_MEMORY_ARRAY = 16,
    TYPE_MEMORY_DEVICE = 17,
    TYPE_MEMORY_RANGE = 19,
    TYPE_BOOT = 32,
    TYPE_END = 127,
} SmbiosType;

/* Values of their fields. */
#define OTHER 1
#define UNKNOWN 2
#define STATE_SAFE 3
#define BIOS_SEGMENT 0xe800
#define BIOS_NO_CHARACTERISTICS 0x08
#define BIOS_VIRTUAL_MACHINE 0x1000
#define NO_RELEASE 0xffff
#define WOKEN_BY_SWITCH 6
#define BOARD_IS_HOSTING 1
#define BOARD_MOTHERBOARD 0x0a
#define CPU_CENTRAL 3
#define CPU_PRESENT_AND_ENABLED 0x41
#define CPU_64_BIT 4
#define NO_CACHE 0xffff
#define MEMORY_FOR_SYSTEM 3
#define MEMORY_NO_ECC 3
#define MEMORY_SIZE_FOLLOWS 0x80000000
#define MEMORY_WIDTH_UNKNOWN 0xffff
#define DEVICE_SIZE_FOLLOWS 0x7fff
#define DEVICE_DIMM 9
#define DEVICE_RAM 7
#define DEVICE_DETAIL_OTHER 2

/* The fields that -smbios sets. */
static const char *const *const settable[] = {
    [TYPE_BIOS] = (const char *const[]){ "vendor", "version", "date", NULL },
    [TYPE_SYSTEM] = (const char *const[]){ "manufacturer", "product", "version", "serial", "uuid",
                                           "sku", "family", NULL },
    [TYPE_BOARD] = (const char *const[]){ "manufacturer", "product", "version", "serial", "asset",
                                          "location", NULL },
    [TYPE_CHASSIS] =
        (const char *const[]){ "manufacturer", "version", "serial", "asset", "sku", NULL },
    [TYPE_OEM_STRINGS] = (const char *const[]){ "value", NULL },
};

/* ---- Options ---- */

/* TYPE_END if it has none that can be set. */
static SmbiosType type_of(json_t *opts)
{
    uint64_t type;

    return parse_uint(opts_text(opts, "type") ?: "", &type) && type < G_N_ELEMENTS(settable) &&
                   settable[type]
               ? type
               : TYPE_END;
}

static bool check_options(json_t *opts, Error **errp)
{
    SmbiosType type = type_of(opts);
    const char *key;
    json_t *value;

    if (type == TYPE_END) {
        return error_setg(errp, "-smbios: type must be 0, 1, 2, 3 or 11");
    }
    json_object_foreach (opts, key, value) {
        if (strcmp(key, "type") != 0 && !g_strv_contains(settable[type], key)) {
            g_autofree char *fields = g_strjoinv(", ", (char **)settable[type]);

            error_set(errp, 0, "-smbios: type %u has no field '%s'", type, key);
            error_append_hint(errp, "it has %s", fields);
            return false;
        }
    }
    return !opts_text(opts, "uuid") || g_uuid_string_is_valid(opts_text(opts, "uuid")) ||
           error_setg(errp, "-smbios: uuid must be 32 hexadecimal digits, in groups of 8-4-4-4-12");
}

/* The last that was given, or @otherwise. */
static const char *field(const Machine *machine, SmbiosType type, const char *name,
                         const char *otherwise)
{
    json_t *opts;
    size_t i;

    json_array_foreach (machine->firmware.smbios, i, opts) {
        otherwise = type_of(opts) == type ? opts_text(opts, name) ?: otherwise : otherwise;
    }
    return otherwise;
}

static bool is_given(const Machine *machine, SmbiosType type)
{
    return field(machine, type, "type", NULL);
}

/* ---- Writing a structure: its fields in their order, and then its strings ---- */

typedef struct Writer {
    const Machine *machine;
    GByteArray *bytes;
    SmbiosType type;
    unsigned start, count;
    GString *strings;
} Writer;

static void put(Writer *w, uint64_t value, unsigned size)
{
    g_byte_array_append(w->bytes, (uint8_t *)&value, size);
}

static void begin(Writer *w, SmbiosType type, unsigned index)
{
    w->type = type;
    w->start = w->bytes->len;
    w->count = 0;
    put(w, type, 2); /* and room for the length */
    put(w, HANDLE(type, index), 2);
}

/* Its number, or 0 for none. */
static unsigned add_string(Writer *w, const char *text)
{
    if (!text || !*text) {
        return 0;
    }
    g_string_append_len(w->strings, text, (gssize)strlen(text) + 1);
    return ++w->count;
}

static void put_string(Writer *w, const char *text)
{
    put(w, add_string(w, text), 1);
}

static void put_field(Writer *w, const char *name, const char *otherwise)
{
    put_string(w, field(w->machine, w->type, name, otherwise));
}

static void end(Writer *w)
{
    w->bytes->data[w->start + 1] = w->bytes->len - w->start;
    g_byte_array_append(w->bytes, (uint8_t *)w->strings->str, w->strings->len);
    put(w, 0, w->count ? 1 : 2);
    g_string_truncate(w->strings, 0);
}

/* ---- The structures ---- */

static void add_bios(Writer *w)
{
    begin(w, TYPE_BIOS, 0);
    put_field(w, "vendor", MAKER);
    put_field(w, "version", "0");
    put(w, BIOS_SEGMENT, 2);
    put_field(w, "date", "01/01/2027");
    put(w, 0, 1); /* its size */
    put(w, BIOS_NO_CHARACTERISTICS, 8);
    put(w, BIOS_VIRTUAL_MACHINE, 2);
    put(w, NO_RELEASE, 2);
    put(w, NO_RELEASE, 2);
    end(w);
}

static void add_system(Writer *w)
{
    const char *text = field(w->machine, TYPE_SYSTEM, "uuid", w->machine->uuid);
    uint8_t uuid[X86_GUID_SIZE] = { 0 };

    if (text) {
        x86_guid_parse(uuid, text);
    }
    begin(w, TYPE_SYSTEM, 0);
    put_field(w, "manufacturer", MAKER);
    put_field(w, "product", "Virtual machine");
    put_field(w, "version", machine_type_name(w->machine->type));
    put_field(w, "serial", NULL);
    g_byte_array_append(w->bytes, uuid, sizeof(uuid));
    put(w, WOKEN_BY_SWITCH, 1);
    put_field(w, "sku", NULL);
    put_field(w, "family", NULL);
    end(w);
}

static void add_board(Writer *w)
{
    begin(w, TYPE_BOARD, 0);
    put_field(w, "manufacturer", MAKER);
    put_field(w, "product", w->machine->board->name);
    put_field(w, "version", NULL);
    put_field(w, "serial", NULL);
    put_field(w, "asset", NULL);
    put(w, BOARD_IS_HOSTING, 1);
    put_field(w, "location", NULL);
    put(w, HANDLE(TYPE_CHASSIS, 0), 2);
    put(w, BOARD_MOTHERBOARD, 1);
    put(w, 0, 1); /* it contains nothing */
    end(w);
}

static void add_chassis(Writer *w)
{
    begin(w, TYPE_CHASSIS, 0);
    put_field(w, "manufacturer", MAKER);
    put(w, OTHER, 1);
    put_field(w, "version", NULL);
    put_field(w, "serial", NULL);
    put_field(w, "asset", NULL);
    put(w, STATE_SAFE, 1); /* at boot */
    put(w, STATE_SAFE, 1); /* of the power supply */
    put(w, STATE_SAFE, 1); /* thermal */
    put(w, UNKNOWN, 1);    /* security */
    put(w, 0, 8);          /* the OEM's word, height, cords, and no elements */
    put_field(w, "sku", NULL);
    end(w);
}

static void add_processor(Writer *w, unsigned socket)
{
    const CpuTopology *smp = &w->machine->smp;
    g_autofree char *name = g_strdup_printf("CPU %u", socket);
    unsigned cores = smp->dies * smp->cores;

    begin(w, TYPE_PROCESSOR, socket);
    put_string(w, name);
    put(w, CPU_CENTRAL, 1);
    put(w, OTHER, 1); /* its family */
    put_string(w, MAKER);
    put(w, 0, 8); /* its id */
    put(w, 0, 8); /* version, voltage and three clocks: unknown */
    put(w, CPU_PRESENT_AND_ENABLED, 1);
    put(w, OTHER, 1); /* its socket */
    for (unsigned level = 1; level <= 3; level++) {
        put(w, NO_CACHE, 2);
    }
    put(w, 0, 3); /* serial, asset and part numbers */
    put(w, cores, 1);
    put(w, cores, 1);
    put(w, (uint64_t)cores * smp->threads, 1);
    put(w, CPU_64_BIT, 2);
    put(w, OTHER, 2); /* its family again */
    end(w);
}

static void add_oem_strings(Writer *w)
{
    json_t *opts;
    size_t i;

    begin(w, TYPE_OEM_STRINGS, 0);
    json_array_foreach (w->machine->firmware.smbios, i, opts) {
        add_string(w, opts_text(opts, "value"));
    }
    put(w, w->count, 1);
    end(w);
}

static void add_memory_range(Writer *w, uint64_t start, uint64_t size)
{
    uint64_t last = start + size - 1;
    bool is_far = last / KiB >= UINT32_MAX;

    begin(w, TYPE_MEMORY_RANGE, start > 0);
    put(w, is_far ? UINT32_MAX : start / KiB, 4);
    put(w, is_far ? UINT32_MAX : last / KiB, 4);
    put(w, HANDLE(TYPE_MEMORY_ARRAY, 0), 2);
    put(w, 1, 1); /* devices in a row */
    put(w, is_far ? start : 0, 8);
    put(w, is_far ? last : 0, 8);
    end(w);
}

static void add_memory(Writer *w)
{
    uint64_t mebibytes = w->machine->ram.size / MiB;

    begin(w, TYPE_MEMORY_ARRAY, 0);
    put(w, OTHER, 1); /* its place */
    put(w, MEMORY_FOR_SYSTEM, 1);
    put(w, MEMORY_NO_ECC, 1);
    put(w, MEMORY_SIZE_FOLLOWS, 4);
    put(w, NO_ERROR_HANDLE, 2);
    put(w, 1, 2); /* devices */
    put(w, w->machine->ram.size, 8);
    end(w);

    begin(w, TYPE_MEMORY_DEVICE, 0);
    put(w, HANDLE(TYPE_MEMORY_ARRAY, 0), 2);
    put(w, NO_ERROR_HANDLE, 2);
    put(w, MEMORY_WIDTH_UNKNOWN, 2);
    put(w, MEMORY_WIDTH_UNKNOWN, 2);
    put(w, MIN(mebibytes, DEVICE_SIZE_FOLLOWS), 2);
    put(w, DEVICE_DIMM, 1);
    put(w, 0, 1); /* it is in no set */
    put_string(w, "DIMM 0");
    put_string(w, NULL); /* its bank */
    put(w, DEVICE_RAM, 1);
    put(w, DEVICE_DETAIL_OTHER, 2);
    put(w, 0, 2); /* its speed */
    put_string(w, MAKER);
    put(w, 0, 4); /* serial, asset and part numbers, and rank */
    put(w, mebibytes < DEVICE_SIZE_FOLLOWS ? 0 : mebibytes, 4);
    put(w, 0, 8); /* its speed again, and three voltages */
    end(w);

    add_memory_range(w, 0, x86_low_ram(w->machine));
    if (x86_high_ram(w->machine)) {
        add_memory_range(w, HOLE_END, x86_high_ram(w->machine));
    }
}

GByteArray *smbios_tables(const Machine *machine)
{
    const CpuTopology *smp = &machine->smp;
    g_autoptr(GString) strings = g_string_new(NULL);
    Writer w = { machine, g_byte_array_new(), .strings = strings };

    if (!machine->firmware.used || is_given(machine, TYPE_BIOS)) {
        add_bios(&w);
    }
    add_system(&w);
    if (is_given(machine, TYPE_BOARD)) {
        add_board(&w);
    }
    add_chassis(&w);
    for (unsigned i = 0; i < DIV_ROUND_UP(smp->cpus, smp->dies * smp->cores * smp->threads); i++) {
        add_processor(&w, i);
    }
    if (is_given(machine, TYPE_OEM_STRINGS)) {
        add_oem_strings(&w);
    }
    add_memory(&w);
    begin(&w, TYPE_BOOT, 0);
    put(&w, 0, 7); /* reserved, and "no errors" */
    end(&w);
    begin(&w, TYPE_END, 0);
    end(&w);
    return w.bytes;
}

bool smbios_check(const Machine *machine, Error **errp)
{
    size_t count = json_array_size(machine->firmware.smbios);
    g_autoptr(GByteArray) tables = NULL;

    if (count > UINT8_MAX) {
        return error_setg(errp, "-smbios: it takes %d options and values at most", UINT8_MAX);
    }
    for (size_t i = 0; i < count; i++) {
        if (!check_options(json_array_get(machine->firmware.smbios, i), errp)) {
            return false;
        }
    }
    tables = count ? smbios_tables(machine) : NULL;
    return !tables || tables->len <= TABLES_MAX ||
           error_setg(errp, "-smbios: the tables need %u bytes, and have room for %" PRIu64,
                      tables->len, TABLES_MAX);
}

/* That of version 2.8, since SeaBIOS before 1.16 knows no other. */
void smbios_anchor(uint8_t anchor[SMBIOS_ANCHOR_SIZE], const GByteArray *tables, uint32_t addr)
{
    struct __attribute__((packed)) {
        char signature[4];
        uint8_t checksum, length, major, minor;
        uint16_t largest;
        uint8_t revision, reserved[5];
        struct __attribute__((packed)) {
            char signature[5];
            uint8_t checksum;
            uint16_t size;
            uint32_t addr;
            uint16_t count;
            uint8_t version;
        } dmi;
    } entry = { "_SM_", 0, SMBIOS_ANCHOR_SIZE,
                2,      8, .dmi = { "_DMI_", 0, tables->len, addr, 0, 0x28 } };
    const uint8_t *at = tables->data, *limit = at + tables->len;

    for (; at < limit; entry.dmi.count++) {
        const uint8_t *next = (uint8_t *)memmem(at + at[1], limit - at - at[1], "\0", 2) + 2;

        entry.largest = MAX(entry.largest, next - at);
        at = next;
    }
    entry.dmi.checksum = x86_checksum(&entry.dmi, sizeof(entry.dmi));
    entry.checksum = x86_checksum(&entry, sizeof(entry));
    memcpy(anchor, &entry, sizeof(entry));
}
