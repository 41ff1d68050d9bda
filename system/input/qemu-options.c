/*
 * Parses those of QEMU's options that can bear on disks.
 *
 * A command line can hold secrets, so a message names an option by its id and never quotes it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input/qemu-options.h"

#include "system/input.h"
#include "system/options/keyval.h"
#include "system/options/table.h"

#define SMP_PREFIX "smp."

Section qemu_options_group(const char *group)
{
    static const struct {
        const char *name;
        Section section;
    } groups[] = {
        { "machine", SECTION_MACHINE }, { "smp-opts", SECTION_SMP },
        { "global", SECTION_GLOBAL },   { "object", SECTION_OBJECT },
        { "chardev", SECTION_CHARDEV }, { "drive", SECTION_DRIVE },
        { "device", SECTION_DEVICE },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        if (!strcmp(group, groups[i].name)) {
            return groups[i].section;
        }
    }
    return SECTION_COUNT;
}

/* -smp is short for -machine smp.*, so the later of the two wins. */
static void add_machine_smp(QemuOptions *options, json_t *machine, const char *source)
{
    g_autoptr(json_t) smp = json_object();
    const char *key;
    json_t *value;

    json_object_update(smp, json_object_get(machine, "smp"));
    json_object_foreach (machine, key, value) {
        if (g_str_has_prefix(key, SMP_PREFIX)) {
            json_object_set_nocheck(smp, key + strlen(SMP_PREFIX), value);
        }
    }
    if (json_object_size(smp)) {
        config_add(options->parsed, SECTION_SMP, json_incref(smp), source);
    }
}

void qemu_options_add(QemuOptions *options, Section section, json_t *opts, const char *source)
{
    config_add(options->parsed, section, opts, source);
    if (section == SECTION_MACHINE) {
        add_machine_smp(options, opts, source);
    }
}

/* ---- -set ---- */

static void warn_of_json(const Import *import, const char *source)
{
    json_array_append_new(import->config->facts.refusals,
                          input_message(import->config, source,
                                        "QEMU refuses -set for a device that it gets as JSON, as "
                                        "it does from a recent libvirt"));
}

/* @by_id has the entries of .parsed for each section, and @earlier the devices of the domain. */
static void apply_change(QemuOptions *options, json_t *const *by_id, json_t *earlier,
                         const char *text, const char *source)
{
    g_auto(GStrv) sides = g_strsplit(text, "=", 2);
    g_auto(GStrv) name = g_strsplit(sides[0] ?: "", ".", 3);
    Section section;
    json_t *opts;

    if (g_strv_length(sides) != 2 || g_strv_length(name) != 3) {
        import_unknown(options->import, source, "it is not GROUP.ID.KEY=VALUE");
        return;
    }
    section = qemu_options_group(name[0]);
    if (section == SECTION_COUNT || !strcmp(name[2], "id")) {
        return;
    }
    opts = json_object_get(by_id[section], name[1]);
    if (opts) {
        opts_set_text(opts, name[2], sides[1]);
        if (section == SECTION_DEVICE && json_object_get(options->json_ids, name[1])) {
            warn_of_json(options->import, source);
        }
    } else if (section == SECTION_DEVICE && (opts = json_object_get(earlier, name[1]))) {
        import_amend_device(options->import, opts, name[2], json_string_nocheck(sides[1]), source);
        warn_of_json(options->import, source);
    } else if (section == SECTION_MACHINE || section == SECTION_SMP ||
               (section == SECTION_DEVICE && g_pattern_match_simple("num?queues", name[2]))) {
        /* Any other may be for a device of the domain that is no disk. */
        import_unknown(options->import, source, "nothing has the id that it names");
    }
}

static void apply_changes(QemuOptions *options)
{
    g_autoptr(json_t) earlier = import_index(options->import->config, SECTION_DEVICE);
    json_t *by_id[SECTION_COUNT], *change;
    size_t i;

    for (Section section = 0; section < SECTION_COUNT; section++) {
        by_id[section] = import_index(options->parsed, section);
    }
    json_array_foreach (options->changes, i, change) {
        apply_change(options, by_id, earlier, opts_text(change, "text"),
                     opts_text(change, "source"));
    }
    for (Section section = 0; section < SECTION_COUNT; section++) {
        json_decref(by_id[section]);
    }
}

/* ---- Words ---- */

static void take_name(const Import *import, const OptionUse *use)
{
    g_autoptr(json_t) opts = keyval_parse_flat(use->arg ?: "", use->option->key, NULL);

    if (opts) {
        config_add(import->config, SECTION_PROCESS,
                   opts_with_text("name", opts_text(opts, use->option->key)), use->source);
    }
}

