/*
 * The options that concern firmware and the clock: -bios, flash, -boot, -smbios and -rtc.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/setup-machine.h"

#define BOOT_LETTERS "cdn"

bool setup_take_flash_unit(const Setup *setup, json_t *opts, int *unit, Error **errp)
{
    static const Prop props[] = {
        { "unit", PROP_KIND_INT, .size = sizeof(int), .help = "0 for code, 1 for variables" },
        { "index", PROP_KIND_INT, .size = sizeof(int), .help = "the same" },
        {},
    };

    *unit = -1;
    if (g_strcmp0(opts_text(opts, "if"), "pflash") != 0) {
        return true;
    }
    *unit = setup->flash_drives[0] != NULL;
    if (!props_take(props, unit, opts, errp)) {
        return false;
    }
    if (*unit < 0 || *unit >= MACHINE_FLASH_UNITS || setup->flash_drives[*unit]) {
        error_set(errp, 0, "flash unit %d is taken, or does not exist", *unit);
        error_append_hint(errp, "unit 0 has the firmware's code, and unit 1 its variables");
        return false;
    }
    opts_set_text(opts, "if", "none");
    if (!json_object_get(opts, "id")) {
        json_object_set_new(opts, "id", json_sprintf("pflash%d", *unit));
    }
    return true;
}

bool setup_needs_firmware(const Setup *setup)
{
    const MachineOptions *options = &setup->options;

    return options->firmware || options->flash[0] || setup->flash_drives[0] ||
           (setup->accel->has_cpus && !options->kernel);
}

static bool take_images(const Setup *setup, FirmwareConf *conf, Error **errp)
{
    const MachineOptions *options = &setup->options;

    conf->bios = g_strdup(options->firmware);
    for (unsigned unit = 0; unit < MACHINE_FLASH_UNITS; unit++) {
        if (options->flash[unit] && setup->flash_drives[unit]) {
            return error_setg(errp, "pflash%u and a -drive with if=pflash both fill that unit",
                              unit);
        }
        conf->flash[unit] = g_strdup(options->flash[unit] ?: setup->flash_drives[unit]);
    }
    if (conf->flash[1] && !conf->flash[0]) {
        error_set(errp, 0, "flash unit 1 has variables, but unit 0 has no firmware");
        error_append_hint(errp, "add -drive if=pflash,unit=0,format=raw,readonly=on,file=CODE.fd");
        return false;
    }
    return !(conf->bios && conf->flash[0]) ||
           error_setg(errp, "-bios and flash both give the firmware; leave one out");
}

static bool check_letters(const char *letters, Error **errp)
{
    if (letters && letters[strspn(letters, BOOT_LETTERS)]) {
        error_set(errp, 0, "there is no boot device '%c'", letters[strspn(letters, BOOT_LETTERS)]);
        error_append_hint(errp, "c is the disks, d the CD-ROMs and n the NICs");
        return false;
    }
    return true;
}

static bool take_boot(const Config *config, FirmwareConf *conf, Error **errp)
{
    static const Prop props[] = {
        PROP(STRING, "order", FirmwareConf, order, NULL, "c for disks, d for CD-ROMs, n for NICs"),
        PROP(STRING, "once", FirmwareConf, once, NULL, "the same, until the first reset"),
        PROP(BOOL, "strict", FirmwareConf, strict, "off", "try only the devices in the order"),
        PROP(BOOL, "menu", FirmwareConf, menu, "off", "offer the firmware's boot menu"),
        PROP(INT, "splash-time", FirmwareConf, menu_ms, "-1", "how long it does, in ms"),
        PROP(INT, "reboot-timeout", FirmwareConf, retry_ms, "-1", "when to try again, in ms"),
        {},
    };

    if (!config_merge(config, SECTION_BOOT, props, conf, errp)) {
        return false;
    }
    if (!conf->used &&
        (conf->order || conf->once || conf->menu || conf->menu_ms >= 0 || conf->retry_ms >= 0)) {
        error_set(errp, 0, "there is no firmware to follow it: the -kernel is booted directly");
        error_append_hint(errp, "leave -kernel out, or give -bios too");
        return config_blame(config, SECTION_BOOT, NULL, errp);
    }
    return (check_letters(conf->order, errp) && check_letters(conf->once, errp)) ||
           config_blame(config, SECTION_BOOT, NULL, errp);
}

static bool take_smbios(void *opaque, const ConfigEntry *entry, Error **errp)
{
    FirmwareConf *conf = opaque;

    conf->smbios = conf->smbios ?: json_array();
    return !json_array_append(conf->smbios, entry->opts);
}

static bool parse_rtc_base(const char *base, int64_t *offset_s, Error **errp)
{
    g_autoptr(GDateTime) now = NULL, start = NULL;
    g_autoptr(GTimeZone) utc = NULL;
    g_autofree char *text = NULL;

    if (!strcmp(base, "utc")) {
        return true;
    }
    now = g_date_time_new_now_local();
    if (!strcmp(base, "localtime")) {
        *offset_s = g_date_time_get_utc_offset(now) / G_TIME_SPAN_SECOND;
        return true;
    }
    utc = g_time_zone_new_utc();
    text = g_strconcat(base, strchr(base, 'T') ? "" : "T00:00:00", NULL);
    start = g_date_time_new_from_iso8601(text, utc);
    if (!start) {
        return error_setg(errp, "base must be utc, localtime or a time like 2027-01-31T12:00:00");
    }
    *offset_s = g_date_time_to_unix(start) - g_date_time_to_unix(now);
    return true;
}

static bool take_rtc(const Config *config, Machine *machine, Error **errp)
{
    typedef struct RtcOptions {
        char *base;
    } RtcOptions;
    static const Prop props[] = {
        PROP(STRING, "base", RtcOptions, base, "utc", "utc, localtime, or the time at the start"),
        PROP_FIXED("clock", "host", "the guest's clock follows the host's"),
        PROP_TUNING("driftfix", "none", "periodic ticks that a guest misses are not made up"),
        {},
    };
    RtcOptions rtc = { 0 };
    bool ok = config_merge(config, SECTION_RTC, props, &rtc, errp) &&
              (parse_rtc_base(rtc.base, &machine->rtc_offset_s, errp) ||
               config_blame(config, SECTION_RTC, "base", errp));

    props_free(props, &rtc);
    return ok;
}

bool setup_firmware(Setup *setup, Error **errp)
{
    FirmwareConf *conf = &setup->machine->firmware;

    conf->used =
        setup_needs_firmware(setup) && strcmp(setup->machine->board->name, BOARD_SMALL) != 0;
    return take_images(setup, conf, errp) && take_boot(setup->config, conf, errp) &&
           config_foreach(setup->config, SECTION_SMBIOS, take_smbios, conf, errp) &&
           take_rtc(setup->config, setup->machine, errp);
}
