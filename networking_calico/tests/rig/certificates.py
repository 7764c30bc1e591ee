"""A certificate authority, and the certificates that a TLS etcd and its clients need."""

from pathlib import Path
from typing import NamedTuple

from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.process import run, system_program

# Python 3.13 verifies strictly: it wants the key usages and key identifiers spelt out.
_EXTENSIONS = f"""
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign, cRLSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:false
keyUsage = critical, digitalSignature
# etcd's JSON gateway dials etcd with the server's own certificate.
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = IP:{HOST}
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
[client]
basicConstraints = critical, CA:false
keyUsage = critical, digitalSignature
extendedKeyUsage = clientAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
"""


class KeyPair(NamedTuple):
    cert: str
    key: str


class Certificates(NamedTuple):
    """Paths of PEM files.

    With authentication on, etcd's gateway refuses a certificate that has a common name:
    `named_client` has one, and `client` has none.
    """

    ca: str
    server: KeyPair
    client: KeyPair
    named_client: KeyPair


def make_certificates(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "openssl.cnf"
    config.write_text(_EXTENSIONS)

    def issue(name, extensions, subject, issuer=None):
        pair = KeyPair(str(folder / f"{name}.crt"), str(folder / f"{name}.key"))
        run(
            system_program("openssl"),
            *("req", "-x509", "-days", "30", "-subj", subject),
            *("-config", config, "-extensions", extensions),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"),
            *("-out", pair.cert, "-keyout", pair.key),
            *(("-CA", issuer.cert, "-CAkey", issuer.key) if issuer else ()),
        )
        return pair

    ca = issue("ca", "ca", "/CN=Test CA")
    return Certificates(
        ca=ca.cert,
        server=issue("server", "server", "/O=etcd", ca),
        client=issue("client", "client", "/O=neutron", ca),
        named_client=issue("named-client", "client", "/CN=neutron", ca),
    )
