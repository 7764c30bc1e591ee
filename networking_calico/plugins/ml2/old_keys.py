"""Notes the keys that a port has, inside the transaction that is about to rename them.

A hook's payload is not enough. It shows the request's own snapshot, and Neutron lets one request
change a port's binding while another changes its device, so a state can be in neither payload.
And the port bindings API has no hook for a deleted binding, and shows no old profile.
"""

from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.plugins.ml2 import models
from neutron_lib.db import api as db_api

from networking_calico.model.keys import Keyspace
from networking_calico.plugins.ml2 import scopes
from networking_calico.plugins.ml2.dispatcher import Dispatcher
from networking_calico.sources.schema import bindings, is_active_binding, ports

# The lock gives the latest state, and keeps it the latest until this transaction ends.
_STATE = (
    sa.select(
        ports.c.id,
        ports.c.device_id,
        ports.c.device_owner,
        bindings.c.host.label("binding:host_id"),
        bindings.c.profile.label("binding:profile"),
    )
    .join_from(ports, bindings, is_active_binding)
    .where(ports.c.id == sa.bindparam("port_id"))
    .with_for_update()
)


class OldKeys:
    """A database error here is left to Neutron, which retries the request after a deadlock."""

    def __init__(self, keyspace: Keyspace, dispatcher: Dispatcher) -> None:
        self._keyspace = keyspace
        self._dispatcher = dispatcher

    def subscribe(self) -> None:
        db_api.sqla_listen(models_v2.Port, "before_update", self._updating_port)
        db_api.sqla_listen(models.PortBinding, "before_update", self._updating_binding)
        db_api.sqla_listen(models.PortBinding, "before_delete", self._deleting_binding)

    def _updating_port(self, _mapper: Any, connection: "sa.Connection", port: Any) -> None:
        if _changes(port, "device_id", "device_owner"):
            self._note(connection, port, port.id)

    def _updating_binding(self, _mapper: Any, connection: "sa.Connection", binding: Any) -> None:
        if _changes(binding, "host", "profile", "status"):
            self._note(connection, binding, binding.port_id)

    def _deleting_binding(self, _mapper: Any, connection: "sa.Connection", binding: Any) -> None:
        self._note(connection, binding, binding.port_id)

    def _note(self, connection: "sa.Connection", row: Any, port_id: str) -> None:
        states = map(dict, connection.execute(_STATE, {"port_id": port_id}).mappings())
        if scope := scopes.of_port(self._keyspace, *states):
            self._dispatcher.submit_after(sa.inspect(row).session, scope)


def _changes(row: Any, *columns: str) -> bool:
    attributes = sa.inspect(row).attrs
    return any(attributes[column].history.has_changes() for column in columns)
