"""A stand-in for Felix, which writes one host's status keys."""

import datetime
import time


class Felix:
    """A port is a dict with `id` and `device_id`, as Neutron's API returns it.

    The test says what to report. The real Felix says "down" as soon as it has programmed an
    endpoint's policy, and "up" only once a VM has attached to the tap. It writes only on a change.
    """

    def __init__(self, etcd, host, region=None):
        self.host = host
        self._etcd = etcd
        self._namespace = f"openstack-region-{region}" if region else "openstack"
        region_segment = f"region-{region}" if region else "no-region"
        self._prefix = f"/calico/felix/v2/{region_segment}/host/{host}"
        self._started = time.monotonic()
        self.heartbeat_key = f"{self._prefix}/status"

    def heartbeat(self, first=False, lease=None):
        now = datetime.datetime.now(datetime.timezone.utc)
        status = {
            "time": now.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "uptime": time.monotonic() - self._started,
            "first_update": first,
        }
        self._etcd.put(self.heartbeat_key, status, lease)

    def report(self, port, status):
        """Say that the port's endpoint here is "up", "down" or in "error"."""
        self._etcd.put(self.status_key(port), {"status": status})

    def withdraw(self, port):
        self._etcd.delete(self.status_key(port))

    def status_key(self, port):
        workload = _escape(f"{self._namespace}/{port['device_id']}")
        return f"{self._prefix}/workload/openstack/{workload}/endpoint/{_escape(port['id'])}"


def _escape(segment):
    return segment.replace("%", "%25").replace("/", "%2f")
