sources += files(
  'kvm-cpuid.c',
  'kvm-features.c',
  'kvm-irq.c',
  'kvm-memory.c',
  'kvm-pic-pit.c',
  'kvm-state.c',
  'kvm-vcpu.c',
  'kvm.c',
  'qtest-memory.c',
  'qtest.c',
)
