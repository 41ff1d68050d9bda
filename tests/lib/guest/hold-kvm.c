/*
 * hold-kvm: keep an idle VM open in the emulated host, in the background.
 *
 * KVM patches its own code when the first VM, or the first disabled APIC, comes or the last one
 * goes. QEMU 7.2's TCG can leave another CPU running the patch's temporary breakpoint, and the
 * kernel dies with "Oops: int3". With one of each always there, nothing is patched during a test.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int checked(int result, const char *what)
{
    if (result < 0) {
        err(1, "%s", what);
    }
    return result;
}

int main(void)
{
    int kvm = checked(open("/dev/kvm", O_RDWR), "/dev/kvm");
    int vm = checked(ioctl(kvm, KVM_CREATE_VM, 0), "KVM_CREATE_VM");
    struct kvm_sregs sregs;
    int vcpu;

    checked(ioctl(vm, KVM_CREATE_IRQCHIP, 0), "KVM_CREATE_IRQCHIP");
    /* A new APIC is disabled in software. Disable it in hardware too. */
    vcpu = checked(ioctl(vm, KVM_CREATE_VCPU, 0), "KVM_CREATE_VCPU");
    checked(ioctl(vcpu, KVM_GET_SREGS, &sregs), "KVM_GET_SREGS");
    sregs.apic_base = 0;
    checked(ioctl(vcpu, KVM_SET_SREGS, &sregs), "KVM_SET_SREGS");

    checked(daemon(0, 0), "daemon");
    return pause();
}
