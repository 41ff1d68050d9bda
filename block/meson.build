sources += files(
  'backend.c',
  'channel.c',
  'drive.c',
  'driver.c',
  'error-policy.c',
  'file/blocking.c',
  'file/engine.c',
  'file/lock.c',
  'file/open.c',
  'graph.c',
  'null.c',
  'options.c',
  'perm.c',
  'probe.c',
  'query.c',
  'range-lock.c',
  'raw.c',
  'state.c',
  'workers.c',
)

if libaio.found()
  sources += files('file/linux-aio.c')
endif
