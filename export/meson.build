sources += files(
  'blk-device.c',
  'deferred.c',
  'disk-options.c',
  'export-common.c',
  'export.c',
  'listener.c',
  'nbd/buffers.c',
  'nbd/client.c',
  'nbd/command.c',
  'nbd/export.c',
  'nbd/handshake.c',
  'nbd/server.c',
  'nbd/status.c',
  'nbd/write.c',
  'vduse/blk.c',
  'vduse/device.c',
  'vduse/transport.c',
  'vhost-user/blk.c',
  'vhost-user/export.c',
  'vhost-user/memory.c',
  'vhost-user/messages.c',
  'vhost-user/rings.c',
  'vhost-user/scsi.c',
  'vhost-user/session.c',
)

if ublk
  sources += files('ublk/control.c', 'ublk/queue.c', 'ublk/export.c')
endif
