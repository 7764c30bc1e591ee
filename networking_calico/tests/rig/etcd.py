"""A real etcd cluster."""

import os
import secrets
from pathlib import Path

import requests

from networking_calico.tests.rig.etcd_client import EtcdClient, EtcdError
from networking_calico.tests.rig.loopback import HOST, Port, http_session
from networking_calico.tests.rig.process import Daemon, DaemonGroup, run, system_program


class Member(Daemon):
    """One etcd process. With no quorum it serves nothing: `launch` several, then wait."""

    def __init__(self, folder, name, peers, flags, tls):
        self._client_port = Port()
        self._peer_port = peers[name]
        self._tls = tls
        self.port = self._client_port.number
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        peer_urls = {peer: f"http://{HOST}:{port.number}" for peer, port in peers.items()}
        command = [
            system_program("etcd"),
            f"--name={name}",
            f"--data-dir={folder / name}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_urls[name]}",
            f"--initial-advertise-peer-urls={peer_urls[name]}",
            "--initial-cluster=" + ",".join(f"{peer}={url}" for peer, url in peer_urls.items()),
            *flags,
        ]
        super().__init__(command, folder / f"{name}.log", ready=self._has_leader)

    def close(self):
        super().close()
        self._client_port.release()
        self._peer_port.release()

    def _has_leader(self):
        # Unlike /health, this also holds for a member whose quota is full.
        try:
            with http_session() as session:
                reply = session.get(f"{self.url}/metrics", timeout=2, **_tls_options(self._tls))
        except requests.RequestException:
            return False
        return "etcd_server_has_leader 1" in reply.text


class Etcd(DaemonGroup, EtcdClient):
    """A cluster, and a client of whichever member is up.

    `flags` are added to each member's command line. With `tls`, from `make_certificates`, the
    members serve https; with `client_certificates` too, they demand a certificate.
    """

    def __init__(self, folder, members=1, flags=(), tls=None, client_certificates=False):
        flags = list(flags)
        if tls:
            flags += [f"--cert-file={tls.server.cert}", f"--key-file={tls.server.key}"]
        if client_certificates:
            flags += ["--client-cert-auth", f"--trusted-ca-file={tls.ca}"]
        peers = {f"etcd-{number}": Port() for number in range(members)}
        self.members = [Member(Path(folder), name, peers, flags, tls) for name in peers]
        super().__init__(self.members)
        self.host = HOST
        self.port = self.members[0].port
        self.urls = [member.url for member in self.members]
        self._tls = tls
        self._client_certificates = client_certificates
        self._root_password = None

    @property
    def options(self):
        """The `[calico]` options that reach the first member, a login aside."""
        options = {"etcd_host": self.host, "etcd_port": self.port}
        if self._tls:
            options["etcd_ca_cert_file"] = self._tls.ca
        if self._client_certificates:
            options["etcd_cert_file"], options["etcd_key_file"] = self._tls.client
        return options

    def enable_auth(self, user, password, prefix="/calico/"):
        """Demand a login, and let `user` read and write `prefix`. This client becomes root."""
        root_password = secrets.token_hex(8)
        for name, secret in (("root", root_password), (user, password)):
            self._call("auth/user/add", name=name, password=secret)
            self._call("auth/role/add", name=name)
            self._call("auth/user/grant", user=name, role=name)
        self.ctl("role", "grant-permission", user, "--prefix", "readwrite", prefix)
        self._call("auth/enable")
        self._root_password = root_password

    def ctl(self, *args):
        """Run etcdctl, and return what it printed."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("ETCDCTL")}
        return run(*self.ctl_command(*args), env=env)

    def ctl_command(self, *args):
        command = [system_program("etcdctl"), f"--endpoints={self._live_url()}"]
        if self._tls:
            cert, key = self._tls.client
            command += [f"--cacert={self._tls.ca}", f"--cert={cert}", f"--key={key}"]
        if self._root_password:
            command.append(f"--user=root:{self._root_password}")
        return [*command, *map(str, args)]

    def _live_url(self):
        for member in self.members:
            if member.running and not member.paused:
                return member.url
        raise EtcdError("every member is stopped or paused")

    def _connection(self):
        url, options = self._live_url(), _tls_options(self._tls)
        if self._root_password:
            # A login for each request, because tests make tokens expire.
            login = {"name": "root", "password": self._root_password}
            with http_session() as session:
                reply = session.post(
                    f"{url}/v3/auth/authenticate", json=login, timeout=30, **options
                )
            reply.raise_for_status()
            options["headers"] = {"Authorization": reply.json()["token"]}
        return url, options


def _tls_options(tls):
    return {"verify": tls.ca, "cert": tls.client} if tls else {}
