unit_tests = [
]

foreach name : unit_tests
  test(name, executable('test-' + name, 'test-' + name + '.c', include_directories: includes,
                        dependencies: deps, link_with: libvirtlane),
       args: ['--tap'], protocol: 'tap', timeout: 120)
endforeach
