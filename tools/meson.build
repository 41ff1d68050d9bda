tool_sources += files(
  'audit-diff.c',
  'audit-guest.c',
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
  'explain-diff.c',
  'explain.c',
  'guest-files.c',
  'image-options.c',
  'interrupt.c',
  'main.c',
  'qmp-client.c',
  'report-fix.c',
  'report-print.c',
  'report-warnings.c',
  'report.c',
  'run-firmware.c',
  'run.c',
  'serve-advice.c',
  'serve-nbd.c',
  'serve.c',
  'text-table.c',
  'tool-options.c',
  'top/main.c',
  'top/prometheus.c',
  'top/rates.c',
  'top/screen.c',
)
if libxml2.found()
  tool_sources += files('adopt.c', 'hook.c', 'offload-units.c', 'offload.c')
  tool_sources += files('retune-domain.c', 'retune-output.c', 'retune-plan.c')
  tool_sources += files('retune-table.c', 'retune.c')
endif
subdir('bench')
