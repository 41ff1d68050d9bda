sources += files(
  'rx-filter.c',
  'virtio-net-announce.c',
  'virtio-net-conf.c',
  'virtio-net-control.c',
  'virtio-net-pair.c',
  'virtio-net-pci.c',
  'virtio-net-vhost.c',
  'virtio-net.c',
)
