sources += files(
  'drive.c',
  'json-stream.c',
  'qmp-block.c',
  'qmp.c',
)
