prefix = get_option('prefix')
datadir = get_option('datadir')
paths = {}
foreach name : ['bindir', 'datadir', 'libexecdir']
  paths += {name: prefix / get_option(name)}
endforeach

sections = {}
c_sections = {}
foreach name : ['unit', 'service']
  text = import('fs').read(name + '-section.conf')
  sections += {name + '_section': text}
  c_sections += {name + '_section': '\\n'.join(text.split('\n'))}
endforeach

configure_file(input: 'unit-sections.h.in', output: '@BASENAME@', configuration: c_sections)
configure_file(input: 'virtlane@.service.in', output: 'virtlane@.service',
               configuration: paths + sections, install_dir: 'lib/systemd/system')
install_data('virtlane-check@.service', install_dir: 'lib/systemd/system')
install_data('sysusers.conf', rename: 'virtlane.conf', install_dir: 'lib/sysusers.d')
configure_file(input: '50-virtlane-blk.json.in', output: '@BASENAME@', configuration: paths,
               install_dir: datadir / 'qemu/vhost-user')
configure_file(input: 'virtlane-vhost-user-blk.in', output: '@BASENAME@', configuration: paths,
               install_dir: get_option('libexecdir'), install_mode: 'rwxr-xr-x')
# Its number puts it before the distributions' builds with Secure Boot.
configure_file(input: '30-virtlane-ovmf.json.in', output: '@BASENAME@',
               configuration: {'ovmf_code': get_option('ovmf_code'),
                               'ovmf_vars': get_option('ovmf_vars')},
               install_dir: datadir / 'qemu/firmware')
configure_file(input: 'apparmor-rules.in', output: '@BASENAME@', configuration: paths,
               install_dir: datadir / 'virtlane')
configure_file(input: 'virtlane-apparmor.in', output: '@BASENAME@', configuration: paths,
               install_dir: get_option('libexecdir'), install_mode: 'rwxr-xr-x')
install_data('completion.bash', rename: 'virtlane',
             install_dir: datadir / 'bash-completion/completions')
install_data('disk-time.bt', install_dir: datadir / 'virtlane')
install_data('../CHANGELOG.md', install_dir: datadir / 'doc/virtlane')
install_subdir('../docs', strip_directory: true, install_dir: datadir / 'doc/virtlane')

# The man pages come from the program's own help, so it has to run here, and not under a sanitizer.
if meson.can_run_host_binaries() and get_option('b_sanitize') == 'none' and not get_option('b_coverage')
  foreach section : ['man1', 'man7']
    custom_target(section, output: section, install: true, install_dir: get_option('mandir'),
                  command: [files('../scripts/generate-docs'), section, virtlane, '@OUTPUT@'])
  endforeach
endif
