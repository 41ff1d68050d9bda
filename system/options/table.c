/*
 * The options, in the order of --help.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/table.h"
#include "system/options/usb.h"

#define HEADING(text)                                                                              \
    {                                                                                              \
        .help = (text)                                                                             \
    }
/* The argument is a list of parameters. */
#define LIST(section_, implied) option_add_list, (section_), (implied)
/* The whole argument is the value of one parameter. */
#define VALUE(section_, key_) option_add_value, (section_), (key_)
#define FLAG(section_, key_) option_add_value, (section_), (key_), "on"

static const Prop overcommit_props[] = {
    PROP_FIXED("mem-lock", "off", "memory is never locked"),
    PROP_FIXED("cpu-pm", "off", "the host manages the power of its CPUs"),
    {},
};

const Option option_table[] = {
    HEADING("Machine"),
    { "machine", "TYPE[,...]", "the machine type; 'help' lists them", option_add_machine,
      SECTION_MACHINE, "type", .print_help = help_machines, .import = IMPORT_AS_USUAL },
    { "M", "TYPE[,...]", NULL, option_add_machine, SECTION_MACHINE, "type",
      .print_help = help_machines, .import = IMPORT_AS_USUAL },
    { "accel", "kvm|qtest", "what runs the guest [kvm]", option_add_accel, SECTION_MACHINE, "accel",
      .print_help = help_accels },
    { "enable-kvm", NULL, "the same as -accel kvm", VALUE(SECTION_MACHINE, "accel"), "kvm" },
    { "cpu", "MODEL[,FEATURE=on|off...]", "the guest's CPU; 'help' says more [host]",
      option_add_cpu, SECTION_CPU, "model", .print_help = help_cpus },
    { "smp", "N[,maxcpus=,sockets=,dies=,cores=,threads=]", "vCPUs, and so queues for each disk",
      LIST(SECTION_SMP, "cpus"), .import = IMPORT_AS_USUAL },
    { "m", "SIZE", "RAM, in MiB unless it has a suffix [128M]", LIST(SECTION_MEMORY, "size") },
    { "numa", "node,memdev=ID", "one node, whose RAM is a memory backend",
      LIST(SECTION_NUMA, "type") },
    { "kernel", "FILE", "a bzImage, or a vmlinux with a PVH entry",
      VALUE(SECTION_MACHINE, "kernel") },
    { "initrd", "FILE", "its initial RAM disk", VALUE(SECTION_MACHINE, "initrd") },
    { "append", "TEXT", "its command line", VALUE(SECTION_MACHINE, "append") },
    { "name", "NAME", "the guest's name", option_add_name, SECTION_PROCESS, "guest",
      .daemon_too = true, .import = IMPORT_NAME },
    { "uuid", "UUID", "the guest's UUID", VALUE(SECTION_PROCESS, "uuid") },
    { "S", NULL, "stay paused until QMP's 'cont'", FLAG(SECTION_PROCESS, "S") },
    { "incoming", "unix:PATH|tcp:HOST:PORT|file:PATH|fd:FD|defer", "wait for a migrating guest",
      VALUE(SECTION_PROCESS, "incoming") },
    { "no-reboot", NULL, "exit when the guest resets", FLAG(SECTION_PROCESS, "no-reboot") },
    { "no-shutdown", NULL, "pause when the guest powers off",
      FLAG(SECTION_PROCESS, "no-shutdown") },
    { "action", "reboot=,shutdown=,panic=,watchdog=", "what follows when the guest does that",
      option_add_action, SECTION_ACTION },
    { "watchdog-action", "ACTION", NULL, option_add_action, SECTION_ACTION, "watchdog" },

    HEADING("Firmware"),
    { "bios", "FILE", "firmware in ROM; flash is -drive if=pflash [SeaBIOS]",
      VALUE(SECTION_MACHINE, "firmware") },
    { "boot", "[order=]cdn[,once=,strict=,menu=,...]", "what boots, besides bootindex",
      LIST(SECTION_BOOT, "order") },
    { "smbios", "type=0|1|2|3|11[,FIELD=TEXT...]", "what the guest reads about its machine",
      option_add_smbios, SECTION_SMBIOS },
    { "rtc", "base=utc|localtime|TIME", "where the real-time clock starts [utc]",
      LIST(SECTION_RTC, NULL) },

    HEADING("libvirt"),
    { "domain", "FILE", "the guest of libvirt's XML; - is standard input",
      VALUE(SECTION_INPUT, "domain") },
    { "skip-unsupported", NULL, "run it without what virtlane lacks",
      FLAG(SECTION_PROCESS, "skip-unsupported") },
    { "cmdline", "FILE", NULL, VALUE(SECTION_INPUT, "cmdline") },

    HEADING("Disks"),
    { "drive", "file=FILE,format=FMT,if=none|virtio|pflash[,...]", "an image, and maybe its disk",
      option_add_drive, SECTION_DRIVE, .import = IMPORT_AS_USUAL },
    { "cdrom", "FILE", "a CD-ROM drive with that image", option_add_cdrom, SECTION_DRIVE,
      .import = IMPORT_IMAGE },
    { "snapshot", NULL, "snapshot=on for every -drive: no image is written",
      FLAG(SECTION_PROCESS, "snapshot") },
    { "blockdev", "DRIVER,node-name=NAME[,...]", "a block node", LIST(SECTION_BLOCKDEV, "driver"),
      .daemon_too = true, .import = IMPORT_AS_USUAL },
    { "nbd-server", "addr.type=unix,addr.path=PATH[,...]", "listen for the clients of nbd exports",
      LIST(SECTION_NBD_SERVER, NULL), .daemon_too = true },
    { "export", "TYPE,id=ID,node-name=NAME[,...]",
      "serve a node to another process; 'help' says more", LIST(SECTION_EXPORT, "type"),
      .print_help = help_exports, .daemon_too = true },
    { "device", "TYPE[,...]", "a device; 'help' and 'TYPE,help' say more", option_add_device,
      SECTION_DEVICE, "driver", .print_help = help_devices, .import = IMPORT_AS_LIST },
    { "global", "TYPE.PROPERTY=VALUE", "a default for every device of a type", option_add_global,
      SECTION_GLOBAL, .import = IMPORT_AS_USUAL },
    { "object", "TYPE,id=ID[,...]", "an iothread, memory, a secret or limits; 'help' lists them",
      LIST(SECTION_OBJECT, "qom-type"), .daemon_too = true, .print_help = help_objects,
      .import = IMPORT_AS_USUAL },

    HEADING("Network"),
    { "nic", "user|tap|stream|none[,model=virtio-net-pci,mac=,...]", "a NIC with its backend",
      option_add_nic, SECTION_NETDEV, "type", .print_help = help_netdevs },
    { "netdev", "user|tap|stream,id=ID[,...]", "the backend of a -device virtio-net-pci",
      option_add_netdev, SECTION_NETDEV, "type", .print_help = help_netdevs },

    HEADING("Console and monitors"),
    { "nographic", NULL, "the serial console on stdio", FLAG(SECTION_PROCESS, "nographic") },
    { "serial", "stdio|pty|file:FILE|unix:PATH|chardev:ID|none", "the serial console",
      option_add_port, SECTION_PROCESS, "serial" },
    { "nodefaults", NULL, "no console unless -serial gives one",
      FLAG(SECTION_PROCESS, "nodefaults") },
    { "chardev", "socket|stdio|pty|file|null,id=ID[,...]", "a character device",
      LIST(SECTION_CHARDEV, "backend"), .daemon_too = true, .import = IMPORT_AS_USUAL },
    { "qmp", "unix:PATH[,server=on,wait=off]|stdio", "a QMP monitor", option_add_qmp,
      .daemon_too = true },
    { "qmp-pretty", "...", NULL, option_add_qmp, .value = "on", .daemon_too = true },
    { "monitor", "chardev=ID[,pretty=on]", "a QMP monitor on a -chardev", option_add_monitor,
      SECTION_MONITOR, "chardev", .daemon_too = true },
    { "mon", "chardev=ID,mode=control", "the same", option_add_monitor, SECTION_MONITOR, "chardev",
      "readline", .daemon_too = true },
    { "qtest", "unix:PATH|stdio", "QEMU's qtest protocol, for -accel qtest", option_add_port,
      SECTION_PROCESS, "qtest" },
    { "qtest-log", "FILE|none", "where that traffic is logged [none]",
      VALUE(SECTION_PROCESS, "qtest-log") },

    HEADING("Process"),
    { "pidfile", "FILE", "write the process's id there once it is ready",
      VALUE(SECTION_PROCESS, "pidfile"), .daemon_too = true },
    { "daemonize", NULL, "go to the background once it is ready",
      FLAG(SECTION_PROCESS, "daemonize"), .daemon_too = true },
    { "D", "FILE", "append messages there [standard error; syslog for a daemon]",
      VALUE(SECTION_PROCESS, "log-file"), .daemon_too = true },
    { "msg", "[timestamp=on|off][,guest-name=on|off]", "what each message starts with",
      option_add_msg, SECTION_MSG, .daemon_too = true },
    { "keep-going", NULL, "serve the disks that open, and try the others again",
      FLAG(SECTION_PROCESS, "keep-going"), .daemon_too = true },
    { "add-fd", "fd=FD,set=N[,opaque=TEXT]", "let /dev/fdset/N open an inherited descriptor",
      LIST(SECTION_ADD_FD, NULL), .daemon_too = true },
    { "sandbox", "on|off[,dirs=DIR[:DIR]...]", "confine the process; what a monitor may reach [on]",
      LIST(SECTION_SANDBOX, "enable"), .daemon_too = true },
    { "run-with", "user=NAME|UID:GID[,state=DIR]", "give root up once everything is open",
      LIST(SECTION_RUN_WITH, NULL), .daemon_too = true },
    { "runas", "USER", NULL, VALUE(SECTION_RUN_WITH, "user"), .daemon_too = true },
    { "quit-timeout", "SECONDS", "how long a quit waits for storage; 0 is for ever [600]",
      VALUE(SECTION_PROCESS, "quit-timeout"), .daemon_too = true },

    /* These ask for what is so anyway. */
    { "display", "none", NULL, option_check_none, .value = "a display" },
    { "vga", "none", NULL, option_check_none, .value = "a display" },
    { "net", "none", NULL, option_check_none, .value = "a network card" },
    { "parallel", "none", NULL, option_check_none, .value = "a parallel port" },
    { "audio", "none", NULL, option_check_none, .value = "sound" },
    { "audiodev", "none,id=ID", NULL, option_add_audiodev, .key = "driver" },
    { "usb", NULL, NULL, option_add_usb },
    { "no-user-config", NULL, NULL, option_check_none },
    { "no-hpet", NULL, NULL, option_check_none },
    { "overcommit", "mem-lock=off", NULL, option_check_fixed, .fixed = overcommit_props },

    /* virtlane lacks these, and they may give a guest disks. */
    { "hda", .import = IMPORT_IMAGE },
    { "hdb", .import = IMPORT_IMAGE },
    { "hdc", .import = IMPORT_IMAGE },
    { "hdd", .import = IMPORT_IMAGE },
    { "fda", .value = "a floppy drive", .import = IMPORT_UNSUPPORTED },
    { "readconfig", .import = IMPORT_CONFIG_FILE },
    { "set", .import = IMPORT_SET },
    {},
};
