tool_sources += files(
  'explain.c',
  'main.c',
  'report-print.c',
  'report.c',
)
subdir('bench')
