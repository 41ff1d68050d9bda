sources += files(
  'board.c',
  'channel-program.c',
  'css.c',
  'instructions.c',
  'virtio-blk-ccw.c',
  'virtio-ccw-commands.c',
  'virtio-ccw.c',
  'virtio-scsi-ccw.c',
)
