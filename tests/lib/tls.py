# Certificates and keys for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Directories as -object tls-creds-x509 and tls-creds-psk read them.

    ca = Authority()
    good = ca.directory(tmp_path / "good")
    foreign = Authority().directory(tmp_path / "foreign", trusts=ca)
"""

import datetime
import ipaddress
import os
import socket
import uuid

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
PURPOSES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}
VALID, EXPIRED, FUTURE = (-2, 2), (-2, -1), (1, 2)


def _day(number):
    now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
    return now + datetime.timedelta(days=number)


def _host(text):
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)


class Authority:
    """A CA. With a `parent`, it is an intermediate one."""

    def __init__(self, parent=None):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"CA {uuid.uuid4()}")])
        self.root = parent or self
        self.certificate = self.root._sign(self.name, self.key, VALID,
                                           x509.BasicConstraints(True, None))
        self.chain = self.certificate.public_bytes(PEM) if parent else b""

    def _sign(self, name, key, days, *extensions):
        builder = x509.CertificateBuilder(self.name, name, key.public_key(),
                                          x509.random_serial_number(), *map(_day, days))
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self.key, hashes.SHA256())

    def directory(self, path, *, trusts=None, sides=("server", "client"), days=VALID,
                  hosts=("localhost", "127.0.0.1"), purpose=None, password=None):
        """Write ca-cert.pem, which is that of `trusts`, and each side's certificate and key."""
        path.mkdir(parents=True, exist_ok=True)
        (path / "ca-cert.pem").write_bytes((trusts or self.root).certificate.public_bytes(PEM))
        for side in sides:
            key = ec.generate_private_key(ec.SECP256R1())
            certificate = self._sign(
                x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, side)]), key, days,
                x509.BasicConstraints(False, None), x509.SubjectAlternativeName(map(_host, hosts)),
                x509.ExtendedKeyUsage([PURPOSES[purpose or side]]))
            (path / f"{side}-cert.pem").write_bytes(certificate.public_bytes(PEM) + self.chain)
            (path / f"{side}-key.pem").write_bytes(key.private_bytes(
                PEM, serialization.PrivateFormat.PKCS8,
                serialization.BestAvailableEncryption(password.encode()) if password
                else serialization.NoEncryption()))
        return path

    def revoke(self, certificate, directory):
        """Write a ca-crl.pem into `directory` that lists the file `certificate`."""
        serial = x509.load_pem_x509_certificate(certificate.read_bytes()).serial_number
        entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(_day(-1))
        crl = (x509.CertificateRevocationListBuilder().issuer_name(self.name).last_update(_day(-1))
               .next_update(_day(1)).add_revoked_certificate(entry.build())
               .sign(self.key, hashes.SHA256()))
        (directory / "ca-crl.pem").write_bytes(crl.public_bytes(PEM))


def key_directory(path, user="qemu"):
    path.mkdir(parents=True, exist_ok=True)
    (path / "keys.psk").write_text(f"{user}:{os.urandom(32).hex()}\n")
    return path


def creds(directory, endpoint, options=""):
    """The option for the object "tls", of the type that `directory` is for."""
    kind = "psk" if (directory / "keys.psk").exists() else "x509"
    return ["--object",
            f"tls-creds-{kind},id=tls,dir={directory},endpoint={endpoint},{options}".rstrip(",")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
