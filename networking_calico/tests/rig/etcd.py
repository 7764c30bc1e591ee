"""A real etcd cluster."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

import requests

from networking_calico.tests.rig.etcd_client import EtcdClient, EtcdError
from networking_calico.tests.rig.loopback import HOST, Port, http_session
from networking_calico.tests.rig.process import Daemon, DaemonGroup, run, system_program

_FILLER_KEY = "/filler"


class Member(Daemon):
    """One etcd process. With no quorum it serves nothing: `launch` several, then wait."""

    def __init__(self, folder, name, peers, flags, tls):
        self._client_port = Port()
        self._peer_port = peers[name]
        self._tls = tls
        self.port = self._client_port.number
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        peer_urls = {peer: f"http://{HOST}:{port.number}" for peer, port in peers.items()}
        self.peer_url = peer_urls[name]
        self._data_dir = folder / name
        self._identity = [
            f"--name={name}",
            f"--data-dir={self._data_dir}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            "--initial-cluster=" + ",".join(f"{peer}={url}" for peer, url in peer_urls.items()),
        ]
        command = [
            system_program("etcd"),
            *self._identity,
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            *flags,
        ]
        super().__init__(command, folder / f"{name}.log", ready=self._has_leader)

    def close(self):
        super().close()
        self._client_port.release()
        self._peer_port.release()

    def replace_data(self, snapshot=None):
        """Kill the member, and leave it with a snapshot's data, or with none."""
        self.kill()
        shutil.rmtree(self._data_dir, ignore_errors=True)
        if snapshot:
            _run_ctl([system_program("etcdctl"), "snapshot", "restore", snapshot, *self._identity])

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
        self._folder = Path(folder)
        self._flags = flags
        self._peers = peers = {f"etcd-{number}": Port() for number in range(members)}
        self.members = [Member(self._folder, name, peers, flags, tls) for name in peers]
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

    def add_learner(self):
        """Start a member that has no vote, and return it. It is not in `members` or `urls`."""
        peers = {**self._peers, "learner": Port()}
        flags = [*self._flags, "--initial-cluster-state=existing"]
        learner = Member(self._folder, "learner", peers, flags, self._tls)
        self.daemons.append(learner)
        self._call("cluster/member/add", peerURLs=[learner.peer_url], isLearner=True)
        learner.start()
        return learner

    def traffic(self):
        """The bytes that the first member has sent to clients, and has received, as protobuf."""
        name = "etcd_network_client_grpc_{}_bytes_total"
        return [self.metric(name.format(way)) for way in ("sent", "received")]

    def metric(self, start):
        """The first member's one metric whose name and labels start so."""
        with http_session() as session:
            reply = session.get(f"{self.urls[0]}/metrics", timeout=30, **_tls_options(self._tls))
        [line] = (each for each in reply.text.splitlines() if each.startswith(start))
        return float(line.rpartition(" ")[2])

    def snapshot(self):
        """Save a snapshot, as an operator's backup does, and return its path."""
        path = Path(tempfile.mkdtemp(prefix="snapshot-", dir=self._folder)) / "snapshot.db"
        self.ctl("snapshot", "save", path)
        return path

    def restore(self, snapshot, revision=0, compacted=False):
        """Kill every member, and bring the cluster back from a snapshot, with the same IDs.

        Plainly, etcd's revision goes back to the snapshot's. With `revision`, it has reached at
        least that before any client can look, as if other writers had caught up; that takes a few
        milliseconds a revision. With `compacted` too, no history is left, as after
        `etcdutl snapshot restore --bump-revision --mark-compacted`, which etcd 3.4.23 lacks.
        """
        self.kill()
        if revision or compacted:
            snapshot = self._advanced(snapshot, revision, compacted)
        for member in self.members:
            member.replace_data(snapshot)
        self.start()

    def wipe_data(self):
        """Kill every member, and bring the cluster back new, at revision 1, with the same IDs.

        `wipe`, by contrast, only deletes the keys, and the revision goes on rising.
        """
        for member in self.members:
            member.replace_data()
        self._root_password = None
        self.start()

    def _advanced(self, snapshot, revision, compacted):
        """Return a later snapshot, made on a port that no client knows."""
        aside = Etcd(tempfile.mkdtemp(prefix="aside-", dir=self._folder))
        aside._root_password = self._root_password
        aside.members[0].replace_data(snapshot)
        with aside:
            for _ in range(revision - aside.revision()):
                aside.put(_FILLER_KEY, "")
            aside.delete(_FILLER_KEY)
            if compacted:
                aside.compact()
            return aside.snapshot()

    def ctl(self, *args):
        """Run etcdctl, and return what it printed."""
        return _run_ctl(self.ctl_command(*args))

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


def _run_ctl(command):
    env = {name: value for name, value in os.environ.items() if not name.startswith("ETCDCTL")}
    return run(*command, env=env)


def _tls_options(tls):
    return {"verify": tls.ca, "cert": tls.client} if tls else {}
