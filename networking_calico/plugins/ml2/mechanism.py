"""The ML2 mechanism driver. It binds ports, and starts all else that runs inside Neutron."""

import functools
import os
from typing import Any

from neutron.plugins.ml2.drivers import mech_agent
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.db import api as db_api
from neutron_lib.db import constants as db_constants
from neutron_lib.services.qos import base
from neutron_lib.services.qos import constants as qos
from oslo_config import cfg
from oslo_log import log
from sqlalchemy import orm

from networking_calico.db.database import Database
from networking_calico.db.upgrade import upgrade_tables
from networking_calico.model import addresses, bindings, felix
from networking_calico.plugins.ml2 import admission, corrections, ipam, status_writes, workers
from networking_calico.plugins.ml2.recorder import Recorder
from networking_calico.sources import statuses
from networking_calico.util.errors import Error
from networking_calico.util.text import named_alike
from networking_calico.util.threads import Throttle
from networking_calico.wiring import PendingWork, Wiring

LOG = log.getLogger(__name__)


class CalicoMechanismDriver(mech_agent.SimpleAgentMechanismDriverBase):
    """Every process that loads ML2 makes one, perhaps before a fork, so it keeps no connection.

    It has none of ML2's hooks: the recorder sees every commit, and has each one admitted.
    """

    def __init__(self) -> None:
        details = {portbindings.CAP_PORT_FILTER: True}
        super().__init__(felix.AGENT_TYPE, portbindings.VIF_TYPE_TAP, details)

    def initialize(self) -> None:
        # Not in __init__, where Neutron would swallow an error and go on without the driver.
        self._wiring = Wiring(cfg.CONF, inside_neutron=True)
        # Building these checks the options for the database, TLS and Keystone.
        self._pending_work_by_pid = {os.getpid(): self._wiring.pending_work()}
        upgrade_tables(db_api.get_context_manager().writer.get_engine())
        self._qos_driver = QosDriver()
        admit = functools.partial(admission.admit, self._wiring.settings, self._database)
        Recorder(self._wiring.settings, self._pending_work, admit).subscribe()
        ipam.replace_internal_driver(cfg.CONF)
        status_writes.subscribe()
        corrections.subscribe()
        # Neutron tries to bind a port ten times in a row, so log each reason only once.
        self._reminders = Throttle(seconds=60)
        # Otherwise a process whose first query is for ports finds their model incomplete.
        orm.configure_mappers()

    def get_workers(self) -> list[Any]:
        settings, parts = self._wiring.settings, (self._wiring, self._pending_work)
        wanted: list[Any] = [
            workers.LeaderWorker("calico elected jobs", *parts),
            workers.PendingWorker("calico pending work", *parts),
        ]
        if settings.startup_resync or settings.recovery_resync:
            wanted.append(workers.ResyncWorker("calico resync", *parts))
        return wanted

    def get_allowed_network_types(self, agent: Any = None) -> list[str]:
        return list(bindings.NETWORK_TYPES)

    def get_mappings(self, agent: Any) -> dict[str, str]:
        return {}

    def physnet_in_mappings(self, physnet: str, mappings: Any) -> bool:
        """Calico routes, so every host reaches every network."""
        return True

    def get_vif_details(self, context: Any, agent: Any, segment: Any) -> dict[str, Any]:
        host_side_mac = "fe" + addresses.with_colons(context.current["mac_address"])[2:]
        return {**self.vif_details, "mac_address": host_side_mac}

    def bind_port(self, context: Any) -> None:
        # MariaDB finds an agent whatever its letter case, but Felix would not find its endpoints.
        if not any(agent["host"] == context.host for agent in context.host_agents(self.agent_type)):
            self._explain(context, self._near_matches(context.host))
            return
        types = {segment["network_type"] for segment in context.segments_to_bind}
        vnic_type = context.current.get(portbindings.VNIC_TYPE, portbindings.VNIC_NORMAL)
        # Another vnic_type is plainly meant for another driver.
        if vnic_type in self.supported_vnic_types and types.isdisjoint(
            self.get_allowed_network_types()
        ):
            named = " and ".join(sorted(types))
            self._explain(
                context, f"its network's type is {named}, and Calico binds only local and flat"
            )
        super().bind_port(context)

    def _pending_work(self) -> PendingWork:
        """Each process has its own, because sockets and threads don't survive a fork."""
        by_pid, pid = self._pending_work_by_pid, os.getpid()
        return by_pid.get(pid) or by_pid.setdefault(pid, self._wiring.pending_work())

    def _database(self) -> Database:
        return self._pending_work().processor.backends.database

    def _explain(self, context: Any, reason: str | None) -> None:
        port_id = context.current["id"]
        if reason and self._reminders.is_due(port_id, reason):
            LOG.warning("Can't bind port %s: %s", port_id, reason)

    def _near_matches(self, host: str) -> str | None:
        try:
            with self._database().snapshot() as snapshot:
                known = statuses.read_heartbeats(snapshot)
        except Error:
            return None  # This is only a hint, and Neutron logs the failed binding itself.
        if not (near := named_alike([host], known)[host]):
            return None
        return (
            f"no Felix reports as {host!r}, but one does as {' and '.join(map(repr, near))}. "
            "Nova's host and Felix's FelixHostname must be exactly the same"
        )


class QosDriver(base.DriverBase):
    """Registers itself when the QoS plugin loads."""

    def __init__(self) -> None:
        any_amount = {"type:range": [0, db_constants.DB_INTEGER_MAX_VALUE]}
        any_direction = {"type:values": constants.VALID_DIRECTIONS}
        super().__init__(
            name="calico",
            vif_types=[portbindings.VIF_TYPE_TAP],
            vnic_types=[portbindings.VNIC_NORMAL],
            supported_rules={
                qos.RULE_TYPE_BANDWIDTH_LIMIT: {
                    qos.MAX_KBPS: any_amount,
                    qos.MAX_BURST: any_amount,
                    qos.DIRECTION: any_direction,
                },
                qos.RULE_TYPE_PACKET_RATE_LIMIT: {
                    qos.MAX_KPPS: any_amount,
                    qos.MAX_BURST_KPPS: {"type:range": [0, 0]},
                    qos.DIRECTION: any_direction,
                },
            },
            requires_rpc_notifications=False,
        )
