/*
 * Fuzzes virtio-serial and its ports, the balloon, and pvpanic.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "hw/misc/virtio-balloon.h"
#include "util/chardev-backend.h"

#include <fcntl.h>

#define CHARDEVS "-chardev echo,id=a -chardev echo,id=b -chardev echo,id=c "
#define SPARES                                                                                     \
    "-device virtconsole,chardev=a -device virtserialport,chardev=c,name=spare "                   \
    "-device pvpanic-pci"

static GuestMachine machines[] = {
    { CHARDEVS "-device virtio-serial,addr=1,max_ports=3,packed=on "
               "-device virtconsole,chardev=a,name=first -device virtserialport,id=p,chardev=b",
      SPARES, .split_ram = true },
    { CHARDEVS "-device virtio-serial,addr=1,max_ports=1 -device virtconsole,chardev=a", SPARES },
    { "-device virtio-balloon,addr=1,free-page-reporting=on,packed=on", .split_ram = true },
    { "-device virtio-balloon,addr=1,page-poison=off -device pvpanic -device pvpanic-pci,addr=2" },
};

/* A peer that sends the guest's output back. */
static bool connect_echo(Chardev *chr, int *in, int *out, Error **errp)
{
    int ends[2];

    g_assert(!pipe2(ends, O_CLOEXEC | O_NONBLOCK));
    fcntl(ends[0], F_SETPIPE_SZ, (int)MiB); /* a port that ends would wait for room */
    *in = ends[0];
    *out = ends[1];
    return true;
}

static const ChardevBackend chardev_echo = {
    .name = "echo",
    .short_form = "echo",
    .size = sizeof(Chardev),
    .connect = connect_echo,
};

CHARDEV_REGISTER(chardev_echo)

static void open_chardevs(void)
{
    for (const char *id = "abc"; *id; id++) {
        g_autoptr(json_t) opts = json_pack("{ss ss#}", "backend", "echo", "id", id, 1);

        g_assert(chardev_open(chardev_new(opts, NULL), NULL));
    }
}

/* What a monitor does: set the target, and ask for statistics. */
static void step_balloon(Guest *guest, Input *args)
{
    VirtIOBalloon *balloon = virtio_balloon_find(guest->machine);

    if (balloon) {
        virtio_balloon_set_target(balloon, input_take(args, 3));
        balloon->stats.interval_s = input_take(args, 1);
        balloon_stats_reschedule(&balloon->stats);
        json_decref(balloon_stats_query(&balloon->stats));
    }
}

static const Step steps[] = { { 'b', step_balloon }, { .more = guest_driver_steps } };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_chardevs;

    if (!has_chardevs) {
        open_chardevs();
        has_chardevs = true;
    }
    guest_fuzz((Input){ data, size }, machines, G_N_ELEMENTS(machines), steps);
    return 0;
}
