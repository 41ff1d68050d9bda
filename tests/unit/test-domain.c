/*
 * The entries that a domain's memory and storage become.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"

#include <glib/gstdio.h>

static Config *load(const char *body)
{
    g_autofree char *xml = g_strconcat("<domain>", body, "</domain>", NULL), *path = NULL;
    g_autoptr(Config) options = config_new();
    Config *config;

    g_assert_true(g_close(g_file_open_tmp(NULL, &path, NULL), NULL));
    g_assert_true(g_file_set_contents_full(path, xml, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    config_add(options, SECTION_INPUT, opts_with_text("domain", path), "-domain");
    config = input_load(config_last(options, SECTION_INPUT, NULL), options, true, NULL);
    g_unlink(path);
    g_assert_nonnull(config);
    return config;
}

/* The last entry has the members of @members, which is JSON with single quotes. */
static void assert_entry(const Config *config, Section section, const char *child,
                         const char *members)
{
    g_autofree char *text = g_strdelimit(g_strdup(members), "'", '"');
    g_autoptr(json_t) wanted = json_loads(text, 0, NULL);
    json_t *opts = config_last(config, section, NULL)->opts, *value;
    const char *key;

    g_assert_nonnull(wanted);
    json_object_foreach (wanted, key, value) {
        if (!json_equal(value, json_object_get(child ? json_object_get(opts, child) : opts, key))) {
            g_error("%s differs in %s", key, json_dumps(opts, 0));
        }
    }
}

static Config *load_disk(const char *type, const char *body)
{
    g_autofree char *xml = g_strdup_printf(
        "<memory>1024</memory><devices><disk type='%s'><target dev='vda'/>%s</disk></devices>",
        type, body);

    return load(xml);
}

static void test_memory_units(void)
{
    static const char *const cases[][2] = {
        { "<memory>1048576</memory>", "1024M" },
        { "<memory>1025</memory>", "2M" },
        { "<memory unit='G'>2</memory>", "2048M" },
        { "<memory unit='gib'>2</memory>", "2048M" },
        { "<memory unit='GB'>2</memory>", "1908M" },
        { "<memory unit='bytes'>3145728</memory>", "3M" },
        { "<cpu><numa><cell memory='1' unit='TiB'/></numa></cpu>", "1048576M" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Config) config = load(cases[i][0]);

        g_assert_cmpstr(config_text(config, SECTION_MEMORY, "size"), ==, cases[i][1]);
    }
}

static void test_huge_pages(void)
{
    g_autoptr(Config) config =
        load("<memory unit='GiB'>1</memory><memoryBacking><access mode='shared'/>"
             "<hugepages><page size='2' unit='M'/></hugepages></memoryBacking>");

    assert_entry(config, SECTION_OBJECT, NULL,
                 "{'qom-type':'memory-backend-memfd','size':1073741824,'share':true,"
                 "'hugetlb':true,'hugetlbsize':2097152}");
}

static void test_backing_chain(void)
{
    g_autoptr(Config) config =
        load_disk("file", "<driver type='qcow2' cache='none' io='native' detect_zeroes='unmap'/>"
                          "<source file='/top'/><backingStore type='block'><format type='qcow2'/>"
                          "<source dev='/base'/><backingStore/></backingStore>");

    assert_entry(config, SECTION_BLOCKDEV, NULL,
                 "{'driver':'qcow2','read-only':false,'detect-zeroes':'on',"
                 "'cache':{'direct':true,'no-flush':false}}");
    assert_entry(config, SECTION_BLOCKDEV, "file",
                 "{'driver':'file','filename':'/top','aio':'native'}");
    assert_entry(config, SECTION_BLOCKDEV, "backing",
                 "{'driver':'qcow2','read-only':true,'backing':null,'file':{'driver':'host_device',"
                 "'filename':'/base','aio':'native','read-only':true,'discard':'unmap',"
                 "'cache':{'direct':true,'no-flush':false}}}");
    assert_entry(config, SECTION_DEVICE, NULL, "{'write-cache':'on'}");
}

static void test_network(void)
{
    static const char *const cases[][2] = {
        { "<source protocol='nbd' name='e'><host name='::1'/></source>",
          "{'driver':'nbd','export':'e','server':{'type':'inet','host':'::1','port':'10809'}}" },
        { "<source protocol='nbd'><host transport='unix' socket='/s'/></source>",
          "{'driver':'nbd','server':{'type':'unix','path':'/s'}}" },
        { "<source protocol='rbd' name='p/n/i'><host name='a' port='1'/><host name='b'/>"
          "<snapshot name='s'/><config file='/c'/><auth username='u'/></source>",
          "{'driver':'rbd','pool':'p','namespace':'n','image':'i','snapshot':'s','conf':'/c',"
          "'user':'u','server':[{'host':'a','port':'1'},{'host':'b','port':'6789'}]}" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Config) config = load_disk("network", cases[i][0]);

        assert_entry(config, SECTION_BLOCKDEV, "file", cases[i][1]);
    }
}

static void test_throttling(void)
{
    g_autoptr(Config) config = load_disk(
        "file", "<source file='/a'/><iotune><read_iops_sec>10</read_iops_sec>"
                "<read_iops_sec_max>20</read_iops_sec_max><write_bytes_sec>0</write_bytes_sec>"
                "<read_iops_sec_max_length>3</read_iops_sec_max_length>"
                "<group_name>slow</group_name></iotune>");

    assert_entry(config, SECTION_OBJECT, NULL,
                 "{'qom-type':'throttle-group','id':'throttle-slow',"
                 "'limits':{'iops-read':10,'iops-read-max':20,'iops-read-max-length':3}}");
    assert_entry(config, SECTION_BLOCKDEV, NULL,
                 "{'driver':'throttle','throttle-group':'throttle-slow'}");
    assert_entry(config, SECTION_BLOCKDEV, "file", "{'driver':'raw'}");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/domain/memory-units", test_memory_units);
    g_test_add_func("/domain/huge-pages", test_huge_pages);
    g_test_add_func("/domain/backing-chain", test_backing_chain);
    g_test_add_func("/domain/network", test_network);
    g_test_add_func("/domain/throttling", test_throttling);
    return g_test_run();
}
