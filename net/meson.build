# It is loaded on first use, so only its headers are needed.
deps += dependency('slirp', version: '>=4.7', include_type: 'system').partial_dependency(
  compile_args: true)

sources += files(
  'eth.c',
  'netdev.c',
  'stream.c',
  'tap.c',
  'user-guard.c',
  'user-stack.c',
  'user.c',
)
