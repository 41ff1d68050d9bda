tool_sources += files(
  'audit-diff.c',
  'audit.c',
  'explain.c',
  'main.c',
  'qmp-client.c',
  'report-print.c',
  'report.c',
  'serve-advice.c',
  'serve.c',
)
subdir('bench')
