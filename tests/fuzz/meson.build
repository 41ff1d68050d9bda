# Each fuzzer is NAME.c, and the shared files that are listed beside its name.
guest_file = ['guest-file.c', '../../tools/audit/audit.c', '../../tools/audit/differences.c',
              '../../tools/audit/guest.c', '../../tools/audit/report.c',
              '../../tools/audit/report-fix.c', '../../tools/audit/report-warnings.c']
retune = ['../../tools/retune/domain.c', '../../tools/retune/plan.c']
guest = ['guest-driver.c', 'guest-machine.c', 'guest-ram.c', 'guest-steps.c', 'guest-storage.c']
fuzzers = {
  'adopt': guest_file,
  'blk': guest,
  'ccw': guest,
  'cdrom': guest,
  'guest-services': guest,
  'luks': ['peer.c'],
  'nbd-server': ['peer.c'],
  'qcow2': ['peer.c'],
  'vhost-user-export': ['peer.c'],
  'vhost-user-frontend': ['peer.c'],
  'domain': guest_file + retune,
  'migration': guest,
  'mmio': guest,
  'net': guest,
  'options': guest_file,
  'pc': guest,
  'pci': guest,
  'qmp': [],
  'scsi': guest,
}

foreach name, shared : fuzzers
  executable('fuzz-' + name, name + '.c', shared, include_directories: includes,
             dependencies: deps, link_whole: libvirtlane, link_args: '-fsanitize=fuzzer')
endforeach
