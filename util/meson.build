sources += files(
  'chardev-service.c',
  'chardev.c',
)
