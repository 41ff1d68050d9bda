tool_sources += files(
  'audit-diff.c',
  'audit.c',
  'doctor.c',
  'explain.c',
  'main.c',
  'qmp-client.c',
  'report-print.c',
  'report.c',
  'serve-advice.c',
  'serve.c',
  'top/main.c',
  'top/prometheus.c',
  'top/rates.c',
  'top/screen.c',
)
subdir('bench')
