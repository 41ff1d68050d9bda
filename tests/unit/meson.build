unit_tests = [
  'address-space',
  'bits',
  'cpuid',
  'dirty-log',
  'histogram',
  'iobus',
  'iov',
  'json-stream',
  'keyval',
  'msix',
  'object',
  'state',
  'props',
  'props-compound',
  'rng',
  'throttle',
]

foreach name : unit_tests
  test(name, executable('test-' + name, 'test-' + name + '.c', include_directories: includes,
                        dependencies: deps, link_with: libvirtlane),
       args: ['--tap'], protocol: 'tap', timeout: 600)
endforeach

# These need every type, and types register themselves.
foreach name : ['chardev', 'machine-types'] + (libxml2.found() ? ['domain'] : [])
  test(name, executable('test-' + name, 'test-' + name + '.c', include_directories: includes,
                        dependencies: deps, link_whole: libvirtlane),
       args: ['--tap'], protocol: 'tap', timeout: 600)
endforeach

# The block layer's tests share a harness, and watch its system calls.
block_harness = static_library('block-harness', 'block-harness.c', 'qcow2-judge.c',
                               'syscall-spy.c', include_directories: includes, dependencies: deps)
spied = []
foreach call : ['pread64', 'pwrite64', 'preadv64', 'pwritev64', 'fdatasync', 'fallocate64',
                'ftruncate64', 'statx']
  spied += '-Wl,--wrap=' + call
endforeach

foreach name : ['block-file', 'block-graph', 'qcow2', 'qcow2-crash']
  test(name, executable('test-' + name, 'test-' + name + '.c', include_directories: includes,
                        dependencies: deps, link_whole: [block_harness, libvirtlane],
                        link_args: spied),
       args: ['--tap'], protocol: 'tap', timeout: 600)
endforeach