/* QEMU takes keys for some devices that virtlane's parser does not, such as "ports[0]". */
static bool parse_device(QemuOptions *options, const OptionUse *use, long line)
{
    g_autofree char *driver = g_strndup(use->arg, strcspn(use->arg, ","));
    const char *id;

    if (!option_add_list(use, NULL)) {
        return !strpbrk(driver, "{=") && !import_device_type(driver);
    }
    id = opts_text(config_last(options->parsed, SECTION_DEVICE, NULL)->opts, "id");
    if (id && *use->arg == '{') {
        json_object_set_new(options->json_ids, id, json_true());
    }
    if (id && line) {
        import_place(options->import, id, NULL, NULL, line);
    }
    return true;
}

static bool parse_argument(QemuOptions *options, const OptionUse *use, long line)
{
    json_t *change;

    switch (use->option->import) {
    case IMPORT_AS_LIST:
        return parse_device(options, use, line);
    case IMPORT_IMAGE:
        config_add(options->parsed, SECTION_DRIVE, json_object(), use->source);
        return true;
    case IMPORT_CONFIG_FILE:
        readconfig_parse(options, use->arg, use->source);
        return true;
    case IMPORT_SET:
        change = opts_with_text("text", use->arg);
        opts_set_text(change, "source", use->source);
        json_array_append_new(options->changes, change);
        return true;
    default:
        if (!use->option->add(use, NULL)) {
            return false;
        }
        if (use->option->section == SECTION_MACHINE) {
            add_machine_smp(options, config_last(options->parsed, SECTION_MACHINE, NULL)->opts,
                            use->source);
        }
        return true;
    }
}

static bool parse_option(QemuOptions *options, const QemuWord *word, const char *arg, Error **errp)
{
    const Option *option = option_find_in_qemu(word->text);
    g_autofree char *source = NULL;
    OptionUse use = { options->parsed, option, arg };

    if (!option || option->import == IMPORT_NOTHING) {
        return true;
    }
    use.source = source = g_strdup_printf("%s: %s", word->source, word->text);
    if (option->import == IMPORT_NAME) {
        take_name(options->import, &use);
    } else if (option->import == IMPORT_UNSUPPORTED) {
        import_unsupported(options->import, source, "%s", option->value);
    } else if (!arg || !parse_argument(options, &use, word->line)) {
        error_set(errp, 0, "%s: its argument is missing, or is neither KEY=VALUE,... nor JSON",
                  source);
        error_append_hint(errp, "copy the command with its quotes, or copy /proc/PID/cmdline");
        return false;
    }
    return true;
}

/*
 * The argument at *@words. Without its quotes, one with spaces has come apart, and the parameters
 * after a space would be lost. So it takes in the following words, up to the last that has some.
 */
static char *take_argument(const QemuWord **words)
{
    const QemuWord *last = *words;
    GString *arg = g_string_new(last->text);

    for (const QemuWord *next = last + 1; next->text && *next->text != '-'; next++) {
        last = strchr(next->text, '=') ? next : last;
    }
    while ((*words)++ != last) {
        g_string_append_printf(arg, " %s", (*words)->text);
    }
    return g_string_free(arg, false);
}

static bool is_shell_expansion(const QemuWord *word)
{
    return *word->text == '$' || *word->text == '`';
}

static bool parse_words(QemuOptions *options, const QemuWord *words, Error **errp)
{
    while (words->text) {
        const QemuWord *word = words++;
        const Option *option = option_find(word->text);
        g_autofree char *arg = NULL;

        if (is_shell_expansion(word)) {
            import_unknown(options->import, word->source,
                           "a shell variable or command stands among the options");
            continue;
        }
        if (*word->text != '-') {
            options->stray_word = word->source;
            continue;
        }
        /* Of an option that virtlane lacks, only the next word tells whether it has an argument. */
        if (words->text &&
            (option ? option->arg != NULL : *words->text != '-' && !is_shell_expansion(words))) {
            arg = take_argument(&words);
        }
        if (!parse_option(options, word, arg, errp)) {
            return false;
        }
    }
    return true;
}

bool qemu_options_parse(QemuOptions *options, const QemuWord *words, Error **errp)
{
    g_autoptr(json_t) changes = json_array(), json_ids = json_object();

    options->parsed = config_new();
    options->changes = changes;
    options->json_ids = json_ids;
    if (!parse_words(options, words, errp)) {
        return false;
    }
    if (json_array_size(changes)) {
        apply_changes(options);
    }
    return true;
}
