sources += files(
  'common-regs.c',
  'doorbell.c',
  'vhost-user-proto.c',
  'virtio-mmio.c',
  'virtio-pci-irq.c',
  'virtio-pci-legacy.c',
  'virtio-pci-modern.c',
  'virtio-pci.c',
)
