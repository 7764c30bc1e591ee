"""The ML2 mechanism driver: binds ports, and turns ML2's hooks into scopes."""

import logging
from typing import Any

from neutron.plugins.ml2.drivers import mech_agent
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from oslo_config import cfg
from sqlalchemy import orm

from networking_calico.etcd.store import Store
from networking_calico.model import addresses, felix
from networking_calico.plugins.ml2 import scopes, shutdown
from networking_calico.plugins.ml2.connections import Connections, PerProcess
from networking_calico.plugins.ml2.dispatcher import Dispatcher, never_fails
from networking_calico.plugins.ml2.leader import LeaderWorker
from networking_calico.plugins.ml2.listeners import Listeners
from networking_calico.plugins.ml2.old_keys import OldKeys
from networking_calico.plugins.ml2.qos_driver import QosDriver
from networking_calico.plugins.ml2.startup import StartupResyncWorker
from networking_calico.plugins.ml2.status import writes as status_writes
from networking_calico.plugins.ml2.status.ports import PortStatuses
from networking_calico.resync.scope import Scope
from networking_calico.sources import statuses

LOG = logging.getLogger(__name__)


class CalicoMechanismDriver(mech_agent.SimpleAgentMechanismDriverBase):
    """Every process that loads ML2 makes one, perhaps before a fork, so nothing connects here."""

    def __init__(self) -> None:
        details = {portbindings.CAP_PORT_FILTER: True}
        super().__init__(felix.AGENT_TYPE, portbindings.VIF_TYPE_TAP, details)

    def initialize(self) -> None:
        # Neutron would swallow an error in the constructor, and go on without the driver.
        self._connections = connections = Connections(cfg.CONF)
        self._keyspace = connections.settings.keyspace
        self._dispatcher = Dispatcher(connections)
        self._statuses = PerProcess(
            lambda: PortStatuses(connections.database, Store(connections.client()), self._keyspace)
        )
        shutdown.on_stop(self._drain)
        self._qos_driver = QosDriver(self._dispatcher)
        Listeners(self._dispatcher).subscribe()
        OldKeys(self._keyspace, self._dispatcher).subscribe()
        status_writes.subscribe()
        # Otherwise a process whose first query is for ports finds their model incomplete.
        orm.configure_mappers()

    def get_workers(self) -> list[Any]:
        workers: list[Any] = [LeaderWorker(self._connections)]
        if self._connections.settings.startup_resync:
            workers.append(StartupResyncWorker(self._connections))
        return workers

    def get_allowed_network_types(self, agent: Any = None) -> list[str]:
        return [constants.TYPE_LOCAL, constants.TYPE_FLAT]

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
        if any(agent["host"] == context.host for agent in context.host_agents(self.agent_type)):
            super().bind_port(context)
        else:
            self._log_near_matches(context.current["id"], context.host)

    @never_fails
    def create_port_postcommit(self, context: Any) -> None:
        self._submit(context, scopes.of_port(self._keyspace, context.current))

    delete_port_postcommit = create_port_postcommit

    @never_fails
    def update_port_postcommit(self, context: Any) -> None:
        old, new = context.original, context.current
        if scopes.is_status_update(old, new):
            return
        scope = scopes.of_port_update(self._keyspace, old, new)
        self._submit(context, scope)
        # A rebind resets the port to DOWN. Felix sees no change, so the leader gets no event.
        # A rebind that fails counts too: Nova may be moving a VM away from a dead Felix.
        rebind_has_ended = context.vif_type in (self.vif_type, portbindings.VIF_TYPE_BINDING_FAILED)
        if scope and rebind_has_ended and new["status"] != felix.ACTIVE:
            self._statuses.get().check(new["id"])

    @never_fails
    def update_network_postcommit(self, context: Any) -> None:
        self._submit(context, scopes.of_network_update(context.original, context.current))

    @never_fails
    def create_subnet_postcommit(self, context: Any) -> None:
        self._submit(context, scopes.of_subnet(context.current))

    delete_subnet_postcommit = create_subnet_postcommit

    @never_fails
    def update_subnet_postcommit(self, context: Any) -> None:
        self._submit(context, scopes.of_subnet_update(context.original, context.current))

    def _drain(self) -> None:
        self._dispatcher.drain()
        if port_statuses := self._statuses.peek():
            port_statuses.drain()

    def _submit(self, context: Any, scope: Scope) -> None:
        self._dispatcher.submit(context.plugin_context, scope)

    @never_fails
    def _log_near_matches(self, port_id: str, host: str) -> None:
        with self._connections.database.snapshot() as snapshot:
            known = statuses.read_heartbeats(snapshot)
        if near := sorted(each for each in known if _short_name(each) == _short_name(host)):
            LOG.warning(
                "Can't bind port %s: no Felix reports as %r, but one does as %s. Nova's host and "
                "Felix's FelixHostname must be exactly the same",
                port_id,
                host,
                " and ".join(map(repr, near)),
            )


def _short_name(host: str) -> str:
    return host.partition(".")[0].lower()
