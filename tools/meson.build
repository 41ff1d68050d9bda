tool_sources += files(
  'audit-diff.c',
  'audit.c',
  'doctor.c',
  'disk/agent.c',
  'disk/backup.c',
  'disk/chains.c',
  'disk/disk.c',
  'disk/main.c',
  'disk/new-file.c',
  'disk/progress.c',
  'disk/session.c',
  'disk/settings.c',
  'disk/switch.c',
  'explain.c',
  'interrupt.c',
  'main.c',
  'qmp-client.c',
  'report-print.c',
  'report.c',
  'run-firmware.c',
  'run.c',
  'serve-advice.c',
  'serve.c',
  'tool-options.c',
  'top/main.c',
  'top/prometheus.c',
  'top/rates.c',
  'top/screen.c',
)
if libxml2.found()
  tool_sources += files('hook.c', 'offload-units.c', 'offload.c')
endif
subdir('bench')
