tool_sources += files(
  'explain.c',
  'main.c',
  'report-print.c',
  'report.c',
  'serve-advice.c',
  'serve.c',
)
subdir('bench')
