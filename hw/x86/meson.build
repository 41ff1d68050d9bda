sources += files(
  'acpi-dsdt.c',
  'acpi-hotplug.c',
  'acpi.c',
  'aml.c',
  'board.c',
  'console.c',
  'ged.c',
  'kernel-image.c',
  'loader.c',
  'serial.c',
  'topology.c',
)
