sources += files(
  'conf.c',
  'virtio-blk-mmio.c',
  'virtio-blk-pci.c',
  'virtio-blk-request.c',
  'virtio-blk.c',
)
