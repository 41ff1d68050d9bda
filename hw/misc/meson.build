sources += files(
  'balloon-stats.c',
  'balloon-worker.c',
  'pvpanic-pci.c',
  'pvpanic.c',
  'ram-discard.c',
  'virtio-balloon-pci.c',
  'virtio-balloon.c',
  'virtio-rng-pci.c',
)
