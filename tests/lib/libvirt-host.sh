#!/bin/sh
# PID 1 of a host of libvirt_host.py. Arguments: its directory, a bridge, and roots to lay over /.
# SPDX-License-Identifier: GPL-2.0-or-later
set -e
own=$1 bridge=$2
shift 2

for dir in usr etc var; do
    mkdir -p "$own/upper/$dir" "$own/work/$dir"
    lower=/$dir
    for root; do
        [ ! -d "$root/$dir" ] || lower=$root/$dir:$lower
    done
    mount -t overlay -o "lowerdir=$lower,upperdir=$own/upper/$dir,workdir=$own/work/$dir" - /$dir
done
for dir in /run/libvirt /run/dbus /run/systemd /sys/fs/cgroup; do
    [ ! -d $dir ] || mount -t tmpfs -o mode=755 - $dir
done

# The other drivers would look at this machine's hardware, or belong to another release.
for driver in /usr/lib/*/libvirt/connection-driver/*; do
    case ${driver##*_} in
    qemu.so | secret.so) ;;
    *) rm "$driver" ;;
    esac
done
# libvirt would probe QEMU, which takes long. A test that wants it copies it in.
rm -rf /usr/bin/qemu-system-* /usr/bin/kvm /etc/libvirt/qemu /etc/libvirt/hooks \
    /etc/libvirt/secrets /var/lib/libvirt /var/cache/libvirt /var/log/libvirt

ip link set lo up
ip link show "$bridge" >/dev/null 2>&1 || ip link add "$bridge" up type bridge
hostname "${own##*/}"
echo ready

# It has to reap the emulators, which libvirt waits for.
sleep infinity &
wait
