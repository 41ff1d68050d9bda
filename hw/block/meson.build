sources += files(
  'conf.c',
  'vhost-user-blk-pci.c',
  'vhost-user-blk.c',
  'virtio-blk-mmio.c',
  'virtio-blk-pci.c',
  'virtio-blk-request.c',
  'virtio-blk.c',
  'virtio-disk.c',
)
