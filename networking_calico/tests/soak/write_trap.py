"""A way to etcd that catches a client in the middle of a write, however quick the client is."""

import base64
import json
import threading

from networking_calico.tests.rig.loopback import http_session
from networking_calico.tests.rig.stand_in import Reply, StandIn, error

_TIMEOUT = 60


class WriteTrap(StandIn):
    """Passes requests on to `etcd_url`, but keeps any that would write `key` and never answers."""

    def __init__(self, etcd_url, key):
        super().__init__()
        self.caught = None
        self._etcd_url = etcd_url
        self._key = base64.b64encode(key.encode()).decode()
        self._closed = threading.Event()

    def answer(self, request):
        operations = map(json.dumps, (request.body or {}).get("success", ()))
        if not any("request_put" in each and self._key in each for each in operations):
            return self._pass_on(request)
        self.caught = self.caught or request
        self._closed.wait()
        return error(503)

    def deliver(self):
        """Let etcd have the write. Its client is not told."""
        self._pass_on(self.caught)

    def close(self):
        self._closed.set()
        super().close()

    def _pass_on(self, request):
        url = self._etcd_url + request.path
        with http_session() as session:
            reply = session.request(request.method, url, json=request.body, timeout=_TIMEOUT)
        return Reply(reply.status_code, reply.json())
