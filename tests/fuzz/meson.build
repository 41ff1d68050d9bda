# Each fuzzer is NAME.c, and the shared files that are listed beside its name.
guest_file = ['guest-file.c', '../../tools/audit/audit.c', '../../tools/audit/differences.c',
              '../../tools/audit/guest.c', '../../tools/audit/report.c',
              '../../tools/audit/report-fix.c', '../../tools/audit/report-warnings.c']
retune = ['../../tools/retune/domain.c', '../../tools/retune/plan.c']
guest = ['guest-driver.c', 'guest-machine.c', 'guest-ram.c', 'guest-steps.c', 'guest-storage.c',
         'input.c']
peer = ['input.c', 'peer.c']
fuzzers = {
  'adopt': guest_file,
  'blk': guest,
  'ccw': guest,
  'cdrom': guest,
  'domain': guest_file + retune,
  'guest-services': guest,
  'luks': peer,
  'migration': guest,
  'mmio': guest,
  'nbd-server': peer,
  'net': guest,
  'options': guest_file,
  'pc': guest,
  'pci': guest,
  'qcow2': peer,
  'qmp': [],
  'scsi': guest,
  'vhost-user-export': peer,
  'vhost-user-frontend': peer,
}

foreach name, shared : fuzzers
  executable('fuzz-' + name, name + '.c', shared, include_directories: includes,
             dependencies: deps, link_whole: libvirtlane, link_args: '-fsanitize=fuzzer')
endforeach
