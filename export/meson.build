sources += files(
  'disk-options.c',
  'export.c',
  'listener.c',
  'vhost-user-blk.c',
  'vhost-user-memory.c',
  'vhost-user-messages.c',
  'vhost-user-rings.c',
  'vhost-user-scsi.c',
  'vhost-user-session.c',
  'vhost-user.c',
)
