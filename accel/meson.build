sources += files(
  'qtest-memory.c',
  'qtest.c',
)
