sources += files(
  'vhost-user-proto.c',
)
