sources += files(
  'iobus.c',
  'state.c',
)
