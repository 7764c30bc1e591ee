"""An HTTP proxy for etcd that passes on no reply until it is complete. A watch's never is."""

import requests

from networking_calico.tests.rig.loopback import http_session
from networking_calico.tests.rig.stand_in import Reply, StandIn, error

_READ_TIMEOUT_SECONDS = 15


class BufferingProxy(StandIn):
    """Only the gateway's API is passed on, so there is no /metrics."""

    def __init__(self, target_url):
        super().__init__()
        self._target_url = target_url

    def answer(self, request):
        if request.method != "POST":
            return error(404)
        url = self._target_url + request.path
        try:
            with http_session() as session:
                reply = session.post(url, json=request.body, timeout=_READ_TIMEOUT_SECONDS)
            return Reply(reply.status_code, reply.json())
        except requests.RequestException:
            return error(504)
