tool_sources += files(
  'disk-blk.c',
  'disk-scsi.c',
  'driver-ring.c',
  'file.c',
  'histogram.c',
  'main.c',
  'options.c',
  'report.c',
  'run.c',
  'session.c',
  'vhost-user.c',
  'workload.c',
)
