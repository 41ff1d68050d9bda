sources += files(
  'json-stream.c',
  'qmp.c',
)
