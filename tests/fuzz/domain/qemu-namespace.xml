<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>old</name>
  <memory unit='MiB'>256</memory>
  <vcpu current='2'>4</vcpu>
  <os><type arch='x86_64' machine='pc-i440fx-2.5'>hvm</type></os>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file'><source file='/a'/><target dev='vda'/></disk>
    <disk type='file'><driver queues='4'/><source file='/b'/><target dev='vdb'/></disk>
    <controller type='scsi' index='0' model='virtio-scsi'/>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-drive'/><qemu:arg value='if=none,id=c,file=/c'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-blk-pci,id=extra,drive=c'/>
    <qemu:arg value='-set'/><qemu:arg value='device.scsi0.virtqueue_size=64'/>
  </qemu:commandline>
  <qemu:override>
    <qemu:device alias='virtio-disk0'>
      <qemu:frontend><qemu:property name='queue-size' type='unsigned' value='64'/></qemu:frontend>
    </qemu:device>
  </qemu:override>
</domain>
