sources += files(
  'frontend.c',
  'sink.c',
)
