sources += files(
  'abi.c',
  'device-props.c',
  'device.c',
  'iobus.c',
  'machine-compat.c',
  'machine-types.c',
  'machine.c',
  'queue-plan.c',
  'runstate.c',
  'state.c',
)
