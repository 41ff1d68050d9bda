<domain type='kvm'>
	<name>db</name>
	<memory unit='GiB'>4</memory>
	<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>
	<os><type machine='pc-i440fx-5.1'>hvm</type><bootmenu enable='yes' timeout='500'/></os>
	<features><acpi/><pmu state='off'/></features>
	<devices>
		<emulator>/usr/bin/kvm</emulator>
		<controller type='scsi' model='virtio-scsi'><driver queues='4'/></controller>
		<disk type='block'>
			<source dev='/absent/db'/><target dev='sda'/>
			<blockio logical_block_size='512' physical_block_size='4096'/>
			<iotune><total_iops_sec>500</total_iops_sec></iotune>
		</disk>
		<disk type='vhostuser'><source type='unix' path='/absent/s'/><target dev='vdb'/></disk>
		<disk device='cdrom'><target dev='hdd'/></disk>
		<interface type='user'>
			<model type='virtio'/><mtu size='1400'/><driver rx_queue_size='512'/>
		</interface>
		<panic model='isa'><address type='isa' iobase='0x505'/></panic>
	</devices>
</domain>
