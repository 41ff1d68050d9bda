project('virtlane', 'c', version: '1.1.0', license: 'GPL-2.0-or-later', meson_version: '>=0.61',
        default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true',
                          'b_pie=true', 'b_lundef=false'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-fno-strict-aliasing', '-fwrapv', '-fno-common',
                      cc.get_supported_arguments(
                        '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-Wno-tsan',
                        '-Wformat=2', '-Wmissing-prototypes', '-Wshadow', '-Wstrict-prototypes',
                        '-Wundef', '-Wvla', '-Wwrite-strings', '-fstack-protector-strong'),
                      language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')
if get_option('fuzzing')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

cc.has_header('sys/sdt.h', required: true)
libaio = cc.find_library('aio', has_headers: ['libaio.h'], required: get_option('linux_aio'))
libxml2 = dependency('libxml-2.0', include_type: 'system', required: get_option('libxml2'))
zstd = dependency('libzstd', required: get_option('zstd'))
ublk = get_option('ublk').require(
  cc.has_header_symbol('linux/ublk_cmd.h', 'UBLK_F_USER_RECOVERY') and
  cc.has_header_symbol('liburing.h', 'IORING_SETUP_SQE128'),
  error_message: 'ublk needs the headers of Linux 6.1 and liburing 2.2').allowed()
# These are loaded on first use, so only their headers are needed.
gnutls = dependency('gnutls', version: '>=3.7')
libnbd = dependency('libnbd', version: '>=1.10', required: get_option('libnbd'))
rbd = get_option('rbd').require(
  cc.has_header_symbol('rbd/librbd.h', 'RBD_WRITE_ZEROES_FLAG_THICK_PROVISION'),
  error_message: 'rbd needs the headers of librbd 16').allowed()
deps = [
  cc.find_library('dl'),
  gnutls.partial_dependency(compile_args: true),
  libnbd.partial_dependency(compile_args: true),
  dependency('threads'),
  dependency('blkid'),
  dependency('glib-2.0', version: '>=2.72', include_type: 'system'),
  dependency('jansson', version: '>=2.13'),
  dependency('liblzma'),
  dependency('libseccomp', version: '>=2.5'),
  dependency('libsystemd'),
  dependency('liburing', version: '>=2.1'),
  dependency('libcryptsetup', version: '>=2.4').partial_dependency(compile_args: true),
  dependency('libdeflate'),
  dependency('libgcrypt', version: '>=1.9').partial_dependency(compile_args: true),
  libaio,
  libxml2,
  zstd,
]

config = configuration_data()
config.set_quoted('VIRTLANE_VERSION', meson.project_version())
config.set('CONFIG_LINUX_AIO', libaio.found())
config.set('CONFIG_LIBXML2', libxml2.found())
config.set('CONFIG_ZSTD', zstd.found())
config.set('CONFIG_LIBNBD', libnbd.found())
config.set('CONFIG_RBD', rbd)
config.set('CONFIG_SANITIZER', get_option('b_sanitize') != 'none')
if get_option('b_coverage')
  config.set_quoted('CONFIG_COVERAGE_DIR', meson.project_build_root())
endif
configure_file(output: 'config-host.h', configuration: config)

includes = include_directories('.', 'include')
sources = []
tool_sources = []
foreach dir : ['util', 'block', 'net', 'hw/core', 'hw/pci', 'hw/virtio', 'hw/block', 'hw/char',
               'hw/misc', 'hw/net', 'hw/scsi', 'hw/ide', 'hw/x86', 'hw/s390x', 'accel', 'export',
               'system', 'tools']
  subdir(dir)
endforeach

libvirtlane = static_library('virtlane', sources, include_directories: includes,
                             dependencies: deps)

# Types and commands register themselves, so nothing refers to their files: link them all.
virtlane = executable('virtlane', tool_sources, include_directories: includes, dependencies: deps,
                      link_whole: libvirtlane, install: true)

subdir('data')
subdir('tests/unit')
if get_option('fuzzing')
  subdir('tests/fuzz')
endif

summary({'aio=native (libaio)': libaio.found(), '-domain (libxml2)': libxml2.found(),
         'zstd in qcow2 (libzstd)': zstd.found(), 'nbd (libnbd)': libnbd.found(),
         'rbd (librbd)': rbd, 'ublk': ublk},
        bool_yn: true, section: 'Features')
