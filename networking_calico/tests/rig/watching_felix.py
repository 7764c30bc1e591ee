"""A stand-in for Felix that also follows Calico's resources, by revision as the real one does."""

import contextlib
import threading
import time

import requests

from networking_calico.tests.rig.etcd_client import CompactedError, EtcdError
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import V3

HEARTBEAT_SECONDS = 1


class WatchingFelix(Felix):
    """`view` holds the resources as this Felix believes them to be.

    It lists them once, and then watches from the last revision that it has seen, on every new
    connection too. It lists again only if etcd says that this revision is compacted. So once etcd's
    revision has gone back, it sends heartbeats as ever, but is deaf until `restart`.
    """

    def __init__(self, etcd, host):
        super().__init__(etcd, host)
        self.view = {}
        self._revision = None
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stopping.set()
        self._thread.join()

    def restart(self, *ports_that_are_up):
        with self._lock:
            self._started, self._revision = time.monotonic(), None
            for port in ports_that_are_up:
                self.report(port, "up")

    def _run(self):
        while not self._stopping.wait(HEARTBEAT_SECONDS):
            with self._lock, contextlib.suppress(EtcdError, requests.RequestException):
                self.heartbeat()
                self._catch_up()

    def _catch_up(self):
        if self._revision is not None:
            with contextlib.suppress(CompactedError):
                for key, value, revision in self._etcd.changes(V3, self._revision):
                    self._revision = revision
                    self.view = {name: old for name, old in self.view.items() if name != key}
                    if value is not None:
                        self.view[key] = value
                return
        self._revision, self.view = self._etcd.revision(), self._etcd.dump(V3)
