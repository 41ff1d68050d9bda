tool_sources += files(
  'audit-diff.c',
  'audit.c',
  'doctor.c',
  'backup-copy.c',
  'backup.c',
  'explain.c',
  'main.c',
  'qmp-client.c',
  'report-print.c',
  'report.c',
  'serve-advice.c',
  'serve.c',
  'tool-options.c',
  'top/main.c',
  'top/prometheus.c',
  'top/rates.c',
  'top/screen.c',
)
if libxml2.found()
  tool_sources += files('offload-units.c', 'offload.c')
endif
subdir('bench')
