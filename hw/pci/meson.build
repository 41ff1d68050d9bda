sources += files(
  'bridge.c',
  'bus.c',
  'express.c',
  'host.c',
  'msix.c',
  'pci.c',
  'resources.c',
  'root-port.c',
)
