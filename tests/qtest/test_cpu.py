# SPDX-License-Identifier: GPL-2.0-or-later
"""-cpu, and what QMP says of the CPUs. Under qtest no feature is lacking."""

import pytest

from lib.process import refused, run
from lib.qtest import Machine

VCPU = "/machine/unattached/device[0]"
LEVELS = {
    "x86-64-v2": "popcnt ssse3 sse4.1 sse4.2",
    "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def features(vm):
    return {entry["name"] for entry in vm.qmp("qom-list", path=VCPU) if entry["type"] == "bool"}


def expand(vm, kind, name, **props):
    return vm.qmp("query-cpu-model-expansion", type=kind,
                  model={"name": name, "props": props})["model"]


def enabled(model):
    return {name for name, value in model["props"].items() if value is True}


def test_spellings():
    with Machine("-cpu", "qemu64,+ssse3,-lahf_lm,sse4_1,sse4.2=on,sse3=off,aes=on,-aes,npt=off",
                 "-cpu", "qemu64,pclmuldq=true,kvm_pv_eoi=off,enforce", ram_mib=8) as vm:
        base = enabled(expand(vm, "full", "qemu64"))
        assert features(vm) - base == {"ssse3", "sse4.1", "sse4.2", "pclmulqdq"}
        assert base - features(vm) == {"lahf-lm", "pni", "kvm-pv-eoi"}
        assert [vm.qmp("qom-get", path=VCPU, property=name)
                for name in ("ssse3", "avx", "unavailable-features", "type")] == [
                    True, False, [], "qemu64-x86_64-cpu"]
        assert "no property" in vm.qmp.error("qom-get", path=VCPU, property="speed").desc
        assert vm.qmp.error("qom-list", path=VCPU.replace("0", "1")).kind == "DeviceNotFound"


@pytest.mark.parametrize("option, text", [
    ("Haswell", "x86-64-v3"),
    ("qemu64,+sse42", "sse4.2"),
    ("qemu64,aes=maybe", "aes"),
    ("qemu64,+", "not the name"),
    ("host,+svm", "no guest svm"),
    ("host,hv-time=on", "hv-time: virtlane gives a guest no Hyper-V"),
    ("host,hv-spinlocks=0x1fff", "Hyper-V"),
    ("host,-avx,+avx2", "without avx, the guest cannot have avx2"),
    ("host,kvm=off,kvm-pv-eoi=on", "kvm=on"),
    ("host,enforce=off", "always refused"),
    ("host,phys-bits=40,host-phys-bits=on", "either"),
    ("qemu64,host-phys-bits-limit=40", "needs host-phys-bits=on"),
    ("qemu64,host-cache-info=on", "needs the model host"),
    ("qemu64,vendor=AMD", "12 ASCII"),
    ("qemu64 -M s390-ccw-virtio", "no x86 CPU"),
])
def test_bad_options(option, text):
    error = refused("-accel", "qtest", "-cpu", *option.split())
    assert f"-cpu {option.split()[0]}: " in error and text in error


def test_migratable_off_gets_a_note():
    assert "migratable=off has no effect" in run("explain", "-cpu", "host,migratable=off").stderr


def test_models():
    with Machine(ram_mib=8) as vm:
        models = vm.qmp("query-cpu-definitions")
        assert [model["name"] for model in models if model["migration-safe"]] == ["qemu64", *LEVELS]
        assert ({machine["default-cpu-type"] for machine in vm.qmp("query-machines")}
                < {model["typename"] for model in models})
        below = enabled(expand(vm, "full", "qemu64"))
        for name, more in LEVELS.items():
            below |= set(more.split())
            assert enabled(expand(vm, "static", name)) == below

        host = expand(vm, "static", "host", vendor="GenuineIntel")
        assert host["name"] == "qemu64" and not enabled(host) & {"vmx", "pdcm", "invtsc"}
        assert expand(vm, "full", "qemu64", **host["props"]) == host
        assert set(host["props"]) - {"vendor"} <= set(run("-cpu", "help").stdout.split())
        for name, props, text in ("486", {}, "486"), ("max", [1], "object"), ("max", {"": 1}, "''"):
            assert text in vm.qmp.error("query-cpu-model-expansion", type="full",
                                        model={"name": name, "props": props}).desc


@pytest.mark.parametrize("more", [[], ["-incoming", "defer"]], ids=["running", "destination"])
def test_vcpus(more):
    with Machine("-smp", "7,maxcpus=16,sockets=2,dies=2,cores=2,threads=2", *more, ram_mib=8) as vm:
        vcpus = vm.qmp("query-cpus-fast")
        assert [(vcpu["cpu-index"], vcpu["thread-id"]) for vcpu in vcpus] == [
            (index, vm.process.pid) for index in range(7)]
        assert vcpus[6]["props"] == {"socket-id": 0, "die-id": 1, "core-id": 1, "thread-id": 0}
        assert vm.qmp("qom-get", path=vcpus[6]["qom-path"], property="lm") is True
