# SPDX-License-Identifier: GPL-2.0-or-later
"""libvirt's uses of TLS: migrations, pulled backups and NBD disks. These guests have no CPU."""

import random
import signal

from lib.libvirt_domain import disk_xml, domain_xml
from lib.libvirt_host import both_libvirts, libvirt_host
from lib.storage import MIB, new_image
from lib.tls import Authority

NOISE = random.Random(1).randbytes(MIB)
PORT = 10809


def certificates(directory):
    return {"default_tls_x509_cert_dir": str(directory)}


def image(path, content=b""):
    new_image(path, 4 * MIB, content).chmod(0o666)
    return path


@both_libvirts
def test_migration(libvirt_home, recent):
    ca = Authority()
    ours, theirs = ca.directory(libvirt_home / "pki-a"), ca.directory(libvirt_home / "pki-b")
    disk, copy = image(libvirt_home / "disk.raw", NOISE), image(libvirt_home / "copy.raw")
    with (libvirt_host(libvirt_home, "a", recent=recent, kvm=False,
                       qemu_conf=certificates(ours)) as a,
          libvirt_host(libvirt_home, "b", recent=recent, kvm=False, beside=a,
                       qemu_conf=certificates(theirs)) as b):
        a.define(domain_xml("vm", disk_xml(disk, "vda"), cpu=""))
        a.virsh("start", "vm")
        moved = a.file(a.virsh("dumpxml", "--migratable", "vm").replace(str(disk), str(copy)))
        with_storage = a.migration("vm", b, "--tls", "--copy-storage-all", "--xml", moved)
        assert "not for the host 'c.example'" in a.refuses(
            *a.migration("vm", b, "--tls", "--tls-destination", "c.example"))
        Authority().directory(theirs)
        assert "foreign CA" in a.refuses(*a.migration("vm", b, "--tls"))
        assert "foreign CA" in a.refuses(*with_storage)
        ca.directory(theirs)
        a.virsh("managedsave", "vm")
        a.virsh("start", "vm")

        a.virsh(*a.migration("vm", b, "--tls"))
        assert b.qmp("vm", "query-migrate-parameters")["tls-creds"] == ""
        b.virsh(*b.migration("vm", a, "--tls", "--p2p", "--tls-destination", "localhost"))
        a.virsh(*with_storage)
        assert b.state("vm").startswith("running")
        assert copy.read_bytes() == disk.read_bytes()


@both_libvirts
def test_a_pulled_backup_and_an_nbd_disk(libvirt_home, recent):
    ca = Authority()
    pki, nobody = ca.directory(libvirt_home / "pki"), ca.directory(libvirt_home / "none", sides=())
    remote, pulled = image(libvirt_home / "remote.raw", NOISE), libvirt_home / "pulled.raw"
    network_disk = (
        "<disk type='network' device='disk'><driver name='qemu' type='raw'/>"
        "<source protocol='nbd' name='remote.raw' tls='yes' tlsHostname='localhost'>"
        f"<host name='127.0.0.1' port='{PORT + 1}'/></source><target dev='{{}}'/>"
        "<readonly/></disk>")
    backup = (f"<domainbackup mode='pull'><server name='127.0.0.1' port='{PORT}' tls='yes'/>"
              "<disks><disk name='vda' backup='yes' type='file'>"
              f"<scratch file='{libvirt_home}/scratch'/></disk></disks></domainbackup>")
    with libvirt_host(libvirt_home, recent=recent, kvm=False,
                      qemu_conf=certificates(pki)) as host, \
            host.start("virtlane-itself", "serve", "--nbd", f"127.0.0.1:{PORT + 1}", "--read-only",
                       "--tls-certificates", pki, remote) as server:
        server.wait_until(lambda: server.stdout, "the server")
        host.define(domain_xml("vm", network_disk.format("vda"), cpu=""))
        host.virsh("start", "vm")
        host.virsh("attach-device", "vm", host.file(network_disk.format("vdb")))
        assert "4194304" in host.virsh("domblkinfo", "vm", "vdb")

        for _ in range(2):
            host.virsh("backup-begin", "vm", host.file(backup))
            source = f"://127.0.0.1:{PORT}/vda"
            host("nbdcopy", f"nbds{source}?tls-certificates={pki}", pulled)
            assert pulled.read_bytes() == remote.read_bytes()
            for stranger in f"nbd{source}", f"nbds{source}?tls-certificates={nobody}":
                host.run("nbdinfo", stranger, status=1)
            host.virsh("domjobabort", "vm")
            server.wait_until(lambda: "None" in host.virsh("domjobinfo", "vm"), "the backup's end")
        assert "the peer's certificate is missing" in host.log("vm")
        host.virsh("destroy", "vm")
        host.signal(server, signal.SIGTERM)
        server.wait()
