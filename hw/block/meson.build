sources += files(
  'conf.c',
)
