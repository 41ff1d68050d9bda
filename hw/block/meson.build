sources += files(
  'conf.c',
  'virtio-blk-mmio.c',
  'virtio-blk-pci.c',
)
