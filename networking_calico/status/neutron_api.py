"""What this package asks of Neutron. ``plugins/ml2/status_writes.py`` does it."""

from typing import Protocol

from networking_calico.model.felix import BoundPort, Heartbeat


class NeutronApi(Protocol):
    agent_down_time: int  # seconds without a heartbeat after which an agent counts as dead
    send_events_interval: int  # seconds for which an event for Nova may wait in memory

    def report_agent(self, host: str, heartbeat: Heartbeat) -> None: ...

    def write_status(self, port: BoundPort, status: str) -> None:
        """Neutron logs and swallows a failure to write ACTIVE, so read the port again to know."""

    def is_blocked(self, port_id: str) -> bool:
        """Whether something else, such as DHCP, keeps the port from going ACTIVE."""

    def tell_nova_active(self, port_id: str) -> None: ...
