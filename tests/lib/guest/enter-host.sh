#!/bin/sh
# In the emulated host: mount the real machine's root and run /launch in it.
# SPDX-License-Identifier: GPL-2.0-or-later
set -e

mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose root /mnt
mount -t proc proc /mnt/proc
mount -t sysfs sysfs /mnt/sys
mount -t devtmpfs devtmpfs /mnt/dev
mount -t tmpfs tmpfs /mnt/run
mkdir /mnt/dev/pts /mnt/dev/shm /mnt/run/lock /mnt/run/tmp
mount -t devpts devpts /mnt/dev/pts
mount -t tmpfs tmpfs /mnt/dev/shm
ln -s /proc/self/fd /mnt/dev/fd
# A real file system, for O_DIRECT.
mount -t ext4 -o noinit_itable /dev/vda /mnt/run/tmp
chmod 1777 /mnt/run/tmp
ip link set lo up
hold-kvm

# TCG corrupts the SVM state of CPU 0 when another CPU runs FXRSTOR, so keep guests off it.
# That takes a cpuset, since libvirt widens the affinity of its guests to every CPU.
mkdir /cgroup
mount -t cgroup2 cgroup2 /cgroup
echo +cpuset >/cgroup/cgroup.subtree_control
mkdir /cgroup/tests
echo 1-2 >/cgroup/tests/cpuset.cpus
echo $$ >/cgroup/tests/cgroup.procs
umount /cgroup
exec sh /launch
