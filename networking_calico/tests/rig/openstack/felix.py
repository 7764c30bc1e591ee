"""A stand-in for Felix that runs by itself, and reports as the real one was seen to."""

import threading
import time

from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.server import Server

REPORT_SECONDS = 1
HEARTBEAT_SECONDS = 30
HEARTBEAT_TTL = 90


class RunningFelix(Server):
    """An endpoint is "down" until a VM attaches to its tap, and its report goes when it does.

    It writes only changes, one a second. After `close`, `start` is a restart of Felix.
    """

    def __init__(self, etcd, host, taps):
        self._etcd = etcd
        self._felix = Felix(etcd, host)
        self._taps = taps
        # An earlier process may have left reports. Each is written again, or withdrawn.
        reports = self._felix.heartbeat_key.removesuffix("status") + "workload/"
        self._reported = dict.fromkeys(etcd.dump(reports))
        self._stopping = threading.Event()
        self._thread = None

    def start(self):
        self.close()
        self._stopping.clear()
        self._beat(first=True)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _run(self):
        while not self._stopping.wait(REPORT_SECONDS):
            if time.monotonic() - self._last_beat >= HEARTBEAT_SECONDS:
                self._beat(first=False)
            self._report_one_change()

    def _beat(self, first):
        self._felix.heartbeat(first, self._etcd.grant(HEARTBEAT_TTL))
        self._last_beat = time.monotonic()

    def _report_one_change(self):
        wanted = self._statuses()
        for key in [*self._reported, *wanted]:
            if key not in wanted:
                self._etcd.delete(key)
                del self._reported[key]
                return
            if wanted[key] != self._reported.get(key):
                self._etcd.put(key, {"status": wanted[key]})
                self._reported[key] = wanted[key]
                return

    def _statuses(self):
        statuses, attached = {}, self._taps.attached()
        for spec in (endpoint["spec"] for endpoint in self._etcd.dump(ENDPOINTS).values()):
            if spec["node"] == self._felix.host:
                port = {"id": spec["endpoint"], "device_id": spec["workload"]}
                is_up = spec["interfaceName"] in attached
                statuses[self._felix.status_key(port)] = "up" if is_up else "down"
        return statuses
