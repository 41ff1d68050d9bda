#!/bin/sh
# PID 1 of a test guest: loads the drivers, then runs the commands that come over the console.
# SPDX-License-Identifier: GPL-2.0-or-later

# Before any disk driver: a boot that is lost ahead of this line is not a disk's fault.
echo "@@init"

# busybox finds its applets through /proc/self/exe.
export PATH=/bin
/bin/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
stty -echo -onlcr
for module in /modules/*; do
    insmod "$module" || exit
done
# shellcheck source=/dev/null
. /script

# Kernel messages would garble the replies. An oops still gets through.
echo 1 >/proc/sys/kernel/printk
echo "@@ready"
while read -r request; do
    eval "$request" </dev/null
    echo "@@status $?"
done
