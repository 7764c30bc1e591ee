"""What Neutron has told Nova about ports, read from both services' logs."""

import re

from networking_calico.tests.openstack.cloud import patiently
from networking_calico.tests.rig.felix import Felix

_BYSTANDERS_HOST = "bystander"


class NewsForNova:
    """Covers a `with` block. The methods then give the times of log lines, in order."""

    def __init__(self, cloud):
        self._cloud = cloud
        self._site = cloud.servers

    def __enter__(self):
        self._await_events_in_flight()
        self._earlier = self._log_lines()
        return self

    def __exit__(self, error_type, *_):
        if error_type is None:
            self._await_events_in_flight()
            self._lines = sorted(self._log_lines() - self._earlier)

    def plugged(self, port_id):
        return self._times_of(f"Creating event network-vif-plugged:{port_id}")

    def ready_on_target(self, port_id):
        return self._times_of(f"Port {port_id} is ready on its migration's target")

    def timeline(self, port_id):
        """As text, for a failure's message."""
        pattern = rf"(\S+ \S+) .*(Creating event \S+:{port_id}|Port {port_id} .*)"
        matches = (re.match(pattern, line) for line in self._lines)
        return "\n".join(" ".join(match.groups()) for match in matches if match)

    def _times_of(self, text):
        return [re.match(r"\S+ \S+", line)[0] for line in self._lines if text in line]

    def _log_lines(self):
        return {*self._site.neutron.log().splitlines(), *self._site.nova.api.log().splitlines()}

    def _await_events_in_flight(self):
        """Neutron batches its events, so cause one more, and wait until Nova has answered it.

        It is for a port of no VM, on a host that has only a heartbeat.
        """
        site, network = self._site, self._cloud.admin.network
        felix = Felix(site.etcd, _BYSTANDERS_HOST)
        felix.heartbeat()
        patiently(lambda: any(a["alive"] for a in network.get("agents", host=felix.host)["agents"]))
        patiently(lambda: not site.database.execute("SELECT 1 FROM calico_pending"))
        port = self._cloud.vm_port(self._cloud.admin.session.get_project_id(), felix.host)
        patiently(lambda: self._cloud.endpoints(port["id"]))
        felix.report(port, "up")
        answer = f"Nova event .*{port['id']}"
        patiently(lambda: re.search(answer, site.neutron.log()))
        network.delete(f"ports/{port['id']}")
        felix.withdraw(port)
