sources += files('virtio-rng-pci.c')
