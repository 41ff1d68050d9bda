sources += files(
  'frontend.c',
  'sink.c',
  'virtio-serial-control.c',
  'virtio-serial-pci.c',
  'virtio-serial-port.c',
  'virtio-serial-queue.c',
  'virtio-serial.c',
)
