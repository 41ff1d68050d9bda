sources += files(
  'ahci-command.c',
  'ahci-port.c',
  'atapi-ata.c',
  'atapi-packet.c',
  'ich9-ahci.c',
  'ide-cd.c',
)
